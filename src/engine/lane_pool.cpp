#include "engine/lane_pool.hpp"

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

LanePool::LanePool(int threads) : crowded_(threads > usable_cores(allowed_cores())) {
  try {
    seats_.resize(threads);
    for (size_t lane = 0; Seat & seat : seats_) {
      seat.outputs.resize(kMostReduceOperands);
      seat.inputs.resize(kMostReduceOperands);
      if (lane != 0) {
        seat.thread =
            start_background_thread("tutti-lane", [this, &seat, lane] { serve(seat, lane); });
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

void LanePool::stop() {
  for (Seat& seat : seats_) offer(seat, Work::quit);
  for (Seat& seat : seats_) {
    if (seat.thread.joinable()) seat.thread.join();
  }
}

void LanePool::copy(CopyMethod method, std::byte* to, const std::byte* from, size_t bytes) {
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

void LanePool::reduce(ReduceKernel kernel, const ReduceJob& job, size_t streamed) {
  kernel_ = kernel;
  streamed_ = streamed;
  job_ = job;
  run_job();
}

void LanePool::run_job() {
  const size_t lanes = std::clamp<size_t>(job_.bytes / kLeastLaneBytes, 1, seats_.size());
  lane_bytes_ = round_up((job_.bytes + lanes - 1) / lanes, kCacheLine);

  for (size_t lane = 1; lane < lanes; ++lane) offer(seats_[lane], Work::offered);
  run_lane(0);
  // From the last, whose worker was woken last.
  for (size_t lane = lanes - 1; lane != 0; --lane) {
    Work offered = Work::offered;
    if (seats_[lane].work.compare_exchange_strong(offered, Work::none)) run_lane(lane);
  }
  Backoff backoff(crowded_);
  for (size_t lane = 1; lane < lanes; ++lane) {
    // Acquire, paired with the release in serve(): the lane's results come before whatever signal
    // the caller sends next.
    while (seats_[lane].work.load(std::memory_order_acquire) != Work::none) {
      if (!backoff.pause(now())) std::this_thread::sleep_for(kWorkersStayAwake);
    }
  }
}

void LanePool::run_lane(size_t lane) {
  Seat& seat = seats_[lane];
  const size_t at = std::min(lane * lane_bytes_, job_.bytes);
  for (size_t k = 0; k < job_.output_count; ++k) seat.outputs[k] = job_.outputs[k] + at;
  for (size_t k = 0; k < job_.input_count; ++k) seat.inputs[k] = job_.inputs[k] + at;
  const size_t bytes = std::min(lane_bytes_, job_.bytes - at);
  if (kernel_ == nullptr) return copy_bytes(method_, seat.outputs[0], seat.inputs[0], bytes);
  reduce_bytes(kernel_,
               {seat.outputs.data(), job_.output_count, seat.inputs.data(), job_.input_count, bytes,
                job_.scales},
               streamed_);
}

// The store and the load here and those in await_offer() are in one order, so either we see that
// the worker sleeps, or it sees the offer.
void LanePool::offer(Seat& seat, Work work) {
  seat.work.store(work);
  if (!seat.asleep.load()) return;
  {
    const std::lock_guard lock(seat.mutex);
    seat.asleep.store(false);
  }
  seat.bell.notify_one();
}

void LanePool::await_offer(Seat& seat) const {
  Backoff backoff(crowded_);
  for (Time time = now(), until = time + kWorkersStayAwake; time < until; time = now()) {
    if (seat.work.load(std::memory_order_relaxed) != Work::none) return;
    backoff.pause(time);
  }
  std::unique_lock lock(seat.mutex);
  seat.asleep.store(true);
  if (seat.work.load() != Work::none) seat.asleep.store(false);
  seat.bell.wait(lock, [&] { return !seat.asleep.load(); });
}

void LanePool::serve(Seat& seat, size_t lane) {
  for (Work seen = Work::none; seen != Work::quit;) {
    await_offer(seat);
    seen = Work::offered;
    if (!seat.work.compare_exchange_strong(seen, Work::taken)) continue;
    run_lane(lane);
    seat.work.store(Work::none, std::memory_order_release);
  }
}

}  // namespace tutti
