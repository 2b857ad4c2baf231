#include "transport/net/rma_queue.hpp"

namespace tutti {
namespace {

constexpr size_t kMostAccessesInFlight = 8;

bool must_follow(const RmaQueue::Operation& access, const RmaQueue::Operation& earlier) {
  // A get may be meant to see what an earlier signal has caused.
  if (!access.writes) return earlier.writes;
  // The peer may yet refuse it.
  if (earlier.at.region == RemoteAddress::kMemory) return true;
  return earlier.at.region == access.at.region &&
         earlier.at.offset < access.at.offset + access.bytes &&
         access.at.offset < earlier.at.offset + earlier.bytes;
}

}  // namespace

void RmaQueue::add(const Operation& operation, std::byte* local) {
  // Nothing is known of those before the list, so it follows them all.
  uint64_t follows = (unfinished_.empty() ? operation : unfinished_.front()).number - 1;
  for (const Operation& earlier : unfinished_) {
    if (must_follow(operation, earlier)) follows = earlier.number;
  }
  unfinished_.push_back(operation);
  waiting_.push_back({operation, local, follows});
}

bool RmaQueue::advance(Link& link, uint64_t done, uint64_t first_refused) {
  while (!unfinished_.empty() && unfinished_.front().number <= done) unfinished_.pop_front();
  Rma* rma = waiting_.empty() && in_flight_ == 0 ? nullptr : link.rma();
  if (rma == nullptr) return false;
  for (bool released = false;; released = true) {
    for (; !waiting_.empty() && waiting_.front().follows <= done &&
           in_flight_ < kMostAccessesInFlight;
         waiting_.pop_front(), ++in_flight_) {
      const Operation& access = waiting_.front().operation;
      const bool is_void = access.writes && access.number > first_refused;
      rma->start(access.at, {waiting_.front().local, is_void ? 0 : access.bytes}, access.writes);
    }
    size_t finished = in_flight_ != 0 ? rma->count_finished() : 0;
    if (finished == 0) return released;
    for (in_flight_ -= finished; finished != 0; --finished) link.release();
  }
}

}  // namespace tutti
