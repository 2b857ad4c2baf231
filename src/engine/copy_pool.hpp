#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/types.hpp"
#include "kernels/copy.hpp"

namespace tutti {

/// Cuts a long copy or reduction into lanes, which are ranges of whole elements, and runs them on
/// several threads. An element is still reduced by one thread in one go, so its bits are the same.
///
/// One thread at a time calls. It takes the first lane, and then any that no worker has begun, so
/// a worker that is asleep or has no core holds nothing up.
class CopyPool {
 public:
  /// A shorter lane is done before it could be handed over.
  static constexpr size_t kLeastLaneBytes = 16 * kKiB;
  /// A call whose buffers are shorter is over before a worker could wake.
  static constexpr size_t kLeastCallBytes = 256 * kKiB;

  /// Starts `threads` - 1 workers, or throws and leaves none.
  explicit CopyPool(int threads);
  CopyPool(const CopyPool&) = delete;
  ~CopyPool() { stop(); }

  int threads() const { return static_cast<int>(workers_.size()); }

  // As copy_bytes() and reduce_bytes().
  void copy(CopyMethod method, std::byte* to, const std::byte* from, size_t bytes);
  void reduce(ReduceKernel kernel, const ReduceJob& job, size_t streamed);

 private:
  enum class Work : uint8_t { none, offered, taken, quit };

  // The first is the caller's, and has no thread.
  struct alignas(2 * kCacheLine) Worker {
    std::atomic<Work> work{Work::none};
    std::atomic<bool> asleep{false};
    std::mutex mutex;
    std::condition_variable bell;
    std::vector<std::byte*> outputs;
    std::vector<const std::byte*> inputs;
    std::thread thread;
  };

  void run_job();
  void run_lane(size_t lane);
  void serve(Worker& worker, size_t lane);
  void await_offer(Worker& worker) const;
  static void offer(Worker& worker, Work work);
  void stop();

  bool oversubscribed_;
  std::deque<Worker> workers_;
  // Written before the lanes are offered.
  ReduceKernel kernel_ = nullptr;  // null for a copy
  CopyMethod method_{};
  size_t streamed_ = 0;
  ReduceJob job_{};
  size_t lane_bytes_ = 0;
};

}  // namespace tutti
