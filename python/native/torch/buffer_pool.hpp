// Tensors in memory that peers can reach.
#pragma once

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <unistd.h>

#include <list>
#include <mutex>

#include "errors.hpp"

namespace tutti::python {

inline size_t bytes_of(int64_t count, const at::TensorOptions& options) {
  TORCH_CHECK_VALUE(options.device().is_cpu(), "Tutti allocates CPU tensors only.");
  return std::max<size_t>(
      at::detail::computeStorageNbytesContiguous({count}, options.dtype().itemsize()), 1);
}

/// Resizing its storage, as offloading code does to free it, moves it to ordinary memory.
inline at::Tensor tensor_over(void* data, int64_t count, const at::TensorOptions& options,
                              std::function<void(void*)> release) {
  const std::array sizes{count};
  return at::for_blob(data, sizes)
      .options(options)
      .deleter(std::move(release))
      .resizeable_storage()
      .allocator(c10::GetCPUAllocator())
      .make_tensor();
}

/// Set while this thread allocates buffers that a forked child has no use for.
inline thread_local bool allocates_scratch = false;

inline at::Tensor shared_tensor(int64_t count, const at::TensorOptions& options) {
  void* data = nullptr;
  raise_on_failure(
      (allocates_scratch ? tutti_alloc_scratch : tutti_alloc)(bytes_of(count, options), &data));
  return tensor_over(data, count, options, tutti_free);
}

/// For buffers that are made anew in every step. A new one would cost a fault for each page, here
/// and in every peer, which is more than sharing saves. So freed ones are kept, up to twice the
/// most bytes that have been in use at once.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  /// It lives as long as any backend holds it.
  static std::shared_ptr<BufferPool> of_this_process() {
    static std::mutex mutex;
    static std::weak_ptr<BufferPool> known;
    const std::lock_guard lock(mutex);
    std::shared_ptr<BufferPool> pool = known.lock();
    if (!pool || pool->process_ != getpid()) known = pool = std::make_shared<BufferPool>();
    return pool;
  }

  at::Tensor tensor(int64_t count, const at::TensorOptions& options) {
    const size_t bytes = bytes_of(count, options);
    // The node comes along, so that giving it back needs no memory.
    const auto buffer = std::make_shared<Buffers>(take(bytes));
    const auto release = [buffer, weak = weak_from_this()](void*) {
      if (const std::shared_ptr<BufferPool> pool = weak.lock()) pool->give_back(*buffer);
      buffer->clear();
    };
    return tensor_over(buffer->front().data.get(), count, options, release);
  }

  void free_kept() {
    const std::lock_guard lock(mutex_);
    kept_.clear();
    kept_bytes_ = 0;
  }

 private:
  struct Buffer {
    std::unique_ptr<void, decltype(&tutti_free)> data;
    size_t bytes;
  };
  using Buffers = std::list<Buffer>;

  Buffers take(size_t bytes) {
    Buffers taken;
    std::unique_lock lock(mutex_);
    if (const auto fit = std::ranges::find(kept_, bytes, &Buffer::bytes); fit != kept_.end()) {
      taken.splice(taken.end(), kept_, fit);
      kept_bytes_ -= bytes;
    } else {
      lock.unlock();
      void* data = nullptr;
      raise_on_failure(tutti_alloc(bytes, &data));
      taken.push_back({{data, tutti_free}, bytes});
      lock.lock();
    }
    used_bytes_ += bytes;
    most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
    return taken;
  }

  void give_back(Buffers& one) {
    if (process_ != getpid()) return;  // the mutex may be held by a thread that this child lacks
    const std::lock_guard lock(mutex_);
    used_bytes_ -= one.front().bytes;
    kept_bytes_ += one.front().bytes;
    kept_.splice(kept_.begin(), one);
    for (; kept_bytes_ > 2 * most_used_bytes_; kept_.pop_back()) kept_bytes_ -= kept_.back().bytes;
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  Buffers kept_;  // the latest first
  size_t kept_bytes_ = 0;
  size_t used_bytes_ = 0;
  size_t most_used_bytes_ = 0;
};

}  // namespace tutti::python
