#include "base/directory.hpp"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "base/deadline.hpp"
#include "base/error.hpp"

namespace tutti {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// A node lies above those of lower priority. Addresses are regular, so their bits are mixed.
uint64_t priority_of(uint64_t start) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  for (int round = 0; round < 3; ++round) start = (start ^ start >> 32) * kGoldenRatio;
  return start;
}

}  // namespace

Directory::Range Directory::first_after(uint64_t address) const {
  Range first = kNone;
  // While the writer is at work, a reader may be led in a circle.
  size_t steps = 0;
  for (uint32_t at = root_.load(kRelaxed); at != 0 && at <= kMostRanges && steps++ < kMostRanges;) {
    const Node& node = nodes_[at];
    const Range range{node.start.load(kRelaxed), node.end.load(kRelaxed)};
    if (range.end > address) first = range;
    at = (range.end > address ? node.lower : node.higher).load(kRelaxed);
  }
  return first;
}

std::vector<Directory::Range> Directory::list() const {
  std::vector<Range> all;
  for (Range range = first_after(0); range.start < range.end; range = first_after(range.end)) {
    all.push_back(range);
  }
  return all;
}

bool Directory::covers(uint64_t address, uint64_t bytes) const {
  // A sequence lock: the acquires pair with the releases in replace(), so an answer counts only if
  // no change overlapped it.
  for (std::optional<Deadline> give_up;; sched_yield()) {
    const uint64_t version = version_.load(std::memory_order_acquire);
    const Range range = first_after(address);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (version % 2 == 0 && version == version_.load(kRelaxed)) {
      return range.start <= address && address < range.end && bytes <= range.end - address;
    }
    if (!give_up) give_up.emplace(10.0);
    if (give_up->has_passed())
      fail(TUTTI_ERROR_TIMEOUT, "a peer stopped while it was registering memory.");
  }
}

void Directory::insert(Range range) {
  ++count_;
  const uint32_t index = spare_ != 0 ? spare_ : count_;
  Node& fresh = nodes_[index];
  if (spare_ != 0) spare_ = fresh.lower.load(kRelaxed);
  fresh.start.store(range.start, kRelaxed);
  fresh.end.store(range.end, kRelaxed);

  NodeIndex* link = &root_;
  while (*link != 0 && priority_of(nodes_[*link].start) > priority_of(range.start)) {
    Node& above = nodes_[*link];
    link = range.start < above.start ? &above.lower : &above.higher;
  }
  // The subtree whose place it takes is cut in two, which become its children.
  NodeIndex* lower = &fresh.lower;
  NodeIndex* higher = &fresh.higher;
  for (uint32_t at = *link; at != 0;) {
    const bool is_lower = nodes_[at].start < range.start;
    NodeIndex*& side = is_lower ? lower : higher;
    side->store(at, kRelaxed);
    side = is_lower ? &nodes_[at].higher : &nodes_[at].lower;
    at = *side;
  }
  lower->store(0, kRelaxed);
  higher->store(0, kRelaxed);
  link->store(index, kRelaxed);
}

void Directory::erase(uint64_t start) {
  NodeIndex* link = &root_;
  while (nodes_[*link].start != start) {
    Node& above = nodes_[*link];
    link = start < above.start ? &above.lower : &above.higher;
  }
  // Its two children are zipped into one subtree, which takes its place.
  const uint32_t index = *link;
  uint32_t lower = nodes_[index].lower;
  uint32_t higher = nodes_[index].higher;
  while (lower != 0 && higher != 0) {
    const bool is_lower = priority_of(nodes_[lower].start) > priority_of(nodes_[higher].start);
    uint32_t& top = is_lower ? lower : higher;
    link->store(top, kRelaxed);
    link = is_lower ? &nodes_[top].higher : &nodes_[top].lower;
    top = *link;
  }
  link->store(lower != 0 ? lower : higher, kRelaxed);
  nodes_[index].lower.store(std::exchange(spare_, index), kRelaxed);
  --count_;
}

void Directory::replace(Range range, bool keep) {
  Range span = range;  // with the ranges that it overlaps
  size_t overlaps = 0;
  for (Range at = first_after(range.start); at.start < range.end; at = first_after(at.end)) {
    span = {std::min(span.start, at.start), std::max(span.end, at.end)};
    ++overlaps;
  }
  const std::array parts{Range{span.start, range.start}, keep ? range : kNone,
                         Range{range.end, span.end}};
  const auto is_used = [](const Range& part) { return part.start < part.end; };
  if (count_ - overlaps + std::ranges::count_if(parts, is_used) > kMostRanges) {
    fail(TUTTI_ERROR_RESOURCES,
         "a process can have {} shared buffers and registered ranges. Free some.", kMostRanges);
  }
  // A sequence lock: a reader that has seen any of these stores also sees the version change.
  version_.fetch_add(1, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  for (; overlaps > 0; --overlaps) erase(first_after(range.start).start);
  for (const Range& part : parts) {
    if (is_used(part)) insert(part);
  }
  version_.fetch_add(1, std::memory_order_release);
}

void Directory::add(uint64_t address, uint64_t bytes, bool join) {
  if (bytes == 0) return;
  Range range{address, address + bytes};
  if (join) {
    const Range last = first_after(range.end);
    range.start = std::min(range.start, first_after(address - 1).start);
    if (last.start <= range.end) range.end = last.end;
  }
  replace(range, true);
}

void Directory::remove(uint64_t address, uint64_t bytes) {
  if (bytes != 0) replace({address, address + bytes}, false);
}

}  // namespace tutti
