// Where a tensor's elements lie.
#pragma once

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <map>
#include <vector>

namespace tutti::python {

/// A run of bytes that a call reads or writes.
struct Block {
  std::byte* data = nullptr;
  size_t bytes = 0;

  Block part(size_t index, size_t parts) const {
    return {data + index * (bytes / parts), bytes / parts};
  }
  bool overlaps(const Block& other) const {
    return std::max(data, other.data) < std::min(data + bytes, other.data + other.bytes);
  }
  bool operator==(const Block&) const = default;
};
using Blocks = std::vector<Block>;

/// The union of some blocks.
class BlockSet {
 public:
  void insert(const Block& block) {
    if (block.bytes == 0) return;
    std::byte* first = block.data;
    std::byte* end = block.data + block.bytes;
    for (auto run = runs_.upper_bound(first); run != runs_.end() && run->second < end;) {
      first = std::min(first, run->second);
      end = std::max(end, run->first);
      run = runs_.erase(run);
    }
    runs_.emplace(end, first);
  }

  bool overlaps(const Block& block) const {
    const auto run = runs_.upper_bound(block.data);
    return block.bytes != 0 && run != runs_.end() && run->second < block.data + block.bytes;
  }

 private:
  std::map<std::byte*, std::byte*> runs_;  // apart from each other: the first byte, by the end
};

/// The bytes from a strided tensor's first element to the end of its last.
inline size_t extent_of(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.nbytes();
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

/// A tensor keeps its shape when its storage is resized, as FSDP does to free a parameter.
inline void check_storage(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return;
  const size_t needed = tensor.storage_offset() * tensor.itemsize() + extent_of(tensor);
  const bool has_memory = tensor.has_storage() && tensor.storage().data() != nullptr;
  const size_t held = has_memory ? tensor.storage().nbytes() : 0;
  TORCH_CHECK_VALUE(held >= needed, "a tensor's storage has been freed or shrunk: it has ", held,
                    " bytes, but the tensor needs ", needed, ". Resize the storage first.");
}

/// Tells autograd that the tensor is overwritten, so that a backward pass which saved it fails.
inline void advance_version(const at::Tensor& tensor) {
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!impl.is_inference()) impl.bump_version();
}

}  // namespace tutti::python
