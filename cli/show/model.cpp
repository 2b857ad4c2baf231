#include "show/model.hpp"

#include <algorithm>
#include <map>
#include <queue>
#include <utility>

namespace tutti::show {

double Model::work_time(const check::Step& step) const {
  if (!program::is_transfer(step.opcode)) return 0;
  if (step.remote.empty()) return static_cast<double>(step.bytes) / copy_bandwidth / 1e3;
  double time = 0;
  for (const auto& transfer : step.remote) time += remote_time(transfer.bytes);
  return time;
}

// The trace's order is only one that works. Here a rank's lanes take turns by who is ready first.
Prediction predict(const check::Trace& trace, const Model& model) {
  const std::vector<check::Step>& steps = trace.steps;
  std::vector<std::vector<size_t>> followers(steps.size());
  std::vector<size_t> unmet(steps.size());
  std::map<std::pair<int, uint32_t>, size_t> last_in_lane;
  using Entry = std::pair<double, size_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> runnable;
  for (size_t index = 0; index < steps.size(); ++index) {
    const auto follow = [&](size_t earlier) {
      followers[earlier].push_back(index);
      ++unmet[index];
    };
    for (const size_t earlier : steps[index].after) follow(earlier);
    const auto [last, is_first] =
        last_in_lane.try_emplace({steps[index].rank, steps[index].lane}, index);
    if (!is_first) follow(std::exchange(last->second, index));
    if (unmet[index] == 0) runnable.emplace(0, index);
  }

  Prediction prediction{std::vector<Interval>(steps.size())};
  std::map<int, double> busy_until;
  while (!runnable.empty()) {
    const size_t index = runnable.top().second;
    runnable.pop();
    const check::Step& step = steps[index];
    Interval& time = prediction.steps[index];
    double& busy = busy_until[step.rank];
    time.start = std::max(time.start, busy);
    busy = time.end = time.start + model.work_time(step);
    prediction.total = std::max(prediction.total, time.end);
    for (const size_t next : followers[index]) {
      double& ready = prediction.steps[next].start;
      ready = std::max(ready, time.end + (steps[next].rank != step.rank ? model.latency : 0));
      if (--unmet[next] == 0) runnable.emplace(ready, next);
    }
  }
  return prediction;
}

}  // namespace tutti::show
