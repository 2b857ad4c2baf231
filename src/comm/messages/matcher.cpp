#include "comm/messages/matcher.hpp"

#include <algorithm>
#include <bit>

#include "base/backoff.hpp"

namespace tutti {
namespace {

// What an unclaimed message costs beside its bytes, so that empty ones count too.
constexpr size_t kBookkeepingBytes = 512;

// A peer that sends without pause must not keep the driver from all else.
constexpr int kFramesInOneTurn = 64;
constexpr size_t kBytesInOneTurn = 256 * kKiB;

// An answer takes longer to come than a peer that is on time for a collective.
constexpr unsigned kReceiveSpins = 4 * kShortWaitSpins;

bool fits(const Call& receive, int dtype, uint64_t bytes) {
  return dtype == receive.dtype && bytes <= receive.launch.bytes;
}

void fill_envelope(const Call& receive, int source, int tag, uint64_t bytes) {
  if (receive.envelope != nullptr) {
    *receive.envelope = {source, tag, bytes / kDtypes[receive.dtype].size};
  }
}

bool is_sound_eager(const MessageFrame& frame, const MessageRing& ring) {
  return frame.kind == MessageFrame::Kind::eager && frame.payload_bytes == frame.bytes &&
         frame.bytes <= ring.most_payload() && frame.tag >= 0;
}

}  // namespace

Matcher::Peer::Peer(Matcher& matcher, int rank)
    : ring(matcher.fabric_, rank, matcher.staging_),
      sender(ring, matcher.cells_, matcher.pending_, matcher.single_copy_ != false),
      receiver(ring, matcher.host_, matcher.single_copy_) {}

Matcher::Matcher(Fabric& fabric, const Settings& settings, PendingMessages::Finish finish)
    : fabric_(fabric),
      host_(fabric.host()),
      window_(host_.window(host_.rank())),
      buffer_limit_(settings.message_buffer_bytes),
      staging_(settings.staging),
      single_copy_(settings.single_copy),
      pending_(std::move(finish)),
      cells_(host_),
      peers_(fabric.size()) {}

Matcher::Peer& Matcher::peer(int rank) {
  if (!peers_[rank]) {
    auto made = std::make_unique<Peer>(*this, rank);
    known_peers_.push_back(made.get());
    peers_[rank] = std::move(made);
  }
  return *peers_[rank];
}

bool Matcher::try_receive(const Call& call, MessageRing& ring) {
  if (unexpected_.oldest({call.peer, call.tag})) return false;  // that one came first
  unsigned spins = host_.oversubscribed() ? 0 : kReceiveSpins;
  const auto await_fewer_than = [&](uint64_t missing) {
    for (; ring.missing_bytes() >= missing; --spins, relax()) {
      if (spins == 0) return false;
    }
    return true;
  };
  if (!await_fewer_than(ring.most_payload() + 1)) return false;
  const MessageFrame frame = ring.frame();
  if (!is_sound_eager(frame, ring) || (call.tag != frame.tag && call.tag != TUTTI_ANY_TAG) ||
      !fits(call, frame.dtype, frame.bytes)) {
    return false;
  }
  // If the sender stalls half-way, the frame stays in the ring, and the queue reads it afresh.
  for (uint64_t copied = 0; copied != frame.bytes;) {
    if (!await_fewer_than(frame.bytes - copied)) return false;
    const uint64_t begin =
        std::exchange(copied, frame.bytes - std::min(frame.bytes, ring.missing_bytes()));
    if (copied < begin) return false;
    ring.read_payload(frame, call.launch.output.data(), begin, copied);
  }
  fill_envelope(call, call.peer, frame.tag, frame.bytes);
  ring.pop(frame);
  if (ring.owes_room()) ring.acknowledge();
  return true;
}

void Matcher::post(Operation& operation) {
  const auto handle = pending_.add(operation);
  const Call& call = operation.call;
  if (call.kind == TUTTI_SEND) return peer(call.peer).sender.post(handle);
  const std::optional<MessageHandle> message = unexpected_.oldest({call.peer, call.tag});
  if (!message) return posted_.add({call.peer, call.tag}, handle);
  const int source = (*message)->arrival.source;
  unexpected_.remove(source, (*message)->tag, (*message)->places);
  claim(*message, handle, false);
}

void Matcher::meet_new_senders() {
  for (int first = 0; first < fabric_.size(); first += 64) {
    uint64_t& known = known_senders_[first / 64];
    const uint64_t all = window_.senders[first / 64].load(std::memory_order_relaxed);
    for (uint64_t fresh = all & ~known; fresh != 0; fresh &= fresh - 1) {
      const int rank = first + std::countr_zero(fresh);
      if (rank < fabric_.size()) peer(rank);
    }
    known = all;
  }
}

bool Matcher::advance() {
  meet_new_senders();
  bool moved = false;
  for (Peer* known : known_peers_) {
    // Offers go out before any copying, so that the peer can work meanwhile.
    moved |= known->sender.advance();
    size_t bytes = 0;
    for (int frames = 0; frames < kFramesInOneTurn && known->ring.has_frame(); ++frames) {
      moved = true;
      const MessageFrame frame = take_frame(*known);
      bytes += frame.is_part() ? frame.bytes : 0;
      // Our own parts go out between those that come in.
      if (bytes >= kBytesInOneTurn || known->sender.is_streaming()) break;
    }
    moved |= known->receiver.advance();
  }
  // A driver calls this after all else that writes to a ring, and before it sleeps.
  for (Peer* known : known_peers_) known->ring.wake_peer();
  return moved;
}

void Matcher::take_leftovers() {
  meet_new_senders();
  for (Peer* known : known_peers_) {
    size_t most_frames = host_.layout().ring_bytes() / kCacheLine;
    while (most_frames-- != 0 && known->ring.has_frame()) take_frame(*known);
  }
}

MessageFrame Matcher::take_frame(Peer& from) {
  MessageRing& ring = from.ring;
  const MessageFrame frame = ring.frame();
  const auto take = [&] {
    if (frame.is_part()) return from.receiver.take_part(frame);
    return frame.is_reply() ? from.sender.take_reply(frame) : take_message(from, frame);
  };
  if (frame.payload_bytes > ring.most_payload() || !take()) fail_garbled(ring.peer());
  ring.pop(frame);
  // A part's sender waits for its cell, and over the network it counts the frames in flight.
  if (frame.is_part() || ring.owes_room() || (!ring.is_local() && !ring.has_frame())) {
    ring.acknowledge();
  }
  return frame;
}

bool Matcher::take_message(Peer& from, const MessageFrame& frame) {
  MessageRing& ring = from.ring;
  const bool eager = is_sound_eager(frame, ring);
  const bool is_readable =
      !eager && frame.payload_bytes == sizeof(MessageSource) && ring.is_local();
  const bool is_offer = frame.kind == MessageFrame::Kind::offer && frame.tag >= 0 &&
                        (is_readable || frame.payload_bytes == 0);
  if (!(eager || is_offer) || frame.dtype >= kDtypes.size()) return false;
  const auto dtype = static_cast<tutti_dtype>(frame.dtype);
  const int source = ring.peer();
  const std::optional<PendingMessages::Handle> receive = posted_.take(source, frame.tag);

  if (eager && receive) {
    Operation& operation = ***receive;
    check_fit(operation.call, source, frame.tag, dtype, frame.bytes);
    ring.read_payload(frame, operation.call.launch.output.data());
    fill_envelope(operation.call, source, frame.tag, frame.bytes);
    operation.source = source;
    pending_.finish(*receive);
    return true;
  }

  std::list<Message>& list = eager ? accepted_ : offers_;
  const auto message = list.insert(list.end(), {frame.tag, dtype, {source, frame.id, frame.bytes}});
  if (is_readable) {
    MessageSource& place = message->arrival.readable_at.emplace();
    ring.read_payload(frame, reinterpret_cast<std::byte*>(&place));
  }
  if (receive) {
    claim(message, *receive, true);
    return true;
  }
  message->places = unexpected_.add(source, frame.tag, message);
  if (eager) {
    hold(*message);
    ring.read_payload(frame, message->buffer.get());
    message->stage = Message::Stage::whole;
    if (held_bytes_ > buffer_limit_) {
      under_pressure_ = true;
      ring.say(kSendOffersOnly, true);
    }
  } else if (frame.bytes <= ring.most_payload()) {
    take_in(message, true);  // it would have come at once, had its sender known of the room
  }
  return true;
}

void Matcher::check_fit(const Call& receive, int source, int tag, tutti_dtype dtype,
                        uint64_t bytes) const {
  if (fits(receive, dtype, bytes)) return;
  throw Error(TUTTI_ERROR_MISMATCH,
              fmt::format("rank {} sent {} {} with tag {}, but rank {} receives at most {} {}. "
                          "Make the send and the receive agree.",
                          source, bytes / kDtypes[dtype].size, name_of(dtype), tag, host_.rank(),
                          receive.count, name_of(receive.dtype)),
              source);
}

void Matcher::claim(MessageHandle message, PendingMessages::Handle receive, bool at_once) {
  Operation& operation = **receive;
  Arrival& arrival = message->arrival;
  check_fit(operation.call, arrival.source, message->tag, message->dtype, arrival.bytes);
  message->receive = receive;
  arrival.receive = &operation;
  operation.source = arrival.source;
  if (message->stage == Message::Stage::whole) return deliver(message);
  if (message->stage == Message::Stage::offered) {
    return accept(message, operation.call.launch.output.data(), at_once);
  }
  // The rest can go straight to its place, except over the network, where it may be under way.
  if (!host_.has(arrival.source)) return;
  std::copy_n(message->buffer.get(), arrival.received, operation.call.launch.output.data());
  arrival.destination = operation.call.launch.output.data();
  release(*message);
}

void Matcher::accept(MessageHandle message, std::byte* destination, bool at_once) {
  accepted_.splice(accepted_.end(), offers_, message);
  message->stage = Message::Stage::arriving;
  message->arrival.destination = destination;
  message->arrival.on_whole = [this, message] {
    message->stage = Message::Stage::whole;
    if (message->receive) deliver(message);
  };
  Peer& from = *peers_[message->arrival.source];
  from.ring.say(kOfferLacksRoom, false);  // it is said again if another offer still does
  from.receiver.accept(message->arrival, at_once);
}

bool Matcher::take_in(MessageHandle message, bool at_once) {
  const size_t room = buffer_limit_ - std::min(buffer_limit_, held_bytes_ + kBookkeepingBytes);
  if (room == 0 || message->arrival.bytes > room) return false;
  if (!if_memory_allows([&] { hold(*message); })) return false;  // it waits for its receive instead
  accept(message, message->buffer.get(), at_once);
  return true;
}

bool Matcher::take_in_offers() {
  bool any = false;
  for (auto next = offers_.begin(); next != offers_.end();) any |= take_in(next++, false);
  for (const Message& message : offers_)
    peers_[message.arrival.source]->ring.say(kOfferLacksRoom, true);
  return any;
}

void Matcher::deliver(MessageHandle message) {
  const PendingMessages::Handle receive = message->receive.value();
  const Call& call = (*receive)->call;
  const Arrival& arrival = message->arrival;
  if (message->buffer) {
    std::copy_n(message->buffer.get(), arrival.bytes, call.launch.output.data());
    release(*message);
  }
  fill_envelope(call, arrival.source, message->tag, arrival.bytes);
  accepted_.erase(message);
  pending_.finish(receive);
}

void Matcher::hold(Message& message) {
  message.buffer = std::make_unique_for_overwrite<std::byte[]>(message.arrival.bytes);
  held_bytes_ += message.arrival.bytes + kBookkeepingBytes;
}

void Matcher::release(Message& message) {
  message.buffer.reset();
  held_bytes_ -= message.arrival.bytes + kBookkeepingBytes;
  // Senders are let go well below the limit, so that they are not stopped again at once.
  if (!under_pressure_ || held_bytes_ > buffer_limit_ / 2) return;
  under_pressure_ = false;
  for (Peer* known : known_peers_) known->ring.say(kSendOffersOnly, false);
}

bool Matcher::awaits_acceptance() const {
  return std::ranges::any_of(known_peers_,
                             [](const Peer* known) { return known->sender.awaits_acceptance(); });
}

bool Matcher::is_held_back(const Operation& operation) const {
  return operation.call.kind == TUTTI_SEND && peers_[operation.call.peer] &&
         peers_[operation.call.peer]->sender.is_held_back();
}

void Matcher::clear() {
  // Paired with the look in MessageReceiver::read_part(), and before our caller gets any buffer
  // back.
  window_.sends_withdrawn.store(true);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (Peer* known : known_peers_) {
    known->sender.clear();
    known->receiver.clear();
  }
  pending_.clear();
  posted_.clear();
  unexpected_.clear();
  offers_.clear();
  accepted_.clear();
  held_bytes_ = 0;
}

}  // namespace tutti
