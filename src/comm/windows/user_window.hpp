// A window of tutti/window.h: a keyed region on each rank of a communicator.
#pragma once

#include "comm/communicator.hpp"
#include "comm/windows/access_runner.hpp"

namespace tutti {

/// What can be mapped is done on the caller's thread. All else is queued for the driver, and so is
/// an access that has met with trouble, since that is where the cause is found. Any thread may
/// call.
class UserWindow {
 public:
  /// A collective. `memory` is that of `own`.
  UserWindow(std::shared_ptr<Communicator> communicator, std::shared_ptr<KeyedRegion> own,
             std::span<std::byte> memory);
  UserWindow(const UserWindow&) = delete;
  ~UserWindow() { close(); }

  void close() { own_->close(); }

  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }
  size_t bytes(int peer) { return target(peer, "window").bytes; }
  std::byte* pointer(int peer);

  void put(int peer, size_t offset, std::span<const std::byte> data, bool signals);
  void get(int peer, size_t offset, std::span<std::byte> data);
  void signal(int peer);
  void wait(int peer);
  std::shared_ptr<Request> start_wait(int peer);
  uint64_t fetch_add(int peer, size_t offset, uint64_t value);
  /// -1 stands for all ranks.
  void flush(int peer);

 private:
  /// What each rank tells the others.
  struct Offer {
    uint64_t key;
    uint64_t bytes;
    uint64_t misalignment;
    uint64_t is_in_arena;
  };

  struct Target : Offer {
    std::optional<MappedRegion> region;  ///< on this host
    std::atomic<int64_t> seen_at{0};     ///< when it was last known to be there, on a coarse clock
    std::atomic<uint64_t> waits{0};      ///< how many of its signals have been asked for

    // A channel is ordered, and a freed window stays so. The last put thus speaks for all.
    std::mutex mutex;
    std::shared_ptr<Request> last_put;
    unsigned puts = 0;
  };

  Target& target(int peer, const char* call) {
    if (static_cast<size_t>(peer) >= targets_.size() || own_->is_closed()) [[unlikely]] {
      fail_target(peer, call);
    }
    return targets_[peer];
  }
  Target& target(int peer, const char* call, size_t offset, size_t bytes, const void* buffer) {
    Target& found = target(peer, call);
    if (offset > found.bytes || bytes > found.bytes - offset || (buffer == nullptr && bytes != 0))
        [[unlikely]] {
      fail_range(peer, call, offset, bytes, buffer);
    }
    return found;
  }
  [[noreturn]] void fail_target(int peer, const char* call) const;
  [[noreturn]] void fail_range(int peer, const char* call, size_t offset, size_t bytes,
                               const void* buffer) const;

  /// Whether an access may skip the driver.
  bool is_at_hand(Target& target, int peer);
  bool try_write(Target& target, int peer, size_t offset, std::span<const std::byte> data,
                 bool signals);
  void queue_put(Target& target, int peer, size_t offset, std::span<const std::byte> data,
                 bool signals);
  std::shared_ptr<Request> queue(tutti_call_kind kind, int peer, WindowAccess access,
                                 bool is_awaited);
  void run(tutti_call_kind kind, int peer, WindowAccess access);

  std::shared_ptr<Communicator> communicator_;
  Host& host_;
  std::shared_ptr<KeyedRegion> own_;
  uintptr_t memory_;
  std::vector<Target> targets_;
};

}  // namespace tutti
