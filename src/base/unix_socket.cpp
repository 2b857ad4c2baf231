#include "base/unix_socket.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace tutti {
namespace {

Descriptor open_socket(int type) {
  return {socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a socket"};
}

AbstractName doorbell_address(uint64_t id) {
  std::array<char, 32> name{};
  return AbstractName({name.data(), fmt::format_to(name.data(), "tutti/bell/{:016x}", id)});
}

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(UnixSocket::kMaxFiles * sizeof(int))> bytes{};
};

}  // namespace

UnixSocket UnixSocket::to(const std::string& name) {
  Descriptor socket = open_socket(SOCK_SEQPACKET);
  const AbstractName address(name);
  if (connect(socket.get(), address.get(), address.length()) == 0) {
    return UnixSocket(std::move(socket));
  }
  if (errno != ECONNREFUSED && errno != EAGAIN && errno != ENOENT) fail_errno("reach another rank");
  return {};
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

bool UnixSocket::send(std::span<const std::byte> message, std::span<const int> files) const {
  iovec part{const_cast<std::byte*>(message.data()), message.size()};
  msghdr header{.msg_iov = &part, .msg_iovlen = 1};
  Control control;
  if (!files.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(files.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(files.size_bytes());
    std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
  }
  if (sendmsg(fd(), &header, MSG_NOSIGNAL) >= 0) return true;
  if (errno != EPIPE && errno != ECONNRESET) fail_errno("send to another rank");
  return false;
}

UnixSocket::Received UnixSocket::receive(std::span<std::byte> message,
                                         std::vector<Descriptor>& files) const {
  iovec part{message.data(), message.size()};
  Control control;
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  ssize_t length = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC);
  // A peer that closed with our message unread shows as one reset, ahead of its last words.
  if (length < 0 && errno == ECONNRESET) length = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC);
  if (length < 0) return errno == EAGAIN ? Received::nothing_yet : Received::closed;

  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(rights) + at, sizeof file);
      files.emplace_back(file, "receive a descriptor");
    }
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) {
    errno = EMFILE;
    fail_errno("receive the other ranks' descriptors");
  }
  const bool whole =
      static_cast<size_t>(length) == message.size() && (header.msg_flags & MSG_TRUNC) == 0;
  return whole ? Received::message : Received::closed;
}

UnixListener::~UnixListener() {
  if (socket_) shutdown(fd(), SHUT_RDWR);
}

UnixListener UnixListener::at(const std::string& name) {
  UnixListener listener;
  listener.socket_ = open_socket(SOCK_SEQPACKET);
  const AbstractName address(name);
  if (bind(listener.fd(), address.get(), address.length()) != 0) {
    if (errno == EADDRINUSE) return {};
    fail_errno("name a socket");
  }
  if (listen(listener.fd(), SOMAXCONN) != 0) fail_errno("listen on a socket");
  return listener;
}

UnixSocket UnixListener::accept() const {
  const int accepted = accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (accepted < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return {};
  return UnixSocket({accepted, "accept another rank's connection"});
}

Doorbell::Doorbell() : socket_(open_socket(SOCK_DGRAM)) {
  if (getentropy(&id_, sizeof id_) != 0) fail_errno("get random bytes");
  id_ |= 1;
  const AbstractName address = doorbell_address(id_);
  if (bind(fd(), address.get(), address.length()) != 0) fail_errno("name a doorbell");
}

void Doorbell::ring(uint64_t id) const {
  // A failure means that the sleeper has gone or has unread rings. At worst it wakes a tick later.
  const AbstractName address = doorbell_address(id);
  sendto(fd(), "", 1, MSG_NOSIGNAL, address.get(), address.length());
}

void Doorbell::silence() const {
  char ring = 0;
  for (int left = 16; left > 0 && recv(fd(), &ring, 1, 0) >= 0; --left) {
  }
}

}  // namespace tutti
