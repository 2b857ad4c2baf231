// How each element type travels between memory and the accumulators.
//
// A format's stored vector, of tag `Stored`, decodes into `kParts` vectors of tag `Wide`, and
// `encode` undoes that. Arithmetic is lane by lane, so the parts may hold the elements in
// whichever order is cheapest.

// Highway includes this file once per target.
#if defined(TUTTI_KERNELS_FORMATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_KERNELS_FORMATS_INL
#undef TUTTI_KERNELS_FORMATS_INL
#else
#define TUTTI_KERNELS_FORMATS_INL
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<uint32_t>;

/// Which NaN an operation returns depends on the CPU and on the order of its operands.
template <class V>
HWY_INLINE V with_canonical_nan(V v) {
  const hn::DFromV<V> d;
  return hn::IfThenElse(hn::Eq(v, v), v,
                        hn::Set(d, std::numeric_limits<hn::TFromV<V>>::quiet_NaN()));
}

/// A type that is its own accumulator.
template <class T>
struct Native {
  using Stored = hn::ScalableTag<T>;
  using Wide = Stored;
  static constexpr size_t kParts = 1;
  static constexpr size_t kElementBytes = sizeof(T);

  static HWY_INLINE void decode(hn::Vec<Stored> v, hn::Vec<Wide>* parts) { parts[0] = v; }

  static HWY_INLINE hn::Vec<Stored> encode(const hn::Vec<Wide>* parts) {
    if constexpr (std::is_floating_point_v<T>) return with_canonical_nan(parts[0]);
    return parts[0];
  }
};

struct Bool : Native<uint8_t> {
  static HWY_INLINE void decode(hn::Vec<Stored> v, hn::Vec<Wide>* parts) {
    parts[0] = hn::Min(v, hn::Set(Stored(), 1));
  }
};

/// Any float narrower than float32, converted exactly on any target. Part `i` holds the `i`th
/// element of each 32-bit word.
///
/// Overflow follows PyTorch's casts. It gives infinity where the type has one. E4M3 has none and
/// saturates: any magnitude above 448, an infinite accumulator included, becomes 448.
template <int kExponentBits, int kMantissaBits, bool kHasInfinity>
class SmallFloat {
  static constexpr int kBits = 1 + kExponentBits + kMantissaBits;

 public:
  using Stored = Words;
  using Wide = Floats;
  static constexpr size_t kParts = 32 / kBits;
  static constexpr size_t kElementBytes = kBits / 8;

  static HWY_INLINE void decode(hn::Vec<Stored> v, hn::Vec<Wide>* parts) {
    for (size_t i = 0; i < kParts; ++i, v = hn::ShiftRight<kBits>(v)) parts[i] = widen(v);
  }

  static HWY_INLINE hn::Vec<Stored> encode(const hn::Vec<Wide>* parts) {
    auto v = hn::Zero(Stored());
    for (size_t i = kParts; i-- > 0;) v = hn::Or(hn::ShiftLeft<kBits>(v), narrow(parts[i]));
    return v;
  }

 protected:
  // Magnitudes are below 2^31, and x86 compares signed lanes faster.
  using Ints = hn::ScalableTag<int32_t>;

  // Codes of the small type.
  static constexpr int32_t kSign = 1 << (kBits - 1);
  static constexpr int32_t kMinNormal = 1 << kMantissaBits;
  static constexpr int32_t kMaxFinite = kHasInfinity ? kSign - kMinNormal - 1 : kSign - 2;
  static constexpr int32_t kOverflow = kHasInfinity ? kMaxFinite + 1 : kMaxFinite;
  static constexpr int32_t kNan = kHasInfinity ? kOverflow + kMinNormal / 2 : kSign - 1;

  // Codes of float32.
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  static constexpr int32_t kRebias = (128 - (1 << (kExponentBits - 1))) << 23;
  static constexpr int32_t kWideMinNormal = kRebias + (1 << 23);
  static constexpr int32_t kWideInfinity = 0xff << 23;
  /// The float32 whose last place is worth the small type's least subnormal.
  static constexpr int32_t kSubnormalAnchor = kWideMinNormal + (kDroppedBits << 23);

  static HWY_INLINE hn::Vec<Ints> all(int32_t bits) { return hn::Set(Ints(), bits); }
  static HWY_INLINE hn::Vec<Ints> as_ints(hn::Vec<Floats> v) { return hn::BitCast(Ints(), v); }
  static HWY_INLINE hn::Vec<Floats> as_floats(hn::Vec<Ints> v) { return hn::BitCast(Floats(), v); }

  /// The value of the lowest element of each word.
  static HWY_INLINE hn::Vec<Floats> widen(hn::Vec<Words> words) {
    const auto code = hn::And(hn::BitCast(Ints(), words), all(kSign - 1));
    const auto sign = hn::ShiftLeft<32 - kBits>(hn::And(words, hn::Set(Words(), kSign)));
    const auto anchor = all(kSubnormalAnchor);

    const auto normal = hn::Add(hn::ShiftLeft<kDroppedBits>(code), all(kRebias));
    const auto subnormal = as_ints(hn::Sub(as_floats(hn::Or(code, anchor)), as_floats(anchor)));
    const auto finite = hn::IfThenElse(hn::Lt(code, all(kMinNormal)), subnormal, normal);
    const auto special = hn::IfThenElseZero(hn::Gt(code, all(kMaxFinite)), all(kWideInfinity));
    return as_floats(hn::Or(hn::Or(finite, special), hn::BitCast(Ints(), sign)));
  }

  /// The nearest code, ties to even, in the low bits of each word.
  static HWY_INLINE hn::Vec<Words> narrow(hn::Vec<Floats> value) {
    const auto magnitude = as_ints(hn::Abs(value));
    const auto sign = hn::And(hn::ShiftRight<32 - kBits>(as_ints(value)), all(kSign));
    const auto anchor = all(kSubnormalAnchor);

    const auto odd = hn::And(hn::ShiftRight<kDroppedBits>(magnitude), all(1));
    const auto offset = hn::Add(odd, all((1 << (kDroppedBits - 1)) - 1 - kRebias));
    const auto normal = hn::ShiftRight<kDroppedBits>(hn::Add(magnitude, offset));
    // Here the addition does the rounding.
    const auto subnormal =
        hn::Xor(as_ints(hn::Add(as_floats(magnitude), as_floats(anchor))), anchor);
    const auto code = hn::IfThenElse(hn::Lt(magnitude, all(kWideMinNormal)), subnormal,
                                     hn::Min(normal, all(kOverflow)));
    const auto is_nan = hn::Gt(magnitude, all(kWideInfinity));
    return hn::BitCast(Words(), hn::IfThenElse(is_nan, all(kNan), hn::Or(code, sign)));
  }
};

// Highway's float16 conversions are exact only where they are single instructions.
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)) || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
struct Float16 {
  using Stored = hn::Rebind<uint16_t, Floats>;
  using Wide = Floats;
  using Halves = hn::Rebind<hwy::float16_t, Floats>;
  static constexpr size_t kParts = 1;
  static constexpr size_t kElementBytes = 2;

  static HWY_INLINE void decode(hn::Vec<Stored> v, hn::Vec<Wide>* parts) {
    parts[0] = hn::PromoteTo(Wide(), hn::BitCast(Halves(), v));
  }

  static HWY_INLINE hn::Vec<Stored> encode(const hn::Vec<Wide>* parts) {
    return hn::BitCast(Stored(), hn::DemoteTo(Halves(), with_canonical_nan(parts[0])));
  }
};

/// Widens by way of float16, in a third of the instructions. Narrowing that way would round twice.
template <int kExponentBits, int kMantissaBits, bool kHasInfinity>
struct Float8 : SmallFloat<kExponentBits, kMantissaBits, kHasInfinity> {
  using Stored = Float16::Stored;
  static constexpr size_t kParts = 2;

  static HWY_INLINE void decode(hn::Vec<Stored> v, hn::Vec<Floats>* parts) {
    decode_upper_bytes(hn::ShiftLeft<8>(v), parts[0]);
    decode_upper_bytes(kExponentBits == 5 ? hn::And(v, hn::Set(Stored(), 0xff00)) : v, parts[1]);
  }

  static HWY_INLINE hn::Vec<Stored> encode(const hn::Vec<Floats>* parts) {
    const auto pairs = hn::Or(Float8::narrow(parts[0]), hn::ShiftLeft<8>(Float8::narrow(parts[1])));
    return hn::DemoteTo(Stored(), hn::BitCast(typename Float8::Ints(), pairs));
  }

 private:
  static HWY_INLINE void decode_upper_bytes(hn::Vec<Stored> v, hn::Vec<Floats>& part) {
    if constexpr (kExponentBits == 5) {
      Float16::decode(v, &part);
    } else {
      // The shift keeps the sign. With a zero as the fifth exponent bit, the float16 is 2^8 times
      // too small. Only the code of NaN carries into that bit, and so makes the float16 a NaN too.
      const auto shifted = hn::ShiftRight<1>(hn::BitCast(hn::RebindToSigned<Stored>(), v));
      const auto half = hn::And(hn::BitCast(Stored(), shifted), hn::Set(Stored(), 0xbf80));
      const auto nan = hn::And(hn::Add(half, hn::Set(Stored(), 0x80)), hn::Set(Stored(), 0x4000));
      Float16::decode(hn::Or(half, nan), &part);
      part = hn::Mul(part, hn::Set(Floats(), 256));
    }
  }
};

using Float8E4M3 = Float8<4, 3, false>;
using Float8E5M2 = Float8<5, 2, true>;
#else
using Float16 = SmallFloat<5, 10, true>;
using Float8E4M3 = SmallFloat<4, 3, false>;
using Float8E5M2 = SmallFloat<5, 2, true>;
#endif

#if HWY_TARGET == HWY_SCALAR
using BFloat16 = SmallFloat<8, 7, true>;
#else
/// The upper half of a float32. The parts are the even and the odd elements, which takes no
/// shuffle, and most of the rounding is done on both at once, in 16-bit lanes.
struct BFloat16 {
  using Stored = hn::ScalableTag<int16_t>;
  using Wide = Floats;
  static constexpr size_t kParts = 2;
  static constexpr size_t kElementBytes = 2;
  static_assert(std::endian::native == std::endian::little);

  static HWY_INLINE void decode(hn::Vec<Stored> v, hn::Vec<Wide>* parts) {
    const auto words = hn::BitCast(Words(), v);
    parts[0] = hn::BitCast(Wide(), hn::ShiftLeft<16>(words));
    parts[1] = hn::BitCast(Wide(), hn::And(words, hn::Set(Words(), 0xffff0000)));
  }

  /// A NaN's lower half must be zero. It is, as the NaN is an input's or the CPU's default one.
  static HWY_INLINE hn::Vec<Stored> encode(const hn::Vec<Wide>* parts) {
    const hn::ScalableTag<uint16_t> d;
    const auto half = hn::Set(Words(), 0x8000);
    const auto even = hn::Add(hn::BitCast(Words(), parts[0]), half);
    const auto odd = hn::Add(hn::BitCast(Words(), parts[1]), half);
    const auto upper = hn::OddEven(hn::BitCast(d, odd), hn::BitCast(d, hn::ShiftRight<16>(even)));
    const auto lower = hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(odd)), hn::BitCast(d, even));
    // `upper` is rounded half up. A tie leaves `lower` zero, and only then is bit 0 cleared.
    const auto keep = hn::SaturatedAdd(lower, hn::Set(d, 0xfffe));
    const auto code = hn::BitCast(Stored(), hn::And(upper, keep));

    const auto magnitude = hn::And(code, hn::Set(Stored(), 0x7fff));
    const auto is_nan = hn::Gt(magnitude, hn::Set(Stored(), 0x7f80));
    return hn::IfThenElse(is_nan, hn::Set(Stored(), 0x7fc0), code);
  }
};
#endif

}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
