#include "engine/copy_pool.hpp"

#include <cstring>

#include "base/backoff.hpp"
#include "base/cores.hpp"
#include "base/error.hpp"
#include "base/thread.hpp"

namespace tutti {
namespace {

// Long enough to last from one chunk of a call to the next. After the call, the application's own
// threads want these cores.
constexpr std::chrono::microseconds kWorkersStayAwake{200};

}  // namespace

CopyPool::CopyPool(int threads) : oversubscribed_(threads > usable_cores(allowed_cores())) {
  try {
    workers_.resize(threads);
    for (size_t lane = 0; Worker & worker : workers_) {
      worker.outputs.resize(kMostReduceOperands);
      worker.inputs.resize(kMostReduceOperands);
      if (lane != 0) {
        worker.thread =
            start_background_thread("tutti-lane", [this, &worker, lane] { serve(worker, lane); });
      }
      ++lane;
    }
  } catch (...) {
    stop();
    const Error cause = current_error();
    throw Error(cause.status(), fmt::format("cannot start {} more threads. Lower TUTTI_THREADS: {}",
                                            threads - 1, cause.what()));
  }
}

void CopyPool::stop() {
  for (Worker& worker : workers_) offer(worker, Work::quit);
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
}

void CopyPool::copy(CopyMethod method, std::byte* to, const std::byte* from, size_t bytes) {
  if (to == from) return;
  // One lane would overwrite what another has yet to read.
  if (std::less()(std::max<const std::byte*>(to, from, std::less()),
                  std::min<const std::byte*>(to, from, std::less()) + bytes)) {
    std::memmove(to, from, bytes);
    return;
  }
  kernel_ = nullptr;
  method_ = method;
  job_ = {&to, 1, &from, 1, bytes, nullptr};
  run_job();
}

void CopyPool::reduce(ReduceKernel kernel, const ReduceJob& job, size_t streamed) {
  kernel_ = kernel;
  streamed_ = streamed;
  job_ = job;
  run_job();
}

void CopyPool::run_job() {
  const size_t lanes = std::clamp<size_t>(job_.bytes / kLeastLaneBytes, 1, workers_.size());
  lane_bytes_ = round_up((job_.bytes + lanes - 1) / lanes, kCacheLine);

  for (size_t lane = 1; lane < lanes; ++lane) offer(workers_[lane], Work::offered);
  run_lane(0);
  // From the last, whose worker was woken last.
  for (size_t lane = lanes - 1; lane != 0; --lane) {
    Work offered = Work::offered;
    if (workers_[lane].work.compare_exchange_strong(offered, Work::none)) run_lane(lane);
  }
  Backoff backoff(oversubscribed_);
  for (size_t lane = 1; lane < lanes; ++lane) {
    // Acquire, paired with the release in serve(): the lane's results come before whatever signal
    // the caller sends next.
    while (workers_[lane].work.load(std::memory_order_acquire) != Work::none) {
      if (!backoff.pause(now())) std::this_thread::sleep_for(kWorkersStayAwake);
    }
  }
}

void CopyPool::run_lane(size_t lane) {
  Worker& worker = workers_[lane];
  const size_t at = std::min(lane * lane_bytes_, job_.bytes);
  for (size_t k = 0; k < job_.output_count; ++k) worker.outputs[k] = job_.outputs[k] + at;
  for (size_t k = 0; k < job_.input_count; ++k) worker.inputs[k] = job_.inputs[k] + at;
  const size_t bytes = std::min(lane_bytes_, job_.bytes - at);
  if (kernel_ == nullptr) return copy_bytes(method_, worker.outputs[0], worker.inputs[0], bytes);
  reduce_bytes(kernel_,
               {worker.outputs.data(), job_.output_count, worker.inputs.data(), job_.input_count,
                bytes, job_.scales},
               streamed_);
}

// The store and the load here and those in await_offer() are in one order, so either we see that
// the worker sleeps, or it sees the offer.
void CopyPool::offer(Worker& worker, Work work) {
  worker.work.store(work);
  if (!worker.asleep.load()) return;
  {
    const std::lock_guard lock(worker.mutex);
    worker.asleep.store(false);
  }
  worker.bell.notify_one();
}

void CopyPool::await_offer(Worker& worker) const {
  Backoff backoff(oversubscribed_);
  for (Time time = now(), until = time + kWorkersStayAwake; time < until; time = now()) {
    if (worker.work.load(std::memory_order_relaxed) != Work::none) return;
    backoff.pause(time);
  }
  std::unique_lock lock(worker.mutex);
  worker.asleep.store(true);
  if (worker.work.load() != Work::none) worker.asleep.store(false);
  worker.bell.wait(lock, [&] { return !worker.asleep.load(); });
}

void CopyPool::serve(Worker& worker, size_t lane) {
  for (Work seen = Work::none; seen != Work::quit;) {
    await_offer(worker);
    seen = Work::offered;
    if (!worker.work.compare_exchange_strong(seen, Work::taken)) continue;
    run_lane(lane);
    worker.work.store(Work::none, std::memory_order_release);
  }
}

}  // namespace tutti
