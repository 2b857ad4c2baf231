#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "base/unix_socket.hpp"
#include "bootstrap/meeting.hpp"
#include "transport/window.hpp"

namespace tutti {

/// One rank's view of the ranks that it shares memory with: their windows, their doorbells,
/// whether they are still there, and the first failure among them.
///
/// One segment holds a common page and every window, so a communicator costs one mapping and one
/// descriptor however many ranks it has.
class Host {
 public:
  enum class Presence { present, left, exited, died };
  static constexpr int kAnyone = -1;

  static size_t segment_bytes(int ranks, const WindowLayout& layout);
  Host(Meeting meeting, int rank, const WindowLayout& layout);
  Host(const Host&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool crowded() const { return meeting_.crowded; }
  const JobKey& session() const { return meeting_.session; }
  const WindowLayout& layout() const { return layout_; }
  Process& process(int rank) const { return *meeting_.processes[rank]; }

  std::byte* window_bytes(int rank) const { return windows_ + rank * layout_.bytes(); }
  Window& window(int rank) const { return *reinterpret_cast<Window*>(window_bytes(rank)); }

  /// Sleeps until rung, until a peer's process ends, or until the deadline. `awaited` is the rank
  /// whose signals should ring. `last_look` runs once the peers can know that we sleep, and
  /// returns true to stay awake.
  void sleep(int awaited, Time deadline, const std::function<bool()>& last_look);

  /// Rings those who sleep awaiting this rank. To miss none, put a full fence between the signal
  /// and this: it pairs with the one in sleep(), so that we see the sleeper or it sees the signal.
  void wake_awaiting() {
    if (common_->sleepers.load(std::memory_order_acquire) != 0) [[unlikely]] {
      ring_awaiting();
    }
  }
  /// Rings `rank`, which may be this one, if it sleeps. Includes the fence.
  void wake(int rank);

  /// Every rank's presence now. Any thread may ask.
  std::vector<Presence> roll_call() const;
  void leave() { leave(meeting_, rank_); }
  static void leave(const Meeting& meeting, int rank);

  bool failed() const { return common_->first_to_fail.load(std::memory_order_relaxed) != 0; }
  std::optional<Error> failure() const;
  /// Ends the communicator for all ranks. The first failure is the one that they all report.
  void fail(const Error& error);

 private:
  struct Common {
    // Read on every call, and written only on slow paths.
    alignas(2 * kCacheLine) std::atomic<uint32_t> first_to_fail;  // its rank + 1
    std::atomic<uint32_t> sleepers;
    alignas(2 * kCacheLine) std::array<std::atomic<uint8_t>, kMaxHostRanks> sleeps_on;
    std::array<std::atomic<bool>, kMaxHostRanks> has_left;
  };

  void ring_awaiting();
  void wake_all();
  std::string doorbell_name(int rank) const;

  Meeting meeting_;
  WindowLayout layout_;
  int rank_;
  int size_;
  Common* common_;
  std::byte* windows_;
  Doorbell doorbell_;
  std::vector<pollfd> watched_;  // the doorbell, then the lifelines that have not hung up
  std::mutex failure_mutex_;
};

}  // namespace tutti
