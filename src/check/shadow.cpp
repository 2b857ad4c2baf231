#include "check/shadow.hpp"

namespace tutti::check {
namespace {

constexpr uint64_t kEndOfMemory = ~uint64_t{0};
// These bound the memory that a check takes as well as its time.
constexpr uint64_t kWorkPerSegment = 8;
constexpr uint64_t kWorkPerSplit = 48;

}  // namespace

Shadow::Shadow(History& history, Content content) : history_(history), segments_(&history.pool) {
  reset(content, kNoEvent);
}

void Shadow::reset(Content content, EventId writer) {
  segments_ = {{0, {content, writer}}, {kEndOfMemory, {}}};
  recent_ = segments_.begin();
}

void Shadow::spoil() {
  for (auto& [start, segment] : segments_) segment.content = {};
}

Shadow::Iterator Shadow::find(uint64_t address) {
  if (recent_->first != address) recent_ = std::prev(segments_.upper_bound(address));
  return recent_;
}

std::pair<Shadow::Iterator, Shadow::Iterator> Shadow::isolate(uint64_t at, uint64_t bytes) {
  const auto split = [&](Iterator within, Iterator next, uint64_t address) {
    history_.work += kWorkPerSplit;
    return segments_.emplace_hint(next, address, within->second);
  };
  auto first = find(at);
  auto last = std::next(first);
  if (first->first != at) recent_ = first = split(first, last, at);
  auto within = first;
  for (; last->first < at + bytes; within = last++) history_.work += kWorkPerSegment;
  if (last->first != at + bytes) last = split(within, last, at + bytes);
  history_.work += kWorkPerSegment;
  return {first, last};
}

EventId Shadow::unordered(uint32_t list, const Clock& clock) {
  for (; list != 0; list = history_.links[list].next) {
    ++history_.work;
    const EventId event = history_.links[list].event;
    if (!clock.follows(history_.events[event].moment)) return event;
  }
  return kNoEvent;
}

std::optional<Conflict> Shadow::conflict(Iterator segment, Touch touch, const Clock& clock) {
  const auto with = [&](EventId event, Touch theirs) {
    return Conflict{event, theirs, segment->first, std::next(segment)->first - segment->first};
  };
  const auto& [content, write, reads, accumulations] = segment->second;
  if (!clock.follows(history_.events[write].moment)) return with(write, Touch::write);
  if (touch != Touch::read) {
    if (const EventId event = unordered(reads, clock)) return with(event, Touch::read);
  }
  if (touch != Touch::accumulate) {
    if (const EventId event = unordered(accumulations, clock))
      return with(event, Touch::accumulate);
  }
  return {};
}

// Whatever must follow this access then follows the one that it replaces, too.
void Shadow::push(uint32_t& list, const Actor& actor) {
  const auto [event, next] = history_.links[list];
  const Event& latest = history_.events[event];
  const bool replaces = actor.clock.follows(latest.moment) &&
                        latest.arithmetic == history_.events[actor.event].arithmetic;
  history_.links.push_back({actor.event, replaces ? next : list});
  list = static_cast<uint32_t>(history_.links.size() - 1);
}

std::optional<Conflict> Shadow::read(uint64_t at, uint64_t bytes, const Actor& actor) {
  std::optional<Conflict> found;
  for (auto [segment, last] = isolate(at, bytes); segment != last; ++segment) {
    if (!found) found = conflict(segment, Touch::read, actor.clock);
    push(segment->second.reads, actor);
  }
  return found;
}

std::optional<Conflict> Shadow::write(uint64_t at, uint64_t bytes, const Actor& actor) {
  const auto [first, last] = isolate(at, bytes);
  std::optional<Conflict> found;
  for (auto segment = first; segment != last;) {
    if (!found) found = conflict(segment, Touch::write, actor.clock);
    segment = segment == first ? std::next(segment) : segments_.erase(segment);
  }
  first->second = {.write = actor.event};
  return found;
}

std::optional<Conflict> Shadow::accumulate(uint64_t at, uint64_t bytes, const Actor& actor,
                                           bool& racing) {
  const Event& mine = history_.events[actor.event];
  std::optional<Conflict> found;
  for (auto [segment, last] = isolate(at, bytes); segment != last; ++segment) {
    if (!found) found = conflict(segment, Touch::accumulate, actor.clock);
    uint32_t& accumulations = segment->second.accumulations;
    for (uint32_t list = accumulations; list != 0; list = history_.links[list].next) {
      ++history_.work;
      const EventId id = history_.links[list].event;
      if (actor.clock.follows(history_.events[id].moment)) continue;
      racing = true;
      // Only accumulations of one type and operation commute.
      if (!found && history_.events[id].arithmetic != mine.arithmetic) {
        found = {id, Touch::accumulate, segment->first, std::next(segment)->first - segment->first};
      }
    }
    push(accumulations, actor);
  }
  return found;
}

void Shadow::peek(uint64_t at, uint64_t bytes, std::vector<Piece>& pieces) {
  const size_t before = pieces.size();
  for (auto next = find(at); next->first < at + bytes;) {
    const Segment& segment = next->second;
    const uint64_t end = std::min((++next)->first - at, bytes);
    const Content content = segment.content.shifted(at);
    if (pieces.size() > before && pieces.back().content == content) {
      pieces.back().end = end;
    } else {
      const uint32_t list = segment.accumulations;
      pieces.push_back({end, content, list != 0 ? history_.links[list].event : segment.write});
    }
  }
}

void Shadow::fill(uint64_t at, std::span<const Piece> pieces) {
  uint64_t start = 0;
  for (const Piece& piece : pieces) {
    auto [segment, last] = isolate(at + start, piece.end - start);
    for (; segment != last; ++segment) segment->second.content = piece.content.shifted(-at);
    recent_ = last;
    start = piece.end;
  }
}

bool Shadow::touched(uint64_t at, uint64_t bytes) {
  for (auto next = find(at); next->first < at + bytes; ++next) {
    const Segment& segment = next->second;
    if (segment.write != kNoEvent || segment.reads != 0 || segment.accumulations != 0) return true;
  }
  return false;
}

}  // namespace tutti::check
