// The results' bits, and the bound of docs/quantised.md. RC_PARAMS="seed=N" explores other cases.
#include <hwy/targets.h>
#include <rapidcheck.h>

#include <cfenv>
#include <cfloat>
#include <cstdlib>

#include "kernels/quantise.hpp"
#include "quantised/quantised.hpp"

namespace tutti::test {
namespace {

using reference::decode;
using reference::encode;
using reference::get_bits;
using reference::set_bits;

struct Format {
  tutti_dtype dtype;
  float top;
  // The documented bound.
  double of_value, of_peak, all_reduce_factor;
};
constexpr std::array<Format, 3> kFormats = {{{TUTTI_INT8, 127, 0, 1.0 / 254, 2.01},
                                             {TUTTI_FLOAT8_E4M3, 448, 1.0 / 16, 2.2e-6, 2.13},
                                             {TUTTI_FLOAT8_E5M2, 57344, 1.0 / 8, 1.4e-10, 2.26}}};
constexpr std::array kTypes = {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16};
constexpr std::array kKinds = {TUTTI_ALL_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_ALL_GATHER};

Bytes to_bytes(tutti_dtype dtype, const Floats& values) {
  Bytes bytes(values.size() * kDtypes[dtype].size);
  for (size_t i = 0; i < values.size(); ++i) set_bits(dtype, bytes, i, encode(dtype, values[i]));
  return bytes;
}

Floats to_floats(tutti_dtype dtype, const Bytes& bytes) {
  Floats values(bytes.size() / kDtypes[dtype].size);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(decode(dtype, get_bits(dtype, bytes, i)));
  }
  return values;
}

/// For each value, the largest magnitude in its block. Blocks start afresh with each `run`.
Floats peaks_of(const Floats& values, size_t run, size_t block) {
  Floats peaks(values.size());
  for (size_t start = 0, end = 0; start < values.size(); start = end) {
    end = std::min(start + block, (start / run + 1) * run);
    float peak = 0;
    for (size_t i = start; i < end; ++i) peak = std::max(peak, std::abs(values[i]));
    std::fill(&peaks[start], &peaks[start] + (end - start), peak);
  }
  return peaks;
}

/// What the values become by way of blocks, one value at a time.
Floats round_trip(const Floats& values, const Format& format, size_t block) {
  Floats result = peaks_of(values, values.size(), block);
  for (size_t i = 0; i < values.size(); ++i) {
    const float scale = std::max(result[i] / format.top, FLT_MIN);
    const float scaled = values[i] * (1 / scale);
    const double code = format.dtype == TUTTI_INT8
                            ? static_cast<double>(std::lrint(scaled))
                            : decode(format.dtype, encode(format.dtype, scaled));
    result[i] = static_cast<float>(code) * scale;
  }
  return result;
}

void for_each_target(const std::function<void()>& body) {
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    SCOPED_TRACE(hwy::TargetName(rest & -rest));
    hwy::SetSupportedTargetsForTest(rest);
    body();
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST(Kernels, EveryTargetEncodesTheSameBytesAndRoundsToNearestEven) {
  Floats values = noise(5003, 1);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = std::ldexp(values[i], static_cast<int>(i / 20) - 135 - static_cast<int>(i % 7));
  }
  for (int i = 0; i < 128; ++i) values[i] = i == 0 ? 127 : static_cast<float>(i) - 64.5F;  // ties
  for (const Format& format : kFormats) {
    for (const size_t block : {1, 7, 128, 200, 4096}) {
      Bytes first;
      for_each_target([&] {
        const BlockCodec codec = find_block_codec(format.dtype);
        Bytes wire(encoded_bytes(values.size(), block));
        Floats back(values.size());
        codec.encode(wire.data(), values.data(), values.size(), block, nullptr);
        codec.decode(back.data(), wire.data(), values.size(), block, Into::replace);
        if (first.empty()) first = wire;
        EXPECT_TRUE(wire == first) << name_of(format.dtype) << " " << block;
        EXPECT_TRUE(back == round_trip(values, format, block))
            << name_of(format.dtype) << " " << block;
      });
    }
  }
}

TEST(Kernels, EveryTargetConvertsLikeTheReference) {
  Floats values = noise(1001, 2);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::ldexp(values[i], int(i % 50) - 30);
  values[5] = std::bit_cast<float>(0x7fffffff);
  values[6] = -INFINITY;
  for (const tutti_dtype dtype : kTypes) {
    for_each_target([&] {
      Bytes bytes(values.size() * kDtypes[dtype].size);
      Floats back(values.size());
      find_converter(dtype).store(bytes.data(), values.data(), values.size());
      find_converter(dtype).load(back.data(), bytes.data(), values.size(), Into::replace);
      EXPECT_TRUE(bytes == to_bytes(dtype, values)) << name_of(dtype);
      EXPECT_TRUE(to_bytes(dtype, back) == bytes) << name_of(dtype);
    });
  }
}

struct Case {
  tutti_call_kind kind = TUTTI_ALL_REDUCE;
  size_t count = 0;
  tutti_dtype dtype = TUTTI_FLOAT32;
  tutti_op op = TUTTI_SUM;
  size_t format = 0;
  size_t block = 128;
  int exponent = 0;  ///< of ten
  int spread = 0;    ///< the powers of two between the sizes of neighbouring values
  bool in_place = false;
  size_t misalignment = 0;
  uint32_t seed = 0;
};

std::ostream& operator<<(std::ostream& out, const Case& c) {
  return out << name_of(c.kind) << " " << name_of(c.op) << " of " << c.count << " "
             << name_of(c.dtype) << " near 1e" << c.exponent << ", spread " << c.spread << ", as "
             << name_of(kFormats[c.format].dtype) << " in blocks of " << c.block << ", in place "
             << c.in_place << ", misaligned " << c.misalignment << ", seed " << c.seed;
}

Bytes input_of(const Case& c, int rank, size_t length) {
  Floats values = noise(length, c.seed * 100 + rank);
  const auto size = static_cast<float>(std::pow(10.0, c.exponent));
  for (size_t i = 0; i < length; ++i) {
    const auto smaller = static_cast<int>(std::bit_cast<uint32_t>(values[i]) / 8 % (c.spread + 1));
    values[i] = i / 300 % 5 == 3 ? 0 : std::ldexp(values[i], -smaller) * size;
  }
  return to_bytes(c.dtype, values);
}

bool all_ranks_hold(tutti_comm* comm, const Bytes& bytes) {
  Bytes first = bytes;
  EXPECT_OK(tutti_broadcast(comm, first.data(), first.size(), TUTTI_UINT8, 0, nullptr));
  return first == bytes;
}

Bytes run_case(tutti_comm* comm, const Case& c, size_t in_count, size_t out_count) {
  const int rank = tutti_comm_rank(comm);
  const size_t element = kDtypes[c.dtype].size;
  constexpr std::byte kGuard{0x5a};
  const size_t longer = std::max(in_count, out_count) * element;
  Bytes space(c.misalignment + 2 * longer + 1, kGuard);
  std::byte* const first = space.data() + c.misalignment;
  const auto place = [&](size_t count) {
    return first + (count * element < longer ? rank * count * element : 0);
  };
  std::byte* in = c.in_place ? place(in_count) : first;
  std::byte* out = c.in_place ? place(out_count) : first + longer;
  std::ranges::copy(input_of(c, rank, in_count), in);
  Bytes expected = space;
  EXPECT_OK(quantised(comm, c.kind, in, out, c.count, c.dtype, c.op,
                      always(kFormats[c.format].dtype, c.block)));
  std::copy_n(out, out_count * element, expected.data() + (out - space.data()));
  EXPECT_TRUE(space == expected) << "a byte outside the output has changed: " << c;
  return {out, out + out_count * element};
}

void expect_within_bound(tutti_comm* comm, const Case& c) {
  const int size = tutti_comm_size(comm);
  const Format& format = kFormats[c.format];
  const size_t in_count = c.count * (c.kind == TUTTI_REDUCE_SCATTER ? size : 1);
  const size_t out_count = c.count * (c.kind == TUTTI_ALL_GATHER ? size : 1);
  const Bytes bytes = run_case(comm, c, in_count, out_count);
  if (c.kind != TUTTI_REDUCE_SCATTER) EXPECT_TRUE(all_ranks_hold(comm, bytes)) << c;

  std::vector<double> exact(out_count), magnitudes(out_count), peaks(out_count);
  for (int rank = 0; rank < size; ++rank) {
    const Floats values = to_floats(c.dtype, input_of(c, rank, in_count));
    const Floats its_peaks = peaks_of(values, c.count, c.block);
    const size_t from = c.kind == TUTTI_REDUCE_SCATTER ? tutti_comm_rank(comm) * c.count : 0;
    const size_t to = c.kind == TUTTI_ALL_GATHER ? rank * c.count : 0;
    for (size_t i = 0; i < c.count; ++i) {
      exact[to + i] += values[from + i];
      magnitudes[to + i] += std::abs(values[from + i]);
      peaks[to + i] += std::max<double>(its_peaks[from + i], 1e-33);
    }
  }
  const Floats result = to_floats(c.dtype, bytes);
  const double share = c.op == TUTTI_AVERAGE && c.kind != TUTTI_ALL_GATHER ? 1.0 / size : 1;
  const double factor = c.kind == TUTTI_ALL_REDUCE ? format.all_reduce_factor : 1;
  const double last_place = c.dtype == TUTTI_BFLOAT16  ? 0x1p-8
                            : c.dtype == TUTTI_FLOAT16 ? 0x1p-11
                                                       : 0;
  const double least = c.dtype == TUTTI_FLOAT16 ? 0x1p-25 : 0x1p-134;
  for (size_t i = 0; i < out_count; ++i) {
    const double bound = factor * (format.of_value * magnitudes[i] + format.of_peak * peaks[i]) +
                         (size + 4) * 0x1p-23 * peaks[i];
    const double rounding = std::max(last_place * std::abs(result[i]), least);
    if (magnitudes[i] == 0 ? result[i] == 0
                           : std::abs(result[i] - exact[i] * share) <= bound * share + rounding) {
      continue;
    }
    FAIL() << "element " << i << " is " << result[i] << ", not " << exact[i] * share << ": " << c;
  }
}

uint32_t below(uint32_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint32_t>(0, bound));
}

Case draw_case() {
  Case c{.kind = kKinds[below(3)],
         .count = below(1U << below(kSanitized ? 12 : 15)),
         .dtype = kTypes[below(3)],
         .op = below(2) == 0 ? TUTTI_SUM : TUTTI_AVERAGE,
         .format = below(3),
         .block = below(2) == 0 ? 1U << below(13) : 1 + below(300),
         .exponent = static_cast<int>(below(73)) - 36,
         .spread = static_cast<int>(below(3) * 12),
         .in_place = below(2) == 1,
         .misalignment = below(2) * below(8),
         .seed = below(1000)};
  if (c.dtype == TUTTI_FLOAT16) c.exponent = c.exponent / 8 - 1;
  return c;
}

TEST(Property, AnyCallIsWithinTheBoundAndAllRanksHoldTheSameBits) {
  setenv("RC_PARAMS", kSanitized ? "seed=1 max_success=8" : "seed=1 max_success=40", 0);
  EXPECT_TRUE(rc::check([] {
    std::vector<int> hosts(1 + below(6));
    const uint32_t most_hosts = 1 + below(4);
    for (int& host : hosts) host = static_cast<int>(below(most_hosts));
    const auto cases =
        *rc::gen::resize(30, rc::gen::container<std::vector<Case>>(rc::gen::exec(draw_case)));
    const auto exits = run_ranks(on_hosts(hosts), [&](tutti_comm* comm) {
      for (const Case& c : cases) expect_within_bound(comm, c);
    });
    RC_ASSERT(exits == std::vector<Exit>(hosts.size(), Passed()));
  }));
}

// Each call of the series has its own power of ten.
void expect_series_within_bound(tutti_comm* comm, size_t format_index, unsigned flags,
                                const std::vector<int>& exponents) {
  const Format& format = kFormats[format_index];
  const int size = tutti_comm_size(comm);
  const bool feeds_back = (flags & TUTTI_QUANT_ERROR_FEEDBACK) != 0;
  tutti_quant_options options = always();
  options.format = format.dtype;
  options.flags = flags;
  ASSERT_OK(tutti_quant_state_create(&options.state));
  std::vector<double> drift(300);
  double last_bound = 0;
  double last_peak = 0;
  double rounding = 0;
  for (size_t call = 0; call < exponents.size(); ++call) {
    const auto scale = static_cast<float>(std::pow(10.0, exponents[call]));
    Floats in = noise(drift.size(), call * size + tutti_comm_rank(comm)), exact = in, out = in;
    for (float& value : in) value *= scale;
    ASSERT_OK(tutti_all_reduce(comm, in.data(), exact.data(), in.size(), TUTTI_FLOAT32, TUTTI_SUM,
                               nullptr));
    ASSERT_OK(sum(comm, in, out, options));

    const double peak = size * double{scale} + (feeds_back ? last_bound : 0);
    const double coarsest = (flags & TUTTI_QUANT_DELAYED) != 0 ? std::max(peak, last_peak) : peak;
    const double bound = format.all_reduce_factor * (format.of_value + format.of_peak) * coarsest;
    rounding += 2 * (size + 4) * 0x1p-23 * peak;
    for (size_t i = 0; i < drift.size(); ++i) {
      drift[i] = (feeds_back ? drift[i] : 0) + out[i] - exact[i];
      ASSERT_LE(std::abs(drift[i]), bound + rounding) << "call " << call << ", element " << i;
    }
    last_bound = bound;
    last_peak = peak;
  }
  EXPECT_OK(tutti_quant_state_destroy(options.state));
}

TEST(Property, AnySeriesWithDelayedScalesOrErrorFeedbackIsWithinTheBound) {
  setenv("RC_PARAMS", kSanitized ? "seed=1 max_success=6" : "seed=1 max_success=30", 0);
  EXPECT_TRUE(rc::check([] {
    std::vector<int> hosts(2 + below(3));
    for (int& host : hosts) host = static_cast<int>(below(2));
    std::vector<int> exponents(12);
    for (int& exponent : exponents) exponent = static_cast<int>(below(7)) - 3;
    const size_t format = below(3);
    const unsigned flags = 1 + below(3);
    const auto exits = run_ranks(on_hosts(hosts), [&](tutti_comm* comm) {
      expect_series_within_bound(comm, format, flags, exponents);
    });
    RC_ASSERT(exits == std::vector<Exit>(hosts.size(), Passed()));
  }));
}

TEST(ExitHandler, MayStillMakeAQuantisedCall) {
  expect_all_passed(run_forked(2, [id = new_id()](int rank) {
    static tutti_comm* comm = nullptr;
    const tutti_comm_options options = options_for(id, rank, 2);
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    const auto call = [] { expect_within_bound(comm, {.kind = TUTTI_ALL_REDUCE, .count = 5000}); };
    call();
    std::atexit(call);
  }));
}

class EveryLayout : public ::testing::TestWithParam<std::vector<int>> {};
INSTANTIATE_TEST_SUITE_P(, EveryLayout,
                         ::testing::Values(std::vector{0, 0, 0}, std::vector{0, 1},
                                           std::vector{0, 1, 0}));

TEST_P(EveryLayout, CallsOfManyChunksAreWithinTheBound) {
  const bool one_host = GetParam()[1] == 0;
  const size_t count = one_host ? 200'003 : kSanitized ? 600'011 : 1'600'033;
  expect_ranks_pass(on_hosts(GetParam()), [&](tutti_comm* comm) {
    ASSERT_TRUE(one_host || tutti_comm_host(comm, 1) == 1);
    for (const tutti_call_kind kind : kKinds) {
      const size_t runs = kind == TUTTI_ALL_REDUCE ? 1 : tutti_comm_size(comm);
      expect_within_bound(comm, {.kind = kind, .count = count / runs, .in_place = true});
    }
  });
}

TEST_P(EveryLayout, ErrorFeedbackMakesTheErrorsOfManyCallsCancel) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    constexpr int kCalls = 100;
    const Floats in = noise(1000, tutti_comm_rank(comm));
    Floats exact(in.size()), out(in.size());
    ASSERT_OK(tutti_all_reduce(comm, in.data(), exact.data(), in.size(), TUTTI_FLOAT32, TUTTI_SUM,
                               nullptr));
    const auto worst_drift = [&](const tutti_quant_options& options) {
      std::vector<double> drift(in.size());
      for (int call = 0; call < kCalls; ++call) {
        EXPECT_OK(sum(comm, in, out, options));
        for (size_t i = 0; i < in.size(); ++i) drift[i] += out[i] - exact[i];
      }
      return std::max(std::ranges::max(drift), -std::ranges::min(drift));
    };
    const double one_call = 2.01 * tutti_comm_size(comm) / 254;
    tutti_quant_options options = always();
    EXPECT_GT(worst_drift(options), 10 * one_call);
    options.flags = TUTTI_QUANT_ERROR_FEEDBACK;
    ASSERT_OK(tutti_quant_state_create(&options.state));
    EXPECT_LT(worst_drift(options), one_call);
    EXPECT_OK(tutti_quant_state_destroy(options.state));
  });
}

// The counts choose each of the ways in which the data can travel.
TEST_P(EveryLayout, CallersInt8IsSummedByItsScalesAndOffsets) {
  struct Shape {
    size_t rows, channels, offsets;
    tutti_dtype out, scales;
  };
  static constexpr std::array<Shape, 7> kShapes = {
      {{0, 4, 1, TUTTI_FLOAT32, TUTTI_FLOAT32},
       {5, 1, 1, TUTTI_FLOAT16, TUTTI_FLOAT16},
       {9, 48, 0, TUTTI_FLOAT32, TUTTI_BFLOAT16},
       {2, 40'000, 1, TUTTI_BFLOAT16, TUTTI_FLOAT32},
       {70'001, 1, 1, TUTTI_FLOAT32, TUTTI_FLOAT16},
       {30'011, 7, 7, TUTTI_FLOAT16, TUTTI_FLOAT16},
       {2'003, 300, 300, TUTTI_FLOAT16, TUTTI_FLOAT32}}};
  std::vector<int> hosts = GetParam();
  if (hosts.size() == 3) hosts.push_back(hosts[1]);
  expect_ranks_pass(on_hosts(hosts), [](tutti_comm* comm) {
    for (const Shape& shape : kShapes) {
      // In sixteenths, so that any order of summing is exact.
      const auto sixteenths = [](size_t count, int seed) {
        Floats values = noise(count, seed);
        for (float& value : values) value = std::round(value * 64) / 16;
        return values;
      };
      const size_t count = shape.rows * shape.channels;
      Floats expected(count);
      Bytes in, scale, offset;
      for (int rank = 0; rank < tutti_comm_size(comm); ++rank) {
        const Bytes codes = random_values(TUTTI_INT8, count, rank);
        const Floats scales = sixteenths(shape.channels, rank);
        const Floats offsets = sixteenths(shape.offsets, 50 + rank);
        for (size_t i = 0; i < count; ++i) {
          const float shift = offsets.empty() ? 0 : offsets[i % offsets.size()];
          const float code = static_cast<int8_t>(codes[i]);
          const float value = (code + shift) * scales[i % shape.channels];
          expected[i] = rank == 0 ? value : expected[i] + value;
        }
        if (rank != tutti_comm_rank(comm)) continue;
        in = codes;
        scale = to_bytes(shape.scales, scales);
        offset = to_bytes(shape.scales, offsets);
      }
      const tutti_quant_scales given{sizeof given, shape.scales,  shape.channels,
                                     scale.data(), offset.data(), shape.offsets};
      Bytes out(count * kDtypes[shape.out].size);
      ASSERT_OK(tutti_dequantised_all_reduce(comm, reinterpret_cast<const int8_t*>(in.data()),
                                             out.data(), count, shape.out, &given, nullptr));
      EXPECT_TRUE(out == to_bytes(shape.out, expected)) << shape.rows << " rows";
    }
  });
}

TEST(OwnInt8, IsSummedInTheOrderOfAPlainAllReduceWhateverTheCount) {
  for (const auto& hosts : {std::vector{0, 1, 2, 3}, {0, 1, 0, 2, 1}}) {
    expect_ranks_pass(on_hosts(hosts), [](tutti_comm* comm) {
      const int rank = tutti_comm_rank(comm);
      const float scale = noise(1, rank)[0];
      const tutti_quant_scales given{sizeof given, TUTTI_FLOAT32, 1, &scale};
      for (const size_t count : {100, 20'000}) {
        const Bytes bytes = random_values(TUTTI_INT8, count, rank);
        const auto* codes = reinterpret_cast<const int8_t*>(bytes.data());
        Floats expected(count), out(count);
        for (size_t i = 0; i < count; ++i) expected[i] = static_cast<float>(codes[i]) * scale;
        ASSERT_OK(tutti_all_reduce(comm, expected.data(), expected.data(), count, TUTTI_FLOAT32,
                                   TUTTI_SUM, nullptr));
        ASSERT_OK(tutti_dequantised_all_reduce(comm, codes, out.data(), count, TUTTI_FLOAT32,
                                               &given, nullptr));
        EXPECT_TRUE(out == expected) << count;
      }
    });
  }
}

TEST(Magnitudes, TheRelativeErrorIsFlatFromTinyToHugeBlocksOfOneTensor) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    constexpr size_t kBlock = 512;
    Floats in = noise(61 * kBlock, tutti_comm_rank(comm));
    for (size_t i = 0; i < in.size(); ++i)
      in[i] *= std::pow(10.0F, static_cast<int>(i / kBlock) - 30);
    Floats exact(in.size()), out(in.size());
    ASSERT_OK(tutti_all_reduce(comm, in.data(), exact.data(), in.size(), TUTTI_FLOAT32, TUTTI_SUM,
                               nullptr));
    for (const auto& [format, usual] :
         {std::pair(TUTTI_INT8, 0.006), {TUTTI_FLOAT8_E4M3, 0.031}, {TUTTI_FLOAT8_E5M2, 0.06}}) {
      ASSERT_OK(sum(comm, in, out, always(format, kBlock)));
      for (size_t start = 0; start < in.size(); start += kBlock) {
        double error = 0, signal = 0;
        for (size_t i = start; i < start + kBlock; ++i) {
          error += std::pow(double{out[i]} - exact[i], 2);
          signal += std::pow(double{exact[i]}, 2);
        }
        EXPECT_NEAR(std::sqrt(error / signal), usual, usual / 4) << name_of(format) << " " << start;
      }
    }
  });
}

TEST(Magnitudes, TheLargestFloatStaysFiniteAndNanOrInfinityMarksItsBlockAlone) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    for (const Format& format : kFormats) {
      tutti_quant_options options = always(format.dtype, 32);
      options.flags = TUTTI_QUANT_DELAYED | TUTTI_QUANT_ERROR_FEEDBACK;
      ASSERT_OK(tutti_quant_state_create(&options.state));
      Floats in(6 * 32), out(in.size());
      if (rank == 0) in[3] = NAN, in[4 * 32] = -INFINITY;
      if (rank == 1) in[32] = -FLT_MAX;
      ASSERT_OK(sum(comm, in, out, options));
      for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(std::isnan(out[i]), i / 32 % 4 == 0) << i;
      for (size_t i = 33; i < 4 * 32; ++i) EXPECT_EQ(out[i], 0) << "a zero, at " << i;
      EXPECT_NEAR(out[32], -FLT_MAX, FLT_MAX * 1e-6);

      // The state has kept nothing of them.
      in.assign(in.size(), 1);
      ASSERT_OK(sum(comm, in, out, options));
      EXPECT_NEAR(out[3], 3, 1e-5);
      EXPECT_NEAR(out[4 * 32], 3, 1e-5);
      EXPECT_OK(tutti_quant_state_destroy(options.state));
    }
  });
}

TEST(Magnitudes, TheCallersRoundingModeChangesNothing) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const Floats in = noise(1000, tutti_comm_rank(comm));
    Floats usual(in.size()), out(in.size());
    ASSERT_OK(sum(comm, in, usual, always()));
    std::fesetround(FE_UPWARD);
    ASSERT_OK(sum(comm, in, out, always()));
    const volatile float tiny = 1e-20F;
    EXPECT_GT(1 + tiny, 1);
    EXPECT_EQ(out, usual);
  });
}

TEST(DelayedScales, ComeFromTheLastCallUnlessOutgrown) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    tutti_quant_options options = always(TUTTI_INT8, 2);
    options.flags = TUTTI_QUANT_DELAYED;
    ASSERT_OK(tutti_quant_state_create(&options.state));
    const auto through = [&](const Floats& in) {
      Floats out(2 * in.size());
      EXPECT_OK(quantised(comm, TUTTI_ALL_GATHER, in.data(), out.data(), in.size(), TUTTI_FLOAT32,
                          {}, options));
      out.resize(in.size());
      return out;
    };
    EXPECT_EQ(through({508, 5}), (Floats{508, 4}));        // no past: steps of 4
    EXPECT_EQ(through({127, 5}), (Floats{128, 4}));        // the last call's steps
    EXPECT_EQ(through({63.5, 5.4}), (Floats{64, 5}));      // steps of 1
    EXPECT_EQ(through({1016, 5}), (Floats{1016, 8}));      // outgrown, and not clipped
    EXPECT_EQ(through({127, 5, 0}), (Floats{127, 5, 0}));  // another count starts afresh
    EXPECT_OK(tutti_quant_state_destroy(options.state));
  });
}

}  // namespace
}  // namespace tutti::test
