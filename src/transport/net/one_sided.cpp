#include "transport/net/one_sided.hpp"

#include <atomic>

#include "base/packing.hpp"
#include "transport/memory_region.hpp"

namespace tutti {
namespace {

std::byte* within(std::span<std::byte> memory, uint64_t offset, uint64_t bytes) {
  return offset <= memory.size() && bytes <= memory.size() - offset ? memory.data() + offset
                                                                    : nullptr;
}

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

// The memory region may close while a payload is on its way, so that is copied once it is whole.
std::optional<std::byte*> ChannelServer::place_for(const Frame& frame) {
  if (frame.kind != kPut || frame.extra == RemoteAddress::kMemory || has_refused_)
    return std::nullopt;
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
  if (has_refused_ && (frame.kind == kPut || frame.kind == kStore || frame.kind == kSetBits)) {
    return true;
  }
  // Exposing the window may pin all of it, so that waits until the peer has shown a use for it.
  if (frame.kind <= kGet && frame.extra == RemoteAddress::kWindow &&
      (frame.kind == kPut ? frame.bytes : frame.value) >= Rma::kLeastBytes) {
    if_memory_allows([&] { expose(RemoteAddress::kWindow, regions_.window); });
  }
  switch (frame.kind) {
    case kPut:
      if (frame.extra == RemoteAddress::kMemory) copy_memory(frame, payload, true);
      return true;
    case kGet:
      return answer_get(frame);
    case kStore:
    case kSetBits:
    case kFetchAdd:
      return change_word(frame);
    case kWentByRma:
      return link_.rma() != nullptr;
    default:
      return false;
  }
}

void ChannelServer::copy_memory(const Frame& frame, std::span<std::byte> data, bool writes) {
  if (!MemoryGrant::copy(regions_.grant, regions_.peer, frame.target, data, writes)) {
    has_refused_ = true;
    link_.post_copy({.kind = kRefused, .value = done_}, {});
  }
}

bool ChannelServer::change_word(const Frame& frame) {
  std::byte* place = within(regions_.window, frame.target, sizeof(uint64_t));
  if (place == nullptr || frame.target % sizeof(uint64_t) != 0) return false;
  // Each releases, paired with the acquire load of whoever waits: the earlier frames come first.
  auto& word = *reinterpret_cast<std::atomic<uint64_t>*>(place);
  if (frame.kind == kStore) word.store(frame.value, std::memory_order_release);
  if (frame.kind == kSetBits) word.fetch_or(frame.value, std::memory_order_release);
  if (frame.kind == kFetchAdd) link_.post_copy({kData}, pack(word.fetch_add(frame.value)));
  return true;
}

// It sends a copy, since a later frame may overwrite the bytes before they have gone.
bool ChannelServer::answer_get(const Frame& frame) {
  if (frame.value > Link::kMostPayload || frame.extra >= RemoteAddress::kFirstKey) return false;
  std::string data(frame.value, '\0');
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
  if (frame.extra == RemoteAddress::kWindow) {
    const std::byte* from = within(regions_.window, frame.target, bytes.size());
    if (from == nullptr) return false;
    std::copy_n(from, bytes.size(), bytes.data());
  } else {
    copy_memory(frame, bytes, false);
  }
  link_.post_copy({kData}, std::move(data));
  return true;
}

}  // namespace tutti
