#pragma once

#include <optional>
#include <string_view>

#include "base/wire.hpp"

namespace tutti {

/// Whole messages over a wire, for set-up.
class BootstrapSocket {
 public:
  /// Ample for a few dozen bytes from each rank. A longer message ends the line.
  static constexpr size_t kMostBytes = 128 << 10;

  struct Message {
    uint32_t kind;
    std::string body;
  };

  explicit BootstrapSocket(std::unique_ptr<Wire> wire) : wire_(std::move(wire)) {}

  bool ended() const { return garbled_ || wire_->ended(); }
  /// As Wire's, for receive().
  bool watch(std::vector<pollfd>& fds) { return wire_->watch(POLLIN, fds); }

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

  std::unique_ptr<Wire> wire_;
  Head head_{};
  std::string body_;
  size_t received_ = 0;  // of the head and then the body
  bool garbled_ = false;
};

}  // namespace tutti
