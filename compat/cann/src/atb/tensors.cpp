#include "atb/tensors.hpp"

#include <algorithm>
#include <span>

#include "boundary.hpp"

using namespace atb;

namespace tutti::cann {
namespace {

uint64_t size_of(aclDataType type) {
  switch (type) {
    // clang-format off
    case ACL_INT8: case ACL_UINT8: case ACL_BOOL: return 1;
    case ACL_INT16: case ACL_UINT16: case ACL_FLOAT16: case ACL_BF16: return 2;
    case ACL_INT32: case ACL_UINT32: case ACL_FLOAT: return 4;
    case ACL_INT64: case ACL_UINT64: case ACL_DOUBLE: return 8;
    default: return 0;
      // clang-format on
  }
}

/// The product of `factor` and the dimensions, or 0.
uint64_t volume(const Dims& shape, uint64_t factor) {
  if (shape.dimNum < 1 || shape.dimNum > MAX_DIM) return 0;
  auto product = static_cast<int64_t>(factor);
  for (const int64_t extent : std::span(shape.dims, shape.dimNum)) {
    if (extent < 1 || __builtin_mul_overflow(product, extent, &product)) return 0;
  }
  return product;
}

std::span<const int64_t> extents(const Dims& shape) {
  return {shape.dims, std::min<size_t>(shape.dimNum, MAX_DIM)};
}

std::string quote(const Dims& shape) {
  std::string text;
  for (const int64_t extent : extents(shape))
    text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return '[' + text + ']';
}

}  // namespace

bool same_desc(const TensorDesc& left, const TensorDesc& right) {
  return left.dtype == right.dtype && left.format == right.format &&
         std::ranges::equal(extents(left.shape), extents(right.shape));
}

bool same_descs(const Descs& left, const Descs& right) {
  return std::ranges::equal(left, right, same_desc);
}

Descs descs_of(const SVector<Tensor>& tensors) {
  Descs descs(tensors.size());
  std::ranges::transform(tensors, descs.begin(), &Tensor::desc);
  return descs;
}

void check_desc(const TensorDesc& desc) {
  if (desc.shape.dimNum < 1 || desc.shape.dimNum > MAX_DIM) {
    fail_with(ERROR_INVALID_TENSOR_DIM_NUM, "a tensor has {} dimensions, but may have 1 to {}.",
              desc.shape.dimNum, MAX_DIM);
  }
  if (size_of(desc.dtype) == 0) {
    fail_with(ERROR_INVALID_TENSOR_DTYPE, "{} is not an aclDataType.",
              static_cast<int>(desc.dtype));
  }
  if (Utils::GetTensorSize(desc) == 0) {
    fail_with(ERROR_INVALID_TENSOR_DIM, "the shape {} is too large, or has a dimension below 1.",
              quote(desc.shape));
  }
}

void check_output(const TensorDesc& given, const TensorDesc& expected) {
  if (same_desc(given, expected)) return;
  if (given.dtype != expected.dtype) {
    fail_with(ERROR_INVALID_TENSOR_DTYPE, "an output has type {}, but must have {}.",
              static_cast<int>(given.dtype), static_cast<int>(expected.dtype));
  }
  if (given.format != expected.format) {
    fail_with(ERROR_INVALID_TENSOR_FORMAT, "an output has format {}, but must have {}.",
              static_cast<int>(given.format), static_cast<int>(expected.format));
  }
  fail_with(given.shape.dimNum == expected.shape.dimNum ? ERROR_INVALID_TENSOR_DIM
                                                        : ERROR_INVALID_TENSOR_DIM_NUM,
            "an output has shape {}, but must have {}.", quote(given.shape), quote(expected.shape));
}

void check_room(const Tensor& tensor) {
  const uint64_t needed = Utils::GetTensorSize(tensor);
  if (tensor.dataSize >= needed) return;
  fail_with(ERROR_INVALID_TENSOR_SIZE,
            "a tensor of shape {} needs {} bytes, but its dataSize is {}.",
            quote(tensor.desc.shape), needed, tensor.dataSize);
}

void check_format(const TensorDesc& desc) {
  if (desc.format == ACL_FORMAT_ND) return;
  fail_with(ERROR_INVALID_TENSOR_FORMAT, "a tensor has format {}, but must have ACL_FORMAT_ND.",
            static_cast<int>(desc.format));
}

void check_alike(const Descs& in) {
  for (const TensorDesc& desc : in) {
    check_format(desc);
    if (desc.dtype == in[0].dtype) continue;
    fail_with(ERROR_INVALID_TENSOR_DTYPE, "the inputs differ in type. Cast one with ELEWISE_CAST.");
  }
}

int64_t share_of(int64_t extent, int ranks, const char* what) {
  if (extent % ranks == 0) return extent / ranks;
  fail_with(ERROR_INVALID_TENSOR_DIM, "{} is {}, which does not make {} equal parts.", what, extent,
            ranks);
}

}  // namespace tutti::cann

namespace atb {

using namespace tutti::cann;

uint64_t Utils::GetTensorSize(const Tensor& tensor) { return GetTensorSize(tensor.desc); }
uint64_t Utils::GetTensorNumel(const Tensor& tensor) { return GetTensorNumel(tensor.desc); }
uint64_t Utils::GetTensorNumel(const TensorDesc& tensorDesc) { return volume(tensorDesc.shape, 1); }
uint64_t Utils::GetTensorSize(const TensorDesc& tensorDesc) {
  return volume(tensorDesc.shape, size_of(tensorDesc.dtype));
}

}  // namespace atb
