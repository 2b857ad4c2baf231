#include "comm/calls/single_copy.hpp"

#include <cmath>

namespace tutti {

SingleCopyPolicy::SingleCopyPolicy(Host& host, std::optional<bool> forced)
    : host_(host), forced_(forced) {
  static_assert(kPatternsThatOnlyRead.size() * RouteContests::kRanges <=
                std::tuple_size_v<decltype(Window::routes)>);
}

bool SingleCopyPolicy::can_take_part(const Call& call) {
  const std::span<const std::byte> input = call.launch.input;
  if (call.needs_staging) return false;
  if (!input.empty() && Arena::mine().is_shared(input.data(), input.size())) return true;
  return std::ranges::all_of(host_.ranks(), [&](int rank) {
    return rank == host_.rank() || host_.reader(rank).is_allowed();
  });
}

bool SingleCopyPolicy::offers(const Call& call, uint64_t sequence) {
  const size_t index = std::ranges::find(kPatternsThatOnlyRead, call.collective().pattern) -
                       kPatternsThatOnlyRead.begin();
  if (index == kPatternsThatOnlyRead.size() || host_.ranks().size() == 1) return false;
  if (forced_) return *forced_ && can_take_part(call);

  // The word holds a route under the number of the call from which it replaces the other. That is
  // always a call that no rank has begun, so all ranks read the same route for the same call.
  const size_t bytes = call.launch.bytes;
  const int leader = host_.ranks().front();
  std::atomic<uint64_t>& word =
      host_.window(leader).routes[index * RouteContests::kRanges + RouteContests::range_of(bytes)];
  const uint64_t latest = word.load(std::memory_order_relaxed);
  const auto route = static_cast<CopyRoute>((latest & 1) ^ (sequence < latest >> 1 ? 1 : 0));
  if (host_.rank() != leader) return route == kInOneCopy && can_take_part(call);

  const bool able = can_take_part(call);
  Contest& contest = contests_[index].of(bytes);
  if (!contest.is_on()) contest.count();
  const unsigned next = able ? contest.next() : unsigned{kByStaging};
  if (next != route) word.store((sequence + 1) << 1 | next, std::memory_order_relaxed);
  if (able && contest.is_on() && next == route) timing_ = {&contest, route, bytes, now()};
  return able && route == kInOneCopy;
}

void SingleCopyPolicy::pause() {
  if (!timing_) return;
  timing_->seconds = seconds_between(timing_->since, now());
  timing_->has_paused = true;
}

void SingleCopyPolicy::resume() {
  if (timing_) timing_->since = now();
}

void SingleCopyPolicy::end(CopyRoute taken) {
  if (!timing_) return;
  const double seconds = timing_->seconds + seconds_between(timing_->since, now());
  // A route that some rank could not take has lost.
  const double cost =
      taken == timing_->route ? seconds / static_cast<double>(timing_->bytes) : INFINITY;
  timing_->contest->report(timing_->route, seconds, cost);
  timing_.reset();
}

}  // namespace tutti
