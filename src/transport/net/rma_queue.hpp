#pragma once

#include "transport/net/link.hpp"
#include "transport/net/rma.hpp"

namespace tutti {

/// Keeps a channel's order between its frames and the accesses that go by RMA.
///
/// Each access has a frame that is held until it has taken effect, so no later frame overtakes it.
/// It starts once the peer has carried out those earlier operations that it could be seen to
/// overtake. So puts to different bytes are in flight together, even with signals between them.
class RmaQueue {
 public:
  struct Operation {
    uint64_t number;  ///< among the channel's, counting from 1
    RemoteAddress at;
    size_t bytes;
    bool writes;
  };

  /// From some operation on, each must be given to one of these two.
  void note_frame(const Operation& operation) { unfinished_.push_back(operation); }
  void add(const Operation& operation, std::byte* local);

  /// The peer has carried out `done` operations, and no put after the one that it refused may take
  /// effect. Says whether it released any of the link's frames.
  bool advance(Link& link, uint64_t done, uint64_t first_refused);

 private:
  struct Waiting {
    Operation operation;
    std::byte* local;
    uint64_t follows;  ///< the last operation that must be done first
  };

  std::deque<Operation> unfinished_;
  std::deque<Waiting> waiting_;
  size_t in_flight_ = 0;
};

}  // namespace tutti
