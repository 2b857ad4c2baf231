#pragma once

#include <unordered_map>

#include "comm/calls/single_copy.hpp"
#include "comm/messages/pending.hpp"
#include "comm/messages/ring.hpp"

namespace tutti {

/// Where the bytes of one message go, and how many have come.
struct Arrival {
  int source;
  uint64_t id;
  uint64_t bytes;
  std::optional<MessageSource> readable_at;

  std::byte* destination = nullptr;  ///< set before it is accepted
  uint64_t received = 0;
  Operation* receive = nullptr;  ///< whose progress it is
  /// Called once all bytes are here, and the sender needs nothing more from us.
  std::function<void()> on_whole;
};

/// Brings one peer's offered messages in, once they have somewhere to go. It either asks the
/// sender to stream them, or reads them from the sender's buffer if that measures faster.
class MessageReceiver {
 public:
  /// `single_copy` forces the choice if it is set.
  MessageReceiver(MessageRing& ring, Host& host, std::optional<bool> single_copy)
      : ring_(ring), host_(host), single_copy_(single_copy) {}

  /// `at_once`: the offer is the latest frame, so no early part has been dropped.
  void accept(Arrival& arrival, bool at_once);
  /// Takes the ring's next frame, which is a part of a message. False if it makes no sense.
  bool take_part(const MessageFrame& frame);
  /// Says whether anything happened.
  bool advance();
  void clear();

 private:
  struct Transfer {
    Arrival* arrival;
    CopyRoute route;
    bool takes_early_parts = false;
    const std::byte* mapped = nullptr;  // the sender's buffer, if it came from tutti_alloc
    Contest* contest = nullptr;         // if this transfer is timed
    Time began;
  };

  const std::byte* map(const Arrival& arrival, uint64_t address);
  CopyRoute choose_route(Transfer& transfer);
  void copy_in(const Arrival& arrival, const std::byte* from, size_t bytes);
  bool read_part(Transfer& transfer);
  static void note_progress(Arrival& arrival, size_t bytes);
  void end(uint64_t id);

  MessageRing& ring_;
  Host& host_;
  std::optional<bool> single_copy_;
  bool can_map_ = true;
  std::array<RouteContests, 2> contests_;  // for ordinary buffers, and for shared ones

  std::unordered_map<uint64_t, Transfer> transfers_;  // by id
  std::list<Transfer*> reading_;
  std::list<MessageFrame> replies_;
};

}  // namespace tutti
