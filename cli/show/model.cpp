#include "show/model.hpp"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>
#include <utility>

namespace tutti::show {
namespace {

using check::Step;
using check::StepId;
using check::Trace;
using program::Opcode;

constexpr StepId kNone = UINT32_MAX;

// The trace's order is only one that works. Here lanes and links serve whoever is ready first.
class Simulation {
 public:
  Simulation(const Trace& trace, const std::vector<int>& hosts, const Model& model)
      : trace_(trace),
        hosts_(hosts),
        model_(model),
        next_in_lane_(trace.size(), kNone),
        unmet_(trace.size()),
        follower_starts_(trace.size() + 1),
        links_(hosts.size()) {
    prediction_.steps.resize(trace.size());
    link_steps();
  }

  Prediction run() && {
    for (work_unrivalled(); !events_.empty(); work_unrivalled()) {
      const auto [time, id, stage] = events_.top();
      events_.pop();
      if (stage == Event::ready) work(id);
      if (stage == Event::at_link) leave(id, time);
      if (stage == Event::under_way) arrive(id, time);
    }
    return std::move(prediction_);
  }

 private:
  struct Event {
    enum Stage : uint8_t { ready, at_link, under_way };

    double time;
    StepId id;
    Stage stage;
    bool operator>(const Event& other) const {
      return std::tie(time, id) > std::tie(other.time, other.id);
    }
  };

  // When each direction is next free.
  struct ModelledLink {
    double out = 0;
    double in = 0;
  };

  void link_steps() {
    std::vector<std::vector<StepId>> last;  // by rank, then by lane
    for (StepId id = 0; id < trace_.size(); ++id) {
      const Step& step = trace_[id];
      last.resize(std::max<size_t>(last.size(), step.rank + 1));
      std::vector<StepId>& lanes = last[step.rank];
      lanes.resize(std::max<size_t>(lanes.size(), step.lane + 1), kNone);
      if (const StepId before = std::exchange(lanes[step.lane], id); before != kNone) {
        next_in_lane_[before] = id;
        ++unmet_[id];
      }
      for (const StepId earlier : trace_.after(id)) {
        ++follower_starts_[earlier];
        ++unmet_[id];
      }
      if (unmet_[id] == 0) make_ready(id);
    }
    busy_until_.resize(last.size());
    // Each count becomes the end of its list, and then, as that fills, its start.
    std::partial_sum(follower_starts_.begin(), follower_starts_.end(), follower_starts_.begin());
    followers_.resize(follower_starts_.back());
    for (StepId id = 0; id < trace_.size(); ++id) {
      for (const StepId earlier : trace_.after(id)) followers_[--follower_starts_[earlier]] = id;
    }
  }

  std::span<const StepId> followers(StepId id) const {
    return std::span(followers_).first(follower_starts_[id + 1]).subspan(follower_starts_[id]);
  }

  void release(StepId id, double time) {
    double& ready = prediction_.steps[id].start;
    ready = std::max(ready, time);
    if (--unmet_[id] == 0) make_ready(id);
  }

  // Outside lanes a step has its rank to itself, and so need not wait for its turn in time.
  void make_ready(StepId id) {
    if (trace_[id].lane == 0) return unrivalled_.push_back(id);
    events_.push({prediction_.steps[id].start, id, Event::ready});
  }

  void work_unrivalled() {
    while (!unrivalled_.empty()) {
      const StepId id = unrivalled_.back();
      unrivalled_.pop_back();
      work(id);
    }
  }

  void work(StepId id) {
    const Step& step = trace_[id];
    Interval& time = prediction_.steps[id];
    double& busy = busy_until_[step.rank];
    time.start = std::max(time.start, busy);
    busy = time.end = time.start + model_.work_time(trace_, id);
    prediction_.total = std::max(prediction_.total, time.end);
    if (next_in_lane_[id] != kNone) release(next_in_lane_[id], time.end);
    const bool sends = step.opcode == Opcode::send;
    if (sends) events_.push({time.end, id, Event::at_link});
    for (const StepId next : followers(id)) {
      if (sends && awaits_transfers(next)) continue;
      release(next, time.end + (trace_[next].rank != step.rank ? model_.latency : 0));
    }
  }

  // The others that follow a send are the lanes that start after it.
  bool awaits_transfers(StepId id) const {
    return trace_[id].opcode == Opcode::flush || trace_[id].opcode == Opcode::halt;
  }

  void leave(StepId id, double now) {
    double& free = links_[hosts_[trace_[id].rank]].out;
    const double start = std::max(now, free);
    free = start + model_.link_time(trace_[id].bytes);
    events_.push({start, id, Event::under_way});
  }

  // The network holds what the receiver's link is too busy to take.
  void arrive(StepId id, double start) {
    const Step& send = trace_[id];
    const double duration = model_.link_time(send.bytes);
    double& arrival = links_[hosts_[send.peer]].in;
    arrival = std::max(arrival, start + model_.network_latency) + duration;
    prediction_.flights.push_back({id, {start, arrival}});
    prediction_.total = std::max(prediction_.total, arrival);
    for (const StepId next : followers(id)) {
      if (!awaits_transfers(next)) continue;
      release(next, trace_[next].rank == send.rank ? start + duration : arrival);
    }
  }

  const Trace& trace_;
  const std::vector<int>& hosts_;
  const Model& model_;
  std::vector<StepId> next_in_lane_;
  std::vector<uint32_t> unmet_;
  std::vector<uint32_t> follower_starts_;
  std::vector<StepId> followers_;
  std::vector<double> busy_until_;
  std::vector<ModelledLink> links_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<StepId> unrivalled_;
  Prediction prediction_;
};

}  // namespace

double Model::work_time(const Trace& trace, StepId id) const {
  const Step& step = trace[id];
  if (step.opcode == Opcode::send) return network_overhead;
  if (!program::is_transfer(step.opcode)) return 0;
  if (trace.accesses(id).empty()) return static_cast<double>(step.bytes) / copy_bandwidth / 1e3;
  double time = 0;
  for (const check::Access& access : trace.accesses(id)) time += remote_time(access.bytes);
  return time;
}

Prediction predict(const Trace& trace, const std::vector<int>& hosts, const Model& model) {
  return Simulation(trace, hosts, model).run();
}

}  // namespace tutti::show
