#include "comm/messages/ring.hpp"

namespace tutti {

namespace {

constexpr size_t kLeastSplitBytes = 24 * kKiB;

}  // namespace

void fail_garbled(int peer) {
  throw Error(TUTTI_ERROR_INTERNAL, fmt::format("rank {} sent a garbled message.", peer), peer);
}

MessageRing::MessageRing(Fabric& fabric, int peer, std::optional<CopyMethod> staging)
    : host_(fabric.host()),
      channel_(fabric.channel(peer)),
      rank_(fabric.rank()),
      peer_(peer),
      ring_bytes_(host_.layout().ring_bytes()),
      most_payload_(std::min(32 * kKiB, ring_bytes_ / 4)),
      key_(host_.communicator_tag() | uint64_t{1} << 63),  // so a new ring's zeros are no stamp
      far_window_(host_.has(peer) ? host_.window_bytes(peer) : nullptr),
      far_offset_(host_.layout().ring_offset(rank_)),
      near_ring_(host_.window_bytes(rank_) + host_.layout().ring_offset(peer)),
      from_peer_(host_.window(rank_).mailboxes[peer].acknowledged),
      staging_(CopyTuner::kForWriting, staging, &host_.window(rank_).recorder_state.staging) {}

void MessageRing::signal(size_t offset, uint64_t value) {
  if (!is_local()) return channel_.signal(offset, Channel::Signal::store, value);
  // Release, paired with missing_bytes() or peers_word(): the peer sees what we have written, and
  // overwrites nothing that we were still reading.
  reinterpret_cast<std::atomic<uint64_t>*>(far_window_ + offset)
      ->store(value, std::memory_order_release);
  owes_wake_up_ = true;
}

void MessageRing::put(size_t at, const std::byte* data, size_t bytes) {
  if (bytes == 0) return;
  is_local() ? stage(far_window_ + far_offset_ + at, data, bytes)
             : channel_.put(RemoteAddress::in_window(far_offset_ + at), {data, bytes});
}

void MessageRing::put_payload(const MessageFrame& frame, const std::byte* payload, size_t begin,
                              size_t end) {
  if (begin == end) return;
  const size_t at = wrap(written_ + payload_offset(frame.payload_bytes) + begin);
  const size_t before_wrap = std::min(end - begin, ring_bytes_ - at);
  put(at, payload + begin, before_wrap);
  put(0, payload + begin + before_wrap, end - begin - before_wrap);
}

bool MessageRing::write(const MessageFrame& frame, const void* payload) {
  if (!has_room(frame.payload_bytes)) return false;
  if (written_ == 0) {
    channel_.signal(offsetof(Window, senders) + rank_ / 64 * sizeof(uint64_t),
                    Channel::Signal::set_bits, uint64_t{1} << rank_ % 64);
  }

  const size_t at = wrap(written_);
  const auto* data = static_cast<const std::byte*>(payload);
  const size_t bytes = frame.payload_bytes;
  // A receive that is waiting copies the start of a long message while we write the rest.
  const size_t end =
      is_local() && bytes >= kLeastSplitBytes ? round_down(bytes / 2, kCacheLine) : bytes;
  // The reader polls the first line, so that is written last and in one burst.
  const size_t first = is_local() ? std::min(end, kCacheLine - payload_offset(bytes)) : 0;
  put_payload(frame, data, first, end);
  put_payload(frame, data, 0, first);
  put(at + sizeof(uint64_t), reinterpret_cast<const std::byte*>(&frame), sizeof frame);
  if (end != bytes) {
    signal(far_offset_ + at, stamp_of(written_, bytes - end));
    put_payload(frame, data, end, bytes);
  }
  signal(far_offset_ + at, stamp_of(written_));
  const size_t length = length_of(frame.payload_bytes);
  written_ += length;

  // The next frame is likely to be as long. Owning its payload's lines now takes one crossing
  // between cores out of its way.
  if (is_local() && length < CopyTuner::kLeastBytes && has_room(frame.payload_bytes)) {
    for (size_t line = kCacheLine; line < length; line += kCacheLine) {
      prefetch_for_write(far_window_ + far_offset_ + wrap(written_ + line), 1);
    }
  }
  return true;
}

void MessageRing::read_payload(const MessageFrame& frame, std::byte* to, size_t begin, size_t end) {
  const size_t at = wrap(read_ + payload_offset(frame.payload_bytes) + begin);
  const size_t before_wrap = std::min(end - begin, ring_bytes_ - at);
  const size_t rest = end - begin - before_wrap;
  if (before_wrap != 0) fetch(to + begin, near_ring_ + at, before_wrap);
  if (rest != 0) fetch(to + begin + before_wrap, near_ring_, rest);
}

// The pressure shares the word, so a peer cannot learn of new room and miss that it must hold back.
void MessageRing::acknowledge() {
  freed_ = read_;
  signal(mailbox_offset(rank_) + offsetof(Mailbox, acknowledged), freed_ | pressure_);
}

void MessageRing::say(Pressure pressure, bool holds) {
  if (says(pressure) == holds) return;
  pressure_ ^= pressure;
  acknowledge();
}

}  // namespace tutti
