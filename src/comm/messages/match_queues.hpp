// The two sides of matching, each in constant time however many entries wait.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <list>
#include <optional>
#include <unordered_map>

namespace tutti {

/// What a receive asks for: a source and a tag, either of which may be a wildcard.
struct Selector {
  int source;
  int tag;

  uint64_t key() const {
    return uint64_t{static_cast<uint32_t>(source)} << 32 | static_cast<uint32_t>(tag);
  }

  /// All that match a message.
  static std::array<Selector, 4> matching(int source, int tag) {
    return {{{source, tag},
             {source, TUTTI_ANY_TAG},
             {TUTTI_ANY_SOURCE, tag},
             {TUTTI_ANY_SOURCE, TUTTI_ANY_TAG}}};
  }
};

/// A queue for each selector that has entries.
template <class T>
class SelectorQueues {
 public:
  using Place = typename std::list<T>::iterator;

  Place push(Selector selector, T entry) {
    std::list<T>& queue = queues_[selector.key()];
    return queue.insert(queue.end(), std::move(entry));
  }

  std::optional<Place> front(Selector selector) {
    if (queues_.empty()) return std::nullopt;
    const auto queue = queues_.find(selector.key());
    if (queue == queues_.end() || queue->second.empty()) return std::nullopt;
    return queue->second.begin();
  }

  void erase(Selector selector, Place place) {
    const auto queue = queues_.find(selector.key());
    queue->second.erase(place);
    if (queue->second.empty()) queues_.erase(queue);
  }

  void clear() { queues_.clear(); }

 private:
  std::unordered_map<uint64_t, std::list<T>> queues_;
};

/// Receives that no message has matched. Each waits under its one selector.
template <class Receive>
class PostedReceives {
 public:
  void add(Selector selector, Receive receive) { queues_.push(selector, {++added_, receive}); }

  /// Removes the oldest one that matches a message.
  std::optional<Receive> take(int source, int tag) {
    std::optional<std::pair<Selector, typename Queues::Place>> oldest;
    for (const Selector selector : Selector::matching(source, tag)) {
      const auto first = queues_.front(selector);
      if (first && (!oldest || (*first)->number < oldest->second->number)) {
        oldest.emplace(selector, *first);
      }
    }
    if (!oldest) return std::nullopt;
    const Receive receive = oldest->second->receive;
    queues_.erase(oldest->first, oldest->second);
    return receive;
  }

  void clear() { queues_.clear(); }

 private:
  struct Entry {
    uint64_t number;
    Receive receive;
  };
  using Queues = SelectorQueues<Entry>;

  Queues queues_;
  uint64_t added_ = 0;
};

/// Messages that no receive has matched. Each waits under all four selectors that match it.
template <class Message>
class UnexpectedMessages {
 public:
  /// A message keeps these, to be removed by.
  using Places = std::array<typename SelectorQueues<Message>::Place, 4>;

  Places add(int source, int tag, Message message) {
    Places places;
    for (size_t k = 0; const Selector selector : Selector::matching(source, tag)) {
      places[k++] = queues_.push(selector, message);
    }
    return places;
  }

  std::optional<Message> oldest(Selector selector) {
    const auto first = queues_.front(selector);
    return first ? std::optional(**first) : std::nullopt;
  }

  void remove(int source, int tag, const Places& places) {
    for (size_t k = 0; const Selector selector : Selector::matching(source, tag)) {
      queues_.erase(selector, places[k++]);
    }
  }

  void clear() { queues_.clear(); }

 private:
  SelectorQueues<Message> queues_;
};

}  // namespace tutti
