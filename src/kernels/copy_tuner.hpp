#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "base/contest.hpp"
#include "base/types.hpp"
#include "kernels/copy.hpp"

namespace tutti {

/// Chooses the method for one kind of copy, by timing a few of them as they run.
///
/// Between cores that share a cache, ordinary stores are about twice as fast as streaming ones.
/// Between dies or sockets it is the other way round, and a virtual machine neither shows which it
/// has nor keeps it. Only the copying rank is timed: its peers need not know, since the bytes are
/// the same.
class CopyTuner {
 public:
  /// A shorter copy is as fast by any method.
  static constexpr size_t kLeastBytes = 2 * kKiB;

  // The methods that suit each kind.
  static constexpr std::array kForWriting = {CopyMethod::library, CopyMethod::streaming,
                                             CopyMethod::prefetching};
  static constexpr std::array kForReading = {CopyMethod::library, CopyMethod::prefetching};
  static constexpr std::array kForReducing = {CopyMethod::prefetching, CopyMethod::streaming};

  /// `shown` may be null. It is kept at 1 + the latest choice.
  explicit CopyTuner(std::span<const CopyMethod> methods, std::optional<CopyMethod> forced = {},
                     std::atomic<uint8_t>* shown = nullptr)
      : methods_(methods), forced_(forced), shown_(shown) {}

  /// Calls `job` with the method for a copy of `bytes`.
  template <class Job>
  void run(size_t bytes, Job job) {
    Contest& contest = contests_[bytes < 8 * kKiB ? 0 : bytes < 32 * kKiB ? 1 : 2];
    const CopyMethod choice = forced_.value_or(methods_[contest.winner()]);
    if (shown_ != nullptr) shown_->store(static_cast<int>(choice) + 1, std::memory_order_relaxed);
    if (forced_) return job(choice);
    if (!contest.is_on()) [[likely]] {
      contest.count();
      return job(choice);
    }
    const unsigned way = contest.next();
    const Time start = once_stores_are_done();
    job(methods_[way]);
    const double seconds = seconds_between(start, once_stores_are_done());
    contest.report(way, seconds, cost_of(methods_[way], seconds) / static_cast<double>(bytes));
  }

  /// As memmove.
  void copy(std::byte* to, const std::byte* from, size_t bytes) {
    if (bytes < kLeastBytes) return copy_bytes(CopyMethod::library, to, from, bytes);
    run(bytes, [&](CopyMethod method) { copy_bytes(method, to, from, bytes); });
  }

 private:
  static constexpr uint32_t kLeastRest = 128;

  // A core can hold several KiB of stores that it has not yet made.
  static Time once_stores_are_done() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return now();
  }

  // Streamed bytes cost their reader a trip to memory, and then memory's lower rate. The writer's
  // clock sees neither. Where ranks share a cache it finds both kinds of store about equally fast,
  // and where they do not, streaming ones nearly three times as fast.
  static double cost_of(CopyMethod method, double seconds) {
    constexpr double kTripToMemory = 150e-9;
    constexpr double kReadersShare = 0.5;
    return method == CopyMethod::streaming ? seconds * (1 + kReadersShare) + kTripToMemory
                                           : seconds + 1e-9;
  }

  Contest new_contest() const { return {static_cast<uint8_t>(methods_.size()), kLeastRest}; }

  std::span<const CopyMethod> methods_;
  std::optional<CopyMethod> forced_;
  std::atomic<uint8_t>* shown_;
  std::array<Contest, 3> contests_{new_contest(), new_contest(), new_contest()};  // by size
};

}  // namespace tutti
