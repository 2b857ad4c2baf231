#include "inspect/verdict.hpp"

#include <fmt/format.h>

#include "comm/recorder/history.hpp"
#include "text/text.hpp"

namespace tutti::cli {
namespace {

// A call that has got no further for so many seconds is held up.
constexpr double kHeldUpAfter = 0.5;
constexpr size_t kMostClauses = 3;

bool is_out_of_action(const RankView& rank) { return rank.state >= RankState::stopped; }

// A rank knows only the first peer that it waits for. Seeing all, we can name those at fault.
std::vector<int> holding_up(const CommunicatorView& view, int waiter, const PendingCall& wait) {
  const int size = static_cast<int>(view.ranks.size());
  const uint64_t sequence = wait.call.sequence;
  std::vector<int> ranks;
  for (int other = 0; other < size && sequence != 0; ++other) {
    const RankView& rank = view.ranks[other];
    const RankStatus status = rank.status.value_or(RankStatus{});
    if (other == waiter || status.finished >= sequence) continue;
    const bool is_known_to_be_behind = status.last_collective.sequence < sequence &&
                                       status.waits.first[0].call.sequence < sequence &&
                                       status.time >= wait.since;
    if (is_known_to_be_behind || is_out_of_action(rank)) ranks.push_back(other);
  }
  if (ranks.empty() && wait.awaited >= 0 && wait.awaited < size &&
      (sequence == 0 || wait.awaited != waiter)) {
    ranks.push_back(wait.awaited);
  }
  return ranks;
}

std::vector<OpenCall> open_calls_of(const CommunicatorView& view, int rank) {
  std::vector<OpenCall> calls;
  const std::optional<RankStatus>& status = view.ranks[rank].status;
  if (!status || view.ranks[rank].state == RankState::left) return calls;
  bool shows_collective = false;
  for (const PendingCall& wait : status->waits.first) {
    const bool is_over = wait.call.sequence != 0 && wait.call.sequence <= status->finished;
    if (wait.kind == PendingCall::Kind::none || wait.kind > PendingCall::Kind::shrink || is_over)
      continue;
    shows_collective |= wait.call.sequence != 0;
    calls.push_back({wait.call, wait.kind, wait.tag, seconds_from(wait.since, status->time),
                     seconds_from(wait.moved, status->time), holding_up(view, rank, wait)});
  }
  if (!shows_collective && status->last_collective.sequence > status->finished) {
    calls.insert(calls.begin(), {status->last_collective, PendingCall::Kind::blocking});
  }
  return calls;
}

const OpenCall* held_up_call(const RankView& rank) {
  if (is_out_of_action(rank) || (rank.remote && rank.state == RankState::unknown)) return nullptr;
  const auto call = std::ranges::find_if(rank.open_calls, [](const OpenCall& open) {
    return open.kind != PendingCall::Kind::posted && open.stalled >= kHeldUpAfter;
  });
  return call == rank.open_calls.end() ? nullptr : &*call;
}

// Words about ranks, in the singular and the plural.
struct Predicate {
  std::string one;
  std::string many;

  const std::string& of(const std::vector<int>& ranks) const {
    return ranks.size() == 1 ? one : many;
  }
  bool operator==(const Predicate&) const = default;
};

Predicate predicate_of(const char* one, const char* many, const std::string& rest) {
  return {fmt::format("{} {}", one, rest), fmt::format("{} {}", many, rest)};
}

// Ranks of which the same is said, in the order of first mention.
template <class Said>
struct RankGroups : std::vector<std::pair<Said, std::vector<int>>> {
  void add(const Said& said, int rank) {
    auto group = std::ranges::find(*this, said, [](const auto& known) { return known.first; });
    if (group == this->end()) group = this->insert(group, {said, {}});
    group->second.push_back(rank);
  }
};

std::string first_clauses(std::vector<std::string> clauses, std::string_view between) {
  if (clauses.size() > kMostClauses) {
    clauses.resize(kMostClauses);
    clauses.emplace_back("more");
  }
  return fmt::format("{}", fmt::join(clauses, between));
}

class Judge {
 public:
  Judge(const JobView& job, const CommunicatorView& view) : job_(job), view_(view) {}

  std::string verdict() const {
    std::string waits = who_waits();
    if (!view_.failure.empty()) {
      const bool shrinks = std::ranges::any_of(view_.ranks, [](const RankView& rank) {
        const OpenCall* open = held_up_call(rank);
        return open != nullptr && open->kind == PendingCall::Kind::shrink;
      });
      return (shrinks ? waits + "; it has " : "") + "failed: " + safe_for_terminal(view_.failure);
    }
    if (!waits.empty()) return waits;
    RankGroups<Predicate> unwell;
    for (int rank = 0; rank < std::ssize(view_.ranks); ++rank) {
      if (view_.ranks[rank].state != RankState::running) unwell.add(doing(rank), rank);
    }
    std::vector<std::string> clauses;
    for (const auto& [said, ranks] : unwell) {
      clauses.push_back(fmt::format("{} {}", name_ranks(ranks), said.of(ranks)));
    }
    return clauses.empty() ? "no call is held up" : first_clauses(clauses, "; ");
  }

 private:
  struct Plight {
    std::string call;
    bool queued;
    std::vector<int> awaited;
    bool operator==(const Plight&) const = default;
  };

  bool waits(int rank) const { return held_up_call(view_.ranks[rank]) != nullptr; }

  // It waits for something other than a rank that waits too.
  bool is_at_the_root(const Plight& plight) const {
    if (plight.queued) return true;
    for (int rank = 0; rank < std::ssize(view_.ranks); ++rank) {
      const bool awaited = plight.awaited.empty() || std::ranges::count(plight.awaited, rank) != 0;
      if (awaited && !waits(rank)) return true;
    }
    return false;
  }

  std::string who_waits() const {
    RankGroups<Plight> groups;
    for (int rank = 0; rank < std::ssize(view_.ranks); ++rank) {
      const OpenCall* open = held_up_call(view_.ranks[rank]);
      if (open == nullptr) continue;
      const bool queued = open->kind == PendingCall::Kind::queued;
      groups.add({open->name(), queued, queued ? std::vector<int>() : open->awaited}, rank);
    }
    const auto rest = std::ranges::stable_partition(
        groups, [&](const auto& group) { return is_at_the_root(group.first); });
    std::vector<std::string> clauses;
    for (const auto& [plight, ranks] : groups) {
      clauses.push_back(fmt::format("{} {} in {} for {}", name_ranks(ranks),
                                    ranks.size() == 1 ? "waits" : "wait", plight.call,
                                    what_is_awaited(plight)));
    }
    const bool in_a_circle = !groups.empty() && rest.begin() == groups.begin();
    return (in_a_circle ? "ranks wait for each other: " : "") + first_clauses(clauses, "; ");
  }

  std::string what_is_awaited(const Plight& plight) const {
    if (plight.queued) return "an earlier collective, whose stream has not reached it";
    if (plight.awaited.empty()) return "any rank";
    RankGroups<Predicate> causes;
    for (const int rank : plight.awaited) causes.add(waits(rank) ? Predicate() : doing(rank), rank);
    std::vector<std::string> clauses;
    for (const auto& [said, ranks] : causes) {
      clauses.push_back(name_ranks(ranks) + (said.one.empty() ? "" : ", which " + said.of(ranks)));
    }
    return first_clauses(clauses, ", and ");
  }

  Predicate doing(int index) const {
    const RankView& rank = view_.ranks[index];
    switch (rank.state) {
      case RankState::stopped:
        return predicate_of("is", "are", "stopped");
      case RankState::silent:
        return predicate_of("is", "are", "silent (stopped, or cut off from this host)");
      case RankState::gone:
        return predicate_of("has", "have", "exited or died");
      case RankState::left:
        return predicate_of("has", "have", "destroyed the communicator");
      case RankState::unreachable:
        return predicate_of("is", "are", "unreachable");
      case RankState::unknown:
        return predicate_of("is", "are", "out of this host's sight");
      case RankState::running:
        break;
    }
    if (const std::string call = held_up_elsewhere(rank.pid); !call.empty()) {
      return predicate_of("waits", "wait", "in " + call);
    }
    if (!rank.open_calls.empty() && (rank.open_calls[0].kind == PendingCall::Kind::blocking ||
                                     rank.open_calls[0].kind == PendingCall::Kind::shrink)) {
      return predicate_of("is", "are", "at work in " + rank.open_calls[0].name());
    }
    const std::string since =
        rank.last_calls.empty() ? "yet" : "since " + name_call(rank.last_calls.back());
    return predicate_of("has", "have", "made no call " + since);
  }

  // Where ranks are threads, a process does not tell which of them it is that waits elsewhere.
  std::string held_up_elsewhere(int pid) const {
    if (pid == 0 || std::ranges::count(view_.ranks, pid, &RankView::pid) != 1) return "";
    for (const CommunicatorView& other : job_.communicators) {
      const auto rank = std::ranges::find(other.ranks, pid, &RankView::pid);
      if (&other == &view_ || rank == other.ranks.end()) continue;
      if (const OpenCall* open = held_up_call(*rank)) {
        return fmt::format("{} on {}", open->name(), other.label());
      }
    }
    return "";
  }

  const JobView& job_;
  const CommunicatorView& view_;
};

}  // namespace

void judge_job(JobView& job) {
  for (CommunicatorView& view : job.communicators) {
    for (int rank = 0; rank < std::ssize(view.ranks); ++rank) {
      view.ranks[rank].open_calls = open_calls_of(view, rank);
    }
  }
  for (CommunicatorView& view : job.communicators) view.verdict = Judge(job, view).verdict();
}

}  // namespace tutti::cli
