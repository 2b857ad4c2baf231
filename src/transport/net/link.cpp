#include "transport/net/link.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tutti {
namespace {

constexpr size_t kBufferBytes = 4 * kKiB;
static_assert(kBufferBytes <= Wire::kShortPart, "its bytes move between two receives");
constexpr size_t kMostParts = 64;
// So that one busy link starves neither the others nor whoever waits for the lock.
constexpr size_t kMostPerTurn = kMiB;
// A peer that asks but does not read gets no more of our memory than this.
constexpr size_t kMostOwnedBytes = 2 * kMiB;
constexpr size_t kBookkeepingBytes = 256;

}  // namespace

void Link::attach(std::unique_ptr<Wire> wire) {
  if (closed_) return;
  buffer_.resize(kBufferBytes);
  wire_ = std::move(wire);
}

void Link::close() {
  lost_ |= wire_ && wire_->lost();
  wire_.reset();
  closed_ = true;
  outbox_.clear();
  frame_.reset();
}

void Link::post(Frame frame, std::span<const std::byte> payload) {
  if (closed_) return;
  frame.bytes = static_cast<uint32_t>(payload.size());
  Outgoing& next = outbox_.emplace_back(Outgoing{.head_bytes = sizeof frame, .payload = payload});
  std::memcpy(next.head.data(), &frame, sizeof frame);
  if (payload.size() > kCacheLine) return;
  std::ranges::copy(payload, next.head.begin() + sizeof frame);
  next.head_bytes += payload.size();
  next.payload = {};
}

void Link::post_copy(Frame frame, std::string payload) {
  if (closed_) return;
  post(frame, std::as_bytes(std::span(payload)));
  Outgoing& last = outbox_.back();
  last.owned = std::move(payload);
  if (!last.payload.empty()) last.payload = std::as_bytes(std::span(last.owned));
  if (!last.owned.empty()) owned_bytes_ += last.owned.size() + kBookkeepingBytes;
}

void Link::post_held(Frame frame) {
  if (closed_) return;
  post(frame);
  outbox_.back().is_held = true;
}

void Link::release() {
  const auto first = std::ranges::find_if(outbox_, &Outgoing::is_held);
  if (first != outbox_.end()) first->is_held = false;
}

bool Link::send() {
  size_t total = 0;
  while (may_send() && total < kMostPerTurn) {
    std::array<iovec, kMostParts> parts;
    size_t count = 0;
    size_t skip = sent_;
    const auto add = [&](std::span<const std::byte> bytes) {
      const size_t skipped = std::min(skip, bytes.size());
      skip -= skipped;
      if (skipped == bytes.size()) return;
      parts[count++] = {const_cast<std::byte*>(bytes.data()) + skipped, bytes.size() - skipped};
    };
    for (auto next = outbox_.begin();
         next != outbox_.end() && !next->is_held && count + 2 <= kMostParts; ++next) {
      add({next->head.data(), next->head_bytes});
      add(next->payload);
    }
    const size_t sent = wire_->send({parts.data(), count});
    if (sent == 0) break;
    total += sent;
    for (sent_ += sent; !outbox_.empty(); outbox_.pop_front()) {
      const Outgoing& first = outbox_.front();
      if (sent_ < first.head_bytes + first.payload.size()) break;
      sent_ -= first.head_bytes + first.payload.size();
      if (!first.owned.empty()) owned_bytes_ -= first.owned.size() + kBookkeepingBytes;
    }
  }
  return total != 0;
}

bool Link::is_backed_up() const { return owned_bytes_ > kMostOwnedBytes && !wire_->broken(); }

bool Link::begin_frame(Receiver& receiver) {
  Frame frame{};
  std::memcpy(&frame, &buffer_[start_], sizeof frame);
  if (frame.bytes > kMostPayload) return false;
  const std::optional<std::byte*> place = receiver.place_for(frame);
  if (place && *place == nullptr) return false;
  if (!place && own_payload_.size() < frame.bytes) own_payload_.resize(frame.bytes);
  start_ += sizeof frame;
  payload_ = {place.value_or(own_payload_.data()), frame.bytes};
  received_ = 0;
  frame_ = frame;
  return true;
}

// Empties the buffer, up to part of a frame's head. False if a frame was refused.
bool Link::parse(Receiver& receiver) {
  for (;;) {
    if (!frame_ && end_ - start_ >= sizeof(Frame) && !begin_frame(receiver)) return false;
    if (!frame_) break;
    const size_t bytes = std::min(end_ - start_, payload_.size() - received_);
    std::copy_n(buffer_.data() + start_, bytes, payload_.data() + received_);
    start_ += bytes;
    received_ += bytes;
    if (received_ < payload_.size()) break;
    const Frame frame = *frame_;
    frame_.reset();
    if (!receiver.take(frame, payload_)) return false;
  }
  std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
  end_ -= std::exchange(start_, 0);
  return true;
}

bool Link::receive(Receiver& receiver) {
  // Only an exception leaves so much in the buffer.
  const bool resumes = wire_ && end_ >= sizeof(Frame);
  if (resumes && !parse(receiver)) close();
  size_t total = 0;
  while (wire_ && total < kMostPerTurn && !is_backed_up()) {
    const size_t missing = frame_ ? payload_.size() - received_ : 0;
    const std::array parts{iovec{payload_.data() + received_, missing},
                           iovec{&buffer_[end_], buffer_.size() - end_}};
    const size_t bytes = wire_->receive(std::span(parts).subspan(missing == 0 ? 1 : 0));
    received_ += std::min(bytes, missing);
    end_ += bytes - std::min(bytes, missing);
    total += bytes;
    if (bytes == 0 ? wire_->ended() : !parse(receiver)) {
      close();
      return true;
    }
    if (bytes < missing + parts[1].iov_len) break;
  }
  return resumes || total != 0;
}

bool Link::is_ready() {
  if (!wire_) return false;
  const int events = (is_backed_up() ? 0 : POLLIN) | (has_unsent() ? POLLOUT : 0);
  std::vector<pollfd> none;  // the network thread polls the connections that links use
  return end_ >= sizeof(Frame) || !wire_->watch(static_cast<short>(events), none);
}

}  // namespace tutti
