#pragma once

#include "base/wire.hpp"

namespace tutti {

/// A socket's bytes, as they are.
class SocketWire final : public Wire {
 public:
  explicit SocketWire(StreamSocket socket) : socket_(std::move(socket)) {}

  size_t send(std::span<const iovec> parts) override { return socket_.send(parts); }
  size_t receive(std::span<const iovec> parts) override { return socket_.receive(parts); }
  bool ended() const override { return socket_.ended(); }
  bool broken() const override { return socket_.broken(); }
  bool lost() const override { return socket_.is_lost(); }
  size_t unconfirmed() const override { return socket_.unconfirmed(); }
  bool watch(short events, std::vector<pollfd>& fds) override {
    fds.push_back({socket_.fd(), events});
    return true;
  }

 private:
  StreamSocket socket_;
};

}  // namespace tutti
