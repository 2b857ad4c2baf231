#include "inspect/survey.hpp"

#include <set>

#include "comm/recorder/history.hpp"
#include "comm/recorder/trace_format.hpp"
#include "inspect/jobs.hpp"
#include "inspect/processes.hpp"
#include "inspect/segment.hpp"
#include "inspect/verdict.hpp"
#include "text/text.hpp"
#include "transport/net/gossip.hpp"

namespace tutti::cli {
namespace {

using Holders = std::vector<const RankProcess*>;

// Simulated hosts and containers put several segments of one communicator on one machine.
class CommunicatorSurvey {
 public:
  void add(const SegmentCopy& segment, const Holders& holders) {
    if (view_.ranks.empty()) {
      view_.id = segment.communicator;
      for (const int host : segment.host_of) view_.ranks.push_back({host});
      gossip_ = segment.gossip;
    }
    if (segment.host_of.size() != view_.ranks.size()) fail_argument("its size is in doubt.");
    if (view_.failure.empty()) view_.failure = segment.failure;
    for (const SegmentCopy::Member& member : segment.members) add_member(member, holders);
    for (size_t rank = 0; rank < gossip_.size(); ++rank) {
      if (segment.gossip[rank].edition > gossip_[rank].edition) {
        gossip_[rank] = segment.gossip[rank];
      }
    }
    for (const RankProcess* process : holders) pids_.push_back(process->pid);
  }

  CommunicatorView finish() {
    const bool can_hear = std::ranges::any_of(view_.ranks, [](const RankView& rank) {
      return !rank.remote && rank.state == RankState::running;
    });
    for (size_t rank = 0; rank < gossip_.size(); ++rank) {
      if (view_.ranks[rank].remote) believe(gossip_[rank], can_hear, view_.ranks[rank]);
    }
    return view_;
  }

  const std::vector<uint64_t>& pids() const { return pids_; }

 private:
  void add_member(const SegmentCopy::Member& member, const Holders& holders) {
    const Identity& identity = member.identity;
    RankView& rank = view_.ranks[member.rank];
    rank.remote = false;
    rank.status = member.status;
    rank.last_calls = member.last_calls;
    rank.staging = member.staging;
    rank.single_copies = member.single_copies;
    if (view_.cuda_route.empty()) view_.cuda_route = member.cuda_route;
    if (identity.pid == 0) return;
    if (view_.name.empty()) view_.name = text_in(identity.name);
    view_.created = std::max(view_.created, identity.created);

    // A process of a namespace that we see into would be among the holders, if it still ran.
    if (identity.pid_namespace == own_pid_namespace()) rank.state = RankState::gone;
    for (const RankProcess* process : holders) {
      if (process->pid_namespace != identity.pid_namespace) continue;
      rank.state = RankState::gone;
      if (process->own_pid != identity.pid) continue;
      rank.pid = process->pid;
      rank.state = process->stopped ? RankState::stopped : RankState::running;
      break;
    }
    if (member.closed) rank.state = RankState::left;
  }

  void believe(const GossipEntry& gossip_entry, bool can_hear, RankView& rank) const {
    const bool heard = gossip_entry.edition != 0;
    if (heard) {
      rank.status = gossip_entry.status;
      if (gossip_entry.status.calls != 0) rank.last_calls.assign(1, gossip_entry.status.last);
    }
    if (heard || view_.created != 0) {
      rank.news_age =
          seconds_from(heard ? gossip_entry.status.time : view_.created, nanoseconds_of(now()));
    }
    const bool overdue =
        std::chrono::duration<double>(rank.news_age) > Gossip::oldest_news(gossip_.size());
    if (gossip_entry.liveness != Liveness::present) {
      rank.state = gossip_entry.liveness == Liveness::left          ? RankState::left
                   : gossip_entry.liveness == Liveness::unreachable ? RankState::unreachable
                                                                    : RankState::gone;
    } else if (overdue) {
      rank.state = can_hear ? RankState::silent : RankState::unknown;
    } else if (heard) {
      rank.state = RankState::running;
    }
  }

  CommunicatorView view_{};
  std::vector<GossipEntry> gossip_;
  std::vector<uint64_t> pids_;
};

std::optional<SegmentCopy> copy_from_any(uint64_t inode, const Holders& holders) {
  for (const RankProcess* process : holders) {
    if (const Descriptor file = open_segment(process->segments.at(inode), inode)) {
      return copy_segment(file);
    }
  }
  return std::nullopt;
}

std::map<uint64_t, Holders> segments_to_read(const std::vector<RankProcess>& processes,
                                             const std::vector<int>& pids) {
  std::map<uint64_t, Holders> segments;
  for (const RankProcess& process : processes) {
    for (const auto& [inode, path] : process.segments) segments[inode].push_back(&process);
  }
  const auto is_named = [&](const RankProcess* process) {
    return pids.empty() || std::ranges::count(pids, process->pid) != 0;
  };
  std::erase_if(segments, [&](const auto& segment) {
    return std::ranges::none_of(segment.second, is_named);
  });
  return segments;
}

}  // namespace

std::string OpenCall::name() const {
  return kind == PendingCall::Kind::shrink ? "shrink" : name_call(call);
}

std::string CommunicatorView::label() const {
  return name.empty() ? fmt::format("{:08x}", id >> 32) : quoted_for_terminal(name);
}

Survey survey_jobs(const std::vector<int>& pids) {
  for (const int pid : pids) check_own_process(pid);
  const std::vector<RankProcess> processes = find_rank_processes();
  Survey survey{.of_named_processes = !pids.empty()};
  std::map<uint64_t, CommunicatorSurvey> by_id;
  for (const auto& [inode, holders] : segments_to_read(processes, pids)) {
    try {
      const std::optional<SegmentCopy> segment = copy_from_any(inode, holders);
      if (segment) by_id[segment->communicator].add(*segment, holders);
    } catch (const Error& error) {
      survey.problems.push_back(fmt::format("process {}: {}", holders[0]->pid, error.what()));
    }
  }

  std::vector<CommunicatorView> views;
  std::vector<std::vector<uint64_t>> holders;
  for (auto& [id, communicator] : by_id) {
    views.push_back(communicator.finish());
    holders.push_back(communicator.pids());
  }
  for (const std::vector<size_t>& members : jobs_among(holders)) {
    JobView& job = survey.jobs.emplace_back();
    std::set<int> all;
    for (const size_t index : members) {
      job.communicators.push_back(std::move(views[index]));
      all.insert(holders[index].begin(), holders[index].end());
    }
    job.pids.assign(all.begin(), all.end());
    job.command = std::ranges::find(processes, job.pids[0], &RankProcess::pid)->command;
    std::ranges::sort(job.communicators, {}, &CommunicatorView::created);
    judge_job(job);
  }
  std::ranges::sort(survey.jobs, {}, &JobView::pids);
  return survey;
}

}  // namespace tutti::cli
