// All-reduce of sparse tensors: every rank gathers all entries, and adds up those that coincide.
#pragma once

#include "group.hpp"
#include "plans.hpp"

namespace tutti::python {

inline void check_sparse(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  TORCH_CHECK_TYPE(tensor.is_cpu() && tensor.is_sparse(), "pass a sparse COO tensor on the CPU.");
  const bool averages = op.op_ == c10d::ReduceOp::AVG;
  TORCH_CHECK_VALUE(op.op_ == c10d::ReduceOp::SUM || averages,
                    "sparse tensors take only SUM and AVG.");
  TORCH_CHECK_VALUE(!averages || tensor.is_floating_point() || tensor.is_complex(),
                    "AVG needs a sparse tensor of floats.");
}

/// It blocks, since the second exchange needs the counts from the first and no other collective
/// may come between them.
inline void all_reduce_sparse(Group& group, int rank, int size, const at::Tensor& tensor,
                              const c10d::ReduceOp& op) {
  const PlainTensors plain;
  const at::Tensor mine = tensor.coalesce();
  const auto exchange = [&](const auto& plan) {
    Batch batch;
    plan(Planner{batch, static_cast<size_t>(rank), static_cast<size_t>(size)});
    group.run(batch);
  };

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

  std::vector<int64_t> shape = mine._values().sizes().vec();
  shape[0] = c10::sum_integers(counts);
  const at::Tensor indices = at::empty({shape[0], mine.sparse_dim()}, at::kLong);
  const at::Tensor values = at::empty(shape, mine._values().options());
  exchange([&](Planner plan) {
    plan.all_gather(indices.split_with_sizes(counts), mine._indices().t());
    plan.all_gather(values.split_with_sizes(counts), mine._values());
  });

  const at::Tensor sum =
      at::_sparse_coo_tensor_unsafe(indices.t(), values, mine.sizes(), mine.options()).coalesce();
  if (op.op_ == c10d::ReduceOp::AVG) sum._values().div_(size);
  tensor.copy_(sum);
}

}  // namespace tutti::python
