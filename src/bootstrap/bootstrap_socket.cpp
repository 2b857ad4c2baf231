#include "bootstrap/bootstrap_socket.hpp"

#include "base/deadline.hpp"
#include "base/packing.hpp"

namespace tutti {
namespace {

std::array<iovec, 1> rest_of(void* data, size_t bytes, size_t done) {
  return {iovec{static_cast<char*>(data) + done, bytes - done}};
}

}  // namespace

void BootstrapSocket::send(uint32_t kind, std::string_view body, double timeout) {
  Deadline deadline(timeout);
  std::string whole = pack(Head{kind, static_cast<uint32_t>(body.size())}).append(body);
  for (size_t sent = 0;;) {
    if (sent != whole.size()) sent += wire_->send(rest_of(whole.data(), whole.size(), sent));
    if ((sent == whole.size() && wire_->flush()) || wire_->broken() || deadline.has_passed())
      return;
    std::vector<pollfd> room;
    if (wire_->watch(POLLOUT, room)) poll_until(room, next_tick(deadline));
  }
}

std::optional<BootstrapSocket::Message> BootstrapSocket::receive() {
  if (garbled_) return std::nullopt;
  if (received_ < sizeof head_) {
    received_ += wire_->receive(rest_of(&head_, sizeof head_, received_));
    if (received_ < sizeof head_) return std::nullopt;
    garbled_ = head_.bytes > kMostBytes;
    if (garbled_) return std::nullopt;
    body_.assign(head_.bytes, '\0');
  }
  if (!body_.empty()) {
    received_ += wire_->receive(rest_of(body_.data(), body_.size(), received_ - sizeof head_));
  }
  if (received_ < sizeof head_ + body_.size()) return std::nullopt;
  received_ = 0;
  return Message{head_.kind, std::move(body_)};
}

}  // namespace tutti
