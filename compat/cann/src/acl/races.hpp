// Finds two streams that touch the same memory with nothing to order them. Each stream has a vector
// clock, which events carry to other streams. All is judged from the order of queuing, so the
// verdict does not depend on how fast the streams happen to run.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <variant>

#include "acl/memory.hpp"

namespace tutti::cann {

class Races {
 public:
  /// Who queues. `device` is the serial of its device.
  struct Queue {
    uint64_t id;
    std::string name;
    uint64_t device;
  };
  /// For each stream, how many of its operations are known to be over.
  using Clock = std::map<uint64_t, uint64_t>;
  /// A point in a stream's work. It is empty until all that comes before that point is known.
  using Mark = std::shared_ptr<std::optional<Clock>>;

  /// A capture has one of its own.
  static Races& of_process() { return per_process<Races>(); }
  static Mark new_mark() { return std::make_shared<std::optional<Clock>>(); }

  /// Throws if the operation races with an earlier one.
  void touch(const Queue& queue, std::string_view operation, std::span<const Access> accesses);
  void record(const Queue& queue, const Mark& mark);
  void wait(const Queue& queue, const Mark& mark);
  /// The host has seen the point reached, so whatever it queues from now on comes later.
  void reached(const Mark& mark);
  /// Throws a race that was found only after its operation had been queued.
  void report(const Queue& queue);

  /// Messages and collectives order two devices' work too, in ways that are not followed here.
  void communicates(const Queue& queue);
  void forget(const Block& block);
  void forget(const Queue& queue);

 private:
  struct Range {
    uintptr_t start;
    size_t bytes;
    bool writes;
    auto operator<=>(const Range&) const = default;
  };
  struct Touch {
    std::string operation;
    std::string name;
    uint64_t tick = 0;
  };
  using Touches = std::vector<std::pair<Range, Touch>>;
  struct Record {
    Mark mark;
  };
  struct Timeline {
    Queue queue;
    Clock clock;
    std::map<Range, Touch> pending;  // the latest of each, until the host has seen it end
    size_t longest = 0;
    // What lies behind a wait whose record has not been queued. A plain Mark is a wait.
    std::deque<std::variant<Touches, Record, Mark>> backlog;
    std::string found;
  };

  Timeline& timeline_of(const Queue& queue);
  std::string find_race(const Timeline& line, const Touches& touches) const;
  static void add(Timeline& line, const Touches& touches);
  bool advance(Timeline& line);
  void advance_all();

  std::mutex mutex_;
  std::map<uint64_t, Timeline> timelines_;
  std::set<uint64_t> communicating_;
};

}  // namespace tutti::cann
