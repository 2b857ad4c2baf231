#include "engine/mover.hpp"

#include "engine/copy_pool.hpp"
#include "kernels/float_environment.hpp"

namespace tutti {

Mover::Mover(std::optional<CopyMethod> staging, std::atomic<uint8_t>& shown)
    : writes_(CopyTuner::kForWriting, staging),
      stagings_(CopyTuner::kForWriting, staging, &shown),
      reductions_to_peers_(CopyTuner::kForReducing, staging),
      reductions_to_staging_(CopyTuner::kForReducing, staging) {}

void Mover::copy(Traffic traffic, std::byte* to, const std::byte* from, size_t bytes) {
  const auto copy_by = [&](CopyMethod method) {
    pool_ != nullptr ? pool_->copy(method, to, from, bytes) : copy_bytes(method, to, from, bytes);
  };
  if (bytes < kLeastBytes) return copy_by(CopyMethod::library);
  switch (traffic) {
    case Traffic::local:
      return copy_by(CopyMethod::library);
    case Traffic::from_peer:
      return reads_.run(bytes, copy_by);
    case Traffic::to_peer:
      return writes_.run(bytes, copy_by);
    case Traffic::to_staging:
      return stagings_.run(bytes, copy_by);
    case Traffic::past_cache:
      return copy_by(CopyMethod::streaming);
  }
}

void Mover::reduce(Traffic traffic, size_t outputs, ReduceKernel kernel, const ReduceJob& job) {
  const auto reduce_by = [&](CopyMethod method) {
    const size_t streamed = method == CopyMethod::streaming ? outputs : 0;
    pool_ != nullptr ? pool_->reduce(kernel, job, streamed) : reduce_bytes(kernel, job, streamed);
  };
  if (job.bytes < kLeastBytes) return run_kernel(kernel, job);
  switch (traffic) {
    case Traffic::local:
    case Traffic::from_peer:
      return reduce_by(CopyMethod::prefetching);
    case Traffic::to_peer:
      return reductions_to_peers_.run(job.bytes, reduce_by);
    case Traffic::to_staging:
      return reductions_to_staging_.run(job.bytes, reduce_by);
    case Traffic::past_cache:
      return reduce_by(CopyMethod::streaming);
  }
}

}  // namespace tutti
