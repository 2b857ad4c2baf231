#include "kernels/reduce.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cfloat>
#include <map>
#include <set>

#include "support/reference.hpp"

namespace tutti::test {
namespace {

using reference::encode;
using reference::get_bits;
using reference::is_float;
using reference::set_bits;
using Bits = std::vector<uint64_t>;
using Kernels = std::map<std::string, ReduceKernel>;

/// The kernel of each target that this machine runs, by the target's name.
Kernels kernels_for(tutti_dtype dtype, tutti_op op) {
  static const int64_t supported = hwy::SupportedTargets();
  static const std::vector<std::string> compiled = simd_targets();
  Kernels kernels;
  for (int64_t rest = supported; rest != 0; rest &= rest - 1) {
    const int64_t target = rest & -rest;
    if (std::count(compiled.begin(), compiled.end(), hwy::TargetName(target)) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    kernels[hwy::TargetName(target)] = find_reduce_kernel(dtype, op);
  }
  hwy::SetSupportedTargetsForTest(0);
  return kernels;
}

Bytes from_bits(tutti_dtype dtype, const Bits& bits) {
  Bytes data(bits.size() * kDtypes[dtype].size);
  for (size_t k = 0; k < bits.size(); ++k) set_bits(dtype, data, k, bits[k]);
  return data;
}

struct Layout {
  size_t output_count = 1;
  size_t misalignment = 0;  ///< of the first buffer; each next one differs by as much again
  bool in_place = false;    ///< the outputs are the last inputs, as far as there are any
};

/// A copy of some bytes that ends where its allocation ends, so that AddressSanitizer sees a read
/// past it. Stray writes show without a sanitizer where there are guard bytes.
class Buffer {
 public:
  Buffer(const Bytes& content, size_t guard_before, size_t guard_after)
      : start_(guard_before), memory_(guard_before + content.size() + guard_after, kGuard) {
    std::copy(content.begin(), content.end(), data());
  }

  std::byte* data() { return memory_.data() + start_; }
  bool operator==(const Buffer&) const = default;

 private:
  static constexpr std::byte kGuard{0xa5};
  size_t start_;
  Bytes memory_;
};

/// Whether every kernel writes `expected` to each output, and changes nothing else.
testing::AssertionResult all_give(const Kernels& kernels, tutti_dtype dtype, const Bytes& expected,
                                  const std::vector<Bytes>& inputs,
                                  const std::vector<double>& scales, Layout layout = {}) {
  const size_t reused = layout.in_place ? std::min(layout.output_count, inputs.size()) : 0;
  const size_t first_output = inputs.size() - reused;
  const Bytes blank(expected.size(), std::byte{0x5a});
  std::vector<Buffer> before, after;
  for (size_t b = 0; b < first_output + layout.output_count; ++b) {
    const size_t guard_before = 64 + layout.misalignment * (b + 1) % 64;
    const size_t guard_after = b >= first_output ? 64 : 0;
    before.emplace_back(b < inputs.size() ? inputs[b] : blank, guard_before, guard_after);
    after.emplace_back(b < first_output ? inputs[b] : expected, guard_before, guard_after);
  }

  for (const auto& [target, kernel] : kernels) {
    std::vector<Buffer> buffers = before;
    std::vector<std::byte*> pointers(buffers.size());
    for (size_t b = 0; b < buffers.size(); ++b) pointers[b] = buffers[b].data();
    kernel({&pointers[first_output], layout.output_count, pointers.data(), inputs.size(),
            expected.size(), scales.data()});
    if (buffers == after) continue;

    testing::Message message;
    message << target << ", " << inputs.size() << " inputs, " << layout.output_count << " outputs, "
            << expected.size() << " bytes, misalignment " << layout.misalignment
            << (layout.in_place ? ", in place: " : ": ");
    const Bytes actual(pointers[first_output], pointers[first_output] + expected.size());
    for (size_t k = 0; k < expected.size() / kDtypes[dtype].size; ++k) {
      if (get_bits(dtype, actual, k) == get_bits(dtype, expected, k)) continue;
      message << "element " << k << " is " << std::hex << get_bits(dtype, actual, k) << ", not "
              << get_bits(dtype, expected, k) << ", from";
      for (const Bytes& input : inputs) message << " " << get_bits(dtype, input, k);
      return testing::AssertionFailure() << message;
    }
    return testing::AssertionFailure() << message << "another output, an input or a guard is wrong";
  }
  return testing::AssertionSuccess();
}

/// Bit patterns at which arithmetic or comparison changes its behaviour.
Bits edge_values(tutti_dtype dtype) {
  const uint64_t sign = uint64_t{1} << (8 * kDtypes[dtype].size - 1);
  Bits anchors = {0, 3, sign / 2};
  if (is_float(dtype)) {
    const uint64_t one = encode(dtype, 1);
    const uint64_t min_normal = encode(dtype, 2) - one;
    anchors.insert(anchors.end(), {min_normal, one, encode(dtype, INFINITY), encode(dtype, NAN)});
  }
  Bits values;
  for (uint64_t anchor : anchors) {
    for (uint64_t bits : {anchor - 1, anchor, anchor + 1}) {
      values.insert(values.end(), {bits, bits ^ sign});
    }
  }
  return values;
}

struct Reduction {
  tutti_dtype dtype;
  tutti_op op;
};

std::vector<Reduction> reductions(bool supported) {
  std::vector<Reduction> all;
  for (size_t dtype = 0; dtype < kDtypes.size(); ++dtype) {
    for (size_t op = 0; op < kOpNames.size(); ++op) {
      const Reduction reduction{static_cast<tutti_dtype>(dtype), static_cast<tutti_op>(op)};
      if (is_supported(reduction.dtype, reduction.op) == supported) all.push_back(reduction);
    }
  }
  return all;
}

std::string name(Reduction reduction) {
  return std::string(name_of(reduction.dtype)) + "_" + name_of(reduction.op);
}

class EveryReduction : public testing::TestWithParam<Reduction> {
 protected:
  void SetUp() override {
    for (const auto& [target, kernel] : kernels_) ASSERT_NE(kernel, nullptr) << target;
  }

  testing::AssertionResult matches(const std::vector<Bytes>& inputs, Layout layout = {}) const {
    std::vector<double> scales(inputs.size());
    for (size_t i = 0; i < scales.size(); ++i) scales[i] = (i % 3 == 1 ? -2.3 : 0.7) / (i + 1.0);
    return all_give(kernels_, dtype_, reference_reduce(dtype_, GetParam().op, inputs, scales),
                    inputs, scales, layout);
  }

  std::vector<Bytes> random_inputs(size_t input_count, size_t count) {
    std::vector<Bytes> inputs(input_count);
    for (Bytes& input : inputs) input = random_values(dtype_, count, ++seed_);
    return inputs;
  }

  const tutti_dtype dtype_ = GetParam().dtype;
  const size_t size_ = kDtypes[dtype_].size;
  const Kernels kernels_ = kernels_for(dtype_, GetParam().op);
  uint64_t seed_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Kernels, EveryReduction, testing::ValuesIn(reductions(true)),
                         [](const auto& test) { return name(test.param); });

TEST_P(EveryReduction, HandlesEveryTail) {
  // The widest block has 256 bytes.
  for (size_t count = 0; count * size_ <= 256 + 72; ++count) {
    ASSERT_TRUE(matches(random_inputs(2, count), {1, count, false}));
    ASSERT_TRUE(matches(random_inputs(2, count), {2, count / 2, true}));
  }
}

TEST_P(EveryReduction, TakesAnyNumberOfInputsAndOutputs) {
  for (size_t input_count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 128}) {
    const auto inputs = random_inputs(input_count, (input_count < 128 ? 623 : 271) / size_);
    ASSERT_TRUE(matches(inputs, {1, 0, true}));
    ASSERT_TRUE(matches(inputs, {2, 1, false}));
    ASSERT_TRUE(matches(inputs, {input_count + 1, 3, true}));
  }
}

TEST_P(EveryReduction, HandlesLongBuffers) {
  EXPECT_TRUE(matches(random_inputs(3, 4099), {2, 5}));
  EXPECT_TRUE(matches(random_inputs(9, 4700 / size_), {2, 3, true}));
}

TEST_P(EveryReduction, CombinesEdgeValues) {
  const Bits edges = edge_values(dtype_);
  Bits first, second, third;
  for (size_t a = 0; a < edges.size(); ++a) {
    for (size_t b = 0; b < edges.size(); ++b) {
      first.push_back(edges[a]);
      second.push_back(edges[b]);
      third.push_back(edges[(5 * a + 7 * b) % edges.size()]);
    }
  }
  const Bytes a = from_bits(dtype_, first), b = from_bits(dtype_, second);
  EXPECT_TRUE(matches({a, b}));
  EXPECT_TRUE(matches({a, b, from_bits(dtype_, third)}));
  EXPECT_TRUE(matches(std::vector(128, from_bits(dtype_, edges))));
}

// All pairs of 8-bit patterns; every 16-bit pattern, alone and with a partner; wider ones at
// random.
TEST_P(EveryReduction, CombinesAllBitPatterns) {
  const size_t count = size_ <= 2 ? 65536 : 4096;
  Bits first(count), second(count);
  for (size_t k = 0; k < count; ++k) {
    first[k] = size_ <= 2 ? k : reference::next_random(seed_);
    second[k] = size_ == 1 ? k >> 8 : reference::next_random(seed_);
  }
  EXPECT_TRUE(matches({from_bits(dtype_, first), from_bits(dtype_, second)}));
  if (size_ == 1) first.resize(256);
  EXPECT_TRUE(matches({from_bits(dtype_, first)}));
}

TEST(Kernels, RoundEveryTieToEven) {
  for (tutti_dtype dtype : {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
    const auto format = reference::small_float(dtype);
    Bits lower, gap, even, upper;
    for (uint64_t code = 0; code <= format.max_finite; ++code) {
      const int binade = std::max(static_cast<int>(code >> format.mantissa_bits) - 1, 0);
      const double ulp = std::ldexp(1, format.min_exponent + binade - format.mantissa_bits);
      for (uint64_t sign : {uint64_t{0}, format.sign}) {
        lower.push_back(sign | code);
        gap.push_back(sign | format.encode(ulp));
        even.push_back(sign | std::min(code + code % 2, format.overflow));
        upper.push_back(sign | std::min(code + 1, format.overflow));
      }
    }
    const Kernels kernels = kernels_for(dtype, TUTTI_SCALED_SUM);
    const std::vector<Bytes> inputs = {from_bits(dtype, lower), from_bits(dtype, gap)};
    // The last place of the accumulator, as a fraction of the gap.
    const double nudge = std::ldexp(1, format.mantissa_bits - 23);
    SCOPED_TRACE(name_of(dtype));
    EXPECT_TRUE(all_give(kernels, dtype, from_bits(dtype, lower), inputs, {1, 0.5 - nudge}));
    EXPECT_TRUE(all_give(kernels, dtype, from_bits(dtype, even), inputs, {1, 0.5}));
    EXPECT_TRUE(all_give(kernels, dtype, from_bits(dtype, upper), inputs, {1, 0.5 + nudge}));
  }
}

TEST(Kernels, TakeAnyScale) {
  const auto nan_with_payload = std::bit_cast<double>(~uint64_t{0});
  for (const auto [dtype, op] : reductions(true)) {
    if (op != TUTTI_SCALED_SUM) continue;
    const std::vector<Bytes> inputs = {from_bits(dtype, edge_values(dtype))};
    for (double scale : {0.0, -0.0, 1e-42, DBL_MAX, -HUGE_VAL, nan_with_payload}) {
      EXPECT_TRUE(all_give(kernels_for(dtype, op), dtype,
                           reference_reduce(dtype, op, inputs, {scale}), inputs, {scale}))
          << name_of(dtype) << " times " << scale;
    }
  }
}

// These hold the reference to the stated arithmetic, too.
TEST(Kernels, GiveKnownResults) {
  struct Case {
    const char* claim;
    Reduction reduction;
    Bits inputs;
    uint64_t result;
  };
  const std::vector<Case> cases = {
      {"index order", {TUTTI_FLOAT32, TUTTI_SUM}, {0x4b800000, 0x3f800000, 0xcb800000}, 0},
      {"256 + 1 + 1", {TUTTI_BFLOAT16, TUTTI_SUM}, {0x4380, 0x3f80, 0x3f80}, 0x4381},
      {"65504 + 16", {TUTTI_FLOAT16, TUTTI_SUM}, {0x7bff, 0x4c00}, 0x7c00},
      {"divide, then round", {TUTTI_FLOAT16, TUTTI_AVERAGE}, {0x7bff, 0x7bff}, 0x7bff},
      {"5 / 3", {TUTTI_FLOAT32, TUTTI_AVERAGE}, {0x40a00000, 0, 0}, 0x3fd55555},
      {"saturation", {TUTTI_FLOAT8_E4M3, TUTTI_SUM}, {0xfe, 0xfe}, 0xfe},
      {"overflow", {TUTTI_FLOAT8_E5M2, TUTTI_SUM}, {0x7b, 0x7b}, 0x7c},
      {"inf - inf", {TUTTI_FLOAT32, TUTTI_SUM}, {0x7f800000, 0xff800000}, 0x7fc00000},
      {"NaN stays", {TUTTI_BFLOAT16, TUTTI_MAX}, {0xff81, 0x7f80}, 0x7fc0},
      {"-0 < +0", {TUTTI_FLOAT16, TUTTI_MIN}, {0, 0x8000, 0}, 0x8000},
      {"+0 > -0", {TUTTI_FLOAT16, TUTTI_MAX}, {0x8000, 0, 0x8000}, 0},
      {"-3 / 2", {TUTTI_INT8, TUTTI_AVERAGE}, {0xff, 0xfe}, 0xff},
      {"no overflow", {TUTTI_UINT64, TUTTI_AVERAGE}, {UINT64_MAX, UINT64_MAX}, UINT64_MAX},
      {"wrapping", {TUTTI_INT16, TUTTI_PRODUCT}, {0x7fff, 0x7fff}, 1},
      {"true and true", {TUTTI_BOOL, TUTTI_AND}, {2, 4}, 1},
      {"true xor true", {TUTTI_BOOL, TUTTI_XOR}, {2, 4}, 0},
  };
  for (const Case& c : cases) {
    const auto [dtype, op] = c.reduction;
    std::vector<Bytes> inputs(c.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = from_bits(dtype, {c.inputs[i]});
    const Bytes expected = from_bits(dtype, {c.result});
    EXPECT_TRUE(reference_reduce(dtype, op, inputs) == expected) << c.claim;
    EXPECT_TRUE(all_give(kernels_for(dtype, op), dtype, expected, inputs, {})) << c.claim;
  }
}

TEST(Kernels, AreNullForUnsupportedPairs) {
  for (const Reduction reduction : reductions(false)) {
    EXPECT_EQ(find_reduce_kernel(reduction.dtype, reduction.op), nullptr) << name(reduction);
  }
  EXPECT_EQ(find_reduce_kernel(static_cast<tutti_dtype>(kDtypes.size()), TUTTI_SUM), nullptr);
  EXPECT_EQ(find_reduce_kernel(TUTTI_INT8, static_cast<tutti_op>(kOpNames.size())), nullptr);
}

TEST(Kernels, DifferByTargetAndTheFirstIsInUse) {
  const Kernels kernels = kernels_for(TUTTI_FLOAT32, TUTTI_SUM);
  std::set<ReduceKernel> distinct;
  for (const auto& [target, kernel] : kernels) distinct.insert(kernel);
  EXPECT_EQ(distinct.size(), simd_targets().size());
  EXPECT_EQ(find_reduce_kernel(TUTTI_FLOAT32, TUTTI_SUM), kernels.at(simd_targets().at(0)));
}

TEST(Kernels, ReachBeyondFourGiB) {
#ifdef TUTTI_SANITIZED
  GTEST_SKIP() << "too much for a sanitizer to shadow";
#endif
  // Only the last page of the input is ever written, and the output below 4 GiB is one small
  // file mapped over and over, so this needs little memory.
  constexpr size_t kBoundary = 4096 * kMiB, kTile = 2 * kMiB, kSpan = kBoundary + kTile;
  void* const memory = mmap(nullptr, 2 * kSpan, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  std::byte* const input = static_cast<std::byte*>(memory);
  std::byte* const output = input + kSpan;
  madvise(input, kSpan, MADV_HUGEPAGE);  // only saves page faults
  const int tile = memfd_create("tile", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(tile, kTile), 0);
  for (size_t at = 0; at < kBoundary; at += kTile) {
    ASSERT_NE(mmap(output + at, kTile, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED | MAP_POPULATE, tile, 0),
              MAP_FAILED);
  }
  close(tile);

  const Bytes last = random_values(TUTTI_FLOAT32, 75, 1);
  std::copy(last.begin(), last.end(), input + kBoundary);
  const std::byte* const inputs[] = {input, input, input};
  for (size_t count : {2, 3}) {
    find_reduce_kernel(TUTTI_FLOAT32,
                       TUTTI_SUM)({&output, 1, inputs, count, kBoundary + last.size(), nullptr});
    const Bytes expected = reference_reduce(TUTTI_FLOAT32, TUTTI_SUM, std::vector(count, last));
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), output + kBoundary)) << count;
  }
  munmap(memory, 2 * kSpan);
}

}  // namespace
}  // namespace tutti::test
