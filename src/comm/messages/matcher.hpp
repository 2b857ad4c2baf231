#pragma once

#include "comm/messages/match_queues.hpp"
#include "comm/messages/receiver.hpp"
#include "comm/messages/sender.hpp"

namespace tutti {

/// Sends and receives. Only the driver uses this.
///
/// A small message goes at once. A large one is offered, and moves when it has been accepted, so
/// that no message holds up those behind it. Frames are always taken out of their ring, so a posted
/// receive always gets its message. What bounds the memory for the others is that their senders
/// are told to offer even small ones.
class Matcher {
 public:
  Matcher(Fabric& fabric, const Settings& settings, PendingMessages::Finish finish);

  /// Finishes a small send or receive within the host at once, or returns false and leaves
  /// it to be posted. A receive waits for a moment. No operation may be pending.
  bool try_now(const Call& call) {
    if (call.peer == TUTTI_ANY_SOURCE || !host_.has(call.peer) || !peers_[call.peer]) return false;
    Peer& peer = *peers_[call.peer];
    const bool done =
        call.kind == TUTTI_SEND ? peer.sender.try_send(call) : try_receive(call, peer.ring);
    peer.ring.wake_peer();
    return done;
  }

  void post(Operation& operation);
  /// Says whether anything happened.
  bool advance();
  /// Takes all that is in the rings now, where advance() takes a little of each.
  void take_leftovers();

  /// Accepts into our own memory the offers that no receive has asked for, as far as they fit.
  /// Their senders may be what this rank is waiting for.
  bool take_in_offers();
  bool awaits_acceptance() const;
  /// Whether the operation is a send whose peer has no room for it.
  bool is_held_back(const Operation& operation) const;

  /// The unfinished operations, in the order posted.
  const std::list<Operation*>& pending() const { return pending_.all(); }
  /// Drops them all, unfinished and for good.
  void clear();

 private:
  struct Peer {
    explicit Peer(Matcher& matcher, int rank);

    MessageRing ring;
    MessageSender sender;
    MessageReceiver receiver;
  };

  struct Message;
  using MessageHandle = std::list<Message>::iterator;

  // A message that has begun to arrive. Until a receive claims it, it gathers in `buffer`.
  struct Message {
    enum class Stage : uint8_t { offered, arriving, whole };

    int tag;
    tutti_dtype dtype;
    Arrival arrival;
    Stage stage = Stage::offered;
    std::unique_ptr<std::byte[]> buffer;
    std::optional<PendingMessages::Handle> receive;
    UnexpectedMessages<MessageHandle>::Places places;
  };

  Peer& peer(int rank);
  bool try_receive(const Call& call, MessageRing& ring);
  void meet_new_senders();
  MessageFrame take_frame(Peer& from);
  bool take_message(Peer& from, const MessageFrame& frame);
  void check_fit(const Call& receive, int source, int tag, tutti_dtype dtype, uint64_t bytes) const;
  void claim(MessageHandle message, PendingMessages::Handle receive, bool at_once);
  void accept(MessageHandle message, std::byte* destination, bool at_once);
  bool take_in(MessageHandle message, bool at_once);
  void deliver(MessageHandle message);
  void hold(Message& message);
  void release(Message& message);

  Fabric& fabric_;
  Host& host_;
  Window& window_;
  size_t buffer_limit_;
  std::optional<CopyMethod> staging_;
  std::optional<bool> single_copy_;

  PendingMessages pending_;
  MessageCells cells_;
  std::vector<std::unique_ptr<Peer>> peers_;  // by rank; null until a message passes
  std::vector<Peer*> known_peers_;
  std::array<uint64_t, kMaxRanks / 64> known_senders_{};

  PostedReceives<PendingMessages::Handle> posted_;
  UnexpectedMessages<MessageHandle> unexpected_;
  std::list<Message> offers_;    // those that are only offered, oldest first
  std::list<Message> accepted_;  // all others
  size_t held_bytes_ = 0;
  bool under_pressure_ = false;  // some peer has been told of it
};

}  // namespace tutti
