// Non-blocking byte streams: TCP, or Unix sockets with names in the abstract namespace.
#pragma once

#include <sys/uio.h>

#include <span>
#include <string>

#include "base/address.hpp"
#include "base/descriptor.hpp"

namespace tutti {

class StreamSocket {
 public:
  StreamSocket() = default;
  explicit StreamSocket(Descriptor socket) : socket_(std::move(socket)) {}

  /// These only start to connect. A failure shows as the stream's end.
  static StreamSocket dial(const SocketAddress& to, const IpAddress& from = {});
  static StreamSocket dial(const std::string& name);

  int fd() const { return socket_.get(); }
  /// Each returns how many bytes it moved, which may be none.
  size_t send(std::span<const iovec> parts);
  size_t receive(std::span<const iovec> parts);
  size_t send(std::span<const std::byte> bytes);
  size_t receive(std::span<std::byte> bytes);

  /// All that the other end sent has been received, and no more will come.
  bool ended() const { return ended_; }
  /// Nothing can be sent any more. What has arrived can still be received.
  bool broken() const { return ended_ || error_ != 0; }
  /// The errno that broke it; 0 if it was closed in good order.
  int error() const { return error_; }
  /// The network has failed, which says nothing of the other end.
  bool is_lost() const;

  /// Bytes that were sent, but that the other machine has yet to confirm. Any thread may ask.
  size_t unconfirmed() const;

  /// All zeros for a Unix socket.
  IpAddress local_address() const;
  IpAddress remote_address() const;
  /// A Unix socket whose other end is another user's.
  bool is_other_user() const;

 private:
  void connect(const sockaddr* address, socklen_t length);

  Descriptor socket_;
  int error_ = 0;
  bool ended_ = false;
};

class StreamListener {
 public:
  StreamListener() = default;
  StreamListener(StreamListener&&) = default;
  StreamListener& operator=(StreamListener&&) = default;
  /// Refuses callers from now on, even if a child that is just being spawned has a copy.
  ~StreamListener();

  /// Empty if the name or the port is taken. Port 0 is any free one, and the address "any" serves
  /// both IPv4 and IPv6.
  static StreamListener at(const SocketAddress& address);
  static StreamListener at(const std::string& name);

  explicit operator bool() const { return static_cast<bool>(socket_); }
  int fd() const { return socket_.get(); }
  uint16_t port() const;
  /// Empty if nobody is waiting.
  std::optional<StreamSocket> accept() const;

 private:
  static StreamListener listen(Descriptor socket, const sockaddr* address, socklen_t length,
                               const std::string& where);

  Descriptor socket_;
};

}  // namespace tutti
