#include "lcal/product.hpp"

using Lcal::LcalType;

namespace tutti::cann {

size_t product_workspace(LcalType type, const tutti_product& product, int ranks) {
  if (type != LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER) return 0;
  return ranks * product.m * product.k * tutti_dtype_size(product.dtype);
}

void queue_product(LcalType type, const Communicator* comm, const Stream& stream,
                   tutti_product product, void* workspace) {
  tutti_stream* const on = stream.native();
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
