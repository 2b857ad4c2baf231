// The arithmetic of src/kernels, one element at a time and with the same bits. A format's code, in
// the low kBits of a word, decodes to its accumulator `Wide`, and encodes from it.
#pragma once

#include <bit>
#include <type_traits>

#include "cuda/device/primitives.hpp"

namespace tutti::cuda {

inline constexpr uint32_t kFloatMagnitude = 0x7fffffff;
inline constexpr uint32_t kFloatInfinity = 0x7f800000;
/// A GPU's own NaN has other bits than a CPU's.
inline constexpr uint32_t kFloatNan = 0x7fc00000;

template <class T>
TUTTI_DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

struct Float32 {
  using Wide = float;
  static constexpr int kBits = 32;
  static TUTTI_DEVICE float decode(uint64_t code) { return as_float(code); }
  static TUTTI_DEVICE uint64_t encode(float value) {
    return is_nan(value) ? kFloatNan : bits_of(value);
  }
};

struct Float64 {
  using Wide = double;
  static constexpr int kBits = 64;
  static TUTTI_DEVICE double decode(uint64_t code) { return as_double(code); }
  static TUTTI_DEVICE uint64_t encode(double value) {
    return is_nan(value) ? uint64_t{0x7ff8} << 48 : bits_of(value);
  }
};

struct BFloat16 {
  using Wide = float;
  static constexpr int kBits = 16;
  static TUTTI_DEVICE float decode(uint64_t code) {
    return as_float(static_cast<uint32_t>(code) << 16);
  }
  static TUTTI_DEVICE uint64_t encode(float value) {
    const uint32_t bits = bits_of(value);
    return (is_nan(value) ? kFloatNan : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// Overflow gives infinity, or the largest number of a type that has none.
template <int kExponentBits, int kMantissaBits, bool kHasInfinity>
struct SmallFloat {
  using Wide = float;
  static constexpr int kBits = 1 + kExponentBits + kMantissaBits;

  // Codes of the small type.
  static constexpr uint32_t kSign = 1 << (kBits - 1);
  static constexpr uint32_t kMinNormal = 1 << kMantissaBits;
  static constexpr uint32_t kMaxFinite = kHasInfinity ? kSign - kMinNormal - 1 : kSign - 2;
  static constexpr uint32_t kOverflow = kHasInfinity ? kMaxFinite + 1 : kMaxFinite;
  static constexpr uint32_t kNan = kHasInfinity ? kOverflow + kMinNormal / 2 : kSign - 1;

  // Codes of float32.
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (128 - (1 << (kExponentBits - 1))) << 23;
  static constexpr uint32_t kWideMinNormal = kRebias + (1 << 23);
  /// The float32 whose last place is worth the small type's least subnormal.
  static constexpr uint32_t kAnchor = kWideMinNormal + (kDroppedBits << 23);

  static TUTTI_DEVICE float decode(uint64_t code) {
    const uint32_t size = code & (kSign - 1);
    uint32_t bits = size < kMinNormal ? bits_of(as_float(size | kAnchor) - as_float(kAnchor))
                                      : (size << kDroppedBits) + kRebias;
    if (size > kMaxFinite) bits |= kFloatInfinity;
    return as_float(bits | static_cast<uint32_t>(code & kSign) << (32 - kBits));
  }

  static TUTTI_DEVICE uint64_t encode(float value) {
    const uint32_t size = bits_of(value) & kFloatMagnitude;
    const uint32_t sign = bits_of(value) >> (32 - kBits) & kSign;
    if (size > kFloatInfinity) return kNan;
    // Here the addition does the rounding.
    if (size < kWideMinNormal)
      return sign | (bits_of(as_float(size) + as_float(kAnchor)) ^ kAnchor);
    const uint32_t half = (1 << (kDroppedBits - 1)) - 1 + (size >> kDroppedBits & 1);
    const uint32_t code = (size - kRebias + half) >> kDroppedBits;
    return sign | (code < kOverflow ? code : kOverflow);
  }
};

using Float8E4M3 = SmallFloat<4, 3, false>;
using Float8E5M2 = SmallFloat<5, 2, true>;

#ifdef TUTTI_NATIVE_FLOAT16
struct Float16 {
  using Wide = float;
  static constexpr int kBits = 16;
  static TUTTI_DEVICE float decode(uint64_t code) { return from_float16(code); }
  static TUTTI_DEVICE uint64_t encode(float value) {
    return is_nan(value) ? SmallFloat<5, 10, true>::kNan : to_float16(value);
  }
};
#else
using Float16 = SmallFloat<5, 10, true>;
#endif

/// Both signs, and bool. Only comparisons look at the sign, and they are told of it.
template <int kWidth>
struct Integer {
  using Wide = std::conditional_t<kWidth == 64, uint64_t, uint32_t>;
  static constexpr int kBits = kWidth;
  static TUTTI_DEVICE Wide decode(uint64_t code) { return code; }
  static TUTTI_DEVICE uint64_t encode(Wide value) { return value & ~uint64_t{0} >> (64 - kBits); }
};

/// kDtypes is out of a device's reach, so this has the logarithm of each size, in two bits.
inline constexpr uint64_t kElementSizes = [] {
  static_assert(2 * kDtypes.size() <= 64);
  uint64_t sizes = 0;
  for (size_t dtype = 0; dtype < kDtypes.size(); ++dtype) {
    sizes |= static_cast<uint64_t>(std::countr_zero(kDtypes[dtype].size)) << 2 * dtype;
  }
  return sizes;
}();
TUTTI_DEVICE unsigned element_bytes(unsigned dtype) {
  return 1U << (kElementSizes >> 2 * dtype & 3);
}
TUTTI_DEVICE bool is_signed_integer(unsigned dtype) { return dtype < TUTTI_BOOL && dtype % 2 == 0; }

/// A NaN wins, and -0 is less than +0.
template <class T>
TUTTI_DEVICE T extreme(bool least, T a, T b) {
  if (a == b) return (bits_of(a) > bits_of(b)) == least ? a : b;
  return is_nan(a) || (least ? a < b : a > b) ? a : b;
}

template <class T>
TUTTI_DEVICE T combine_floats(unsigned op, T a, T b) {
  if (op == TUTTI_MIN || op == TUTTI_MAX) return extreme(op == TUTTI_MIN, a, b);
  return op == TUTTI_PRODUCT ? a * b : a + b;
}

/// `sign` is the type's sign bit, or 0.
template <class T>
TUTTI_DEVICE T combine_integers(unsigned op, T sign, T a, T b) {
  if (op == TUTTI_SUM) return a + b;
  if (op == TUTTI_PRODUCT) return a * b;
  if (op == TUTTI_AND) return a & b;
  if (op == TUTTI_OR) return a | b;
  if (op == TUTTI_XOR) return a ^ b;
  return ((a ^ sign) < (b ^ sign)) == (op == TUTTI_MIN) ? a : b;
}

/// The accumulators of one piece.
template <class Format>
struct Values {
  static constexpr int kCount = 128 / Format::kBits;
  static constexpr int kPerWord = kCount / 2;
  typename Format::Wide of[kCount];

  static TUTTI_DEVICE Values decode(Piece piece) {
    Values values;
    TUTTI_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint64_t word = (i < kPerWord ? piece.low : piece.high) >> i % kPerWord * Format::kBits;
      values.of[i] = Format::decode(word & ~uint64_t{0} >> (64 - Format::kBits));
    }
    return values;
  }

  TUTTI_DEVICE Piece encode() const {
    Piece piece{};
    TUTTI_UNROLL
    for (int i = 0; i < kPerWord; ++i) {
      piece.low |= Format::encode(of[i]) << i * Format::kBits;
      piece.high |= Format::encode(of[kPerWord + i]) << i * Format::kBits;
    }
    return piece;
  }

  /// Adding a float to it changes no bit, which is not so of +0.
  static TUTTI_DEVICE Values minus_zero() {
    Values values;
    TUTTI_UNROLL
    for (auto& value : values.of) value = -0.0F;
    return values;
  }

  TUTTI_DEVICE void add(Piece piece) {
    const Values other = decode(piece);
    TUTTI_UNROLL
    for (int i = 0; i < kCount; ++i) of[i] += other.of[i];
  }

  TUTTI_DEVICE void divide(unsigned divisor) {
    TUTTI_UNROLL
    for (auto& value : of) value /= static_cast<typename Format::Wide>(divisor);
  }
};

}  // namespace tutti::cuda
