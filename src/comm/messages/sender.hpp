#pragma once

#include <unordered_map>

#include "comm/messages/pending.hpp"
#include "comm/messages/ring.hpp"

namespace tutti {

/// The cells of a rank's window through which its large messages pass, to any peer on its host.
/// Rings shrink as ranks are added, and these do not.
class MessageCells {
 public:
  explicit MessageCells(Host& host);

  /// A cell whose last reader has finished with it, if there is one.
  std::optional<int> find_free() const;
  std::byte* data(int cell) const { return data_ + cell * WindowLayout::kCellBytes; }
  /// The ring's latest frame refers to the cell.
  void lend(int cell, MessageRing& ring);
  bool any_lent_to(const MessageRing& ring) const;
  bool all_free() const;

 private:
  struct Loan {
    MessageRing* ring = nullptr;
    uint64_t until = 0;

    bool has_ended() const { return ring == nullptr || ring->is_acknowledged(until); }
  };

  std::byte* data_;
  std::vector<Loan> loans_;
  size_t next_ = 0;
};

/// This rank's messages to one peer.
class MessageSender {
 public:
  /// `shows_buffers`: a peer on this host may read them itself.
  MessageSender(MessageRing& ring, MessageCells& cells, PendingMessages& pending,
                bool shows_buffers)
      : ring_(ring), cells_(cells), pending_(pending), shows_buffers_(shows_buffers) {}

  /// Sends a small message at once, or returns false. No earlier one may be waiting.
  bool try_send(const Call& call) {
    const uint64_t bytes = call.launch.bytes;
    return goes_at_once(bytes) &&
           ring_.write({MessageFrame::Kind::eager, static_cast<uint8_t>(call.dtype),
                        static_cast<uint16_t>(bytes), call.tag, 0, bytes},
                       call.launch.input.data());
  }

  void post(PendingMessages::Handle send) { unsent_.push_back({send, ++last_id_}); }
  /// False if the reply makes no sense.
  bool take_reply(const MessageFrame& frame);
  /// Says whether anything happened.
  bool advance();

  bool is_streaming() const { return !streaming_.empty(); }
  bool awaits_acceptance() const { return !offered_.empty(); }
  /// The peer would take an offered message in, but for its limit.
  bool is_held_back() const { return awaits_acceptance() && ring_.peer_says(kOfferLacksRoom); }
  void clear();

 private:
  struct Outgoing {
    PendingMessages::Handle send;
    uint64_t id;
    uint64_t sent = 0;

    const Call& call() const { return (*send)->call; }
  };

  bool goes_at_once(uint64_t bytes) const {
    return bytes <= ring_.most_payload() && !ring_.peer_says(kSendOffersOnly);
  }
  bool offer(const Outgoing& message);
  void stream();
  void stage_part(MessageFrame::Kind kind, int cell, Outgoing& message);
  bool send_part(Outgoing& message);

  MessageRing& ring_;
  MessageCells& cells_;
  PendingMessages& pending_;
  bool shows_buffers_;
  uint64_t last_id_ = 0;
  // The stages of a send. A small one goes straight from the first to the last.
  std::list<Outgoing> unsent_;
  std::unordered_map<uint64_t, Outgoing> offered_;  // by id
  std::list<Outgoing> streaming_;
  std::list<Outgoing> flushing_;
};

}  // namespace tutti
