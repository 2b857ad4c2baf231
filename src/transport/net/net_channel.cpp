#include "transport/net/net_channel.hpp"

namespace tutti {
namespace {

// Each is an operation of its own, so that a long access shows progress.
constexpr size_t kRmaPieceBytes = kMiB;

}  // namespace

// `reach` is how many bytes of the peer's it touches.
void NetChannel::issue(const Frame& frame, size_t reach, std::span<const std::byte> payload) {
  if (issued_ == 0 && !link_.attached()) owner_.connect_channel(regions_.peer);
  if (link_.rma() != nullptr) {
    rma_queue_.note_frame({issued_ + 1, {frame.extra, frame.target}, reach, frame.kind != kGet});
  }
  link_.post(frame, payload);
  ++issued_;
}

// False if it must go in frames. That is always right, so nothing ever waits for a key.
bool NetChannel::issue_by_rma(RemoteAddress at, std::span<std::byte> local, bool writes) {
  if (local.size() < Rma::kLeastBytes || at.is_guarded()) return false;
  const auto has_key = [&] { return link_.rma() && link_.rma()->reaches(at, local.size()); };
  // A buffer's key sets out before the news that it is open, but may not have been read yet.
  if (link_.rma() != nullptr && !has_key()) advance();
  if (!has_key()) return false;
  for (size_t done = 0; done < local.size(); done += kRmaPieceBytes) {
    const size_t bytes = std::min(kRmaPieceBytes, local.size() - done);
    link_.post_held({kWentByRma});
    rma_queue_.add({++issued_, {at.region, at.offset + done}, bytes, writes}, &local[done]);
  }
  advance();
  if (link_.has_unsent()) owner_.schedule();
  return true;
}

// Frames of puts and gets wait for the next signal or flush, so that all share one system call.

void NetChannel::put(RemoteAddress to, std::span<const std::byte> data) {
  const std::lock_guard lock(mutex_);
  if (issue_by_rma(to, {const_cast<std::byte*>(data.data()), data.size()}, true)) return;
  for (size_t at = 0; at < data.size(); at += Link::kMostPayload) {
    const size_t bytes = std::min(Link::kMostPayload, data.size() - at);
    issue({.kind = kPut, .target = to.offset + at, .extra = to.region}, bytes,
          data.subspan(at, bytes));
  }
}

void NetChannel::get(RemoteAddress from, std::span<std::byte> data) {
  const std::lock_guard lock(mutex_);
  if (issue_by_rma(from, data, false)) return;
  for (size_t at = 0; at < data.size(); at += Link::kMostPayload) {
    const size_t bytes = std::min(Link::kMostPayload, data.size() - at);
    readers_.push_back({issued_, from.region, data.subspan(at, bytes)});
    issue({.kind = kGet, .target = from.offset + at, .value = bytes, .extra = from.region}, bytes);
  }
}

void NetChannel::signal(RemoteAddress at, Signal how, uint64_t value) {
  constexpr std::array kKinds = {kStore, kSetBits, kAdd};
  const std::lock_guard lock(mutex_);
  issue({.kind = kKinds[static_cast<size_t>(how)],
         .target = at.offset,
         .value = value,
         .extra = at.region},
        sizeof value);
  link_.send();
  if (link_.has_unsent()) owner_.schedule();
}

void NetChannel::fetch_add(RemoteAddress at, uint64_t value, uint64_t& before) {
  const std::lock_guard lock(mutex_);
  readers_.push_back({issued_, at.region, std::as_writable_bytes(std::span(&before, 1))});
  issue({.kind = kFetchAdd, .target = at.offset, .value = value, .extra = at.region}, sizeof value);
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

bool NetChannel::found_closed(uint64_t key, uint64_t count) {
  const std::lock_guard lock(mutex_);
  return closed_.has(key, count);
}

void NetChannel::cancel() {
  const std::lock_guard lock(mutex_);
  link_.close();
}

void NetChannel::open(uint64_t key, std::span<std::byte> buffer) {
  const std::lock_guard lock(mutex_);
  regions_.buffers[key] = buffer;
  if (regions_.server == nullptr || buffer.size() < Rma::kLeastBytes) return;
  regions_.server->expose(key, buffer);
  send_keys();
}

void NetChannel::close(uint64_t key) {
  const std::lock_guard lock(mutex_);
  regions_.buffers.erase(key);
  if (regions_.exposures.erase(key) == 0 || regions_.server == nullptr) return;
  regions_.server->link().post({.kind = kRmaKey, .extra = key});
  send_keys();
}

// A key travels against the puts that will use it, on their wire.
void NetChannel::send_keys() {
  Link& link = regions_.server->link();
  link.send();
  if (link.has_unsent()) owner_.schedule();
}

void NetChannel::revoke_rma() {
  for (const auto& [region, exposure] : regions_.exposures) {
    region == RemoteAddress::kWindow ? exposure->revoke_soon() : exposure->revoke();
  }
  regions_.exposures.clear();
}

std::optional<std::byte*> NetChannel::place_for(const Frame& frame) {
  if (frame.kind != kData) return std::nullopt;
  const bool awaited = !readers_.empty() && readers_.front().place.size() == frame.bytes;
  return awaited ? readers_.front().place.data() : nullptr;
}

bool NetChannel::take(const Frame& frame, std::span<std::byte> payload) {
  if (frame.kind == kRmaKey) {
    // The peer's end may have RMA although ours has none.
    if (Rma* rma = link_.rma()) {
      rma->learn(frame.extra, {reinterpret_cast<const char*>(payload.data()), payload.size()});
    }
    return true;
  }
  if (frame.kind == kClosed) {
    if (frame.value <= done_ || frame.value > issued_ || frame.extra < RemoteAddress::kKeyed)
      return false;
    const bool is_read = !readers_.empty() && readers_.front().earlier + 1 == frame.value;
    if (is_read && readers_.front().region != frame.extra) return false;
    closed_.note(frame.extra, frame.value);
    if (is_read) readers_.pop_front();
    return true;
  }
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
  const bool released = rma_queue_.advance(link_, done_, first_refused_);
  if (released) link_.send();
  if (link_.closed()) owner_.note_channel_closed(regions_.peer);
  return sent || received || released;
}

}  // namespace tutti
