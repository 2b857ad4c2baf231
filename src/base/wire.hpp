#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/stream_socket.hpp"

namespace tutti {

class Rma;

/// A reliable, ordered stream of bytes in both directions, which never blocks. One thread at a
/// time uses a wire, but different wires are used at once.
class Wire {
 public:
  static constexpr size_t kShortPart = 8192;
  static constexpr size_t kMostDepth = 4;

  /// Afterwards it touches no buffer that it was given. Bytes that send() has counted still arrive.
  virtual ~Wire() = default;

  // Each returns how many of the first bytes it has moved. No part is empty.

  /// It may go on reading the rest, on any thread, so those must stay as they are until they are
  /// counted or the wire is destroyed. The next call must offer them again.
  /// What it has counted arrives without any further call.
  virtual size_t send(std::span<const iovec> parts) = 0;
  /// If it returns 0 it may have begun to fill the parts, so the next call must offer the same.
  /// Whatever it returns, that holds for the rest of any part that is longer than kShortPart.
  virtual size_t receive(std::span<const iovec> parts) = 0;
  /// How many long parts it can have in flight in each direction, if it is offered that many.
  virtual size_t depth() const { return 1; }
  /// Null unless the transport has puts and gets of its own. It may get them once it has connected.
  virtual Rma* rma() { return nullptr; }

  // A wire that encrypts holds some bytes of its own, which no descriptor shows. Only a Connection
  // and a BootstrapSocket meet such a wire.

  /// Passes on counted bytes that it still holds. Until it returns true, they need another call.
  virtual bool flush() { return true; }
  /// As receive(), but only of what it has already taken from the system.
  virtual size_t receive_held(std::span<const iovec> /*parts*/) { return 0; }

  /// All that the other end sent has been received, and no more will come.
  virtual bool ended() const = 0;
  /// Nothing can be sent any more.
  virtual bool broken() const = 0;
  /// It ended because the network failed, and not because the other end closed.
  virtual bool lost() const { return false; }
  /// Bytes that would be lost if this machine went off the network now. Any thread may ask.
  virtual size_t unconfirmed() const { return 0; }

  /// Adds what to poll until receive() (POLLIN) or send() (POLLOUT) may get further. Returns false
  /// if it may already. What no descriptor shows is announced to the waker.
  virtual bool watch(short events, std::vector<pollfd>& fds) = 0;
  /// Any thread may call the waker, with locks held, until the wire is destroyed.
  virtual void set_waker(const std::function<void()>& /*waker*/) {}
};

}  // namespace tutti
