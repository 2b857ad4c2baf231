#include "trace/straggler.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "program/collective.hpp"
#include "text/text.hpp"

namespace tutti::cli {
namespace {

class Accounts {
 public:
  explicit Accounts(const TracedCommunicator& communicator)
      : ranks_(communicator.ranks), others_(std::max<double>(1, std::ssize(ranks_) - 1)) {
    blame_.delays.resize(ranks_.size());
    for (const auto& [sequence, row] : communicator.collectives()) {
      if (is_in_all_rings(sequence, row)) add_collective(row);
    }
    for (const TracedRank& rank : ranks_) add_messages(rank);
  }

  const Blame& blame() const { return blame_; }

 private:
  // A rank that lacks a call either never got there, or has overwritten it.
  bool is_in_all_rings(uint64_t sequence, const TracedCommunicator::Row& row) {
    reached_.resize(row.size());
    bool comparable = true;
    for (size_t index = 0; index < row.size(); ++index) {
      if (row[index] != nullptr) reached_[index] = sequence;
      comparable &= reached_[index] != 0 || ranks_[index].trace.overwritten == 0;
    }
    return comparable;
  }

  void add_collective(const TracedCommunicator::Row& row) {
    double first = INFINITY;
    double last = -INFINITY;
    double end = -INFINITY;
    const TracedCall* any = nullptr;
    for (size_t index = 0; index < row.size(); ++index) {
      if (row[index] == nullptr) continue;
      any = row[index];
      first = std::min(first, seconds_at(index, any->begin));
      last = std::max(last, seconds_at(index, any->begin));
      end = std::max(end, seconds_at(index, any->end));
    }
    if (any == nullptr) return;
    ++blame_.collectives;
    const bool all_began = std::ranges::count(row, nullptr) == 0;
    for (size_t index = 0; index < row.size(); ++index) {
      Delays& delays = blame_.delays[index];
      const double begin = row[index] != nullptr ? seconds_at(index, row[index]->begin) : end;
      delays.late += begin - first;
      delays.times_last += row[index] == nullptr || (all_began && begin == last) ? 1 : 0;
      if (row[index] == nullptr && delays.never_began.empty()) {
        delays.never_began = name_traced(*any);
      }
      note_worst(delays, begin - first, *any);
      if (all_began) add_waits(index, *row[index], last);
    }
  }

  void add_waits(size_t index, const TracedCall& call, double all_began) {
    for (const TracedCall::Pause& wait : call.waits) {
      const double seconds =
          seconds_at(index, wait.end) - std::max(all_began, seconds_at(index, wait.begin));
      Delays* delays = delays_of(wait.peer);
      if (seconds <= 0 || delays == nullptr) continue;
      delays->inside += seconds / others_;
      note_worst(*delays, seconds, call);
    }
  }

  void add_messages(const TracedRank& rank) {
    for (const TracedCall& call : rank.trace.calls) {
      Delays* delays = is_unordered(call.kind) ? delays_of(call.peer) : nullptr;
      if (delays == nullptr || call.peer == rank.rank()) continue;
      delays->awaited += static_cast<double>(call.end - call.begin) / 1e9 / others_;
    }
  }

  static void note_worst(Delays& delays, double seconds, const TracedCall& call) {
    if (seconds <= delays.worst) return;
    delays.worst = seconds;
    delays.worst_call = name_traced(call);
  }

  Delays* delays_of(int rank) {
    const auto found = std::ranges::lower_bound(ranks_, rank, {}, &TracedRank::rank);
    const bool has_trace = found != ranks_.end() && found->rank() == rank;
    return has_trace ? &blame_.delays[found - ranks_.begin()] : nullptr;
  }

  double seconds_at(size_t index, uint64_t time) const {
    return ranks_[index].nanoseconds_after(ranks_[0], time) / 1e9;
  }

  const std::vector<TracedRank>& ranks_;
  double others_;
  std::vector<uint64_t> reached_;
  Blame blame_;
};

std::string straggler_sentence(const TracedCommunicator& communicator, const Blame& blame,
                               const Alignment& alignment) {
  if (!blame.straggler) return "no rank held another up";
  const Delays& delays = blame.delays[*blame.straggler];
  const double total = delays.total(blame.collectives != 0);
  std::string text =
      fmt::format("the straggler is rank {}. ", communicator.ranks[*blame.straggler].rank());
  if (blame.collectives == 0) {
    return text + fmt::format("Messages with it took the others {}", in_time_units(total));
  }
  if (!delays.never_began.empty()) return text + "It never began " + delays.never_began;
  text += fmt::format("It came last to {} of {} and held the others up for {}, most in {} ({})",
                      delays.times_last, counted(blame.collectives, "collective"),
                      in_time_units(total), delays.worst_call, in_time_units(delays.worst));
  const bool is_in_doubt = total <= alignment.error * static_cast<double>(blame.collectives);
  return is_in_doubt ? text + ". That is within the error of the clocks" : text;
}

std::string notes_on_traces(const TracedCommunicator& communicator) {
  std::vector<int> missing;
  std::vector<int> unclosed;
  std::vector<int> wrapped;
  std::string failure;
  auto next = communicator.ranks.begin();
  for (int rank = 0; rank < static_cast<int>(communicator.head().size); ++rank) {
    if (next == communicator.ranks.end() || next->rank() != rank) {
      missing.push_back(rank);
      continue;
    }
    const RankTrace& trace = next++->trace;
    if (trace.head.closed == 0) unclosed.push_back(rank);
    if (trace.overwritten != 0) wrapped.push_back(rank);
    if (failure.empty()) failure = text_in(trace.head.failure);
  }
  std::string text = failure.empty() ? "" : "  Failed: " + safe_for_terminal(failure) + '\n';
  const auto note = [&](const std::vector<int>& ranks, const char* what) {
    if (!ranks.empty()) text += fmt::format("  {}: {}.\n", what, name_ranks(ranks));
  };
  note(missing, "No trace, and so not judged");
  note(unclosed, "Still running, or ended without destroying it");
  note(wrapped, "The oldest events were overwritten (TUTTI_TRACE_MB)");
  return text;
}

}  // namespace

std::string name_traced(const TracedCall& call) {
  const char* kind = name_of(call.kind);
  return is_unordered(call.kind) ? kind : fmt::format("{} #{}", kind, call.number);
}

Blame find_straggler(const TracedCommunicator& communicator) {
  Blame blame = Accounts(communicator).blame();
  // To have stayed away is worse than any lateness, though a rank that was told of a failure may
  // have had that for a reason.
  std::tuple worst(false, false, 0.0);
  for (size_t index = 0; index < blame.delays.size(); ++index) {
    const Delays& delays = blame.delays[index];
    const bool stayed_away = !delays.never_began.empty();
    const bool was_told = communicator.ranks[index].trace.head.failure[0] != '\0';
    const std::tuple guilt(stayed_away && !was_told, stayed_away,
                           delays.total(blame.collectives != 0));
    if (guilt <= worst) continue;
    worst = guilt;
    blame.straggler = index;
  }
  return blame;
}

std::string explain_traces(const TracedJob& job) {
  std::string text;
  for (const TracedCommunicator& communicator : job.communicators) {
    const Blame blame = find_straggler(communicator);
    std::vector<std::vector<std::string>> rows = {
        {"RANK", "MACHINE", "CALLS", "CAME LAST", "LATE BY", "AWAITED INSIDE", "IN MESSAGES"}};
    for (size_t index = 0; index < communicator.ranks.size(); ++index) {
      const RankTrace& trace = communicator.ranks[index].trace;
      const Delays& delays = blame.delays[index];
      rows.push_back({std::to_string(trace.head.rank),
                      safe_for_terminal(text_in(trace.head.machine)),
                      std::to_string(trace.calls.size()), std::to_string(delays.times_last),
                      in_time_units(delays.late), in_time_units(delays.inside),
                      in_time_units(delays.awaited)});
    }
    text += fmt::format("Communicator {}: {}.\n{}{}\n", communicator.label(),
                        straggler_sentence(communicator, blame, job.alignment),
                        notes_on_traces(communicator), in_columns(rows, "  "));
  }
  const auto& [clocks, by_wall_clock, error] = job.alignment;
  if (clocks - by_wall_clock > 1) {
    text += fmt::format("Collectives align {} clocks to within {}.\n", clocks - by_wall_clock,
                        in_time_units(error));
  }
  if (by_wall_clock != 0) {
    text += fmt::format("For want of a shared collective, wall time places {}.\n",
                        counted(by_wall_clock, "clock"));
  }
  if (job.other_jobs != 0) {
    text += fmt::format("Left out {}; --all takes every file.\n",
                        counted(job.other_jobs, "earlier job"));
  }
  return text;
}

}  // namespace tutti::cli
