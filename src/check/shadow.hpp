// What each range of a memory holds, and who has touched it since it was last written.
#pragma once

#include <map>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "check/clock.hpp"
#include "check/terms.hpp"

namespace tutti::check {

using EventId = uint32_t;
inline constexpr EventId kNoEvent = 0;

/// One execution of an instruction, or the caller's use of its memory before or after a call.
struct Event {
  enum Kind : uint8_t { plain, asynchronous, network, caller_before, caller_after };

  Moment moment;
  uint32_t instruction = 0;
  uint32_t call = 0;
  uint16_t rank = 0;
  Kind kind = plain;
  uint8_t arithmetic = 0;  ///< of an accumulation
};

/// A run of bytes within a transfer. It starts where the one before it ends, or at 0.
struct Piece {
  uint64_t end;
  Content content;  ///< of the transfer's bytes, counted from its start
  EventId writer = kNoEvent;
};

enum class Touch : uint8_t { read, write, accumulate };

/// An earlier access that is not ordered with the present one.
struct Conflict {
  EventId event;
  Touch touch;
  uint64_t address;
  uint64_t bytes;
};

/// All events, and lists of them that share their tails, so that splitting a range copies none.
struct History {
  struct ListNode {
    EventId event;
    uint32_t next;
  };

  std::vector<Event> events{1};
  std::vector<ListNode> links{1};
  uint64_t work = 0;  ///< in units of about one arithmetic instruction
  std::pmr::unsynchronized_pool_resource pool;
};

class Shadow {
 public:
  /// Who makes an access.
  struct Actor {
    EventId event;
    const Clock& clock;
  };

  explicit Shadow(History& history, Content content = {});

  /// Forgets all accesses.
  void reset(Content content, EventId writer);
  /// Keeps the accesses, and makes all bytes undefined.
  void spoil();

  // Ranges are not empty and do not wrap. Each returns the first conflict, and acts regardless.

  std::optional<Conflict> read(uint64_t at, uint64_t bytes, const Actor& actor);
  /// Leaves the bytes undefined, for fill().
  std::optional<Conflict> write(uint64_t at, uint64_t bytes, const Actor& actor);
  /// Sets `racing` if another accumulation is not ordered with this one.
  std::optional<Conflict> accumulate(uint64_t at, uint64_t bytes, const Actor& actor, bool& racing);

  /// Appends what the range holds.
  void peek(uint64_t at, uint64_t bytes, std::vector<Piece>& pieces);
  void fill(uint64_t at, std::span<const Piece> pieces);
  bool touched(uint64_t at, uint64_t bytes);

 private:
  struct Segment {
    Content content;  // by address
    EventId write = kNoEvent;
    uint32_t reads = 0;
    uint32_t accumulations = 0;
  };
  using Segments = std::pmr::map<uint64_t, Segment>;  // by start; each runs up to the next
  using Iterator = Segments::iterator;

  Iterator find(uint64_t address);
  std::pair<Iterator, Iterator> isolate(uint64_t at, uint64_t bytes);
  EventId unordered(uint32_t list, const Clock& clock);
  std::optional<Conflict> conflict(Iterator segment, Touch touch, const Clock& clock);
  void push(uint32_t& list, const Actor& actor);

  History& history_;
  Segments segments_;
  Iterator recent_;  // an instruction looks at one range several times
};

}  // namespace tutti::check
