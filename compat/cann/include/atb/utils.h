#pragma once

#include <atb/types.h>

namespace atb {

/// Each gives 0 for a bad shape or type, and for a result that would overflow.
class TUTTI_CANN_API Utils {
 public:
  /// In bytes.
  static uint64_t GetTensorSize(const Tensor& tensor);
  static uint64_t GetTensorSize(const TensorDesc& tensorDesc);
  static uint64_t GetTensorNumel(const Tensor& tensor);
  static uint64_t GetTensorNumel(const TensorDesc& tensorDesc);
};

}  // namespace atb
