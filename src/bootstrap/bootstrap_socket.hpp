#pragma once

#include <optional>
#include <string_view>

#include "base/stream_socket.hpp"

namespace tutti {

/// Whole messages over a stream, for set-up.
class BootstrapSocket {
 public:
  /// Ample for a few dozen bytes from each rank. A longer message ends the line.
  static constexpr size_t kMostBytes = 128 << 10;

  struct Message {
    uint32_t kind;
    std::string body;
  };

  explicit BootstrapSocket(StreamSocket socket) : socket_(std::move(socket)) {}

  const StreamSocket& socket() const { return socket_; }
  bool ended() const { return garbled_ || socket_.ended(); }

  /// Gives up in silence after the timeout, or if the other end has gone: its answer will be
  /// missed.
  void send(uint32_t kind, std::string_view body, double timeout);
  /// Does not wait.
  std::optional<Message> receive();

 private:
  struct Head {
    uint32_t kind;
    uint32_t bytes;
  };

  StreamSocket socket_;
  Head head_{};
  std::string body_;
  size_t received_ = 0;  // of the head and then the body
  bool garbled_ = false;
};

}  // namespace tutti
