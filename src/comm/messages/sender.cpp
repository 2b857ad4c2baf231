#include "comm/messages/sender.hpp"

#include <algorithm>

#include "base/arena.hpp"

namespace tutti {
namespace {

// A message to another host goes in parts of this size. A small one that comes later waits for
// those in flight.
constexpr size_t kRemotePartBytes = kMiB;
constexpr size_t kRemotePartsInFlight = 4;

// Collectives and other peers get their turn after so many parts.
constexpr int kPartsInOneTurn = 8;

constexpr int kEarlyParts = 2;

// The receiver starts only when the first part is there, but each part costs a signal.
size_t part_bytes(size_t message_bytes) {
  return message_bytes < 128 * kKiB ? 16 * kKiB : WindowLayout::kCellBytes;
}

}  // namespace

MessageCells::MessageCells(Host& host)
    : data_(host.window_bytes(host.rank()) + host.layout().cell_offset(0)),
      loans_(host.layout().cells()) {}

// Cells are taken in turn, so that the writer keeps away from the lines that are being read.
std::optional<int> MessageCells::find_free() const {
  for (size_t step = 0; step < loans_.size(); ++step) {
    const size_t cell = (next_ + step) % loans_.size();
    if (loans_[cell].has_ended()) return static_cast<int>(cell);
  }
  return std::nullopt;
}

void MessageCells::lend(int cell, MessageRing& ring) {
  loans_[cell] = {&ring, ring.written()};
  next_ = cell + 1;
}

bool MessageCells::any_lent_to(const MessageRing& ring) const {
  return std::ranges::any_of(
      loans_, [&](const Loan& loan) { return loan.ring == &ring && !loan.has_ended(); });
}

bool MessageCells::all_free() const { return std::ranges::all_of(loans_, &Loan::has_ended); }

bool MessageSender::offer(const Outgoing& message) {
  const Call& call = message.call();
  const std::span<const std::byte> buffer = call.launch.input;
  const bool shows = shows_buffers_ && ring_.is_local();
  const MessageSource source{reinterpret_cast<uintptr_t>(buffer.data()),
                             shows && Arena::mine().is_shared(buffer.data(), buffer.size())};
  if (!ring_.write(
          {MessageFrame::Kind::offer, static_cast<uint8_t>(call.dtype),
           static_cast<uint16_t>(shows ? sizeof source : 0), call.tag, message.id, buffer.size()},
          &source)) {
    return false;
  }
  Outgoing& offered = offered_.emplace(message.id, message).first->second;

  // A receive is often waiting. These parts give it work while its acceptance travels. The last
  // part always waits, so that the receive cannot end before it has answered.
  if (!ring_.is_local() || offered_.size() != 1 || !cells_.all_free()) return true;
  for (int parts = 0;
       parts < kEarlyParts && offered.sent + part_bytes(buffer.size()) < buffer.size(); ++parts) {
    const std::optional<int> cell = cells_.find_free();
    if (!cell || ring_.has_frame() || !ring_.has_room(0)) break;
    stage_part(MessageFrame::Kind::early, *cell, offered);
  }
  return true;
}

bool MessageSender::take_reply(const MessageFrame& frame) {
  const auto found = offered_.find(frame.id);
  if (found == offered_.end()) return false;
  Outgoing message = found->second;
  const uint64_t bytes = message.call().launch.bytes;
  if (frame.bytes > bytes) return false;
  ++(*message.send)->progress;
  if (frame.kind != MessageFrame::Kind::go_on) message.sent = frame.bytes;
  if (frame.kind == MessageFrame::Kind::taken && message.sent < bytes) return true;
  offered_.erase(found);
  (frame.kind == MessageFrame::Kind::taken ? flushing_ : streaming_).push_back(message);
  return true;
}

void MessageSender::stage_part(MessageFrame::Kind kind, int cell, Outgoing& message) {
  const std::span<const std::byte> whole = message.call().launch.input;
  const size_t bytes = std::min(whole.size() - message.sent, part_bytes(whole.size()));
  if (bytes != 0) ring_.stage(cells_.data(cell), whole.data() + message.sent, bytes);
  ring_.write({.kind = kind, .tag = cell, .id = message.id, .bytes = bytes});
  cells_.lend(cell, ring_);
  message.sent += bytes;
}

bool MessageSender::send_part(Outgoing& message) {
  const std::span<const std::byte> rest = message.call().launch.input.subspan(message.sent);
  MessageFrame frame{.id = message.id};
  if (!ring_.is_local()) {
    // The frame must fit once the bytes have gone; and sends finish only when the channel is idle.
    constexpr uint64_t kMayBeInFlight = (kRemotePartsInFlight - 1) * kCacheLine;
    if (!ring_.is_acknowledged(std::max(ring_.written(), kMayBeInFlight) - kMayBeInFlight) ||
        !ring_.has_room(0) || !flushing_.empty()) {
      return false;
    }
    frame.kind = MessageFrame::Kind::delivered;
    frame.bytes = std::min(rest.size(), kRemotePartBytes);
    ring_.channel().put({region_of_message(message.id), message.sent}, rest.first(frame.bytes));
    ring_.write(frame);
  } else if (const std::optional<int> cell = cells_.find_free()) {
    if (!ring_.has_room(0)) return false;
    stage_part(MessageFrame::Kind::staged, *cell, message);
    return true;
  } else {
    // Other peers have all the cells, and may be stopped. They must not hold this one up.
    if (cells_.any_lent_to(ring_)) return false;
    frame.kind = MessageFrame::Kind::data;
    frame.bytes = frame.payload_bytes = std::min(rest.size(), ring_.most_payload());
    if (!ring_.write(frame, rest.data())) return false;
  }
  message.sent += frame.bytes;
  return true;
}

// Each message sends a part in turn, so that a long one starves no other.
void MessageSender::stream() {
  for (int parts = 0; parts < kPartsInOneTurn && !streaming_.empty(); ++parts) {
    Outgoing& message = streaming_.front();
    if (!send_part(message)) return;
    ++(*message.send)->progress;
    std::list<Outgoing>& next =
        message.sent == message.call().launch.bytes ? flushing_ : streaming_;
    next.splice(next.end(), streaming_, streaming_.begin());
  }
}

bool MessageSender::advance() {
  const uint64_t before = ring_.written();
  while (!unsent_.empty()) {
    if (goes_at_once(unsent_.front().call().launch.bytes)) {
      if (!try_send(unsent_.front().call())) break;
      flushing_.splice(flushing_.end(), unsent_, unsent_.begin());
    } else {
      if (!offer(unsent_.front())) break;
      unsent_.pop_front();
    }
  }
  if (unsent_.empty()) stream();

  if (flushing_.empty() || !ring_.channel().idle()) return ring_.written() != before;
  for (; !flushing_.empty(); flushing_.pop_front()) pending_.finish(flushing_.front().send);
  return true;
}

void MessageSender::clear() {
  unsent_.clear();
  offered_.clear();
  streaming_.clear();
  flushing_.clear();
}

}  // namespace tutti
