// No rank ends a collective in success before every rank has begun it. So each collective bounds
// the offset between two machines' clocks from both sides, and the quickest ones bound it tightly.

#include <algorithm>
#include <cmath>
#include <deque>

#include "trace/merge.hpp"

namespace tutti::cli {
namespace {

// What to add to another clock's times to get this one's.
struct OffsetBounds {
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;

  int64_t middle() const { return least / 2 + most / 2; }
  // The bounds cross if the clocks have drifted, and by about as much.
  double error() const {
    return std::abs(static_cast<double>(most) - static_cast<double>(least)) / 2e9;
  }
};

struct ClockShift {
  uint64_t shift;  // wraps round
  double error;
};

// For every clock that shares a collective with `base`.
std::map<uint64_t, OffsetBounds> offsets_to(uint64_t base, const TracedCommunicator& communicator,
                                            std::map<uint64_t, OffsetBounds> bounds) {
  const auto clock_of = [&](size_t index) { return communicator.ranks[index].trace.head.clock; };
  for (const auto& [sequence, row] : communicator.collectives()) {
    const auto succeeded = [&, &calls = row](size_t index) {
      return calls[index] != nullptr && calls[index]->ended && calls[index]->status == TUTTI_OK;
    };
    int64_t last_begin = -1;
    int64_t first_end = INT64_MAX;
    for (size_t index = 0; index < row.size(); ++index) {
      if (clock_of(index) != base || !succeeded(index)) continue;
      last_begin = std::max<int64_t>(last_begin, row[index]->begin);
      first_end = std::min<int64_t>(first_end, row[index]->end);
    }
    for (size_t index = 0; index < row.size() && last_begin >= 0; ++index) {
      if (clock_of(index) == base || !succeeded(index)) continue;
      OffsetBounds& known = bounds[clock_of(index)];
      known.least = std::max(known.least, last_begin - static_cast<int64_t>(row[index]->end));
      known.most = std::min(known.most, first_end - static_cast<int64_t>(row[index]->begin));
    }
  }
  return bounds;
}

class ClockAligner {
 public:
  explicit ClockAligner(const std::vector<TracedCommunicator>& communicators)
      : communicators_(communicators) {}

  // Places the clock of `head` by the wall clock, and then all that collectives tie to it.
  bool anchor(const TraceHead& head) {
    const ClockShift by_wall{head.started_on_wall - head.started, 0};
    if (!shifts_.emplace(head.clock, by_wall).second) return false;
    for (std::deque queue{head.clock}; !queue.empty(); queue.pop_front()) {
      const ClockShift base = shifts_.at(queue.front());
      for (const auto& [clock, bounds] : neighbours_of(queue.front())) {
        const ClockShift shift{base.shift + bounds.middle(), base.error + bounds.error()};
        if (shifts_.emplace(clock, shift).second) queue.push_back(clock);
      }
    }
    return true;
  }

  const std::map<uint64_t, ClockShift>& shifts() const { return shifts_; }

 private:
  std::map<uint64_t, OffsetBounds> neighbours_of(uint64_t clock) const {
    const auto reads_it = [&](const TracedRank& rank) { return rank.trace.head.clock == clock; };
    const auto is_unplaced = [&](const TracedRank& rank) {
      return !shifts_.contains(rank.trace.head.clock);
    };
    std::map<uint64_t, OffsetBounds> bounds;
    for (const TracedCommunicator& communicator : communicators_) {
      if (std::ranges::any_of(communicator.ranks, reads_it) &&
          std::ranges::any_of(communicator.ranks, is_unplaced)) {
        bounds = offsets_to(clock, communicator, std::move(bounds));
      }
    }
    return bounds;
  }

  const std::vector<TracedCommunicator>& communicators_;
  std::map<uint64_t, ClockShift> shifts_;
};

}  // namespace

Alignment align_clocks(std::vector<TracedCommunicator>& communicators) {
  ClockAligner aligner(communicators);
  size_t anchors = 0;
  double error = 0;
  for (TracedCommunicator& communicator : communicators) {
    for (TracedRank& rank : communicator.ranks) {
      anchors += aligner.anchor(rank.trace.head) ? 1 : 0;
      const ClockShift& placed = aligner.shifts().at(rank.trace.head.clock);
      rank.shift = placed.shift;
      error = std::max(error, placed.error);
    }
  }
  return {aligner.shifts().size(), anchors - 1, error};
}

}  // namespace tutti::cli
