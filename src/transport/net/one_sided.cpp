#include "transport/net/one_sided.hpp"

#include <atomic>

#include "base/packing.hpp"
#include "transport/shm/owner_copy.hpp"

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

std::optional<std::byte*> ChannelServer::place_for(const Frame& frame) {
  if (frame.kind == kWrite) return within(window_, frame.target, frame.bytes);
  if (frame.kind != kDeliver) return std::nullopt;
  const auto buffer = expected_.find(frame.value);
  return buffer != expected_.end() ? within(buffer->second, frame.target, frame.bytes) : nullptr;
}

bool ChannelServer::take(const Frame& frame, std::span<std::byte> payload) {
  ++done_;
  switch (frame.kind) {
    case kWrite:
    case kDeliver:
      return true;
    case kSignal:
    case kSetBits:
    case kCompareExchange:
      return change_word(frame);
    case kRead:
    case kReadMemory:
      return answer_read(frame);
    case kWriteMemory:
      if (!copy_registered(frame.target, payload, true)) {
        link_.post({.kind = kUnregistered, .target = frame.target});
      }
      return true;
    default:
      return false;
  }
}

bool ChannelServer::change_word(const Frame& frame) {
  std::byte* place = within(window_, frame.target, sizeof(uint64_t));
  if (place == nullptr || frame.target % sizeof(uint64_t) != 0) return false;
  // Each releases, paired with the acquire load of whoever waits: the earlier frames come first.
  auto& word = *reinterpret_cast<std::atomic<uint64_t>*>(place);
  if (frame.kind == kSignal) word.store(frame.value, std::memory_order_release);
  if (frame.kind == kSetBits) word.fetch_or(frame.value, std::memory_order_release);
  if (frame.kind == kCompareExchange) {
    uint64_t held = frame.extra;
    word.compare_exchange_strong(held, frame.value);
    link_.post_copy({kData}, pack(held));
  }
  return true;
}

// A copy, since a later frame may overwrite the bytes before they have been sent.
bool ChannelServer::answer_read(const Frame& frame) {
  if (frame.value > Link::kMostPayload) return false;
  std::string data(frame.value, '\0');
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
  if (frame.kind == kRead) {
    const std::byte* from = within(window_, frame.target, bytes.size());
    if (from == nullptr) return false;
    std::copy_n(from, bytes.size(), bytes.data());
  } else if (!copy_registered(frame.target, bytes, false)) {
    link_.post({.kind = kUnregistered, .target = frame.target});
  }
  link_.post_copy({kData}, std::move(data));
  return true;
}

}  // namespace tutti
