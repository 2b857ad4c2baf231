#include "transport/net/news_relay.hpp"

#include <algorithm>

#include "base/packing.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

struct BatchHead {
  uint32_t confirms;  // so many urgent batches
  uint32_t is_urgent;
};

// Hosts' clocks differ, but an age holds anywhere, to within the time on the wire.
struct ItemHead {
  Topic topic;
  uint16_t rank;
  uint32_t bytes;
  uint64_t edition;
  uint64_t age_ns;
};

constexpr size_t kMostItemBytes = 8 * kKiB;
constexpr uint64_t kMostAgeNs = uint64_t{1} << 60;
// A stopped neighbour is sent no more than this, so its socket never fills.
constexpr uint32_t kMostUnconfirmed = 2;
constexpr int kMostUnansweredBeats = 2;

}  // namespace

uint64_t NewsRelay::edition(Topic topic, int rank) const {
  return entries_[static_cast<size_t>(topic)].empty() ? 0 : entry(topic, rank).edition;
}

bool NewsRelay::keep(const Item& item, int source) {
  const uint64_t known = edition(item.topic, item.rank);
  if (item.edition <= known) return false;
  std::vector<Entry>& entries = entries_[static_cast<size_t>(item.topic)];
  entries.resize(size_);
  Entry fresh{item.edition, last_change_ + 1, item.time, source, std::string(item.text)};
  changes_.push_back({fresh.change, item.topic, static_cast<uint16_t>(item.rank)});
  entries[item.rank] = std::move(fresh);
  ++last_change_;
  if (item.topic != Topic::status) last_urgent_change_ = last_change_;
  if (known == 0) ++live_changes_;
  if (changes_.size() > 2 * live_changes_) {
    std::erase_if(changes_, [&](const Change& change) {
      return entry(change.topic, change.rank).change != change.number;
    });
  }
  return true;
}

void NewsRelay::append(std::string& batch, Topic topic, int rank, Time time) const {
  const Entry& known = entry(topic, rank);
  const auto age = std::chrono::nanoseconds(std::max(time - known.time, Clock::duration()));
  batch +=
      pack(ItemHead{topic, static_cast<uint16_t>(rank), static_cast<uint32_t>(known.text.size()),
                    known.edition, static_cast<uint64_t>(age.count())});
  batch += known.text;
}

bool NewsRelay::has_urgent_news_for(const Neighbour& neighbour) const {
  return neighbour.told_ < last_urgent_change_ &&
         neighbour.sent_ - neighbour.confirmed_ < kMostUnconfirmed;
}

Time NewsRelay::next_due(const Neighbour& neighbour) const {
  return has_urgent_news_for(neighbour) || neighbour.is_owed_confirmation_
             ? neighbour.last_told_ + gap(size_)
             : Time::max();
}

std::optional<std::string> NewsRelay::take_batch(Neighbour& neighbour, Time time,
                                                 Occasion occasion) {
  const bool is_beat =
      occasion == Occasion::beat && neighbour.unanswered_beats_ < kMostUnansweredBeats;
  const bool is_due = time >= next_due(neighbour);
  const bool is_at_once = occasion == Occasion::at_once;
  if (!is_beat && !is_due && !is_at_once) return std::nullopt;

  std::string items;
  uint64_t told = neighbour.told_;
  bool is_urgent = false;
  if (is_beat || is_at_once || has_urgent_news_for(neighbour)) {
    for (auto change = std::ranges::upper_bound(changes_, told, {}, &Change::number);
         change != changes_.end() && items.size() + 2 * kMostItemBytes < kMostBatchBytes;
         told = change++->number) {
      const Entry& known = entry(change->topic, change->rank);
      if (known.change != change->number || known.source == neighbour.rank_) continue;
      append(items, change->topic, change->rank, time);
      is_urgent |= change->topic != Topic::status;
    }
  }
  std::string batch = pack(BatchHead{neighbour.heard_, is_urgent ? 1U : 0U}) + items;
  neighbour.told_ = told;
  if (items.empty() && !neighbour.is_owed_confirmation_ && !(is_beat && neighbour.is_owed_answer_))
    return std::nullopt;

  if (is_urgent || neighbour.is_owed_confirmation_) neighbour.last_told_ = time;
  if (is_urgent && neighbour.sent_++ == neighbour.confirmed_) neighbour.awaited_since_ = time;
  if (is_beat && !items.empty()) ++neighbour.unanswered_beats_;
  neighbour.is_owed_confirmation_ = neighbour.is_owed_answer_ = false;
  return batch;
}

std::string NewsRelay::batch_about(int rank, Time time) const {
  std::string batch = pack(BatchHead{});
  // In this order, since a rank that is known to have left is taken to have cast its last ballot.
  for (const Topic topic : {Topic::ballot, Topic::departure}) {
    if (edition(topic, rank) != 0) append(batch, topic, rank, time);
  }
  return batch;
}

bool NewsRelay::hear(Neighbour& neighbour, std::string_view batch, Time time,
                     const std::function<bool(const Item&)>& take) {
  const std::optional<BatchHead> head = unpack<BatchHead>(batch);
  if (!head) return false;
  if (head->confirms > neighbour.confirmed_ && head->confirms <= neighbour.sent_) {
    neighbour.confirmed_ = head->confirms;
    neighbour.awaited_since_ =
        neighbour.confirmed_ == neighbour.sent_ ? std::nullopt : std::optional(time);
  }
  neighbour.unanswered_beats_ = 0;
  neighbour.is_owed_answer_ |= !batch.empty();
  if (head->is_urgent != 0) {
    ++neighbour.heard_;
    neighbour.is_owed_confirmation_ = true;
  }

  while (const std::optional<ItemHead> next = unpack<ItemHead>(batch)) {
    if (next->topic > Topic::exclusion || next->rank >= size_ ||
        next->bytes > std::min(batch.size(), kMostItemBytes)) {
      return false;
    }
    const Item item{next->topic, next->rank, next->edition,
                    time - std::chrono::nanoseconds(std::min(next->age_ns, kMostAgeNs)),
                    batch.substr(0, next->bytes)};
    batch.remove_prefix(next->bytes);
    if (item.edition <= edition(item.topic, item.rank)) continue;
    if (!take(item)) return false;
    keep(item, neighbour.rank_);
  }
  return batch.empty();
}

}  // namespace tutti
