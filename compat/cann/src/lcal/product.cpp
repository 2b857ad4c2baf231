#include "lcal/product.hpp"

#include <algorithm>
#include <cstring>

using Lcal::LcalType;

namespace tutti::cann {
namespace {

template <size_t kWidth>
void transpose_matrix(char* to, const char* from, size_t rows, size_t columns) {
  constexpr size_t kBand = 64 / kWidth;  // a cache line of each of the source's rows
  for (size_t first = 0; first < rows; first += kBand) {
    for (size_t column = 0; column < columns; ++column) {
      for (size_t row = first; row < std::min(rows, first + kBand); ++row) {
        std::memcpy(to + (row * columns + column) * kWidth, from + (column * rows + row) * kWidth,
                    kWidth);
      }
    }
  }
}

}  // namespace

void queue_transposition(const Stream& stream, void* to, const void* from, tutti_dtype dtype,
                         size_t batch, size_t rows, size_t columns) {
  const auto transpose = dtype == TUTTI_FLOAT32 ? transpose_matrix<4> : transpose_matrix<2>;
  run_on(stream.for_declared(), [=, each = rows * columns * tutti_dtype_size(dtype)] {
    for (size_t at = 0; at < batch * each; at += each)
      transpose(static_cast<char*>(to) + at, static_cast<const char*>(from) + at, rows, columns);
  });
}

size_t product_workspace(LcalType type, const tutti_product& product, int ranks) {
  if (type != LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER) return 0;
  return ranks * product.m * product.k * tutti_dtype_size(product.dtype);
}

void use_product(LcalType type, int ranks, const Stream& stream, const tutti_product& product,
                 Access workspace, size_t batch) {
  const bool gathers =
      type == LcalType::ALL_GATHER_MATMUL || type == LcalType::ALL_GATHER_MATMUL_V2;
  const size_t m = product.m, k = product.k, n = product.n;
  const size_t out_rows = gathers                                   ? m * ranks
                          : type == LcalType::MATMUL_REDUCE_SCATTER ? m / ranks
                                                                    : m;
  const size_t width = tutti_dtype_size(product.dtype);
  const size_t each = batch * width;
  stream.use(
      "the matrix product",
      std::array{Access{"the input", product.a, m * k * each, false},
                 Access{"the weight", product.weight, k * n * each, false},
                 Access{"the bias", product.bias, product.bias != nullptr ? n * width : 0, false},
                 Access{"the output", product.out, out_rows * n * each, true},
                 Access{"the gathered input", product.gathered,
                        gathers && product.gathered != nullptr ? out_rows * k * each : 0, true},
                 workspace});
}

void queue_product(LcalType type, const Communicator* comm, const Stream& stream,
                   tutti_product product, void* workspace) {
  const int ranks = comm != nullptr ? comm->size() : 1;
  or_refuse_product(comm, stream, [&] {
    use_product(type, ranks, stream, product,
                {"the workspace", workspace, product_workspace(type, product, ranks), true});
  });
  tutti_stream* const on = comm != nullptr ? stream.for_call() : stream.for_declared();
  switch (type) {
    case LcalType::PURE_MATMUL:
      return check(tutti_matmul(&product, on));
    case LcalType::MATMUL_ALL_REDUCE:
      return check(tutti_matmul_all_reduce(comm->native(), &product, on));
    case LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER:
      check(tutti_all_gather(comm->native(), product.a, workspace, product.m * product.k,
                             product.dtype, on));
      product.a = workspace;
      product.m *= comm->size();
      [[fallthrough]];
    case LcalType::MATMUL_REDUCE_SCATTER:
      return check(tutti_matmul_reduce_scatter(comm->native(), &product, on));
    default:
      return check(tutti_all_gather_matmul(comm->native(), &product, on));
  }
}

}  // namespace tutti::cann
