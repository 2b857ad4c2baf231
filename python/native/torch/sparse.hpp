// All-reduce of sparse tensors. The ranks gather the places at which any of them has an entry, and
// reduce a dense tensor of those places. So the arithmetic is the dense one's, bit for bit.
#pragma once

#include "plans.hpp"

namespace tutti::python {

inline void check_sparse(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  TORCH_CHECK_TYPE(tensor.is_sparse(), "pass a sparse COO tensor.");
  const bool averages = op.op_ == c10d::ReduceOp::AVG;
  TORCH_CHECK_VALUE(op.op_ == c10d::ReduceOp::SUM || averages,
                    "sparse tensors take only SUM and AVG.");
  TORCH_CHECK_VALUE(!averages || tensor.is_floating_point() || tensor.is_complex(),
                    "AVG needs a sparse tensor of floats.");
  check_storage(tensor._indices());
  check_storage(tensor._values());
}

/// On the host, with one entry for each place.
inline at::Tensor entries_or_refuse(tutti_comm* comm, const at::Tensor& tensor) {
  try {
    return tensor.cpu().coalesce();
  } catch (const std::exception&) {
    refuse(comm, TUTTI_ALL_GATHER);
    throw;
  }
}

/// Each exchange needs the result of the one before, and no other collective may come between them.
inline void all_reduce_sparse(tutti_comm* comm, const at::Tensor& result,
                              const c10d::ReduceOp& op) {
  const PlainTensors plain;
  const int rank = tutti_comm_rank(comm);
  const int size = tutti_comm_size(comm);
  const auto exchange = [&](const auto& plan) {
    Batch batch;
    plan(Planner{batch, static_cast<size_t>(rank), static_cast<size_t>(size)});
    batch.run(comm);
  };

  const at::Tensor mine = entries_or_refuse(comm, result);
  std::vector<int64_t> terms = {mine._nnz(), op.op_, mine.sparse_dim()};
  terms.insert(terms.end(), mine.sizes().begin(), mine.sizes().end());
  const at::Tensor all_terms = at::empty({size, std::ssize(terms)}, at::kLong);
  exchange([&](Planner plan) { plan.all_gather(all_terms, at::tensor(terms, at::kLong)); });
  std::vector<int64_t> counts(size);
  for (int other = 0; other < size; ++other) {
    const int64_t* theirs = all_terms.const_data_ptr<int64_t>() + other * terms.size();
    TORCH_CHECK_WITH(DistBackendError, std::equal(terms.begin() + 1, terms.end(), theirs + 1),
                     "rank ", rank, " of ", size, ": sparse all_reduce: rank ", other,
                     " passed another shape or operation. Pass the same on every rank.");
    counts[other] = theirs[0];
  }

  // Each entry's place is its number in row-major order of the sparse dimensions.
  at::Tensor my_places = at::zeros({mine._nnz()}, at::kLong);
  for (int64_t dim = 0; dim < mine.sparse_dim(); ++dim) {
    my_places.mul_(mine.size(dim)).add_(mine._indices()[dim]);
  }
  const at::Tensor all_places = at::empty({c10::sum_integers(counts)}, at::kLong);
  exchange([&](Planner plan) { plan.all_gather(all_places.split_with_sizes(counts), my_places); });
  const auto [places, rows] = at::_unique(all_places, /*sorted=*/true, /*return_inverse=*/true);

  std::vector<int64_t> shape = mine._values().sizes().vec();
  shape[0] = places.numel();
  at::Tensor values = at::zeros(shape, mine._values().options());
  values.index_put_({rows.split_with_sizes(counts)[rank]}, mine._values());
  exchange([&](Planner plan) { plan.all_reduce(values, op); });

  const at::Tensor indices = at::empty({mine.sparse_dim(), shape[0]}, at::kLong);
  for (int64_t dim = mine.sparse_dim(); dim-- > 0;) {
    indices[dim].copy_(places.remainder(mine.size(dim)));
    places.div_(mine.size(dim), "trunc");
  }
  result.copy_(at::_sparse_coo_tensor_unsafe(indices, values, mine.sizes(), mine.options(),
                                             /*is_coalesced=*/true)
                   .to(result.device()));
}

inline void plan_sparse(Batch& batch, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  check_sparse(tensor, op);
  batch.add_result(tensor);
  const std::optional<c10::Stream> stream =
      tensor.is_cpu() ? std::nullopt : std::optional(current_stream(tensor.device()));
  batch.steps = [tensor, op, stream](tutti_comm* comm) {
    const c10::OptionalStreamGuard behind_caller(stream);
    all_reduce_sparse(comm, tensor, op);
  };
}

}  // namespace tutti::python
