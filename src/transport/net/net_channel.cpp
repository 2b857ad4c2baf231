#include "transport/net/net_channel.hpp"

namespace tutti {

void NetChannel::issue(const Frame& frame, std::span<const std::byte> payload) {
  if (issued_ == 0 && !link_.attached()) owner_.connect_channel(regions_.peer);
  link_.post(frame, payload);
  ++issued_;
}

// Puts and gets wait for the next signal or flush, so that all share one system call.

void NetChannel::put(RemoteAddress to, std::span<const std::byte> data) {
  const std::lock_guard lock(mutex_);
  for (size_t at = 0; at < data.size(); at += Link::kMostPayload) {
    issue({.kind = kPut, .target = to.offset + at, .extra = to.region},
          data.subspan(at, std::min(Link::kMostPayload, data.size() - at)));
  }
}

void NetChannel::get(RemoteAddress from, std::span<std::byte> data) {
  const std::lock_guard lock(mutex_);
  for (size_t at = 0; at < data.size(); at += Link::kMostPayload) {
    const size_t bytes = std::min(Link::kMostPayload, data.size() - at);
    readers_.push_back({issued_, data.subspan(at, bytes)});
    issue({.kind = kGet, .target = from.offset + at, .value = bytes, .extra = from.region});
  }
}

void NetChannel::signal(size_t offset, Signal how, uint64_t value) {
  const std::lock_guard lock(mutex_);
  issue({.kind = how == Signal::store ? kStore : kSetBits, .target = offset, .value = value});
  link_.send();
  if (link_.has_unsent()) owner_.schedule();
}

void NetChannel::fetch_add(size_t offset, uint64_t value, uint64_t& before) {
  const std::lock_guard lock(mutex_);
  readers_.push_back({issued_, std::as_writable_bytes(std::span(&before, 1))});
  issue({.kind = kFetchAdd, .target = offset, .value = value});
}

Channel::Status NetChannel::flush(uint64_t count) {
  const std::lock_guard lock(mutex_);
  if (done_ < count) advance();
  if (link_.has_unsent()) owner_.schedule();
  if (first_refused_ <= count) return Status::refused;
  if (done_ >= count) return Status::done;
  // A goodbye travels apart, and may overtake the last answers.
  if (link_.attached() || !owner_.has_left(regions_.peer)) return Status::pending;
  link_.close();  // it holds the caller's buffers
  return Status::peer_left;
}

void NetChannel::cancel() {
  const std::lock_guard lock(mutex_);
  link_.close();
}

void NetChannel::open(uint64_t key, std::span<std::byte> buffer) {
  const std::lock_guard lock(mutex_);
  regions_.buffers[key] = buffer;
}

void NetChannel::close(uint64_t key) {
  const std::lock_guard lock(mutex_);
  regions_.buffers.erase(key);
}

std::optional<std::byte*> NetChannel::place_for(const Frame& frame) {
  if (frame.kind != kData) return std::nullopt;
  const bool awaited = !readers_.empty() && readers_.front().place.size() == frame.bytes;
  return awaited ? readers_.front().place.data() : nullptr;
}

bool NetChannel::take(const Frame& frame, std::span<std::byte> /*payload*/) {
  if (frame.kind == kData) readers_.pop_front();
  if (frame.kind == kRefused) {
    if (frame.value <= done_) return false;
    first_refused_ = std::min(first_refused_, frame.value);
  }
  if (frame.kind == kDone) {
    // A get is not done before its data has come.
    if (frame.value > (readers_.empty() ? issued_ : readers_.front().earlier)) return false;
    done_ = frame.value;
    ++progress_;
  }
  return frame.kind >= kData && frame.kind <= kDone;
}

bool NetChannel::advance() {
  if (!link_.attached()) return false;
  const bool sent = link_.send();
  const bool received = link_.receive(*this);
  if (link_.closed()) owner_.note_channel_closed(regions_.peer);
  return sent || received;
}

}  // namespace tutti
