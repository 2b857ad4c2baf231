#pragma once

#include <functional>
#include <list>
#include <map>

#include "comm/request.hpp"

namespace tutti {

/// Sends and receives. Each ordered pair of ranks has a ring of frames in the receiver's window.
/// A small message goes at once. A large one is offered, and streams when it has been accepted,
/// so that no message holds up those behind it. Between hosts it streams past the ring, from buffer
/// to buffer, and the frames only say how far it has got. Only the driver uses this.
class Matcher {
 public:
  using Finish = std::function<void(Operation&)>;

  /// Beyond `buffer_limit` bytes of messages that nobody has asked for, senders must wait.
  Matcher(Fabric& fabric, size_t buffer_limit, Finish finish);

  /// Finishes a small send or receive within the host at once, or returns false and changes
  /// nothing. A receive waits for a moment. No operation may be pending.
  bool try_now(const Call& call) {
    return call.peer != TUTTI_ANY_SOURCE && host_.has(call.peer) &&
           (call.kind == TUTTI_SEND ? try_send(call) : try_receive(call));
  }

  void post(Operation& operation);
  /// Says whether anything happened.
  bool advance();

  /// Accepts into our own memory the large messages that no receive has asked for. Their senders
  /// may be what this rank is waiting for.
  bool take_in_offers();
  bool awaits_acceptance() const { return unaccepted_ != 0; }

  /// The unfinished operations, in the order posted.
  const std::list<Operation*>& pending() const { return pending_; }
  /// Drops them all, unfinished.
  void clear();

 private:
  struct Frame;

  struct Outgoing {
    Operation* send;  // null for our acceptance of the peer's offer `id`
    uint64_t id;
    uint64_t sent = 0;
  };

  // A message that has begun to arrive. Until a receive claims it, it gathers in `buffer`.
  struct Incoming {
    int source;
    int tag;
    tutti_dtype dtype;
    uint64_t id;
    uint64_t bytes;
    uint64_t received = 0;
    bool accepted = false;
    Operation* receive = nullptr;
    std::unique_ptr<std::byte[]> buffer;

    std::byte* destination() const {
      return buffer ? buffer.get() : receive->call.launch.output.data();
    }
  };

  struct Link {
    uint64_t written = 0;   // to the peer's ring
    uint64_t consumed = 0;  // from ours
    uint64_t freed = 0;     // as much of that as the peer knows of
    uint64_t last_id = 0;
    std::list<Outgoing> outbox;
    std::map<uint64_t, Operation*> offered;
    std::list<Outgoing> streaming;
    std::vector<Operation*> flushing;
    std::map<uint64_t, Incoming*> arriving;
  };

  bool try_send(const Call& call);
  bool try_receive(const Call& call);
  bool transmit(int peer);
  bool stream(int peer, Outgoing& next);
  bool write_frame(int peer, const Frame& frame, const std::byte* payload);
  bool drain(int peer);
  bool makes_sense(int peer, const Frame& frame) const;
  bool take_frame(int peer, const Frame& frame, uint64_t payload_at);
  size_t in_ring(uint64_t at) const { return at & (ring_bytes_ - 1); }
  const std::byte* ring_from(int peer) const;
  void free_ring(int peer);
  void read_ring(int peer, uint64_t at, std::byte* to, size_t bytes) const;
  void claim(Incoming& message, Operation& receive);
  void accept(Incoming& message);
  void hold(Incoming& message);
  void release(Incoming& message);
  void deliver_if_whole(Incoming& message);
  void finish(Operation& operation);

  Fabric& fabric_;
  Host& host_;
  Window& window_;
  size_t ring_bytes_;     // a power of two
  size_t payload_bytes_;  // the most in one frame, and so in an eager message
  size_t buffer_limit_;
  Finish finish_;

  std::vector<Link> links_;
  std::list<Operation*> pending_;
  std::list<Operation*> receives_;  // not yet matched
  std::list<Incoming> incoming_;    // in order of arrival
  size_t held_bytes_ = 0;
  size_t unaccepted_ = 0;
};

}  // namespace tutti
