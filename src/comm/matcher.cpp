#include "comm/matcher.hpp"

#include <algorithm>
#include <cstring>

#include "base/backoff.hpp"
#include "kernels/prefetch.hpp"

namespace tutti {

// Frames start on cache lines, so a frame's own fields never wrap round the ring.
struct Matcher::Frame {
  enum class Kind : uint16_t { eager, offer, accept, data, delivered };

  Kind kind;
  uint16_t dtype;
  int tag;
  uint64_t id;
  uint64_t message_bytes;  // or those delivered
  uint64_t payload_bytes;

  size_t length() const { return round_up(sizeof(Frame) + payload_bytes, kCacheLine); }
};

namespace {

// What an unclaimed message costs beside its bytes, so that empty ones count too.
constexpr size_t kBookkeepingBytes = 128;

// Of a message that goes past the ring. A small one that comes later waits for those in flight.
constexpr size_t kExpressBytes = kMiB;
constexpr size_t kExpressFramesInFlight = 4;

bool matches(const Call& receive, int source, int tag) {
  return (receive.peer == TUTTI_ANY_SOURCE || receive.peer == source) &&
         (receive.tag == TUTTI_ANY_TAG || receive.tag == tag);
}

// Matches are mostly with the oldest entry, so stopping at the first keeps long queues cheap.
template <class T>
void remove_first(std::list<T>& list, const auto& is_it) {
  list.erase(std::ranges::find_if(list, is_it));
}

}  // namespace

Matcher::Matcher(Fabric& fabric, size_t buffer_limit, Finish finish)
    : fabric_(fabric),
      host_(fabric.host()),
      window_(host_.window(host_.rank())),
      ring_bytes_(host_.layout().ring_bytes()),
      payload_bytes_(std::min(32 * kKiB, ring_bytes_ / 4)),
      buffer_limit_(buffer_limit),
      finish_(std::move(finish)),
      links_(fabric.size()) {}

bool Matcher::try_send(const Call& call) {
  const uint64_t bytes = call.launch.bytes;
  const Frame frame{
      Frame::Kind::eager, static_cast<uint16_t>(call.dtype), call.tag, 0, bytes, bytes};
  return bytes <= payload_bytes_ && write_frame(call.peer, frame, call.launch.input.data());
}

bool Matcher::try_receive(const Call& call) {
  if (!incoming_.empty()) return false;  // those came first
  const int peer = call.peer;
  Link& link = links_[peer];
  const std::byte* next = ring_from(peer) + in_ring(link.consumed);
  // Acquire, as in drain().
  for (unsigned spins = host_.crowded() ? 0 : kPatientSpins;
       window_.mailboxes[peer].written.load(std::memory_order_acquire) == link.consumed; --spins) {
    if (spins == 0) return false;
    __builtin_prefetch(next);  // so that it crosses between the cores beside the signal
    relax();
  }
  Frame frame{};
  std::memcpy(&frame, next, sizeof frame);
  if (frame.kind != Frame::Kind::eager || !makes_sense(peer, frame) ||
      !matches(call, peer, frame.tag) || frame.dtype != call.dtype ||
      frame.message_bytes > call.launch.bytes) {
    return false;
  }
  read_ring(peer, link.consumed + sizeof frame, call.launch.output.data(), frame.payload_bytes);
  if (call.envelope != nullptr) {
    *call.envelope = {peer, frame.tag, frame.message_bytes / kDtypes[call.dtype].size};
  }
  link.consumed += frame.length();
  // A frame is about a quarter of the ring at most, so a sender that finds no room has more than
  // this in flight.
  if (link.consumed - link.freed >= ring_bytes_ / 8) free_ring(peer);
  return true;
}

void Matcher::post(Operation& operation) {
  pending_.push_back(&operation);
  const Call& call = operation.call;
  if (call.kind == TUTTI_SEND) {
    Link& link = links_[call.peer];
    link.outbox.push_back({&operation, ++link.last_id});
    return;
  }
  const auto message = std::ranges::find_if(incoming_, [&](const Incoming& m) {
    return m.receive == nullptr && matches(call, m.source, m.tag);
  });
  if (message == incoming_.end()) {
    receives_.push_back(&operation);
    return;
  }
  claim(*message, operation);
  if (!message->accepted) accept(*message);
  deliver_if_whole(*message);
}

bool Matcher::advance() {
  bool progressed = false;
  for (int peer = 0; peer < fabric_.size(); ++peer) {
    const Link& link = links_[peer];
    if (window_.mailboxes[peer].written.load(std::memory_order_relaxed) != link.consumed) {
      progressed |= drain(peer);
    }
    if (!link.outbox.empty() || !link.streaming.empty() || !link.flushing.empty()) {
      progressed |= transmit(peer);
    }
  }
  return progressed;
}

bool Matcher::write_frame(int peer, const Frame& frame, const std::byte* payload) {
  Link& link = links_[peer];
  // Acquire, paired with the peer's signal: it has finished reading what we now overwrite.
  const uint64_t consumed = window_.mailboxes[peer].consumed.load(std::memory_order_acquire);
  if (link.written + frame.length() - consumed > ring_bytes_) return false;

  Channel& channel = fabric_.channel(peer);
  const size_t ring = host_.layout().ring_offset(host_.rank());
  const size_t at = in_ring(link.written);
  const size_t before_wrap = std::min(frame.payload_bytes, ring_bytes_ - at - sizeof frame);
  channel.write(ring + at, reinterpret_cast<const std::byte*>(&frame), sizeof frame);
  channel.write(ring + at + sizeof frame, payload, before_wrap);
  if (before_wrap != frame.payload_bytes) {
    channel.write(ring, payload + before_wrap, frame.payload_bytes - before_wrap);
  }
  link.written += frame.length();
  channel.signal(mailbox_offset(host_.rank()) + offsetof(Mailbox, written), link.written);
  return true;
}

bool Matcher::stream(int peer, Outgoing& next) {
  const Link& link = links_[peer];
  const std::span<const std::byte> rest = next.send->call.launch.input.subspan(next.sent);
  Express* express = fabric_.channel(peer).express();
  const size_t bytes = std::min(rest.size(), express != nullptr ? kExpressBytes : payload_bytes_);
  if (express == nullptr) {
    if (!write_frame(peer, {.kind = Frame::Kind::data, .id = next.id, .payload_bytes = bytes},
                     rest.data()))
      return false;
  } else {
    // The frame must fit once the bytes have gone; and sends finish only when the channel is idle.
    const uint64_t in_flight = link.written - window_.mailboxes[peer].consumed.load();
    if (in_flight >= kExpressFramesInFlight * kCacheLine || !link.flushing.empty()) return false;
    express->deliver(next.id, next.sent, rest.data(), bytes);
    write_frame(peer, {.kind = Frame::Kind::delivered, .id = next.id, .message_bytes = bytes},
                nullptr);
  }
  next.sent += bytes;
  return true;
}

bool Matcher::transmit(int peer) {
  Link& link = links_[peer];
  const uint64_t before = link.written;
  for (; !link.outbox.empty(); link.outbox.pop_front()) {
    const Outgoing& next = link.outbox.front();
    if (next.send == nullptr) {
      if (write_frame(peer, {.kind = Frame::Kind::accept, .id = next.id}, nullptr)) continue;
      break;
    }
    const Call& call = next.send->call;
    const uint64_t bytes = call.launch.bytes;
    const bool eager = bytes <= payload_bytes_;
    const Frame frame{eager ? Frame::Kind::eager : Frame::Kind::offer,
                      static_cast<uint16_t>(call.dtype),
                      call.tag,
                      next.id,
                      bytes,
                      eager ? bytes : 0};
    if (!write_frame(peer, frame, call.launch.input.data())) break;
    if (eager) {
      link.flushing.push_back(next.send);
    } else {
      link.offered[next.id] = next.send;
      ++unaccepted_;
    }
  }

  // A ringful at a time, from each stream in turn, so that nothing else starves.
  while (link.outbox.empty() && !link.streaming.empty() && link.written - before < ring_bytes_) {
    Outgoing& next = link.streaming.front();
    if (!stream(peer, next)) break;
    ++next.send->progress;
    if (next.sent == next.send->call.launch.bytes) {
      link.flushing.push_back(next.send);
      link.streaming.pop_front();
    } else {
      link.streaming.splice(link.streaming.end(), link.streaming, link.streaming.begin());
    }
  }

  if (link.flushing.empty() || !fabric_.channel(peer).idle()) return link.written != before;
  for (Operation* send : link.flushing) finish(*send);
  link.flushing.clear();
  return true;
}

const std::byte* Matcher::ring_from(int peer) const {
  return reinterpret_cast<const std::byte*>(&window_) + host_.layout().ring_offset(peer);
}

void Matcher::free_ring(int peer) {
  Link& link = links_[peer];
  link.freed = link.consumed;
  fabric_.channel(peer).signal(mailbox_offset(host_.rank()) + offsetof(Mailbox, consumed),
                               link.freed);
}

void Matcher::read_ring(int peer, uint64_t at, std::byte* to, size_t bytes) const {
  const std::byte* ring = ring_from(peer);
  const size_t start = in_ring(at);
  const size_t before_wrap = std::min(bytes, ring_bytes_ - start);
  if (before_wrap != 0) copy_ahead(to, ring + start, before_wrap);
  if (before_wrap != bytes) copy_ahead(to + before_wrap, ring, bytes - before_wrap);
}

bool Matcher::drain(int peer) {
  Link& link = links_[peer];
  const uint64_t before = link.consumed;
  // Acquire, paired with the peer's signal: the frames up to here are whole.
  const uint64_t written = window_.mailboxes[peer].written.load(std::memory_order_acquire);
  while (link.consumed != written) {
    Frame frame{};
    read_ring(peer, link.consumed, reinterpret_cast<std::byte*>(&frame), sizeof frame);
    if (!makes_sense(peer, frame)) {
      throw Error(TUTTI_ERROR_INTERNAL, fmt::format("rank {} sent a garbled message.", peer), peer);
    }
    if (!take_frame(peer, frame, link.consumed + sizeof frame)) break;
    link.consumed += frame.length();
    free_ring(peer);
  }
  return link.consumed != before;
}

bool Matcher::makes_sense(int peer, const Frame& frame) const {
  const Link& link = links_[peer];
  if (frame.payload_bytes > payload_bytes_ || frame.dtype >= kDtypes.size()) return false;
  if (frame.kind == Frame::Kind::eager) return frame.payload_bytes == frame.message_bytes;
  if (frame.kind == Frame::Kind::offer) return frame.message_bytes != 0;
  if (frame.kind == Frame::Kind::accept) return link.offered.contains(frame.id);
  const auto message = link.arriving.find(frame.id);
  return frame.kind <= Frame::Kind::delivered && message != link.arriving.end() &&
         std::max(frame.payload_bytes, frame.message_bytes) <=
             message->second->bytes - message->second->received;
}

bool Matcher::take_frame(int peer, const Frame& frame, uint64_t payload_at) {
  Link& link = links_[peer];
  if (frame.kind == Frame::Kind::accept) {
    link.streaming.push_back({link.offered.extract(frame.id).mapped(), frame.id});
    --unaccepted_;
    return true;
  }

  Incoming* message = nullptr;
  if (frame.kind >= Frame::Kind::data) {
    message = link.arriving.at(frame.id);
  } else {
    const bool eager = frame.kind == Frame::Kind::eager;
    const auto receive = std::ranges::find_if(
        receives_, [&](const Operation* r) { return matches(r->call, peer, frame.tag); });
    if (receive == receives_.end() && eager && held_bytes_ > buffer_limit_) return false;
    message = &incoming_.emplace_back(Incoming{
        peer, frame.tag, static_cast<tutti_dtype>(frame.dtype), frame.id, frame.message_bytes});
    message->accepted = eager;
    if (receive != receives_.end()) {
      claim(*message, **receive);
      receives_.erase(receive);
      if (!eager) accept(*message);
    } else if (eager) {
      hold(*message);
    }
    if (!eager) return true;
  }

  Operation* receive = message->receive;
  read_ring(peer, payload_at, message->destination() + message->received, frame.payload_bytes);
  message->received +=
      frame.kind == Frame::Kind::delivered ? frame.message_bytes : frame.payload_bytes;
  if (message->received == message->bytes && link.arriving.erase(message->id) != 0) {
    if (Express* express = fabric_.channel(peer).express()) express->forget(message->id);
  }
  if (receive != nullptr) {
    ++receive->progress;
    deliver_if_whole(*message);
  }
  return true;
}

void Matcher::hold(Incoming& message) {
  message.buffer = std::make_unique_for_overwrite<std::byte[]>(message.bytes);
  held_bytes_ += message.bytes + kBookkeepingBytes;
}

void Matcher::claim(Incoming& message, Operation& receive) {
  const Call& call = receive.call;
  if (message.dtype != call.dtype || message.bytes > call.launch.bytes) {
    throw Error(TUTTI_ERROR_MISMATCH,
                fmt::format("rank {} sent {} {} with tag {}, but rank {} receives at most {} {}. "
                            "Make the send and the receive agree.",
                            message.source, message.bytes / kDtypes[message.dtype].size,
                            name_of(message.dtype), message.tag, host_.rank(), call.count,
                            name_of(call.dtype)),
                message.source);
  }
  message.receive = &receive;
  receive.source = message.source;
  // An express message cannot change its destination half-way.
  if (fabric_.channel(message.source).express() == nullptr) release(message);
}

void Matcher::release(Incoming& message) {
  if (!message.buffer) return;
  std::copy_n(message.buffer.get(), message.received, message.receive->call.launch.output.data());
  message.buffer.reset();
  held_bytes_ -= message.bytes + kBookkeepingBytes;
}

void Matcher::accept(Incoming& message) {
  Link& link = links_[message.source];
  message.accepted = true;
  link.arriving[message.id] = &message;
  if (Express* express = fabric_.channel(message.source).express())
    express->expect(message.id, {message.destination(), message.bytes});
  link.outbox.push_back({nullptr, message.id});
}

bool Matcher::take_in_offers() {
  bool any = false;
  for (Incoming& message : incoming_) {
    if (held_bytes_ > buffer_limit_) break;
    if (message.accepted) continue;
    hold(message);
    accept(message);
    any = true;
  }
  return any;
}

void Matcher::deliver_if_whole(Incoming& message) {
  if (message.received != message.bytes) return;
  release(message);
  Operation& receive = *message.receive;
  if (receive.call.envelope != nullptr) {
    *receive.call.envelope = {message.source, message.tag,
                              message.bytes / kDtypes[message.dtype].size};
  }
  remove_first(incoming_, [&](const Incoming& m) { return &m == &message; });
  finish(receive);
}

void Matcher::finish(Operation& operation) {
  remove_first(pending_, [&](const Operation* o) { return o == &operation; });
  finish_(operation);
}

void Matcher::clear() {
  for (Link& link : links_) link = {};
  pending_.clear();
  receives_.clear();
  incoming_.clear();
  held_bytes_ = unaccepted_ = 0;
}

}  // namespace tutti
