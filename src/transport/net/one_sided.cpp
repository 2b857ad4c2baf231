#include "transport/net/one_sided.hpp"

#include "base/packing.hpp"
#include "transport/memory_region.hpp"
#include "transport/unseen_accesses.hpp"

namespace tutti {
namespace {

RemoteAddress address_of(const Frame& frame) { return {frame.extra, frame.target}; }

}  // namespace

bool ChannelServer::advance() {
  const uint64_t before = done_;
  const bool moved = link_.receive(*this);
  if (done_ != before) link_.post_copy({.kind = kDone, .value = done_}, {});
  return link_.send() || moved;
}

void ChannelServer::expose(uint64_t region, std::span<std::byte> memory) {
  Rma* rma = link_.rma();
  if (rma == nullptr || regions_.exposures.contains(region)) return;
  const auto& exposure = regions_.exposures.emplace(region, rma->expose(memory)).first->second;
  link_.post_copy({.kind = kRmaKey, .extra = region}, exposure->key());
}

// A guarded region may close while a payload is on its way, so that is copied once it is whole.
std::optional<std::byte*> ChannelServer::place_for(const Frame& frame) {
  if (frame.kind != kPut || address_of(frame).is_guarded() || has_refused_) return std::nullopt;
  if (frame.extra == RemoteAddress::kWindow) {
    return within(regions_.window, frame.target, frame.bytes);
  }
  const auto buffer = regions_.buffers.find(frame.extra);
  return buffer != regions_.buffers.end() ? within(buffer->second, frame.target, frame.bytes)
                                          : nullptr;
}

bool ChannelServer::take(const Frame& frame, std::span<std::byte> payload) {
  ++done_;
  // A signal must not tell this rank of data that never came.
  if (has_refused_ && (frame.kind == kPut || frame.kind == kStore || frame.kind == kSetBits ||
                       frame.kind == kAdd)) {
    return true;
  }
  // Exposing the window may pin all of it, so that waits until the peer has shown a use for it.
  if (frame.kind <= kGet && frame.extra == RemoteAddress::kWindow &&
      (frame.kind == kPut ? frame.bytes : frame.value) >= Rma::kLeastBytes) {
    if_memory_allows([&] { expose(RemoteAddress::kWindow, regions_.window); });
  }
  switch (frame.kind) {
    case kPut:
      if (address_of(frame).is_guarded()) serve_guarded(frame, Verb::put, payload);
      return true;
    case kGet:
      return answer_get(frame);
    case kStore:
    case kSetBits:
    case kAdd:
    case kFetchAdd:
      return serve_word(frame);
    case kWentByRma:
      return link_.rma() != nullptr;
    default:
      return false;
  }
}

bool ChannelServer::serve_guarded(const Frame& frame, Verb verb, std::span<std::byte> data) {
  const RemoteAddress at = address_of(frame);
  if (MemoryGrant::serve(regions_.grant, regions_.peer, verb, at, data)) return true;
  has_refused_ |= !at.is_keyed();
  link_.post_copy(at.is_keyed() ? Frame{.kind = kClosed, .value = done_, .extra = at.region}
                                : Frame{.kind = kRefused, .value = done_},
                  {});
  return !at.is_keyed();
}

bool ChannelServer::serve_word(const Frame& frame) {
  const Verb verb = frame.kind == kStore     ? Verb::store
                    : frame.kind == kSetBits ? Verb::set_bits
                                             : Verb::add;
  uint64_t word = frame.value;
  if (address_of(frame).is_guarded()) {
    if (!serve_guarded(frame, verb, std::as_writable_bytes(std::span(&word, 1)))) return true;
  } else {
    std::byte* place = within(regions_.window, frame.target, sizeof word);
    if (place == nullptr || frame.target % sizeof word != 0) return false;
    word = change_word(verb, place, word);
  }
  if (frame.kind == kFetchAdd) link_.post_copy({kData}, pack(word));
  return true;
}

// It sends a copy, since a later frame may overwrite the bytes before they have gone.
bool ChannelServer::answer_get(const Frame& frame) {
  const bool is_readable = frame.extra == RemoteAddress::kWindow || address_of(frame).is_guarded();
  if (frame.value > Link::kMostPayload || !is_readable) return false;
  std::string data(frame.value, '\0');
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
  if (frame.extra == RemoteAddress::kWindow) {
    const std::byte* from = within(regions_.window, frame.target, bytes.size());
    if (from == nullptr) return false;
    [[maybe_unused]] const UnseenAccesses unseen;
    std::copy_n(from, bytes.size(), bytes.data());
  } else if (!serve_guarded(frame, Verb::get, bytes)) {
    return true;
  }
  link_.post_copy({kData}, std::move(data));
  return true;
}

}  // namespace tutti
