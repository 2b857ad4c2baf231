// The frames of a channel, and the end that carries them out.
#pragma once

#include <map>

#include "transport/net/link.hpp"

namespace tutti {

enum OneSided : uint32_t {
  // From the channel. `target` is an offset in the window, unless the kind says otherwise.
  kWrite,
  kRead,  ///< `value` bytes
  kSignal,
  kSetBits,
  kCompareExchange,  ///< `extra` is what the word is expected to hold
  kWriteMemory,      ///< `target` is an address
  kReadMemory,
  kDeliver,  ///< `target` is an offset in the buffer that is expected under `value`
  // To the channel, in the order asked.
  kData,          ///< answers a read or a compare-exchange
  kUnregistered,  ///< the memory at `target` is out of reach
  kDone,          ///< `value` frames have been carried out so far
};

using ExpectedBuffers = std::map<uint64_t, std::span<std::byte>>;

/// Serves one peer's channel to this rank. It touches nothing but the window, registered memory
/// and the buffers that are expected from that peer.
class ChannelServer final : Link::Receiver {
 public:
  ChannelServer(std::span<std::byte> window, const ExpectedBuffers& expected)
      : window_(window), expected_(expected) {}

  Link& link() { return link_; }
  /// Says whether anything happened.
  bool advance();

 private:
  std::optional<std::byte*> place_for(const Frame& frame) override;
  bool take(const Frame& frame, std::span<std::byte> payload) override;
  bool change_word(const Frame& frame);
  bool answer_read(const Frame& frame);

  std::span<std::byte> window_;
  const ExpectedBuffers& expected_;
  Link link_;
  uint64_t done_ = 0;
};

}  // namespace tutti
