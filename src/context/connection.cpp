#include "context/connection.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/packing.hpp"

namespace tutti {
namespace {

constexpr size_t kMostFrameParts = 64;
// So much is read before it is known whose it is. A short message then takes one system call.
constexpr size_t kLookahead = 4 * kKiB + 256;
// One reader works this long for the other flows before it lets go of the lock.
constexpr size_t kMostReadAtOnce = 2 * kMiB;
constexpr std::chrono::milliseconds kStuckAfter{100};

size_t bytes_in(std::span<const iovec> parts) {
  size_t bytes = 0;
  for (const iovec& part : parts) bytes += part.iov_len;
  return bytes;
}

// Drops the first `bytes`.
std::span<iovec> skip(std::span<iovec> parts, size_t bytes) {
  for (; !parts.empty() && bytes >= parts[0].iov_len; parts = parts.subspan(1)) {
    bytes -= parts[0].iov_len;
  }
  if (!parts.empty()) {
    parts[0] = {static_cast<std::byte*>(parts[0].iov_base) + bytes, parts[0].iov_len - bytes};
  }
  return parts;
}

// Copies into `to` as many parts as fit, cut to `bytes` in all. Returns how many.
size_t take_parts(std::span<iovec> to, std::span<const iovec> from, size_t bytes) {
  size_t count = 0;
  for (; count < std::min(to.size(), from.size()) && bytes != 0; ++count) {
    to[count] = {from[count].iov_base, std::min(from[count].iov_len, bytes)};
    bytes -= to[count].iov_len;
  }
  return count;
}

}  // namespace

/// The part of a reader's buffers that has yet to be filled.
class Connection::Destination {
 public:
  static constexpr size_t kMostParts = 4;

  explicit Destination(std::span<const iovec> parts = {})
      : rest_(parts_.data(), take_parts(parts_, parts, SIZE_MAX)) {}

  std::span<const iovec> rest() const { return rest_; }
  size_t filled() const { return filled_; }
  void note_filled(size_t bytes) {
    rest_ = skip(rest_, bytes);
    filled_ += bytes;
  }
  /// Returns what did not fit.
  std::span<const std::byte> fill(std::span<const std::byte> bytes) {
    while (!bytes.empty() && !rest_.empty()) {
      const size_t piece = std::min(bytes.size(), rest_[0].iov_len);
      std::memcpy(rest_[0].iov_base, bytes.data(), piece);
      note_filled(piece);
      bytes = bytes.subspan(piece);
    }
    return bytes;
  }

 private:
  std::array<iovec, kMostParts> parts_;
  std::span<iovec> rest_;
  size_t filled_ = 0;
};

class Connection::Flow final : public Wire {
 public:
  Flow(std::shared_ptr<Connection> carrier, std::shared_ptr<Connection> control, uint32_t number)
      : carrier_(std::move(carrier)), control_(std::move(control)), number_(number) {}
  ~Flow() override;

  size_t send(std::span<const iovec> parts) override;
  size_t receive(std::span<const iovec> parts) override;
  bool ended() const override {
    const std::lock_guard lock(carrier_->mutex_);
    return has_ended();
  }
  bool broken() const override {
    const std::lock_guard lock(carrier_->mutex_);
    return uncounted_ == 0 && is_broken();
  }
  bool lost() const override {
    const std::lock_guard lock(carrier_->mutex_);
    return !total_ && carrier_->socket_->lost();
  }
  size_t unconfirmed() const override;
  bool watch(short events, std::vector<pollfd>& fds) override;
  void set_waker(const std::function<void()>& waker) override {
    const std::lock_guard lock(carrier_->mutex_);
    waker_ = waker;
  }

 private:
  friend class Connection;

  // These need the carrier's lock.
  void wake() const {
    if (waker_) waker_();
  }
  std::span<const std::byte> held() const { return std::span(held_).subspan(held_start_); }
  void hold(std::span<const std::byte> bytes);
  bool has_ended() const {
    return held().empty() && (carrier_->is_over() || (total_ && arrived_ >= *total_));
  }
  bool is_broken() const { return total_ || carrier_->is_broken() || control_->is_over(); }
  size_t credit() const { return kWindowBytes - (sent_ - taken_by_peer_); }
  bool leaves_reading_to_others();

  const std::shared_ptr<Connection> carrier_;
  const std::shared_ptr<Connection> control_;
  const uint32_t number_;
  bool is_listed_ = false;
  std::function<void()> waker_;

  FrameHeader header_{};
  std::array<iovec, 1 + kMostFrameParts> parts_{};
  std::span<iovec> unsent_;  // of the frame that is waiting; empty if none is
  size_t frame_sent_ = 0;    // with its header
  size_t uncounted_ = 0;     // has gone out, but send() has yet to say so
  uint64_t sent_ = 0;
  uint64_t taken_by_peer_ = 0;
  uint64_t last_position_ = 0;  // of its last byte, among all that the connection sends

  std::vector<std::byte> held_;  // has arrived, but the reader has not taken it
  size_t held_start_ = 0;
  uint64_t arrived_ = 0;
  uint64_t taken_ = 0;
  uint64_t credited_ = 0;          // of those taken
  std::optional<uint64_t> total_;  // that the peer had sent when it closed the flow
  bool has_next_frame_ = false;    // the network thread has left that in the socket for the reader
  std::optional<Time> waiting_since_;
  uint64_t frames_seen_ = 0;
};

// A flow

Connection::Flow::~Flow() {
  if (!is_listed_) return;
  {
    const std::lock_guard lock(carrier_->mutex_);
    carrier_->withdraw(*this);
    carrier_->flows_.erase(number_);
  }
  if_memory_allows([&] {
    control_->post({FlowNotice::Kind::close, number_, carrier_->id_.name, sent_});
  });
}

size_t Connection::Flow::send(std::span<const iovec> parts) {
  Connection& carrier = *carrier_;
  const std::lock_guard lock(carrier.mutex_);
  if (unsent_.empty() && uncounted_ == 0 && credit() != 0 && !is_broken()) {
    const std::span payload = std::span(parts_).subspan(1);
    const size_t count = take_parts(payload, parts, std::min(credit(), kMostFrameBytes));
    const size_t bytes = bytes_in(payload.first(count));
    if (carrier.kind_ == Kind::control) {
      carrier.append(number_, payload.first(count), bytes);
      last_position_ = carrier.written_ + carrier.backlog_.size() - carrier.backlog_sent_;
      uncounted_ = bytes;
    } else {
      header_ = {number_, static_cast<uint32_t>(bytes)};
      parts_[0] = {&header_, sizeof header_};
      unsent_ = {parts_.data(), 1 + count};
      frame_sent_ = 0;
      carrier.senders_.push_back(this);
    }
    sent_ += bytes;
  }
  carrier.flush(this);
  return std::exchange(uncounted_, 0);
}

size_t Connection::Flow::receive(std::span<const iovec> parts) {
  Connection& carrier = *carrier_;
  Destination destination(parts);
  {
    const std::lock_guard lock(carrier.mutex_);
    has_next_frame_ = false;
    held_start_ = held_.size() - destination.fill(held()).size();
    if (held().empty() && held_.capacity() > kBufferBytes) {
      held_ = std::vector<std::byte>();
      held_start_ = 0;
    }
    if (!destination.rest().empty() && carrier.kind_ != Kind::control && !has_ended()) {
      try {
        carrier.read(this, destination);
      } catch (const std::bad_alloc&) {
        // What has been taken must be counted. The next call meets the shortage again.
        if (destination.filled() == 0) throw;
      }
    }
    taken_ += destination.filled();
    if (destination.filled() != 0) waiting_since_.reset();
    // The socket no longer shows these bytes to the network thread.
    if (!held().empty() && carrier.kind_ != Kind::transfers) wake();
  }
  if (taken_ - credited_ >= kWindowBytes / 4 && if_memory_allows([&] {
        control_->post({FlowNotice::Kind::credit, number_, carrier.id_.name, taken_});
      })) {
    credited_ = taken_;
  }
  return destination.filled();
}

void Connection::Flow::hold(std::span<const std::byte> bytes) {
  if (held_start_ >= held().size()) {
    held_.erase(held_.begin(), held_.begin() + static_cast<ptrdiff_t>(held_start_));
    held_start_ = 0;
  }
  held_.insert(held_.end(), bytes.begin(), bytes.end());
}

size_t Connection::Flow::unconfirmed() const {
  const std::lock_guard lock(carrier_->mutex_);
  if (is_broken()) return 0;
  const uint64_t written = carrier_->written_;
  const uint64_t confirmed = written - std::min(written, carrier_->socket_->unconfirmed());
  return last_position_ - std::min(last_position_, confirmed);
}

// A stuck call must not wake for every frame of the busy ones. Their readers pass on what is its.
bool Connection::Flow::leaves_reading_to_others() {
  const uint64_t frames = carrier_->frames_read_;
  const bool others_read = std::exchange(frames_seen_, frames) != frames;
  if (!waiting_since_) waiting_since_ = now();
  return others_read && now() - *waiting_since_ >= kStuckAfter;
}

bool Connection::Flow::watch(short events, std::vector<pollfd>& fds) {
  Connection& carrier = *carrier_;
  const std::lock_guard lock(carrier.mutex_);
  const bool reads = (events & POLLIN) != 0;
  const bool sends = (events & POLLOUT) != 0;
  if (reads && (!held().empty() || has_next_frame_ || has_ended())) return false;
  if (sends && (uncounted_ != 0 || (unsent_.empty() && credit() != 0 && !is_broken()))) {
    return false;
  }
  if (carrier.kind_ != Kind::transfers) return true;
  const int awaited = (reads && !leaves_reading_to_others() ? POLLIN : 0) |
                      (sends && !unsent_.empty() ? POLLOUT : 0);
  return awaited == 0 || carrier.socket_->watch(static_cast<short>(awaited), fds);
}

// The connection

Connection::Connection(std::unique_ptr<Wire> socket, Kind kind, const ConnectionId& id,
                       std::function<void()> rouse)
    : socket_(std::move(socket)),
      kind_(kind),
      id_(id),
      rouse_(std::move(rouse)),
      buffer_(std::make_unique_for_overwrite<std::byte[]>(kBufferBytes)) {
  // A flow can then be closed when memory has run out.
  if (kind == Kind::control) backlog_.reserve(4 * kKiB);
}

std::unique_ptr<Wire> Connection::open(uint32_t number, std::shared_ptr<Connection> control) {
  auto flow = std::make_unique<Flow>(shared_from_this(), std::move(control), number);
  const std::lock_guard lock(mutex_);
  senders_.reserve(std::bit_ceil(flows_.size() + 1));
  flow->is_listed_ = number != 0 && flows_.emplace(number, flow.get()).second;
  return flow->is_listed_ ? std::move(flow) : nullptr;
}

Connection::Flow* Connection::find(uint32_t number) const {
  const auto found = flows_.find(number);
  return found != flows_.end() ? found->second : nullptr;
}

void Connection::end() {
  if (over_.exchange(true)) return;
  for (const auto& [number, flow] : flows_) flow->wake();
  rouse_();
}

// Sending

void Connection::post(const FlowNotice& notice) {
  static_assert(std::has_unique_object_representations_v<FlowNotice>);
  const std::lock_guard lock(mutex_);
  append(0, std::array{iovec{const_cast<FlowNotice*>(&notice), sizeof notice}}, sizeof notice);
  flush(nullptr);
}

void Connection::append(uint32_t flow, std::span<const iovec> parts, size_t bytes) {
  const FrameHeader header{flow, static_cast<uint32_t>(bytes)};
  backlog_.reserve(backlog_.size() + sizeof header + bytes);  // a frame is added whole, or not
  backlog_.append(reinterpret_cast<const char*>(&header), sizeof header);
  for (const iovec& part : parts) {
    backlog_.append(static_cast<const char*>(part.iov_base), part.iov_len);
  }
}

// Each of these two says whether all has gone.

bool Connection::send_backlog() {
  if (backlog_.empty()) return true;
  const size_t bytes =
      socket_->send(std::array{iovec{&backlog_[backlog_sent_], backlog_.size() - backlog_sent_}});
  written_ += bytes;
  backlog_sent_ += bytes;
  if (2 * backlog_sent_ >= backlog_.size()) backlog_.erase(0, std::exchange(backlog_sent_, 0));
  return backlog_.empty();
}

bool Connection::send_frame(Flow& flow) {
  const auto payload_sent = [&] {
    return std::max(flow.frame_sent_, sizeof(FrameHeader)) - sizeof(FrameHeader);
  };
  const size_t before = payload_sent();
  const size_t bytes = socket_->send(flow.unsent_);
  flow.unsent_ = skip(flow.unsent_, bytes);
  flow.frame_sent_ += bytes;
  flow.uncounted_ += payload_sent() - before;
  flow.last_position_ = written_ += bytes;
  return flow.unsent_.empty();
}

// Whoever comes sends the frames ahead of its own too, since their owners may be busy elsewhere.
void Connection::flush(const Flow* caller) {
  if (batching_ != std::thread::id() && batching_ == std::this_thread::get_id()) return;
  if (!is_broken() && send_backlog()) {
    while (!senders_.empty() && send_frame(*senders_.front())) {
      if (senders_.front() != caller) senders_.front()->wake();
      senders_.erase(senders_.begin());
    }
  }
  socket_holds_output_ = !is_broken() && !socket_->flush();
  if (is_broken()) {
    for (Flow* flow : senders_) flow->unsent_ = {};
    senders_.clear();
    backlog_.clear();
    backlog_sent_ = 0;
  }
  // A driver whose frame is waiting will come back by itself.
  const bool needs_thread =
      !backlog_.empty() || (senders_.empty() ? socket_holds_output_ : kind_ != Kind::transfers);
  if (needs_thread && !std::exchange(polled_for_room_, true)) rouse_();
}

// The flow's buffers are about to go. A frame that has been begun must still be finished.
void Connection::withdraw(Flow& flow) {
  if (std::erase(senders_, &flow) == 0) return;
  if (flow.frame_sent_ == 0) {
    flow.sent_ -= flow.header_.bytes;
    return flush(nullptr);
  }
  const bool kept = if_memory_allows([&] {
    for (const iovec& part : flow.unsent_) {
      backlog_.append(static_cast<const char*>(part.iov_base), part.iov_len);
    }
  });
  if (!kept) end();
  flush(nullptr);
}

bool Connection::has_unsent() const {
  const std::lock_guard lock(mutex_);
  return !backlog_.empty() || socket_holds_output_;
}

void Connection::begin_batch() {
  const std::lock_guard lock(mutex_);
  batching_ = std::this_thread::get_id();
}

void Connection::end_batch() {
  const std::lock_guard lock(mutex_);
  batching_ = {};
  flush(nullptr);
}

// Receiving

// False if the peer has broken the protocol.
bool Connection::begin_frame() {
  std::memcpy(&frame_, &buffer_[start_], sizeof frame_);
  start_ += sizeof frame_;
  ++frames_read_;
  if (frame_.flow == 0) return kind_ == Kind::control && frame_.bytes == sizeof(FlowNotice);
  const Flow* flow = find(frame_.flow);
  return frame_.bytes <= kMostFrameBytes &&
         (flow == nullptr || flow->held().size() + frame_.bytes <= kWindowBytes);
}

// Empties the buffer, up to part of a header or a notice. False if the peer has broken the
// protocol. Running out of memory leaves it in step.
bool Connection::parse(Flow* reader, Destination& destination) {
  for (;;) {
    const size_t buffered = end_ - start_;
    if (frame_.bytes == 0) {
      if (buffered < sizeof frame_) break;
      if (!begin_frame()) return false;
      continue;
    }
    if (buffered < (frame_.flow == 0 ? frame_.bytes : 1)) break;
    std::span<const std::byte> bytes(&buffer_[start_], std::min<size_t>(buffered, frame_.bytes));
    if (frame_.flow == 0) {
      std::memcpy(static_cast<void*>(&notices_.emplace_back()), bytes.data(), bytes.size());
    } else if (Flow* flow = find(frame_.flow)) {
      const bool was_empty = flow->held().empty();
      if (flow == reader && was_empty && !destination.rest().empty()) {
        bytes = bytes.first(bytes.size() - destination.fill(bytes).size());
      } else {
        flow->hold(bytes);
        if (flow != reader && was_empty) flow->wake();
      }
      flow->arrived_ += bytes.size();
    }
    start_ += bytes.size();
    frame_.bytes -= bytes.size();
  }
  std::memmove(buffer_.get(), buffer_.get() + start_, end_ - start_);
  end_ -= std::exchange(start_, 0);
  return true;
}

// The next frame is most often of the same flow as the last. So one system call reads its header,
// and its data straight into their place. If the guess was wrong, they are moved to the buffer.
// Says whether the socket may hold more.
bool Connection::read_on_a_guess(Flow& reader, Destination& destination) {
  FrameHeader header{};
  std::array<iovec, 1 + Destination::kMostParts> parts{iovec{&header, sizeof header}};
  const std::span places = std::span(parts).subspan(1);
  const size_t count = take_parts(places, destination.rest(), kBufferBytes - sizeof header);
  const size_t bytes = socket_->receive({parts.data(), 1 + count});
  const size_t placed = bytes - std::min(bytes, sizeof header);
  if (placed != 0 && header.flow == reader.number_ && placed <= header.bytes &&
      header.bytes <= kMostFrameBytes) {
    frame_ = {header.flow, static_cast<uint32_t>(header.bytes - placed)};
    ++frames_read_;
    reader.arrived_ += placed;
    destination.note_filled(placed);
  } else {
    for (const iovec& part : std::span(parts).first(1 + count)) {
      const size_t piece = std::min(part.iov_len, bytes - end_);
      std::memcpy(&buffer_[end_], part.iov_base, piece);
      end_ += piece;
    }
  }
  return bytes == bytes_in({parts.data(), 1 + count});
}

// `reader` is null for the network thread.
void Connection::read(Flow* reader, Destination& destination) {
  read_socket(reader, destination);
  // No poll would show what TLS has read ahead, so that must not stay with it.
  while (!is_over()) {
    const size_t bytes =
        socket_->receive_held(std::array{iovec{&buffer_[end_], kBufferBytes - end_}});
    end_ += bytes;
    if (bytes == 0 ? socket_->ended() : !parse(reader, destination)) end();
    if (bytes == 0) return;
  }
}

void Connection::read_socket(Flow* reader, Destination& destination) {
  size_t total = 0;
  for (bool is_drained = false; !is_over();) {
    if (!parse(reader, destination)) return end();
    if (socket_->ended()) return end();
    if (is_drained || total >= kMostReadAtOnce) return;
    if (reader != nullptr && destination.rest().empty()) return;

    if (reader != nullptr && frame_.bytes == 0 && end_ == 0 && frame_.flow == reader->number_ &&
        kind_ == Kind::transfers) {
      is_drained = !read_on_a_guess(*reader, destination);
      total += end_;
      continue;
    }
    Flow* owner = frame_.bytes != 0 ? find(frame_.flow) : nullptr;
    if (reader == nullptr && owner != nullptr && kind_ == Kind::channels &&
        !std::exchange(owner->has_next_frame_, true)) {
      // Its reader can take it without a copy. If it does not, the next look sets it aside.
      return owner->wake();
    }
    std::array<iovec, Destination::kMostParts + 1> parts;
    size_t count = 0;
    if (owner != nullptr && owner == reader) {
      count = take_parts(parts, destination.rest(), frame_.bytes);
    }
    const size_t direct = bytes_in({parts.data(), count});
    if (direct == 0 || direct == frame_.bytes) {
      const size_t wanted = kind_ == Kind::control ? kBufferBytes : frame_.bytes - direct;
      parts[count++] = {&buffer_[end_], std::min(wanted + kLookahead, kBufferBytes - end_)};
    }
    const size_t bytes = socket_->receive({parts.data(), count});
    if (const size_t placed = std::min(bytes, direct); placed != 0) {
      destination.note_filled(placed);
      reader->arrived_ += placed;
      frame_.bytes -= placed;
    }
    end_ += bytes - std::min(bytes, direct);
    total += bytes;
    is_drained = bytes < bytes_in({parts.data(), count});
  }
}

// The network thread

void Connection::watch(std::vector<pollfd>& fds) {
  const std::lock_guard lock(mutex_);
  // With no flow on it, no driver would see that the peer has closed it.
  const bool reads = kind_ != Kind::transfers || flows_.empty();
  polled_for_room_ = !backlog_.empty() || (senders_.empty() ? socket_holds_output_ : reads);
  const int events = (reads ? POLLIN : 0) | (polled_for_room_ ? POLLOUT : 0);
  if (events != 0) socket_->watch(static_cast<short>(events), fds);
}

void Connection::advance() {
  const std::lock_guard lock(mutex_);
  flush(nullptr);
  Destination nowhere;
  if (kind_ != Kind::transfers || flows_.empty()) read(nullptr, nowhere);
}

std::optional<FlowNotice> Connection::next_notice() const {
  const std::lock_guard lock(mutex_);
  return notices_.empty() ? std::nullopt : std::optional(notices_.front());
}

void Connection::drop_notice() {
  const std::lock_guard lock(mutex_);
  notices_.pop_front();
}

void Connection::apply(const FlowNotice& notice, const Connection& control) {
  const std::lock_guard lock(mutex_);
  Flow* flow = find(notice.flow);
  if (flow == nullptr || flow->control_.get() != &control) return;
  if (notice.kind == FlowNotice::Kind::close) {
    flow->total_ = notice.bytes;
  } else {
    const bool was_held_back = flow->credit() == 0;
    flow->taken_by_peer_ = std::clamp(notice.bytes, flow->taken_by_peer_, flow->sent_);
    if (!was_held_back) return;
  }
  flow->wake();
}

}  // namespace tutti
