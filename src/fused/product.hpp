// One rank's matrix product.
#pragma once

#include <tutti/fused.h>

#include <functional>

#include "base/types.hpp"

namespace tutti::fused {

/// `count` elements further on.
template <class Void>
Void* skip(Void* address, size_t count, tutti_dtype dtype) {
  return reinterpret_cast<Void*>(reinterpret_cast<uintptr_t>(address) +
                                 count * kDtypes[dtype].size);
}

/// A product whose weight_stride is filled in, and who computes it.
struct Product {
  tutti_product operands;
  std::function<void(const tutti_product*)> users_multiply;  ///< may be empty

  /// Throws if the operands are unusable. The outputs have so many rows.
  void check(size_t out_rows, size_t gathered_rows) const;
  /// Replaces each buffer by `locate(address, bytes)`.
  void relocate(size_t out_rows, size_t gathered_rows,
                const std::function<void*(const void*, size_t)>& locate);

  /// The product of other rows with some of the weight's columns, into a packed `out`.
  tutti_product part(const void* a, size_t rows, size_t first_column, size_t columns,
                     void* out) const;
  /// `cores` caps the matrix library's threads, unless it is 0.
  void multiply(const tutti_product& part, int cores) const;
};

}  // namespace tutti::fused
