#include "base/directory.hpp"

#include <sched.h>

#include <algorithm>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace tutti {

constexpr auto kRelaxed = std::memory_order_relaxed;

Directory::Range Directory::at(size_t index) const {
  return {ranges_[index][0].load(kRelaxed), ranges_[index][1].load(kRelaxed)};
}

std::vector<Directory::Range> Directory::list() const {
  std::vector<Range> all(count_.load(kRelaxed));
  for (size_t index = 0; index < all.size(); ++index) all[index] = at(index);
  return all;
}

size_t Directory::first_after(uint64_t address, size_t count) const {
  const auto ends_by = [&](const auto& range) { return range[1].load(kRelaxed) <= address; };
  return std::partition_point(ranges_.begin(), ranges_.begin() + count, ends_by) - ranges_.begin();
}

bool Directory::covers(uint64_t address, uint64_t bytes) const {
  // A sequence lock: the acquires pair with the releases in replace(), so an answer counts only if
  // no change overlapped it.
  for (Time give_up{};; sched_yield()) {
    const uint64_t version = version_.load(std::memory_order_acquire);
    const size_t count = std::min(count_.load(kRelaxed), kMostRanges);
    const size_t index = first_after(address, count);
    const Range range = index < count ? at(index) : Range{};
    std::atomic_thread_fence(std::memory_order_acquire);
    if (version % 2 == 0 && version == version_.load(kRelaxed)) {
      return range.start <= address && address < range.end && bytes <= range.end - address;
    }
    if (give_up == Time{}) give_up = after(10);
    if (now() > give_up)
      fail(TUTTI_ERROR_TIMEOUT, "a peer stopped while it was registering memory.");
  }
}

void Directory::replace(size_t first, size_t last, std::initializer_list<Range> with) {
  const size_t count = count_.load(kRelaxed);
  const auto is_used = [](const Range& range) { return range.start < range.end; };
  const size_t tail = first + std::ranges::count_if(with, is_used);
  if (tail + (count - last) > kMostRanges) {
    fail(TUTTI_ERROR_RESOURCES,
         "a process can have {} shared buffers and registered ranges. Free some.", kMostRanges);
  }
  const auto put = [&](size_t index, const Range& range) {
    ranges_[index][0].store(range.start, kRelaxed);
    ranges_[index][1].store(range.end, kRelaxed);
  };
  // A sequence lock: a reader that has seen any of these stores also sees the version change.
  version_.fetch_add(1, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  for (size_t moved = 0; tail != last && moved < count - last; ++moved) {
    const size_t from = tail < last ? last + moved : count - 1 - moved;
    put(from - last + tail, at(from));
  }
  for (const Range& range : with) {
    if (is_used(range)) put(first++, range);
  }
  count_.store(tail + (count - last), kRelaxed);
  version_.fetch_add(1, std::memory_order_release);
}

void Directory::add(uint64_t address, uint64_t bytes, bool join) {
  if (bytes == 0 || covers(address, bytes)) return;
  const size_t count = count_.load(kRelaxed);
  Range joined{address, address + bytes};
  const size_t first = first_after(join ? address - 1 : address, count);
  size_t last = first;
  for (; join && last < count && at(last).start <= joined.end; ++last) {
    joined = {std::min(joined.start, at(last).start), std::max(joined.end, at(last).end)};
  }
  replace(first, last, {joined});
}

void Directory::remove(uint64_t address, uint64_t bytes) {
  const size_t count = count_.load(kRelaxed);
  const size_t first = first_after(address, count);
  size_t last = first;
  while (last < count && at(last).start < address + bytes) ++last;
  if (last == first || bytes == 0) return;
  replace(first, last, {{at(first).start, address}, {address + bytes, at(last - 1).end}});
}

}  // namespace tutti
