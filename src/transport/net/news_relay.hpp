// How news that concerns every rank gets to all of them over a few links each.
//
// Each rank keeps the latest edition of every rank's item on every topic, and tells its neighbours
// what has changed, in the order in which it heard it. A link carries one batch in a short while,
// however much has happened. So if all P ranks have something to say, each link carries about as
// many batches as the longest way has links: O(P log P) messages in all.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"

namespace tutti {

enum class Topic : uint16_t {
  status,  ///< for `tutti inspect`; it alone is not urgent, and waits for the next beat
  departure,
  roll_call,  ///< there is one for all, under rank 0
  report,
  ballot,
  exclusion,  ///< the rank has heard that it is out, and so cannot go on
};

/// One rank's part. It only reckons: its owner carries the batches, and tells it the time.
class NewsRelay {
 public:
  struct Item {
    Topic topic;
    int rank;
    uint64_t edition;  ///< a higher one replaces a lower; they count from 1
    Time time;         ///< when it was first told, on this host's clock
    std::string_view text;
  };

  /// What has passed over one link.
  class Neighbour {
   public:
    explicit Neighbour(int rank) : rank_(rank) {}
    /// Since when it has been due to confirm urgent news, if it is.
    std::optional<Time> awaited_since() const { return awaited_since_; }

   private:
    friend class NewsRelay;

    int rank_;
    uint64_t told_ = 0;  // it has all changes up to this one
    Time last_told_ = Time::min();
    // These count urgent batches.
    uint32_t sent_ = 0;
    uint32_t confirmed_ = 0;
    uint32_t heard_ = 0;
    bool is_owed_confirmation_ = false;
    std::optional<Time> awaited_since_;
    // Likewise for the others, which are answered at the next beat.
    int unanswered_beats_ = 0;
    bool is_owed_answer_ = false;
  };

  enum class Occasion : uint8_t {
    any,
    beat,
    at_once,  ///< nothing is held back
  };

  static constexpr size_t kMostBatchBytes = 128 << 10;

  /// The least time between two urgent batches on one link.
  static constexpr Clock::duration gap(int size) { return std::chrono::milliseconds(size / 32); }

  explicit NewsRelay(int size) : size_(size) {}

  /// Says whether it is news. If so, it will be passed on.
  bool publish(const Item& item) { return keep(item, -1); }
  uint64_t edition(Topic topic, int rank) const;

  /// What to send to the neighbour now, if anything.
  std::optional<std::string> take_batch(Neighbour& neighbour, Time time, Occasion occasion);
  /// When take_batch() will next have something urgent, unless more happens.
  Time next_due(const Neighbour& neighbour) const;
  /// A batch with one rank's items alone, for a peer that is no neighbour.
  std::string batch_about(int rank, Time time) const;

  /// Calls `take` with each item that is news. False if the bytes are no batch, or if `take`
  /// refuses an item, which is then not passed on.
  bool hear(Neighbour& neighbour, std::string_view batch, Time time,
            const std::function<bool(const Item&)>& take);

 private:
  static constexpr size_t kTopics = static_cast<size_t>(Topic::exclusion) + 1;

  struct Entry {
    uint64_t edition = 0;
    uint64_t change = 0;
    Time time = {};
    int source = -1;  // the neighbour who has it already
    std::string text = {};
  };

  struct Change {
    uint64_t number;
    Topic topic;
    uint16_t rank;
  };

  bool keep(const Item& item, int source);
  const Entry& entry(Topic topic, int rank) const {
    return entries_[static_cast<size_t>(topic)][rank];
  }
  void append(std::string& batch, Topic topic, int rank, Time time) const;
  bool has_urgent_news_for(const Neighbour& neighbour) const;

  int size_;
  std::array<std::vector<Entry>, kTopics> entries_;  // by rank, from a topic's first item on
  std::deque<Change> changes_;                       // ascending; some have been overtaken
  size_t live_changes_ = 0;
  uint64_t last_change_ = 0;
  uint64_t last_urgent_change_ = 0;
};

}  // namespace tutti
