#pragma once

#include <cstring>
#include <optional>
#include <utility>

#include "kernels/copy_tuner.hpp"
#include "kernels/prefetch.hpp"
#include "transport/fabric.hpp"

namespace tutti {

/// One step of a message. In a ring it follows a stamp, and its payload follows it.
struct MessageFrame {
  enum class Kind : uint8_t {
    // From the sender.
    eager,      ///< a whole message, as the payload
    offer,      ///< announces one of `bytes`; a payload says where the receiver can read it
    data,       ///< the next part, as the payload
    staged,     ///< the next `bytes` lie in the sender's cell number `tag`
    early,      ///< the same before any reply; dropped unless that is `go_on`
    delivered,  ///< the next `bytes` have gone from buffer to buffer, over the network
    // From the receiver.
    accept,  ///< asks for the message from `bytes` on
    go_on,   ///< accepts it, with its early parts
    taken,   ///< it has read the first `bytes` itself
  };

  Kind kind;
  uint8_t dtype;
  uint16_t payload_bytes;
  int tag;
  uint64_t id;
  uint64_t bytes;

  bool is_part() const { return kind >= Kind::data && kind <= Kind::delivered; }
  bool is_reply() const { return kind >= Kind::accept && kind <= Kind::taken; }
};

/// The payload of an offer within a host.
struct MessageSource {
  uint64_t address;
  uint64_t is_shared;  ///< it came from tutti_alloc
};

/// What a receiver says of its memory for unreceived messages.
enum Pressure : uint64_t {
  kSendOffersOnly = 1,  ///< it is full, so even small messages must stay with their sender
  kOfferLacksRoom = 2,  ///< an offered message does not fit, and must wait for its receive
};

/// The key under which a receiver opens its buffer to the sender of a large message.
inline uint64_t region_of_message(uint64_t id) { return RemoteAddress::kFirstKey + id; }

[[noreturn]] void fail_garbled(int peer);

/// The two rings of frames between this rank and one peer. Each lies in its reader's window.
///
/// A frame starts on a cache line, with a stamp that is stored last. The reader polls the stamp, so
/// a small message crosses between cores as one line.
class MessageRing {
 public:
  static constexpr size_t kHeadBytes = sizeof(uint64_t) + sizeof(MessageFrame);

  MessageRing(Fabric& fabric, int peer, std::optional<CopyMethod> staging);

  /// A short payload shares the stamp's line. A long one is copied faster from the start of a line.
  static size_t payload_offset(size_t payload_bytes) {
    return payload_bytes < CopyTuner::kLeastBytes ? kHeadBytes : kCacheLine;
  }
  static size_t length_of(size_t payload_bytes) {
    return round_up(payload_offset(payload_bytes) + payload_bytes, kCacheLine);
  }
  /// The stamp of the frame that starts at `position`. An old payload may lie in its place, but
  /// with the communicator's random key that passes for a stamp only as two digests collide.
  uint64_t stamp_of(uint64_t position, uint64_t missing_bytes = 0) const {
    return (position + missing_bytes) ^ key_;
  }
  /// The most in one frame, and so in an eager message.
  size_t most_payload() const { return most_payload_; }
  int peer() const { return peer_; }
  bool is_local() const { return far_window_ != nullptr; }
  Channel& channel() const { return channel_; }

  /// Wakes the peer if it sleeps, and may have missed a frame or an acknowledgement. That takes a
  /// fence, so it is left until this rank has nothing more to write.
  void wake_peer() {
    if (std::exchange(owes_wake_up_, false)) host_.wake(peer_);
  }

  // Writing.

  bool has_room(size_t payload_bytes) {
    return is_acknowledged(std::max(written_ + length_of(payload_bytes), ring_bytes_) -
                           ring_bytes_);
  }
  /// False if there is no room. A long payload must stay as it is until the channel is idle.
  bool write(const MessageFrame& frame, const void* payload = nullptr);
  /// Copies into memory that the peer will read.
  void stage(std::byte* to, const std::byte* from, size_t bytes) { staging_.copy(to, from, bytes); }
  uint64_t written() const { return written_; }
  /// Whether the peer has finished with all before `position`. Its word is read only if need be,
  /// since that takes the line from a peer that is about to write it again.
  bool is_acknowledged(uint64_t position) {
    if (position > acknowledged_) acknowledged_ = peers_word() & ~(kCacheLine - 1);
    return position <= acknowledged_;
  }
  bool peer_says(Pressure pressure) const { return (peers_word() & pressure) != 0; }

  // Reading.

  /// How many bytes at the end of the next frame's payload are still being written. If no frame has
  /// been begun, that is more than any payload.
  uint64_t missing_bytes() const {
    const auto* stamp = reinterpret_cast<const std::atomic<uint64_t>*>(near_ring_ + wrap(read_));
    // Acquire, paired with the store of the stamp: the frame and the rest of its payload are there.
    return (stamp->load(std::memory_order_acquire) ^ key_) - read_;
  }
  bool has_frame() const { return missing_bytes() == 0; }
  MessageFrame frame() const {
    MessageFrame next;
    std::memcpy(&next, near_ring_ + wrap(read_) + sizeof(uint64_t), sizeof next);
    return next;
  }
  /// Copies the frame's payload from `begin` up to `end`, to the same offsets in `to`.
  void read_payload(const MessageFrame& frame, std::byte* to, size_t begin, size_t end);
  void read_payload(const MessageFrame& frame, std::byte* to) {
    read_payload(frame, to, 0, frame.payload_bytes);
  }
  /// Copies out of memory that the peer has written.
  void fetch(std::byte* to, const std::byte* from, size_t bytes) {
    fetching_.copy(to, from, bytes);
  }
  void pop(const MessageFrame& frame) { read_ += length_of(frame.payload_bytes); }
  /// Gives the popped frames' room back to the peer.
  void acknowledge();
  /// A frame is about a quarter of the ring at most, so a peer that finds no room is owed more.
  bool owes_room() const { return read_ - freed_ >= ring_bytes_ / 8; }
  /// The peer hears of a change at once.
  void say(Pressure pressure, bool holds);
  bool says(Pressure pressure) const { return (pressure_ & pressure) != 0; }

 private:
  size_t wrap(uint64_t position) const { return position & (ring_bytes_ - 1); }
  // Acquire, paired with acknowledge(): the peer has finished reading what we now overwrite.
  uint64_t peers_word() const { return from_peer_.load(std::memory_order_acquire); }
  void signal(size_t offset, uint64_t value);
  void put_payload(const MessageFrame& frame, const std::byte* payload, size_t begin, size_t end);
  void put(size_t at, const std::byte* data, size_t bytes);

  Host& host_;
  Channel& channel_;
  int rank_;
  int peer_;
  size_t ring_bytes_;  // a power of two
  size_t most_payload_;
  uint64_t key_;
  std::byte* far_window_;  // null on another host
  size_t far_offset_;      // of the ring that we write, in the peer's window
  const std::byte* near_ring_;
  const std::atomic<uint64_t>& from_peer_;

  uint64_t written_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t read_ = 0;
  uint64_t freed_ = 0;
  uint64_t pressure_ = 0;
  bool owes_wake_up_ = false;
  CopyTuner staging_;
  CopyTuner fetching_{CopyTuner::kForReading};
};

}  // namespace tutti
