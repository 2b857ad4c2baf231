#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "comm/cuda/quantisation.hpp"

namespace tutti {

/// A communicator's calls on CUDA streams. Until the first, it holds nothing and loads nothing.
/// Every method may be called from any thread. A stream is a cudaStream_t.
class DeviceCalls {
 public:
  explicit DeviceCalls(Communicator& communicator);
  ~DeviceCalls();

  /// A host collective, the first time.
  void attach();

  /// Each checks its calls and queues them. If one is refused, the peers are told, and this throws.
  void submit(std::span<const tutti_call> batch, void* stream);
  void submit_quantised(const EvenCall& plain, const DeviceQuantisation& quantisation,
                        void* stream);
  /// For a collective that its caller has found fault with.
  [[noreturn]] void refuse(const char* name, const Error& error, void* stream);

  /// The one that the rank is bound to, once it is.
  std::optional<int> device() const {
    return attached_.load(std::memory_order_acquire) ? std::optional(device_) : std::nullopt;
  }

  /// Passes any failure from the device to the communicator, and back.
  void poll() {
    if (attached_.load(std::memory_order_acquire)) poll_attached();
  }
  /// Ends the calls that have not finished, and waits until the streams have passed them.
  void close();

 private:
  class Attachment;

  void poll_attached();
  void attach_locked();
  void submit(std::span<const tutti_call> batch, const DeviceQuantisation* quantisation,
              void* stream);
  void tell_peers(size_t collectives, const Error& error, void* stream);

  Communicator& communicator_;
  std::mutex mutex_;  // held while queuing, which may have to wait for room in a stream
  std::mutex poll_mutex_;
  int device_ = 0;
  std::atomic<bool> attached_{false};       // its release and acquire hand over the routes
  std::unique_ptr<Attachment> attachment_;  // changed under both mutexes
};

}  // namespace tutti
