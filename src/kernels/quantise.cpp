#include "kernels/quantise.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>

// Each target costs compilation, and these few already outrun the links that are worth quantising.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantise.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h
#include <hwy/highway.h>

#include "kernels/formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Floats>;
using Ints = hn::ScalableTag<int32_t>;

struct Int8 {
  using Stored = hn::Rebind<int8_t, Floats>;
  static constexpr size_t kParts = 1;
  static constexpr size_t kElementBytes = 1;

  static HWY_INLINE void decode(hn::Vec<Stored> v, Vector* parts) {
    parts[0] = hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), v));
  }
  /// Adding 1.5 * 2^23 rounds to nearest even, which Highway's portable NearestInt does not.
  static HWY_INLINE hn::Vec<Stored> encode(const Vector* parts) {
    const auto anchor = hn::Set(Floats(), 0x1.8p23F);
    const auto sum = hn::BitCast(Ints(), hn::Add(parts[0], anchor));
    return hn::DemoteTo(Stored(), hn::Sub(sum, hn::BitCast(Ints(), anchor)));
  }
};

// Widening in order takes no shuffles, where BFloat16's two parts would have to be interleaved.
struct BFloat16InOrder {
  using Stored = hn::Rebind<uint16_t, Floats>;
  static constexpr size_t kParts = 1;
  static constexpr size_t kElementBytes = 2;

  static HWY_INLINE void decode(hn::Vec<Stored> v, Vector* parts) {
    parts[0] = hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Ints(), v)));
  }
};

// A format's parts hold every kParts-th element. Here the order matters, since ranks may differ in
// the width of their vectors.
template <size_t kParts>
HWY_INLINE void load_parts(const float* from, Vector* v) {
  if constexpr (kParts == 1) v[0] = hn::LoadU(Floats(), from);
  if constexpr (kParts == 2) hn::LoadInterleaved2(Floats(), from, v[0], v[1]);
  if constexpr (kParts == 4) hn::LoadInterleaved4(Floats(), from, v[0], v[1], v[2], v[3]);
}

template <size_t kParts>
HWY_INLINE void store_parts(const Vector* v, float* to) {
  if constexpr (kParts == 1) hn::StoreU(v[0], Floats(), to);
  if constexpr (kParts == 2) hn::StoreInterleaved2(v[0], v[1], Floats(), to);
  if constexpr (kParts == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], Floats(), to);
}

template <class Format>
struct Steps {
  using Stored = typename Format::Stored;
  using Lane = hn::TFromD<Stored>;
  static constexpr size_t kParts = Format::kParts;
  static constexpr size_t kStep = kParts * hn::MaxLanes(Floats());
  static constexpr size_t kBytes = Format::kElementBytes;

  /// to = from * factor, or to += from * factor.
  template <Into kInto, bool kScales>
  static HWY_INLINE void widen(float* to, const std::byte* from, size_t count, float factor) {
    const Vector factors = hn::Set(Floats(), factor);
    size_t at = 0;
    for (; at + kStep <= count; at += kStep) {
      widen_step<kInto, kScales>(to + at, from + at * kBytes, factors);
    }
    if (at == count) return;
    std::byte narrow_rest[kStep * kBytes] = {};
    float wide_rest[kStep] = {};
    std::memcpy(narrow_rest, from + at * kBytes, (count - at) * kBytes);
    if (kInto == Into::add) std::memcpy(wide_rest, to + at, (count - at) * sizeof(float));
    widen_step<kInto, kScales>(wide_rest, narrow_rest, factors);
    std::memcpy(to + at, wide_rest, (count - at) * sizeof(float));
  }

  /// to = from * factor, rounded. Values to be scaled are finite.
  template <bool kScales>
  static HWY_INLINE void narrow(std::byte* to, const float* from, size_t count, float factor) {
    const Vector factors = hn::Set(Floats(), factor);
    size_t at = 0;
    for (; at + kStep <= count; at += kStep) {
      narrow_step<kScales>(to + at * kBytes, from + at, factors);
    }
    if (at == count) return;
    std::byte narrow_rest[kStep * kBytes];
    float wide_rest[kStep] = {};
    std::memcpy(wide_rest, from + at, (count - at) * sizeof(float));
    narrow_step<kScales>(narrow_rest, wide_rest, factors);
    std::memcpy(to + at * kBytes, narrow_rest, (count - at) * kBytes);
  }

 private:
  template <Into kInto, bool kScales>
  static HWY_INLINE void widen_step(float* to, const std::byte* from, Vector factors) {
    Vector parts[kParts];
    Vector old[kParts];
    Format::decode(hn::LoadU(Stored(), reinterpret_cast<const Lane*>(from)), parts);
    if constexpr (kInto == Into::add) load_parts<kParts>(to, old);
    for (size_t i = 0; i < kParts; ++i) {
      if constexpr (kScales) parts[i] = hn::Mul(parts[i], factors);
      if constexpr (kInto == Into::add) parts[i] = hn::Add(old[i], parts[i]);
    }
    store_parts<kParts>(parts, to);
  }

  template <bool kScales>
  static HWY_INLINE void narrow_step(std::byte* to, const float* from, Vector factors) {
    Vector parts[kParts];
    load_parts<kParts>(from, parts);
    for (Vector& part : parts) part = kScales ? hn::Mul(part, factors) : with_canonical_nan(part);
    hn::StoreU(Format::encode(parts), Stored(), reinterpret_cast<Lane*>(to));
  }
};

template <class Format>
void load(float* to, const std::byte* from, size_t count, Into into) {
  if (into == Into::add) return Steps<Format>::template widen<Into::add, false>(to, from, count, 1);
  Steps<Format>::template widen<Into::replace, false>(to, from, count, 1);
}

template <class Format>
void load_scaled(float* to, const std::byte* from, size_t count, float factor, Into into) {
  if (into == Into::add)
    return Steps<Format>::template widen<Into::add, true>(to, from, count, factor);
  Steps<Format>::template widen<Into::replace, true>(to, from, count, factor);
}

template <class Format>
void store(std::byte* to, const float* from, size_t count) {
  Steps<Format>::template narrow<false>(to, from, count, 1);
}

/// Compared as integers, a NaN is larger than any number, on every CPU.
HWY_INLINE float largest_magnitude(const float* values, size_t count) {
  constexpr size_t kLanes = hn::MaxLanes(Floats());
  constexpr int32_t kMagnitude = 0x7fffffff;
  auto peaks = hn::Zero(Ints());
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    const auto bits = hn::BitCast(Ints(), hn::LoadU(Floats(), values + at));
    peaks = hn::Max(peaks, hn::And(bits, hn::Set(Ints(), kMagnitude)));
  }
  int32_t peak = hn::GetLane(hn::MaxOfLanes(Ints(), peaks));
  for (; at < count; ++at) peak = std::max(peak, std::bit_cast<int32_t>(values[at]) & kMagnitude);
  return std::bit_cast<float>(peak);
}

/// `kTop` is the format's largest value.
template <class Format, int kTop>
struct Blocks {
  // Between these a scale has a normal inverse, and no code times the scale overflows.
  static constexpr float kLeastScale = FLT_MIN;
  static constexpr float kMostScale = FLT_MAX / kTop * (1 - FLT_EPSILON);

  static void encode(std::byte* to, const float* from, size_t count, size_t block, float* peaks) {
    // A scale takes a reduction and two divisions. Those of many blocks can be under way together.
    constexpr size_t kBatch = 32;
    float scales[kBatch];
    float inverses[kBatch];
    while (count != 0) {
      size_t blocks = 0;
      for (size_t at = 0; at < count && blocks < kBatch; at += block, ++blocks) {
        const float own = largest_magnitude(from + at, std::min(block, count - at));
        float peak = own;
        if (peaks != nullptr && own <= FLT_MAX) peak = std::max(own, std::exchange(*peaks, own));
        if (peaks != nullptr) ++peaks;
        scales[blocks] = own <= FLT_MAX ? std::clamp(peak / kTop, kLeastScale, kMostScale) : NAN;
        inverses[blocks] = 1 / scales[blocks];
      }
      for (size_t i = 0; i < blocks; ++i) {
        const size_t length = std::min(block, count);
        std::memcpy(to, &scales[i], sizeof(float));
        to += sizeof(float);
        if (std::isnan(scales[i])) {
          std::memset(to, 0, length);
        } else {
          Steps<Format>::template narrow<true>(to, from, length, inverses[i]);
        }
        to += length;
        from += length;
        count -= length;
      }
    }
  }

  static void decode(float* to, const std::byte* from, size_t count, size_t block, Into into) {
    if (into == Into::add) return expand<Into::add, false>(to, from, count, block);
    expand<Into::replace, false>(to, from, count, block);
  }

  template <Into kInto, bool kSubtracts>
  static void expand(float* to, const std::byte* from, size_t count, size_t block) {
    for (size_t at = 0; at < count; at += block, from += sizeof(float) + block) {
      const size_t length = std::min(block, count - at);
      float scale = 0;
      std::memcpy(&scale, from, sizeof scale);
      if (std::isnan(scale)) {
        std::fill_n(to + at, length, kSubtracts ? 0 : NAN);
      } else {
        Steps<Format>::template widen<kInto, true>(to + at, from + sizeof scale, length,
                                                   kSubtracts ? -scale : scale);
      }
    }
  }

  static BlockCodec codec() { return {encode, decode, expand<Into::add, true>}; }
};

template <class Format, class Loaded = Format>
Converter converter() {
  return {load<Loaded>, store<Format>, load_scaled<Loaded>};
}

Converter converter_for(tutti_dtype dtype) {
  if (dtype == TUTTI_FLOAT32) return converter<Native<float>>();
  if (dtype == TUTTI_BFLOAT16) return converter<BFloat16, BFloat16InOrder>();
  if (dtype == TUTTI_FLOAT16) return converter<Float16>();
  if (dtype == TUTTI_FLOAT8_E4M3) return converter<Float8E4M3>();
  if (dtype == TUTTI_FLOAT8_E5M2) return converter<Float8E5M2>();
  if (dtype == TUTTI_INT8) return {load<Int8>, nullptr};
  return {};
}

BlockCodec codec_for(tutti_dtype format) {
  if (format == TUTTI_INT8) return Blocks<Int8, 127>::codec();
  if (format == TUTTI_FLOAT8_E4M3) return Blocks<Float8E4M3, 448>::codec();
  if (format == TUTTI_FLOAT8_E5M2) return Blocks<Float8E5M2, 57344>::codec();
  return {};
}

void divide_all(float* values, size_t count, float divisor) {
  const Floats d;
  size_t at = 0;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    hn::StoreU(hn::Div(hn::LoadU(d, values + at), hn::Set(d, divisor)), d, values + at);
  }
  for (; at < count; ++at) values[at] /= divisor;
}

void scale_all(float* to, const float* from, const float* scales, const float* offsets,
               size_t count, Into into) {
  const Floats d;
  size_t at = 0;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
    const Vector shifted = hn::Add(hn::LoadU(d, from + at), hn::LoadU(d, offsets + at));
    const Vector value = hn::Mul(shifted, hn::LoadU(d, scales + at));
    hn::StoreU(into == Into::add ? hn::Add(hn::LoadU(d, to + at), value) : value, d, to + at);
  }
  for (; at < count; ++at) {
    const float value = (from[at] + offsets[at]) * scales[at];
    to[at] = into == Into::add ? to[at] + value : value;
  }
}

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {

HWY_EXPORT(converter_for);
HWY_EXPORT(codec_for);
HWY_EXPORT(divide_all);
HWY_EXPORT(scale_all);

Converter find_converter(tutti_dtype dtype) { return HWY_DYNAMIC_DISPATCH(converter_for)(dtype); }

BlockCodec find_block_codec(tutti_dtype format) { return HWY_DYNAMIC_DISPATCH(codec_for)(format); }

void divide(float* values, size_t count, float divisor) {
  HWY_DYNAMIC_DISPATCH(divide_all)(values, count, divisor);
}

void apply_scales(float* to, const float* from, const float* scales, const float* offsets,
                  size_t count, Into into) {
  HWY_DYNAMIC_DISPATCH(scale_all)(to, from, scales, offsets, count, into);
}

}  // namespace tutti
#endif
