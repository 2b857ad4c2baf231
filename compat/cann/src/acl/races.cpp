#include "acl/races.hpp"

#include <algorithm>
#include <utility>

namespace tutti::cann {
namespace {

uint64_t tick_in(const Races::Clock& clock, uint64_t id) {
  const auto found = clock.find(id);
  return found != clock.end() ? found->second : 0;
}

const char* verb_of(bool writes) { return writes ? "writes" : "reads"; }

}  // namespace

Races::Timeline& Races::timeline_of(const Queue& queue) {
  const auto [found, is_new] = timelines_.try_emplace(queue.id);
  if (is_new) found->second.queue = queue;
  return found->second;
}

std::string Races::find_race(const Timeline& line, const Touches& touches) const {
  const uint64_t device = line.queue.device;
  for (const auto& [id, other] : timelines_) {
    if (&other == &line || (other.queue.device != device && communicating_.contains(device) &&
                            communicating_.contains(other.queue.device))) {
      continue;
    }
    const uint64_t over = tick_in(line.clock, id);
    for (const auto& [range, mine] : touches) {
      const Range first{range.start - std::min(range.start, other.longest), 0, false};
      for (auto at = other.pending.lower_bound(first);
           at != other.pending.end() && at->first.start < range.start + range.bytes; ++at) {
        const auto& [their_range, theirs] = *at;
        if (theirs.tick <= over || their_range.start + their_range.bytes <= range.start ||
            !(range.writes || their_range.writes)) {
          continue;
        }
        return fmt::format(
            "two streams race for the memory at {:#x}: {} on stream \"{}\" {} it as {}, and {} on "
            "stream \"{}\" {} it as {}. Put an event or a synchronise between them.",
            std::max(range.start, their_range.start), theirs.operation, other.queue.name,
            verb_of(their_range.writes), theirs.name, mine.operation, line.queue.name,
            verb_of(range.writes), mine.name);
      }
    }
  }
  return {};
}

void Races::add(Timeline& line, const Touches& touches) {
  const uint64_t tick = ++line.clock[line.queue.id];
  for (const auto& [range, touch] : touches) {
    (line.pending[range] = touch).tick = tick;
    line.longest = std::max(line.longest, range.bytes);
  }
}

void Races::touch(const Queue& queue, std::string_view operation,
                  std::span<const Access> accesses) {
  Touches touches;
  for (const Access& access : accesses) {
    if (access.bytes == 0) continue;
    touches.emplace_back(
        Range{reinterpret_cast<uintptr_t>(access.data), access.bytes, access.writes},
        Touch{std::string(operation), access.name});
  }
  const std::lock_guard lock(mutex_);
  Timeline& line = timeline_of(queue);
  if (!line.backlog.empty()) return line.backlog.push_back(std::move(touches));
  if (const std::string race = find_race(line, touches); !race.empty()) fail_argument("{}", race);
  add(line, touches);
}

bool Races::advance(Timeline& line) {
  const size_t before = line.backlog.size();
  for (; !line.backlog.empty(); line.backlog.pop_front()) {
    const auto& next = line.backlog.front();
    if (const auto* touches = std::get_if<Touches>(&next)) {
      if (line.found.empty()) line.found = find_race(line, *touches);
      add(line, *touches);
    } else if (const auto* recorded = std::get_if<Record>(&next)) {
      *recorded->mark = line.clock;
    } else if (const std::optional<Clock>& awaited = *std::get<Mark>(next)) {
      for (const auto& [id, tick] : *awaited) line.clock[id] = std::max(line.clock[id], tick);
      std::erase_if(line.clock, [&](const auto& one) { return !timelines_.contains(one.first); });
    } else {
      break;
    }
  }
  return line.backlog.size() != before;
}

void Races::advance_all() {
  for (bool moved = true; std::exchange(moved, false);) {
    for (auto& [id, line] : timelines_) moved |= advance(line);
  }
}

void Races::record(const Queue& queue, const Mark& mark) {
  const std::lock_guard lock(mutex_);
  timeline_of(queue).backlog.emplace_back(Record{mark});
  advance_all();
}

void Races::wait(const Queue& queue, const Mark& mark) {
  const std::lock_guard lock(mutex_);
  timeline_of(queue).backlog.emplace_back(mark);
  advance_all();
}

void Races::reached(const Mark& mark) {
  const std::lock_guard lock(mutex_);
  // A wait whose record never came has timed out. What lay behind it, up to the mark, was skipped.
  for (auto& [id, line] : timelines_) {
    if (*mark) break;
    const auto end = std::ranges::find_if(line.backlog, [&](const auto& step) {
      return std::holds_alternative<Record>(step) && std::get<Record>(step).mark == mark;
    });
    if (end == line.backlog.end()) continue;
    for (auto step = line.backlog.begin(); step != end; ++step) {
      if (const auto* recorded = std::get_if<Record>(&*step)) *recorded->mark = line.clock;
    }
    line.backlog.erase(line.backlog.begin(), end);
    advance_all();
  }
  if (!*mark) return;
  for (auto& [id, line] : timelines_) {
    const uint64_t over = tick_in(**mark, id);
    if (over == 0) continue;
    std::erase_if(line.pending, [&](const auto& entry) { return entry.second.tick <= over; });
  }
}

void Races::report(const Queue& queue) {
  const std::lock_guard lock(mutex_);
  const std::string race = std::exchange(timeline_of(queue).found, {});
  if (!race.empty()) fail_argument("{}", race);
}

void Races::communicates(const Queue& queue) {
  const std::lock_guard lock(mutex_);
  communicating_.insert(queue.device);
}

void Races::forget(const Block& block) {
  const std::lock_guard lock(mutex_);
  for (auto& [id, line] : timelines_) {
    line.pending.erase(line.pending.lower_bound({block.start, 0, false}),
                       line.pending.lower_bound({block.start + block.bytes, 0, false}));
  }
}

void Races::forget(const Queue& queue) {
  const std::lock_guard lock(mutex_);
  timelines_.erase(queue.id);
}

}  // namespace tutti::cann
