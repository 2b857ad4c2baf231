#pragma once

#include <mutex>
#include <vector>

#include "api/task_handles.hpp"
#include "comm/cuda/device_calls.hpp"

namespace tutti {

/// A caller's cudaStream_t, and the communicators whose failures a synchronise reports.
class CudaStream {
 public:
  explicit CudaStream(void* handle) : handle_(handle) {}

  void* handle() const { return handle_; }
  /// Those of `comm`, which are about to use this stream.
  DeviceCalls& calls_of(const tutti_comm* comm);

  void synchronize();
  bool idle() const;
  void copy(const Copy& copy) const;

 private:
  /// Calls `action` with the CUDA stream, on the device of the last communicator that used it. On a
  /// new thread, CUDA would otherwise make a context on card 0.
  auto on_its_device(const auto& action) const;

  void* handle_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Communicator>> users_;
};

/// Null for any other stream.
inline CudaStream* as_cuda(const tutti_stream* stream) {
  return stream != nullptr ? stream->cuda.get() : nullptr;
}

}  // namespace tutti
