// The table of kernels, compiled once per SIMD target, and the choice among the targets.
//
// Every target gives the same bits, provided that the thread has the default floating-point
// environment: rounding to nearest, and subnormals not flushed.
#include "kernels/reduce.hpp"

#include <type_traits>

#include "kernels/reduce_scalar.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h
#include <hwy/highway.h>

#include "kernels/formats-inl.hpp"
#include "kernels/loops-inl.hpp"
#include "kernels/operations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

/// Only the sum, the operation of nearly every call, is worth the code of the tuned loops.
template <class Format>
ReduceKernel sum_kernel() {
  if constexpr (HWY_TARGET != HWY_SCALAR) {
    return Loops<Format, Sum>::tuned;
  } else {
    return Loops<Format, Sum>::general;
  }
}

template <class Format>
ReduceKernel float_kernel(tutti_op op) {
  switch (op) {
    case TUTTI_SUM:
      return sum_kernel<Format>();
    case TUTTI_PRODUCT:
      return Loops<Format, Product>::general;
    case TUTTI_MIN:
      return Loops<Format, FloatMin>::general;
    case TUTTI_MAX:
      return Loops<Format, FloatMax>::general;
    case TUTTI_AVERAGE:
      return Loops<Format, FloatAverage>::general;
    case TUTTI_SCALED_SUM:
      return Loops<Format, ScaledSum>::general;
    default:
      return nullptr;
  }
}

/// Wrapping arithmetic ignores the sign, and bitwise operations ignore the width as well.
template <class T>
ReduceKernel integer_kernel(tutti_op op) {
  using Unsigned = std::make_unsigned_t<T>;
  switch (op) {
    case TUTTI_SUM:
      return sum_kernel<Native<Unsigned>>();
    case TUTTI_PRODUCT:
      if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
        return Loops<Native<Unsigned>, Product>::general;
      } else {
        return scalar_product<Unsigned>;
      }
    case TUTTI_MIN:
      return Loops<Native<T>, IntegerMin>::general;
    case TUTTI_MAX:
      return Loops<Native<T>, IntegerMax>::general;
    case TUTTI_AVERAGE:
      return scalar_average<T>;
    case TUTTI_AND:
      return Loops<Native<uint8_t>, BitAnd>::general;
    case TUTTI_OR:
      return Loops<Native<uint8_t>, BitOr>::general;
    case TUTTI_XOR:
      return Loops<Native<uint8_t>, BitXor>::general;
    default:
      return nullptr;
  }
}

ReduceKernel bool_kernel(tutti_op op) {
  switch (op) {
    case TUTTI_SUM:
    case TUTTI_MAX:
    case TUTTI_OR:
      return Loops<Bool, BitOr>::general;
    case TUTTI_PRODUCT:
    case TUTTI_MIN:
    case TUTTI_AND:
      return Loops<Bool, BitAnd>::general;
    case TUTTI_XOR:
      return Loops<Bool, BitXor>::general;
    default:
      return nullptr;
  }
}

ReduceKernel find_kernel(tutti_dtype dtype, tutti_op op) {
  switch (dtype) {
    case TUTTI_INT8:
      return integer_kernel<int8_t>(op);
    case TUTTI_UINT8:
      return integer_kernel<uint8_t>(op);
    case TUTTI_INT16:
      return integer_kernel<int16_t>(op);
    case TUTTI_UINT16:
      return integer_kernel<uint16_t>(op);
    case TUTTI_INT32:
      return integer_kernel<int32_t>(op);
    case TUTTI_UINT32:
      return integer_kernel<uint32_t>(op);
    case TUTTI_INT64:
      return integer_kernel<int64_t>(op);
    case TUTTI_UINT64:
      return integer_kernel<uint64_t>(op);
    case TUTTI_BOOL:
      return bool_kernel(op);
    case TUTTI_FLOAT16:
      return float_kernel<Float16>(op);
    case TUTTI_BFLOAT16:
      return float_kernel<BFloat16>(op);
    case TUTTI_FLOAT32:
      return float_kernel<Native<float>>(op);
    case TUTTI_FLOAT64:
      return float_kernel<Native<double>>(op);
    case TUTTI_FLOAT8_E4M3:
      return float_kernel<Float8E4M3>(op);
    case TUTTI_FLOAT8_E5M2:
      return float_kernel<Float8E5M2>(op);
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {

HWY_EXPORT(find_kernel);

ReduceKernel find_reduce_kernel(tutti_dtype dtype, tutti_op op) {
  return HWY_DYNAMIC_DISPATCH(find_kernel)(dtype, op);
}

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  // Better targets have lower bits.
  for (int64_t rest = hwy::SupportedTargets() & HWY_TARGETS; rest != 0; rest &= rest - 1) {
    names.emplace_back(hwy::TargetName(rest & -rest));
  }
  return names;
}

}  // namespace tutti
#endif
