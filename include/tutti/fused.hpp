// Fused operations for C++20: a header-only layer over fused.h, which states what each call does.
// Buffers that do not fit are refused as by Comm.
#ifndef TUTTI_FUSED_HPP
#define TUTTI_FUSED_HPP

#include <tutti/fused.h>

#include <functional>
#include <tutti/tutti.hpp>

namespace tutti {
inline namespace v1 {

// Matrix products

/// a * weight + bias, all packed and of one type. For a stride or your own `multiply`, use fused.h.
struct Product {
  size_t m = 0;
  size_t k = 0;
  size_t n = 0;
  In a = {};
  In weight = {};
  bool transposed = false;  ///< the weight is n x k
  In bias = {};             ///< may be empty
  Out out = {};
  Out gathered = {};  ///< may be empty
  size_t tiles = 0;
};

namespace detail {

bool fits_unless_empty(tutti_dtype dtype, auto buffer, size_t count) {
  return buffer.count == 0 || (buffer.dtype == dtype && buffer.count == count);
}

inline bool fits_rows(const Product& p, size_t out_rows) {
  return p.a.count == p.m * p.k && fits(p.a, p.weight, p.k * p.n) &&
         fits(p.a, p.out, out_rows * p.n) && fits_unless_empty(p.a.dtype, p.bias, p.n) &&
         fits_unless_empty(p.a.dtype, p.gathered, out_rows * p.k);
}

/// An empty container's address need not be null.
auto* data_or_null(auto buffer) { return buffer.count != 0 ? buffer.data : nullptr; }

inline tutti_product native(const Product& p) {
  tutti_product product{};
  product.struct_size = sizeof product;
  product.dtype = p.a.dtype;
  product.transposed = p.transposed ? 1 : 0;
  product.m = p.m;
  product.k = p.k;
  product.n = p.n;
  product.a = p.a.data;
  product.weight = p.weight.data;
  product.bias = data_or_null(p.bias);
  product.out = p.out.data;
  product.gathered = data_or_null(p.gathered);
  product.tiles = p.tiles;
  return product;
}

void multiply(auto function, const Comm& comm, const Product& p, size_t out_rows, On on) {
  expect_fit(comm.get(), fits_rows(p, out_rows), on.stream);
  const tutti_product product = native(p);
  check(function(comm.get(), &product, on.stream));
}

}  // namespace detail

inline void matmul(const Product& p, On on = {}) {
  detail::require(detail::fits_rows(p, p.m),
                  "the buffers' lengths or element types do not fit the product.");
  const tutti_product product = detail::native(p);
  check(tutti_matmul(&product, on.stream));
}
inline void matmul_all_reduce(const Comm& comm, const Product& p, On on = {}) {
  detail::multiply(tutti_matmul_all_reduce, comm, p, p.m, on);
}
inline void matmul_reduce_scatter(const Comm& comm, const Product& p, On on = {}) {
  detail::multiply(tutti_matmul_reduce_scatter, comm, p, p.m / detail::ranks_of(comm.get()), on);
}
inline void all_gather_matmul(const Comm& comm, const Product& p, On on = {}) {
  detail::multiply(tutti_all_gather_matmul, comm, p, p.m * detail::ranks_of(comm.get()), on);
}

// The general form

/// A tile holds whole rows. A callback's exception fails the call as in Stream::run.
template <class T>
struct TiledCall {
  tutti_call_kind kind = TUTTI_ALL_REDUCE;
  tutti_op op = TUTTI_SUM;
  size_t rows = 0;
  size_t row_length = 0;
  size_t tile_rows = 0;
  In in = {};
  Out out = {};
  std::function<void(size_t first_row, std::span<T> tile)> produce = {};
  std::function<void(size_t first_row, std::span<const T> tile)> consume = {};
};

namespace detail {

template <class T, class Element, auto Callback>
tutti_status pass_tile(
    void* context, size_t first_row, size_t rows,
    std::conditional_t<std::is_const_v<Element>, const void*, void*> tile) noexcept {
  const auto& call = *static_cast<const TiledCall<T>*>(context);
  auto pass = [&] {
    (call.*Callback)(first_row, {static_cast<Element*>(tile), rows * call.row_length});
  };
  return run<decltype(pass)>(&pass);
}

}  // namespace detail

template <class T>
void submit_tiled(const Comm& comm, TiledCall<T> call, On on = {}) {
  const size_t block = call.rows * call.row_length;
  const size_t whole = block * detail::ranks_of(comm.get());
  const size_t in_count = call.kind == TUTTI_REDUCE_SCATTER ? whole : block;
  const size_t out_count = call.kind == TUTTI_ALL_GATHER ? whole : block;
  detail::expect_fit(comm.get(),
                     detail::fits_unless_empty(dtype_of<T>, call.in, in_count) &&
                         detail::fits_unless_empty(dtype_of<T>, call.out, out_count),
                     on.stream);
  tutti_tiled_call native{};
  native.struct_size = sizeof native;
  native.kind = call.kind;
  native.dtype = dtype_of<T>;
  native.op = call.op;
  native.rows = call.rows;
  native.row_length = call.row_length;
  native.tile_rows = call.tile_rows;
  native.in = detail::data_or_null(call.in);
  native.out = detail::data_or_null(call.out);
  if (call.produce) native.produce = detail::pass_tile<T, T, &TiledCall<T>::produce>;
  if (call.consume) native.consume = detail::pass_tile<T, const T, &TiledCall<T>::consume>;
  detail::hand_over(std::move(call), [&](void* context, tutti_release_function release) {
    native.context = context;
    native.release = release;
    return tutti_submit_tiled(comm.get(), &native, on.stream);
  });
}

}  // namespace v1
}  // namespace tutti

#endif
