#include "bench/pattern.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace tutti::bench {
namespace {

// A prime, so that a block misplaced by a power of two shows.
constexpr size_t kPeriod = 1021;
// So few ranks add to any one sum or product that it fits the narrowest type.
constexpr size_t kContributors = 6;

/// A value that is not negative and does not overflow, rounded to nearest even.
uint64_t encode_float(double value, int exponent_bits, int mantissa_bits) {
  if (value == 0) return 0;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto mantissa =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(value, mantissa_bits - exponent)));
  // The mantissa's leading one, if it has one, carries into the exponent.
  return (static_cast<uint64_t>(exponent + bias - 1) << mantissa_bits) + mantissa;
}

uint64_t encode(double value, tutti_dtype dtype) {
  switch (dtype) {
    case TUTTI_BOOL:
      return value != 0;
    case TUTTI_FLOAT16:
      return encode_float(value, 5, 10);
    case TUTTI_BFLOAT16:
      return encode_float(value, 8, 7);
    case TUTTI_FLOAT32:
      return encode_float(value, 8, 23);
    case TUTTI_FLOAT64:
      return encode_float(value, 11, 52);
    case TUTTI_FLOAT8_E4M3:
      return encode_float(value, 4, 3);
    case TUTTI_FLOAT8_E5M2:
      return encode_float(value, 5, 2);
    default:
      return static_cast<uint64_t>(value);
  }
}

unsigned draw(tutti_op op, bool contributes, unsigned random) {
  switch (op) {
    case TUTTI_PRODUCT:
      return contributes ? 1 + random % 2 : 1;
    case TUTTI_SUM:
    case TUTTI_AVERAGE:
    case TUTTI_SCALED_SUM:
      return contributes ? random % 8 : 0;
    default:
      return random % 8;
  }
}

unsigned combine(tutti_op op, unsigned a, unsigned b) {
  switch (op) {
    case TUTTI_PRODUCT:
      return a * b;
    case TUTTI_MIN:
      return std::min(a, b);
    case TUTTI_MAX:
      return std::max(a, b);
    case TUTTI_AND:
      return a & b;
    case TUTTI_OR:
      return a | b;
    case TUTTI_XOR:
      return a ^ b;
    default:
      return a + b;
  }
}

}  // namespace

Pattern::Pattern(tutti_call_kind kind, tutti_dtype dtype, tutti_op op, int ranks)
    : element_bytes_(tutti_dtype_size(dtype)), inputs_(ranks) {
  static_assert(std::endian::native == std::endian::little);
  const auto append = [this](std::vector<std::byte>& period, uint64_t bits) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&bits);
    period.insert(period.end(), bytes, bytes + element_bytes_);
  };

  std::mt19937_64 random;  // the same sequence on every rank
  for (size_t index = 0; index < kPeriod; ++index) {
    unsigned result = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const uint64_t bits = random();
      const unsigned value =
          dtype == TUTTI_BOOL ? bits % 2 : draw(op, (index + rank) % ranks < kContributors, bits);
      append(inputs_[rank], reduces(kind) || dtype == TUTTI_BOOL ? encode(value, dtype) : bits);
      result = rank == 0 ? value : combine(op, result, value);
    }
    double exact = result;
    if (op == TUTTI_AVERAGE) exact /= ranks;
    if (op == TUTTI_SCALED_SUM) exact *= kScale;
    append(reduction_, encode(exact, dtype));
  }
}

void Pattern::fill(std::byte* in, size_t count, int rank) const {
  for (size_t at = 0; at < count; at += kPeriod)
    std::memcpy(in + at * element_bytes_, inputs_[rank].data(),
                std::min(kPeriod, count - at) * element_bytes_);
}

size_t Pattern::count_wrong(const std::byte* out, const Segment& segment) const {
  const auto& period = segment.source == Segment::kReduction ? reduction_ : inputs_[segment.source];
  size_t wrong = 0;
  for (size_t done = 0; done < segment.count;) {
    const size_t phase = (segment.in_offset + done) % kPeriod;
    const size_t count = std::min(kPeriod - phase, segment.count - done);
    const std::byte* got = out + (segment.out_offset + done) * element_bytes_;
    const std::byte* wanted = period.data() + phase * element_bytes_;
    if (std::memcmp(got, wanted, count * element_bytes_) != 0)
      for (size_t at = 0; at < count * element_bytes_; at += element_bytes_)
        wrong += std::memcmp(got + at, wanted + at, element_bytes_) != 0;
    done += count;
  }
  return wrong;
}

}  // namespace tutti::bench
