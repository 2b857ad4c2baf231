#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "base/unix_socket.hpp"
#include "bootstrap/roster.hpp"
#include "transport/ballot.hpp"
#include "transport/subgroup_notice.hpp"
#include "transport/window.hpp"

namespace tutti {

/// One rank's view of the ranks that it shares memory with: their windows, their doorbells,
/// whether they are still there, and the first failure among them.
///
/// One segment holds a common page, the windows and the notices, so a communicator costs one
/// mapping and two descriptors however many ranks it has. Ranks go by their numbers in the
/// communicator.
class Host {
 public:
  static constexpr int kAnyone = -1;

  static size_t segment_bytes(int ranks, const WindowLayout& layout);
  Host(Meeting meeting, const Roster& roster, const WindowLayout& layout);
  Host(const Host&) = delete;

  int rank() const { return rank_; }
  /// Ascending, with this one.
  const std::vector<int>& ranks() const { return ranks_; }
  bool has(int rank) const { return index_of_[rank] >= 0; }
  bool crowded() const { return meeting_.crowded; }
  /// Tells the communicator from all others, and gives none of its keys away.
  uint64_t communicator_tag() const;

  const WindowLayout& layout() const { return layout_; }
  Process& process(int rank) const { return *meeting_.processes[index_of_[rank]]; }
  /// For the driver.
  ProcessReader& reader(int rank) { return readers_[index_of_[rank]]; }

  std::byte* window_bytes(int rank) const { return windows_ + index_of_[rank] * layout_.bytes(); }
  Window& window(int rank) const { return *reinterpret_cast<Window*>(window_bytes(rank)); }
  BallotBox& ballot_box(int rank) const { return notices(rank).ballot; }
  SubgroupNotice& subgroup_notice(int rank) const { return notices(rank).subgroup; }

  /// Sleeps until rung, until a peer's process ends, or until the deadline. `awaited` is the rank
  /// whose signals should ring. `last_look` runs once the peers can know that we sleep. It may add
  /// more to poll, and returns true to stay awake.
  void sleep(int awaited, Time deadline,
             const std::function<bool(std::vector<pollfd>&)>& last_look);

  /// Rings those who sleep awaiting this rank. To miss none, put a full fence between the signal
  /// and this: it pairs with the one in sleep(), so that we see the sleeper or it sees the signal.
  void wake_awaiting() {
    if (common_->sleepers.load(std::memory_order_acquire) != 0) [[unlikely]] {
      ring_awaiting();
    }
  }
  /// Rings `rank`, which may be this one, if it sleeps. Includes the fence.
  void wake(int rank);

  /// Fills in the presence now of this host's ranks. Any thread may ask.
  void roll_call(std::vector<Presence>& presence) const;
  void leave();

  bool failed() const { return common_->first_to_fail.load(std::memory_order_relaxed) != 0; }
  std::optional<Error> failure() const;
  /// Ends the communicator for this host's ranks. The first failure is the one that they all
  /// report.
  void fail(const Error& error);

  /// For a channel that keeps the driver waiting, to call every tick with no lock held. It throws
  /// if the communicator has failed, or if the watch does.
  void check_long_wait() const;
  void on_long_wait(std::function<void()> watch) { long_wait_watch_ = std::move(watch); }

 private:
  struct Common {
    Nameplate nameplate;
    // Read on every call, and written only on slow paths.
    alignas(2 * kCacheLine) std::atomic<uint32_t> first_to_fail;  // its rank + 1
    std::atomic<uint32_t> sleepers;
    // By index.
    alignas(2 * kCacheLine) std::array<std::atomic<uint8_t>, kMaxHostRanks> sleeps_on;
    std::array<std::atomic<bool>, kMaxHostRanks> has_left;
  };

  // What a rank tells the others while they make a new communicator.
  struct Notices {
    BallotBox ballot;
    SubgroupNotice subgroup;
  };

  Notices& notices(int rank) const {
    return reinterpret_cast<Notices*>(windows_ + ranks_.size() * layout_.bytes())[index_of_[rank]];
  }
  void write_nameplate(const Roster& roster);
  void ring_awaiting();
  void wake_all();
  std::string doorbell_name(int rank) const;

  Meeting meeting_;
  WindowLayout layout_;
  int rank_;
  JobKey session_;
  std::vector<int> ranks_;
  std::vector<int> index_of_;  // in ranks_, or -1
  Common* common_;
  std::byte* windows_;
  std::vector<ProcessReader> readers_;
  Doorbell doorbell_;
  std::vector<pollfd> watched_;  // the doorbell, then the lifelines that have not hung up
  std::mutex failure_mutex_;
  std::function<void()> long_wait_watch_;
};

}  // namespace tutti
