// The transfers between hosts that are under way, and which send meets which receive.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "check/shadow.hpp"
#include "check/trace.hpp"

namespace tutti::check {

class Network {
 public:
  using Id = uint32_t;
  enum Side : uint8_t { sender, receiver };
  static constexpr Side opposite(Side side) { return side == sender ? receiver : sender; }

  struct End {
    enum State : uint8_t { absent, started, finished };

    uint16_t rank = 0;
    State state = absent;
    uint32_t instruction = 0;
    uint64_t bytes = 0;
  };

  /// What a send carries.
  struct Cargo {
    Clock clock;
    std::vector<Piece> pieces;
  };

  struct Transfer {
    std::array<End, 2> ends;       ///< by Side
    std::unique_ptr<Cargo> cargo;  ///< none where neither order nor data is followed
    StepId step = 0;               ///< of the send
    Id next = 0;
  };

  explicit Network(int ranks) : ranks_(ranks) {}

  Transfer& operator[](Id id) { return transfers_[id]; }
  const Transfer& operator[](Id id) const { return transfers_[id]; }

  /// Joins the oldest transfer between the two that lacks this side, or else begins one.
  Id start(Side side, const End& end, int peer);
  /// Once both sides have, the id is free.
  void finish(Side side, Id id);

 private:
  static constexpr Id kNone = 0;

  // The transfers in one direction of a pair that have one end only. It is the same for all.
  struct Queue {
    Id first = kNone;
    Id last = kNone;
  };

  size_t ranks_;
  std::deque<Transfer> transfers_ = std::deque<Transfer>(1);
  std::vector<Id> free_;
  std::vector<Queue> queues_;  // by sender, then by receiver
};

}  // namespace tutti::check
