// The operations, on vectors of accumulators. For inputs x0, x1, ... the result is
// leave(combine(combine(enter(x0), enter(x1)), ...)).

// Highway includes this file once per target.
#if defined(TUTTI_KERNELS_OPERATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_KERNELS_OPERATIONS_INL
#undef TUTTI_KERNELS_OPERATIONS_INL
#else
#define TUTTI_KERNELS_OPERATIONS_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

struct Operation {
  template <class V>
  static HWY_INLINE V enter(V v, const double* /*scales*/, size_t /*input*/) {
    return v;
  }
  template <class V>
  static HWY_INLINE V leave(V v, size_t /*input_count*/) {
    return v;
  }
};

struct Sum : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
};

struct Product : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
};

struct BitAnd : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::And(a, b);
  }
};

struct BitOr : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Or(a, b);
  }
};

struct BitXor : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Xor(a, b);
  }
};

struct IntegerMin : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Min(a, b);
  }
};

struct IntegerMax : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Max(a, b);
  }
};

/// Highway's Min treats NaN and zeros differently on each CPU. Here the two selections differ just
/// in those cases, and merging their bits keeps a NaN and prefers -0.
struct FloatMin : Operation {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Or(hn::IfThenElse(hn::Lt(a, b), a, b), hn::IfThenElse(hn::Lt(b, a), b, a));
  }
};

struct FloatMax : FloatMin {
  template <class V>
  static HWY_INLINE V enter(V v, const double* /*scales*/, size_t /*input*/) {
    return hn::Neg(v);
  }
  template <class V>
  static HWY_INLINE V leave(V v, size_t /*input_count*/) {
    return hn::Neg(v);
  }
};

struct FloatAverage : Sum {
  template <class V>
  static HWY_INLINE V leave(V v, size_t input_count) {
    return hn::Div(v, hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(input_count)));
  }
};

struct ScaledSum : Sum {
  template <class V>
  static HWY_INLINE V enter(V v, const double* scales, size_t input) {
    using T = hn::TFromV<V>;
    // The payload of a NaN must not reach BFloat16::encode.
    const double scale = scales[input];
    const T factor =
        std::isnan(scale) ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(scale);
    return hn::Mul(v, hn::Set(hn::DFromV<V>(), factor));
  }
};

}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
