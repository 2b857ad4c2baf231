#include "transport/net/net_channel.hpp"

#include "base/backoff.hpp"
#include "transport/net/network.hpp"

namespace tutti {

void NetChannel::issue(const Frame& frame, std::span<const std::byte> payload) {
  if (issued_++ == 0 && !link_.attached()) network_.dial(peer_, Purpose::channel);
  link_.post(frame, payload);
}

void NetChannel::issue_writes(Frame frame, std::span<const std::byte> data) {
  const std::lock_guard lock(network_.mutex_);
  for (size_t at = 0; at < data.size(); at += Link::kMostPayload) {
    issue(frame, data.subspan(at, std::min(Link::kMostPayload, data.size() - at)));
    frame.target += Link::kMostPayload;
  }
}

void NetChannel::issue_reads(Frame frame, std::span<std::byte> data) {
  const std::lock_guard lock(network_.mutex_);
  for (size_t at = 0; at < data.size(); at += Link::kMostPayload) {
    frame.value = std::min(Link::kMostPayload, data.size() - at);
    readers_.push_back({issued_, data.subspan(at, frame.value)});
    issue(frame);
    frame.target += Link::kMostPayload;
  }
}

// Writes wait for this, so that they and their signal share one system call.
void NetChannel::issue_now(const Frame& frame) {
  const std::lock_guard lock(network_.mutex_);
  issue(frame);
  link_.send();
  if (link_.has_unsent()) network_.rouse();
}

void NetChannel::write(size_t offset, const std::byte* data, size_t bytes) {
  issue_writes({.kind = kWrite, .target = offset}, {data, bytes});
}

void NetChannel::deliver(uint64_t id, size_t offset, const std::byte* data, size_t bytes) {
  issue_writes({.kind = kDeliver, .target = offset, .value = id}, {data, bytes});
}

void NetChannel::read(size_t offset, std::byte* data, size_t bytes) {
  issue_reads({.kind = kRead, .target = offset}, {data, bytes});
}

void NetChannel::signal(size_t offset, uint64_t value) {
  issue_now({.kind = kSignal, .target = offset, .value = value});
}

void NetChannel::set_bits(size_t offset, uint64_t bits) {
  issue_now({.kind = kSetBits, .target = offset, .value = bits});
}

uint64_t NetChannel::compare_exchange(size_t offset, uint64_t expected, uint64_t value,
                                      double timeout) {
  uint64_t held = 0;
  {
    const std::lock_guard lock(network_.mutex_);
    readers_.push_back({issued_, std::as_writable_bytes(std::span(&held, 1))});
    issue({.kind = kCompareExchange, .target = offset, .value = value, .extra = expected});
  }
  finish(timeout);
  return held;
}

void NetChannel::read_memory(uint64_t address, std::byte* data, size_t bytes, double timeout) {
  issue_reads({.kind = kReadMemory, .target = address}, {data, bytes});
  finish(timeout);
}

void NetChannel::write_memory(uint64_t address, const std::byte* data, size_t bytes,
                              double timeout) {
  issue_writes({.kind = kWriteMemory, .target = address}, {data, bytes});
  finish(timeout);
}

void NetChannel::expect(uint64_t id, std::span<std::byte> buffer) {
  const std::lock_guard lock(network_.mutex_);
  expected_[id] = buffer;
}

void NetChannel::forget(uint64_t id) {
  const std::lock_guard lock(network_.mutex_);
  expected_.erase(id);
}

std::optional<std::byte*> NetChannel::place_for(const Frame& frame) {
  if (frame.kind != kData) return std::nullopt;
  const bool awaited = !readers_.empty() && readers_.front().place.size() == frame.bytes;
  return awaited ? readers_.front().place.data() : nullptr;
}

bool NetChannel::take(const Frame& frame, std::span<std::byte> /*payload*/) {
  if (frame.kind == kData) readers_.pop_front();
  if (frame.kind == kUnregistered && !unregistered_) unregistered_ = frame.target;
  if (frame.kind == kDone) {
    // A read is not done before its data has come.
    if (frame.value > (readers_.empty() ? issued_ : readers_.front().earlier)) return false;
    done_ = frame.value;
  }
  return frame.kind >= kData && frame.kind <= kDone;
}

bool NetChannel::advance() {
  if (!link_.attached()) return false;
  const bool sent = link_.send();
  const bool received = link_.receive(*this);
  if (link_.closed()) network_.bulletin_.note_unreachable(peer_);
  return sent || received;
}

bool NetChannel::idle() {
  const std::lock_guard lock(network_.mutex_);
  if (is_busy()) advance();
  if (link_.has_unsent()) network_.rouse();
  if (!is_busy()) return true;
  const Presence presence = network_.bulletin_.news(peer_).presence;
  if (presence != Presence::left && presence != Presence::exited) return false;
  link_.close();
  return true;
}

void NetChannel::check_peer(Deadline& deadline) {
  const auto give_up = [&](tutti_status status, const char* why) {
    throw Error(status,
                fmt::format("rank {} {} while rank {} was using its memory.", peer_, why,
                            network_.host_.rank()),
                peer_);
  };
  if (const std::optional<Error> failure = network_.host_.failure()) throw Error(*failure);
  if (network_.presence_of(peer_) != Presence::present && !link_.attached()) {
    give_up(TUTTI_ERROR_PEER_LOST, "ended");
  }
  if (deadline.has_passed()) give_up(TUTTI_ERROR_TIMEOUT, "stopped answering");
}

void NetChannel::finish(double timeout) {
  std::unique_lock lock(network_.mutex_);
  Backoff backoff(true);
  Deadline deadline(timeout);
  Time tick = now() + kTick;
  for (uint64_t seen = done_; advance(), is_busy(); seen = done_) {
    if (seen != done_) deadline = Deadline(timeout);
    try {
      check_peer(deadline);
      lock.unlock();
      if (now() >= tick) {
        tick = now() + kTick;
        network_.host_.check_long_wait();
      }
    } catch (const Error&) {
      if (!lock) lock.lock();
      link_.close();  // it holds the caller's buffers
      throw;
    }
    const bool sleeps = !backoff.pause(now());
    lock.lock();
    if (!sleeps || !is_busy()) continue;
    if (link_.has_unsent()) network_.rouse();
    network_.moved_.wait_for(lock, kTick);
  }
  if (const std::optional<uint64_t> address = std::exchange(unregistered_, std::nullopt)) {
    throw Error(TUTTI_ERROR_PROGRAM,
                fmt::format("rank {} reached for bytes at {:#x} that are not in rank {}'s "
                            "registered memory.",
                            network_.host_.rank(), *address, peer_),
                network_.host_.rank());
  }
}

}  // namespace tutti
