// All communicators of two processes share their TCP connections. Each has flows of its own on
// them, which behave as private connections would.
//
// A flow's bytes travel in frames. Whoever reads the socket sets aside the frames of other
// flows, so a communicator that does not read holds up no other. A sender may be only so far
// ahead of its reader, which bounds what is set aside.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>

#include "base/types.hpp"
#include "base/wire.hpp"
#include "bootstrap/handshake.hpp"

namespace tutti {

/// One end of a connection. A process holds both if its ranks count as different hosts.
struct ConnectionId {
  handshake::Proof name;  ///< both ends learn it in the handshake, and no other connection has it
  bool is_outgoing;

  auto operator<=>(const ConnectionId&) const = default;
};

/// What the two ends say about a flow. It always travels on the control connection: on a data
/// connection it could lie unread when a process exits, and Linux would then drop the data that
/// the process had yet to deliver.
struct FlowNotice {
  enum class Kind : uint32_t {
    open,
    accept,
    refuse,
    credit,  ///< the reader has taken `bytes` in all
    close,   ///< the sender has sent `bytes` in all
  };

  Kind kind;
  uint32_t flow;
  handshake::Proof connection;  ///< the name of the one that carries the flow
  uint64_t bytes = 0;
  // These are for opening.
  std::array<uint8_t, 16> communicator = {};
  Introduction introduction = {};
  uint32_t padding = 0;
  handshake::Proof proof = {};
};

/// Any thread may call, but one flow has one user at a time.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  enum class Kind : uint32_t {
    control,    ///< short messages; only the network thread reads it
    channels,   ///< the network thread reads it, and so do drivers that wait
    transfers,  ///< only drivers read it, so its traffic wakes no other thread
  };

  struct FrameHeader {
    uint32_t flow;  ///< 0 for a FlowNotice
    uint32_t bytes;
  };

  /// A megabyte of data fits in one frame, with what its sender puts before it.
  static constexpr size_t kMostFrameBytes = kMiB + 4 * kKiB;
  /// How far a flow's sender may be ahead of its reader.
  static constexpr size_t kWindowBytes = 16 * kMiB;

  /// `rouse` makes the network thread call watch() again.
  Connection(std::unique_ptr<Wire> socket, Kind kind, const ConnectionId& id,
             std::function<void()> rouse);

  Kind kind() const { return kind_; }
  const ConnectionId& id() const { return id_; }
  /// The socket has ended, or the peer has broken the protocol.
  bool is_over() const { return over_.load(); }

  /// The end that made the connection numbers its flows.
  uint32_t new_flow_number() { return ++last_flow_; }
  /// The flow's notices go over `control`, which may be this connection. Null if the number is
  /// taken.
  std::unique_ptr<Wire> open(uint32_t number, std::shared_ptr<Connection> control);
  void post(const FlowNotice& notice);

  // For the network thread.
  void watch(std::vector<pollfd>& fds);
  /// Sends what is waiting, and hands what has arrived to its flows.
  void advance();
  std::optional<FlowNotice> next_notice() const;
  void drop_notice();
  /// Takes a credit or a close that came over `control`.
  void apply(const FlowNotice& notice, const Connection& control);
  bool has_unsent() const;
  /// Between these two, what this thread sends is gathered for one system call.
  void begin_batch();
  void end_batch();

 private:
  class Flow;
  class Destination;

  static constexpr size_t kBufferBytes = 64 * kKiB;

  // These need the lock.
  void append(uint32_t flow, std::span<const iovec> parts, size_t bytes);
  void flush(const Flow* caller);
  bool send_backlog();
  bool send_frame(Flow& flow);
  void withdraw(Flow& flow);
  void read(Flow* reader, Destination& destination);
  void read_socket(Flow* reader, Destination& destination);
  bool read_on_a_guess(Flow& reader, Destination& destination);
  bool parse(Flow* reader, Destination& destination);
  bool begin_frame();
  Flow* find(uint32_t number) const;
  bool is_broken() const { return over_.load() || socket_->broken(); }
  void end();

  const std::unique_ptr<Wire> socket_;
  const Kind kind_;
  const ConnectionId id_;
  const std::function<void()> rouse_;
  uint32_t last_flow_ = 0;
  std::atomic<bool> over_{false};

  mutable std::mutex mutex_;
  std::unordered_map<uint32_t, Flow*> flows_;

  std::string backlog_;  // bytes that no flow's buffer holds; they go out first
  size_t backlog_sent_ = 0;
  std::vector<Flow*> senders_;  // each has one frame waiting, and they go out in this order
  uint64_t written_ = 0;
  bool socket_holds_output_ = false;
  bool polled_for_room_ = false;
  std::thread::id batching_;

  const std::unique_ptr<std::byte[]> buffer_;
  size_t start_ = 0;
  size_t end_ = 0;
  FrameHeader frame_{};  // `bytes` counts those that are still to come
  uint64_t frames_read_ = 0;
  std::deque<FlowNotice> notices_;
};

}  // namespace tutti
