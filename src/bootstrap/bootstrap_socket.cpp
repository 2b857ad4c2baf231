#include "bootstrap/bootstrap_socket.hpp"

#include "base/deadline.hpp"

namespace tutti {

void BootstrapSocket::send(uint32_t kind, std::string_view body, double timeout) {
  Deadline deadline(timeout);
  const Head head{kind, static_cast<uint32_t>(body.size())};
  const std::string whole =
      std::string(reinterpret_cast<const char*>(&head), sizeof head).append(body);
  for (auto rest = std::as_bytes(std::span(whole));;) {
    rest = rest.subspan(socket_.send(rest));
    if (rest.empty() || socket_.broken() || deadline.has_passed()) return;
    pollfd room{socket_.fd(), POLLOUT};
    poll_until({&room, 1}, deadline.next_look());
  }
}

std::optional<BootstrapSocket::Message> BootstrapSocket::receive() {
  if (garbled_) return std::nullopt;
  if (received_ < sizeof head_) {
    received_ += socket_.receive(std::as_writable_bytes(std::span(&head_, 1)).subspan(received_));
    if (received_ < sizeof head_) return std::nullopt;
    garbled_ = head_.bytes > kMostBytes;
    if (garbled_) return std::nullopt;
    body_.assign(head_.bytes, '\0');
  }
  const auto rest = std::as_writable_bytes(std::span(body_)).subspan(received_ - sizeof head_);
  if (!rest.empty()) received_ += socket_.receive(rest);
  if (received_ < sizeof head_ + body_.size()) return std::nullopt;
  received_ = 0;
  return Message{head_.kind, std::move(body_)};
}

}  // namespace tutti
