#pragma once

#include <array>
#include <deque>

#include "base/types.hpp"
#include "base/wire.hpp"

namespace tutti {

/// It comes before its payload. The other fields mean what its kind says.
struct Frame {
  uint32_t kind;
  uint32_t bytes = 0;
  uint64_t target = 0;
  uint64_t value = 0;
  uint64_t extra = 0;
};

/// Frames in both directions over one wire. A closed link means a lost peer, so running out of
/// memory leaves it open and in step.
class Link {
 public:
  static constexpr size_t kMostPayload = 256 * kKiB;

  /// A frame that either method refuses closes the link.
  class Receiver {
   public:
    /// Where the payload goes, if not to the link's own buffer. Null refuses the frame.
    virtual std::optional<std::byte*> place_for(const Frame& /*frame*/) { return std::nullopt; }
    virtual bool take(const Frame& frame, std::span<std::byte> payload) = 0;

   protected:
    ~Receiver() = default;
  };

  /// Frames may be posted before there is a wire.
  void attach(std::unique_ptr<Wire> wire);
  /// Afterwards it touches no payload.
  void close();
  bool attached() const { return wire_ != nullptr; }
  bool closed() const { return closed_; }
  /// As Wire's.
  bool lost() const { return lost_; }
  size_t unconfirmed() const { return wire_ ? wire_->unconfirmed() : 0; }
  Rma* rma() { return wire_ ? wire_->rma() : nullptr; }
  /// Frames that are held do not count.
  bool has_unsent() const { return may_send() && !wire_->broken(); }

  /// Queues a frame. A payload longer than a cache line must stay as it is until it has been sent.
  void post(Frame frame, std::span<const std::byte> payload = {});
  void post_copy(Frame frame, std::string payload);
  /// Queues a frame that stays here, with all behind it, until it is released.
  void post_held(Frame frame);
  /// Releases the first frame that is held.
  void release();

  /// Each says whether any bytes moved.
  bool send();
  bool receive(Receiver& receiver);

  /// Whether send() or receive() may get further. If not, the wire's waker will say when they may.
  bool is_ready();

 private:
  struct Outgoing {
    std::array<std::byte, sizeof(Frame) + kCacheLine> head;  // with the payload, if that is short
    size_t head_bytes;
    std::span<const std::byte> payload;
    std::string owned;
    bool is_held = false;
  };

  bool may_send() const { return wire_ && !outbox_.empty() && !outbox_.front().is_held; }
  bool is_backed_up() const;
  bool begin_frame(Receiver& receiver);
  bool parse(Receiver& receiver);

  bool closed_ = false;
  bool lost_ = false;

  std::deque<Outgoing> outbox_;
  size_t sent_ = 0;         // of the first
  size_t owned_bytes_ = 0;  // in all

  std::vector<std::byte> buffer_;  // lets several short frames share a system call
  size_t start_ = 0;
  size_t end_ = 0;
  std::optional<Frame> frame_;
  std::span<std::byte> payload_;
  size_t received_ = 0;
  std::vector<std::byte> own_payload_;

  std::unique_ptr<Wire> wire_;  // it ends first, since it may be using the buffers above
};

}  // namespace tutti
