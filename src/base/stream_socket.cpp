#include "base/stream_socket.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/unix_socket.hpp"

namespace tutti {
namespace {

constexpr int kFlags = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

// Each is a refinement that some kernels lack, so a refusal is ignored.
void set_option(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

// A firewall forgets a connection that is idle for long. The probes give up no sooner than TCP
// does.
void tune(int fd) {
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 60);
  set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 15);
}

bool is_temporary(int error) { return error == EAGAIN || error == EINTR; }

const sockaddr* generic(const sockaddr_storage& address) {
  return reinterpret_cast<const sockaddr*>(&address);
}

SocketAddress address_by(int (*ask)(int, sockaddr*, socklen_t*), int fd) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  ask(fd, reinterpret_cast<sockaddr*>(&address), &length);
  return SocketAddress::from(*generic(address));
}

}  // namespace

void StreamSocket::connect(const sockaddr* address, socklen_t length) {
  if (::connect(fd(), address, length) == 0 || errno == EINPROGRESS) return;
  error_ = errno;
  ended_ = true;
}

StreamSocket StreamSocket::dial(const SocketAddress& to, const IpAddress& from) {
  sockaddr_storage address{};
  const socklen_t length = to.to(address);
  const int fd = socket(address.ss_family, kFlags, 0);
  StreamSocket stream;
  if (fd < 0 && errno == EAFNOSUPPORT) {
    stream.error_ = errno;
    stream.ended_ = true;
    return stream;
  }
  stream.socket_ = {fd, "open a socket"};
  tune(stream.fd());
  if (!from.is_any() && from.is_v4() == to.ip.is_v4() &&
      from.is_loopback() == to.ip.is_loopback()) {
    sockaddr_storage source{};
    const socklen_t source_length = SocketAddress{from}.to(source);
    set_option(stream.fd(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (bind(stream.fd(), generic(source), source_length) != 0) fail_errno("use TUTTI_INTERFACE");
  }
  stream.connect(generic(address), length);
  return stream;
}

StreamSocket StreamSocket::dial(const std::string& name) {
  StreamSocket stream({socket(AF_UNIX, kFlags, 0), "open a socket"});
  const AbstractName address(name);
  stream.connect(address.get(), address.length());
  return stream;
}

size_t StreamSocket::send(std::span<const iovec> parts) {
  if (broken()) return 0;
  const msghdr message{.msg_iov = const_cast<iovec*>(parts.data()), .msg_iovlen = parts.size()};
  const ssize_t sent = sendmsg(fd(), &message, MSG_NOSIGNAL);
  if (sent >= 0) return sent;
  if (!is_temporary(errno)) error_ = errno;
  return 0;
}

size_t StreamSocket::receive(std::span<const iovec> parts) {
  if (ended_) return 0;
  msghdr message{.msg_iov = const_cast<iovec*>(parts.data()), .msg_iovlen = parts.size()};
  const ssize_t received = recvmsg(fd(), &message, 0);
  if (received > 0) return received;
  if (received < 0 && is_temporary(errno)) return 0;
  if (received < 0) error_ = errno;
  ended_ = true;
  return 0;
}

size_t StreamSocket::send(std::span<const std::byte> bytes) {
  return send(std::array{iovec{const_cast<std::byte*>(bytes.data()), bytes.size()}});
}

size_t StreamSocket::receive(std::span<std::byte> bytes) {
  return receive(std::array{iovec{bytes.data(), bytes.size()}});
}

bool StreamSocket::is_lost() const {
  return error_ != 0 && error_ != ECONNRESET && error_ != EPIPE;
}

size_t StreamSocket::unconfirmed() const {
  pollfd reset{fd(), 0};
  int bytes = 0;
  return poll(&reset, 1, 0) == 0 && ioctl(fd(), SIOCOUTQ, &bytes) == 0 ? bytes : 0;
}

IpAddress StreamSocket::local_address() const { return address_by(getsockname, fd()).ip; }
IpAddress StreamSocket::remote_address() const { return address_by(getpeername, fd()).ip; }

bool StreamSocket::is_other_user() const { return local_address().is_any() && !is_same_user(fd()); }

StreamListener::~StreamListener() {
  if (socket_ && !socket_.inherited()) shutdown(fd(), SHUT_RDWR);
}

StreamListener StreamListener::listen(Descriptor socket, const sockaddr* address, socklen_t length,
                                      const std::string& where) {
  if (bind(socket.get(), address, length) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    const int error = errno;
    if (error == EADDRINUSE) return {};
    const std::string action = "listen on " + where;
    errno = error;
    fail_errno(action.c_str());
  }
  StreamListener listener;
  listener.socket_ = std::move(socket);
  return listener;
}

StreamListener StreamListener::at(const SocketAddress& address) {
  sockaddr_storage storage{};
  const socklen_t length = address.to(storage);
  const int fd = socket(storage.ss_family, kFlags, 0);
  if (fd < 0 && errno == EAFNOSUPPORT && address.ip.is_any()) {
    return at({IpAddress::v4(IpAddress().bytes.data()), address.port});
  }
  Descriptor socket(fd, "open a socket");
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  tune(socket.get());  // accepted sockets inherit it
  return listen(std::move(socket), generic(storage), length, address.text());
}

StreamListener StreamListener::at(const std::string& name) {
  const AbstractName address(name);
  return listen({socket(AF_UNIX, kFlags, 0), "open a socket"}, address.get(), address.length(),
                "a Unix socket");
}

uint16_t StreamListener::port() const { return address_by(getsockname, fd()).port; }

std::optional<StreamSocket> StreamListener::accept() const {
  const int accepted = accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  // Any other error is the caller's own, which Linux passes on from the new connection.
  const bool ours = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
  if (accepted < 0 && !ours) return std::nullopt;
  return StreamSocket({accepted, "accept another rank's connection"});
}

}  // namespace tutti
