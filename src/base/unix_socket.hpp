// Non-blocking Unix sockets. Their names are in the abstract namespace, so they leave no file.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace tutti {

class AbstractName {
 public:
  explicit AbstractName(std::string_view name)
      : length_(offsetof(sockaddr_un, sun_path) + 1 +
                name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1)) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t length() const { return length_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t length_;
};

/// Whether this process's user holds the socket's other end.
bool is_same_user(int socket);

/// A connection that keeps message boundaries and carries descriptors.
class UnixSocket {
 public:
  /// The most descriptors in one message; the kernel's limit is 253.
  static constexpr size_t kMaxFiles = 128;

  enum class Received { message, nothing_yet, closed };

  UnixSocket() = default;
  explicit UnixSocket(Descriptor socket) : socket_(std::move(socket)) {}
  /// Empty if nobody listens there yet.
  static UnixSocket to(const std::string& name);

  explicit operator bool() const { return static_cast<bool>(socket_); }
  int fd() const { return socket_.get(); }
  bool is_same_user() const { return tutti::is_same_user(fd()); }

  /// False if the other end has gone.
  bool send(std::span<const std::byte> message, std::span<const int> files = {}) const;
  /// Appends the message's descriptors to `files`. A message of another length than `message`
  /// counts as a closed connection.
  Received receive(std::span<std::byte> message, std::vector<Descriptor>& files) const;

 private:
  Descriptor socket_;
};

class UnixListener {
 public:
  UnixListener() = default;
  UnixListener(UnixListener&&) = default;
  /// Refuses callers from now on, even if a child that is just being spawned has a copy.
  ~UnixListener();

  /// Empty if the name is taken.
  static UnixListener at(const std::string& name);

  explicit operator bool() const { return static_cast<bool>(socket_); }
  int fd() const { return socket_.get(); }
  /// Empty if nobody is waiting.
  UnixSocket accept() const;

 private:
  Descriptor socket_;
};

/// Wakes a sleeper by a random number. Unlike a futex it can be polled beside sockets, and unlike
/// an eventfd it costs the ringer no descriptor per sleeper.
class Doorbell {
 public:
  Doorbell();

  /// It is never 0.
  uint64_t id() const { return id_; }
  int fd() const { return socket_.get(); }
  /// Rings any doorbell on this host, this one included.
  void ring(uint64_t id) const;
  void silence() const;

 private:
  uint64_t id_ = 0;
  Descriptor socket_;
};

}  // namespace tutti
