#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "bootstrap/peer_table.hpp"
#include "context/context.hpp"
#include "transport/memory_region.hpp"
#include "transport/subgroup_notice.hpp"
#include "transport/window.hpp"

namespace tutti {

/// One rank's view of the ranks that it shares memory with: their windows, who of them sleeps,
/// whether they are still there, and the first failure among them.
///
/// One segment holds a common page, the windows and the notices, so a communicator costs one
/// mapping and one descriptor however many ranks it has. Ranks go by their numbers in the
/// communicator.
class Host {
 public:
  static constexpr int kAnyone = -1;

  static size_t segment_bytes(int ranks, const WindowLayout& layout);
  Host(LocalGroup local_group, const PeerTable& peer_table, const WindowLayout& layout);
  Host(const Host&) = delete;

  int rank() const { return rank_; }
  /// Ascending, with this one.
  const std::vector<int>& ranks() const { return ranks_; }
  bool has(int rank) const { return index_of_[rank] >= 0; }
  bool oversubscribed() const { return local_group_.oversubscribed; }
  /// Tells the communicator from all others, and gives none of its keys away.
  uint64_t communicator_tag() const { return tag_; }

  Context& context() const { return *context_; }
  const WindowLayout& layout() const { return layout_; }
  Process& process(int rank) const { return *local_group_.processes[index_of_[rank]]; }
  /// For the driver.
  ProcessReader& reader(int rank) { return readers_[index_of_[rank]]; }

  std::byte* window_bytes(int rank) const { return windows_ + index_of_[rank] * layout_.bytes(); }
  Window& window(int rank) const { return *reinterpret_cast<Window*>(window_bytes(rank)); }
  BallotBox& ballot_box(int rank) const { return notices(rank).ballot; }
  /// Set once the rank knows of another host's ballot that puts it out.
  std::atomic<bool>& has_conceded(int rank) const { return notices(rank).has_conceded; }
  SubgroupNotice& subgroup_notice(int rank) const { return notices(rank).subgroup; }

  /// Tells the peers that this rank sleeps until end_sleep(), and that the signals of `awaited`
  /// should wake it. They ring `doorbell`, or if that is 0 they end wait_for_wake_up(). Look once
  /// more before sleeping: a peer may have signalled just before it could know.
  void begin_sleep(int awaited, uint64_t doorbell);
  void wait_for_wake_up(Time deadline);
  /// Any thread may ask.
  bool was_woken() const;
  void end_sleep();
  /// How many system calls have woken sleepers that have no doorbell.
  uint32_t wake_ups() const { return common_->wake_ups.load(); }
  /// Nobody wakes a rank whose channel waits for a copy by the owner, so it must not sleep long.
  void count_polled_channel(int change) { polled_channels_ += change; }
  bool has_polled_channels() const { return polled_channels_ != 0; }

  /// Wakes those who sleep awaiting this rank. To miss none, put a full fence between the signal
  /// and this: it pairs with the one in begin_sleep(), so that we see the sleeper or it sees the
  /// signal.
  void wake_awaiting() {
    if (common_->sleepers.load(std::memory_order_acquire) != 0) [[unlikely]] {
      wake_sleepers(false);
    }
  }
  /// Wakes `rank`, which may be this one, if it sleeps. Includes the fence.
  void wake(int rank);

  /// Fills in the liveness now of this host's ranks. Any thread may ask.
  void check_liveness(std::vector<Liveness>& liveness) const;
  bool is_present(int rank) const;
  void leave();

  /// Names the MemoryGrant of `rank` to this communicator.
  uint64_t grant_key(int rank) const { return communicator_tag() + rank; }
  MemoryGrant& grant() { return grant_; }
  /// Closes this process's memory region and keyed regions to these ranks. If one is stopped while
  /// it writes there, those bytes are put in quarantine. Any thread may call.
  void revoke(const RankSet& ranks);
  bool is_revoked_by(int owner) const {
    const unsigned me = index_of_[rank_];
    return (window(owner).revoked[me / 64].load() >> me % 64 & 1) != 0;
  }
  /// Counts this rank's threads that are inside a keyed region of `owner`.
  std::atomic<uint16_t>& visitors(int owner, size_t slot) const {
    return window(rank_).visitors[index_of_[owner]][slot];
  }
  /// Waits for these ranks to leave a keyed region that has been closed to them. False if one is
  /// stopped there, so that the region has been put in quarantine.
  bool await_visitors(size_t slot, const RankSet& ranks);
  WrittenRange& writes_to(int owner) const { return window(rank_).writes[index_of_[owner]]; }

  bool failed() const { return common_->first_to_fail.load(std::memory_order_relaxed) != 0; }
  std::optional<Error> failure() const;
  /// Ends the communicator for this host's ranks. The first failure is the one that they all
  /// report.
  void fail(const Error& error);

 private:
  struct Common {
    SegmentHeader segment_header;
    // Read on every call, and written only on slow paths.
    alignas(2 * kCacheLine) std::atomic<uint32_t> first_to_fail;  // its rank + 1
    std::atomic<uint32_t> sleepers;
    alignas(2 * kCacheLine) std::atomic<uint32_t> wake_ups;  // the futex of all sleepers
    // By index.
    alignas(2 * kCacheLine) std::array<std::atomic<uint8_t>, kMaxHostRanks> sleeps_on;
    std::array<std::atomic<bool>, kMaxHostRanks> has_left;
    std::array<std::atomic<uint64_t>, kMaxHostRanks> doorbells;
  };

  // What a rank tells the others while they make a new communicator.
  struct Notices {
    BallotBox ballot;
    SubgroupNotice subgroup;
    std::atomic<bool> has_conceded;
  };

  Notices& notices(int rank) const {
    return reinterpret_cast<Notices*>(windows_ + ranks_.size() * layout_.bytes())[index_of_[rank]];
  }
  void write_segment_header(const PeerTable& peer_table);
  bool outwait(int rank, Time deadline, const std::function<bool()>& is_writing) const;
  void wake_sleepers(bool all);
  uint32_t rouse(int index);
  void wake_futex(uint32_t bits);

  std::shared_ptr<Context> context_ = Context::of_this_process();
  LocalGroup local_group_;
  WindowLayout layout_;
  int rank_;
  uint64_t tag_;
  std::vector<int> ranks_;
  std::vector<int> index_of_;  // in ranks_, or -1
  Common* common_;
  std::byte* windows_;
  std::vector<ProcessReader> readers_;
  MemoryGrant grant_{grant_key(rank_)};
  uint32_t wake_ups_seen_ = 0;
  int polled_channels_ = 0;
  std::mutex failure_mutex_;
};

}  // namespace tutti
