// Reductions in plain scalar arithmetic, which share no code or method with src/kernels/.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

#include "base/types.hpp"

namespace tutti::test {

using Bytes = std::vector<std::byte>;

namespace reference {

/// A float narrower than float32.
struct SmallFloat {
  int mantissa_bits;
  int min_exponent;
  uint64_t sign, max_finite, overflow, nan;

  float decode(uint64_t bits) const {
    const uint64_t code = bits & ~sign;
    if (code > overflow) return NAN;
    float magnitude = INFINITY;
    if (code <= max_finite) {
      const int binade = std::max(static_cast<int>(code >> mantissa_bits) - 1, 0);
      const auto units = static_cast<float>(static_cast<int>(code) - (binade << mantissa_bits));
      magnitude = std::ldexp(units, min_exponent + binade - mantissa_bits);
    }
    return (bits & sign) != 0 ? -magnitude : magnitude;
  }

  uint64_t encode(double value) const {
    if (std::isnan(value)) return nan;
    uint64_t code = overflow;
    if (std::isfinite(value)) {
      const int exponent = value == 0 ? min_exponent : std::max(std::ilogb(value), min_exponent);
      const auto units = std::lrint(std::ldexp(std::abs(value), mantissa_bits - exponent));
      code = std::min<uint64_t>(((exponent - min_exponent) << mantissa_bits) + units, overflow);
    }
    return std::signbit(value) ? code | sign : code;
  }
};

inline SmallFloat small_float(tutti_dtype dtype) {
  switch (dtype) {
    case TUTTI_FLOAT16:
      return {10, -14, 0x8000, 0x7bff, 0x7c00, 0x7e00};
    case TUTTI_BFLOAT16:
      return {7, -126, 0x8000, 0x7f7f, 0x7f80, 0x7fc0};
    case TUTTI_FLOAT8_E4M3:
      return {3, -6, 0x80, 0x7e, 0x7e, 0x7f};  // saturates
    case TUTTI_FLOAT8_E5M2:
      return {2, -14, 0x80, 0x7b, 0x7c, 0x7e};
    default:
      throw std::invalid_argument("not a small float");
  }
}

inline bool is_float(tutti_dtype dtype) { return dtype > TUTTI_BOOL; }

inline bool is_signed_integer(tutti_dtype dtype) {
  return dtype == TUTTI_INT8 || dtype == TUTTI_INT16 || dtype == TUTTI_INT32 ||
         dtype == TUTTI_INT64;
}

/// The value of a float's bits.
inline double decode(tutti_dtype dtype, uint64_t bits) {
  if (dtype == TUTTI_FLOAT64) return std::bit_cast<double>(bits);
  if (dtype == TUTTI_FLOAT32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return small_float(dtype).decode(bits);
}

/// The bits of the float nearest to `value`.
inline uint64_t encode(tutti_dtype dtype, double value) {
  if (dtype == TUTTI_FLOAT64) {
    return std::isnan(value) ? 0x7ff8000000000000 : std::bit_cast<uint64_t>(value);
  }
  if (dtype == TUTTI_FLOAT32) {
    return std::isnan(value) ? 0x7fc00000 : std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  return small_float(dtype).encode(value);
}

inline uint64_t get_bits(tutti_dtype dtype, const Bytes& data, size_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, data.data() + index * kDtypes[dtype].size, kDtypes[dtype].size);
  return bits;
}

inline void set_bits(tutti_dtype dtype, Bytes& data, size_t index, uint64_t bits) {
  std::memcpy(data.data() + index * kDtypes[dtype].size, &bits, kDtypes[dtype].size);
}

template <class T>
uint64_t reduce_floats(tutti_dtype dtype, tutti_op op, const std::vector<Bytes>& inputs,
                       size_t index, const std::vector<double>& scales) {
  const auto less = [](T a, T b) { return a == b ? std::signbit(a) && !std::signbit(b) : a < b; };
  T total = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    auto x = static_cast<T>(decode(dtype, get_bits(dtype, inputs[i], index)));
    if (op == TUTTI_SCALED_SUM) {
      const volatile T rounded = x * static_cast<T>(scales.at(i));  // never fused with the sum
      x = rounded;
    }
    if (i == 0 || std::isnan(x))
      total = x;
    else if (op == TUTTI_MIN)
      total = std::min(total, x, less);
    else if (op == TUTTI_MAX)
      total = std::max(total, x, less);
    else if (op == TUTTI_PRODUCT)
      total *= x;
    else
      total += x;
    if (std::isnan(total)) break;
  }
  if (op == TUTTI_AVERAGE) total /= static_cast<T>(inputs.size());
  return encode(dtype, total);
}

inline uint64_t reduce_integers(tutti_dtype dtype, tutti_op op, const std::vector<Bytes>& inputs,
                                size_t index) {
  const size_t width = 8 * kDtypes[dtype].size;
  __int128_t total = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    __int128_t x = get_bits(dtype, inputs[i], index);
    if (dtype == TUTTI_BOOL) x = x != 0;
    if (is_signed_integer(dtype) && (x >> (width - 1)) != 0) x -= __int128_t{1} << width;
    if (i == 0)
      total = x;
    else if (op == TUTTI_MIN)
      total = std::min(total, x);
    else if (op == TUTTI_MAX)
      total = std::max(total, x);
    else if (op == TUTTI_PRODUCT)
      total = static_cast<uint64_t>(total) * static_cast<uint64_t>(x);
    else if (op == TUTTI_AND)
      total &= x;
    else if (op == TUTTI_OR)
      total |= x;
    else if (op == TUTTI_XOR)
      total ^= x;
    else
      total += x;
  }
  if (op == TUTTI_AVERAGE) total /= static_cast<__int128_t>(inputs.size());
  return dtype == TUTTI_BOOL ? total != 0 : static_cast<uint64_t>(total);
}

/// Advances a SplitMix64 generator.
inline uint64_t next_random(uint64_t& state) {
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

}  // namespace reference

inline bool is_supported(tutti_dtype dtype, tutti_op op) {
  if (!is_known(dtype) || !is_known(op)) return false;
  if (op == TUTTI_AND || op == TUTTI_OR || op == TUTTI_XOR) return !reference::is_float(dtype);
  if (op == TUTTI_SCALED_SUM) return reference::is_float(dtype);
  return op != TUTTI_AVERAGE || dtype != TUTTI_BOOL;
}

/// The exact bytes that reducing equally long `inputs` in index order must give.
inline Bytes reference_reduce(tutti_dtype dtype, tutti_op op, const std::vector<Bytes>& inputs,
                              const std::vector<double>& scales = {}) {
  using namespace reference;
  if (!is_supported(dtype, op)) throw std::invalid_argument("unsupported type and operation");
  Bytes result(inputs.at(0).size());
  const size_t count = result.size() / kDtypes[dtype].size;
  const auto floats = dtype == TUTTI_FLOAT64 ? reduce_floats<double> : reduce_floats<float>;
  for (size_t k = 0; k < count; ++k) {
    set_bits(dtype, result, k,
             is_float(dtype) ? floats(dtype, op, inputs, k, scales)
                             : reduce_integers(dtype, op, inputs, k));
  }
  return result;
}

/// The same for ranks on several hosts, given the host of each input: a host's are combined in
/// order, and the hosts' results in a binary tree. Narrow floats do all that in float32, except
/// that the unscaled bfloat16 result of a host's several ranks is rounded.
inline Bytes reference_reduce_across(const std::vector<int>& hosts, tutti_dtype dtype, tutti_op op,
                                     std::vector<Bytes> inputs, const std::vector<double>& scales) {
  using namespace reference;
  const int host_count = *std::ranges::max_element(hosts) + 1;
  if (host_count == 1 || !is_float(dtype)) return reference_reduce(dtype, op, inputs, scales);

  const auto converted = [](const Bytes& values, tutti_dtype from, tutti_dtype to) {
    Bytes result(values.size() / kDtypes[from].size * kDtypes[to].size);
    for (size_t k = 0; k < values.size() / kDtypes[from].size; ++k) {
      set_bits(to, result, k, encode(to, decode(from, get_bits(from, values, k))));
    }
    return result;
  };
  const tutti_dtype wide = dtype == TUTTI_FLOAT64 ? dtype : TUTTI_FLOAT32;
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    Bytes& input = inputs[rank];
    input = converted(input, dtype, wide);
    if (op == TUTTI_SCALED_SUM) input = reference_reduce(wide, op, {input}, {scales[rank]});
  }
  const tutti_op step = op == TUTTI_AVERAGE || op == TUTTI_SCALED_SUM ? TUTTI_SUM : op;
  const std::function<Bytes(int, int)> combine = [&](int first, int end) {
    const int middle = first + (end - first + 1) / 2;
    if (middle < end)
      return reference_reduce(wide, step, {combine(first, middle), combine(middle, end)});
    std::vector<Bytes> local;
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      if (hosts[rank] == first) local.push_back(inputs[rank]);
    }
    const Bytes result = reference_reduce(wide, step, local);
    const bool is_rounded = dtype == TUTTI_BFLOAT16 && op != TUTTI_SCALED_SUM;
    return is_rounded ? converted(converted(result, wide, dtype), dtype, wide) : result;
  };
  Bytes total = combine(0, host_count);
  if (op == TUTTI_AVERAGE) {
    // Adding -0 changes nothing, not even the sign of a zero.
    Bytes zeros(total.size());
    for (size_t k = 0; k < zeros.size() / kDtypes[wide].size; ++k) {
      set_bits(wide, zeros, k, encode(wide, -0.0));
    }
    std::vector<Bytes> padded(inputs.size(), zeros);
    padded[0] = total;
    total = reference_reduce(wide, TUTTI_AVERAGE, padded);
  }
  return converted(total, wide, dtype);
}

/// Integers of the whole range; bools, half of them false and the others any byte; floats of
/// either sign with random mantissas, from 1/16 to 16, so that long products seldom overflow.
inline Bytes random_values(tutti_dtype dtype, size_t count, uint64_t seed) {
  using namespace reference;
  const size_t size = kDtypes[dtype].size;
  const uint64_t low = is_float(dtype) ? encode(dtype, 1.0 / 16) : 0;
  const uint64_t span = is_float(dtype) ? encode(dtype, 16) - low : 0;  // a power of two
  Bytes values(count * size);
  uint64_t state = next_random(seed);
  for (size_t k = 0; k < count; ++k) {
    uint64_t bits = next_random(state);
    const uint64_t coin = bits >> 63;
    if (dtype == TUTTI_BOOL) bits *= coin;
    if (is_float(dtype)) bits = (low + (bits & (span - 1))) | coin << (8 * size - 1);
    set_bits(dtype, values, k, bits);
  }
  return values;
}

}  // namespace tutti::test
