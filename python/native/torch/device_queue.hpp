// A group's calls on CUDA streams. PyTorch's device-generic interfaces suffice for them, so the
// shim needs no CUDA headers and is the same with and without a GPU.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <tutti/cuda.h>

#include <array>
#include <mutex>
#include <span>
#include <thread>

#include "../call_order.hpp"
#include "batch.hpp"

namespace tutti::python {

using SharedEvent = std::shared_ptr<c10::Event>;

/// Polls, since CUDA's own wait has no time limit and does not hear Ctrl-C.
inline bool reached_within(const c10::Event& event, double seconds) {
  using Seconds = std::chrono::duration<double>;
  // A longer one means that the job was suspended, which is nobody's fault.
  constexpr Seconds kLongestGap(0.1);
  Seconds waited(0);
  for (auto last = std::chrono::steady_clock::now(); !event.query();) {
    const auto now = std::chrono::steady_clock::now();
    waited += std::min<Seconds>(now - std::exchange(last, now), kLongestGap);
    if (waited.count() >= seconds) return false;
    run_signal_handlers(nullptr);
    raise_if_interrupted();
    std::this_thread::sleep_for(std::min(waited / 8, Seconds(1e-3)));
  }
  return true;
}

/// A synchronous call goes on the caller's stream, like a kernel. An asynchronous one goes on a
/// stream of the group's. Messages have their own, so that a long send holds up no collective.
class DeviceQueue {
 public:
  enum Lane : uint8_t { kCollectives, kMessages, kSynchronous };

  /// Every rank makes one at the same point among its collectives.
  static std::shared_ptr<DeviceQueue> attach(tutti_comm* comm, c10::Device device) {
    // Without CUDA, attaching only tells the peers why, who would otherwise wait for this rank.
    TORCH_CHECK_WITH(DistBackendError,
                     tutti_cuda_check() == TUTTI_OK || tutti_comm_attach_cuda(comm) == TUTTI_OK,
                     last_error(), " Or leave CUDA tensors to NCCL, with \"cpu:tutti,cuda:nccl\".");
    const c10::DeviceGuard guard(device);
    TORCH_CHECK(!is_capturing(current_stream(device)),
                "a group's first call on a device cannot be captured. Make one beforehand, or pass "
                "device_id to init_process_group.");
    raise_on_failure(tutti_comm_attach_cuda(comm));
    return std::make_shared<DeviceQueue>(guard.current_device());
  }

  explicit DeviceQueue(c10::Device device)
      : device_(device), streams_{urgent_stream(device), urgent_stream(device)} {}

  c10::Device device() const { return device_; }
  c10::Stream stream(Lane lane) const { return streams_.at(lane); }

  /// Makes what is queued on `lane` from now on follow all that is on the caller's stream.
  void follow_caller(Lane lane) const {
    c10::Event ready(device_.type());
    ready.record(current_stream(device_));
    ready.block(stream(lane));
  }

  /// Queues the batches as one, between their copies. Returns their end.
  SharedEvent submit(tutti_comm* comm, Lane lane, std::span<Batch> batches) {
    const c10::Stream on = lane == kSynchronous ? current_stream(device_) : stream(lane);
    const c10::StreamGuard guard(on);
    c10::SmallVector<tutti_call, 2> calls;
    for (Batch& batch : batches) calls.append(batch.calls());
    const auto& launch = batches.front().launch;

    const std::lock_guard lock(mutex_);
    const SharedStream handle = wrap(on);
    const bool has_copies = std::ranges::any_of(batches, &Batch::has_copies);
    if (lane == kCollectives) has_queued_copies_ |= has_copies;
    if (lane == kSynchronous && (has_copies || has_queued_copies_)) follow_collectives(on);
    try {
      for (const Batch& batch : batches) batch.pack();
    } catch (const std::exception&) {
      python::refuse(comm, calls[0].kind, handle.get());
      throw;
    }
    raise_on_failure(launch ? launch(comm, calls[0], handle.get())
                            : tutti_submit(comm, calls.data(), calls.size(), handle.get()));
    for (const Batch& batch : batches) batch.unpack();

    // An event that is recorded in a capture cannot be asked about, so it is not kept.
    SharedEvent unkept;
    SharedEvent& end = is_capturing(on) ? unkept : latest_.at(lane);
    if (end.use_count() != 1) end = std::make_shared<c10::Event>(device_.type());
    end->record(on);
    return end;
  }

  /// Device collectives have an order of their own, in which this takes the rank's turn.
  void refuse(tutti_comm* comm, tutti_call_kind kind) const {
    const c10::DeviceGuard guard(device_);
    python::refuse(comm, kind, wrap(current_stream(device_)).get());
  }

  /// Whether the device has passed the calls on these lanes. It knows nothing of graphs' replays.
  bool finish_within(double seconds, std::initializer_list<Lane> lanes) const {
    std::unique_lock lock(mutex_);
    const auto ends = latest_;
    lock.unlock();
    return std::ranges::all_of(lanes, [&](Lane lane) {
      return !ends.at(lane) || reached_within(*ends.at(lane), seconds);
    });
  }

 private:
  /// The library keeps collectives in order across streams, but not the copies around them.
  void follow_collectives(c10::Stream caller) const {
    const c10::Stream lane = stream(kCollectives);
    if (is_capturing(lane) != is_capturing(caller)) return;  // no edge leads out of a capture
    c10::Event passed(device_.type());
    passed.record(lane);
    passed.block(caller);
  }

  /// Peers spin until this rank's kernel starts, so it should not queue behind a computation.
  static c10::Stream urgent_stream(c10::Device device) {
    return c10::impl::VirtualGuardImpl(device.type())
        .getStreamFromGlobalPool(device, /*isHighPriority=*/true);
  }

  static SharedStream wrap(c10::Stream stream) {
    tutti_stream* handle = nullptr;
    raise_on_failure(tutti_stream_from_cuda(native_handle(stream), &handle));
    return {handle, tutti_stream_destroy};
  }

  const c10::Device device_;
  const std::array<c10::Stream, 2> streams_;
  mutable std::mutex mutex_;
  // One serves all the callers' streams, because the library keeps collectives in order.
  std::array<SharedEvent, 3> latest_;
  bool has_queued_copies_ = false;
};

}  // namespace tutti::python
