// The frames of a channel, and the end that carries them out.
#pragma once

#include <map>

#include "transport/net/link.hpp"
#include "transport/net/rma.hpp"

namespace tutti {

enum OneSided : uint32_t {
  // From the channel. `target` is an offset in the region `extra`.
  kPut,
  kGet,  ///< `value` bytes
  kStore,
  kSetBits,
  kFetchAdd,
  // To the channel, in the order asked.
  kData,     ///< answers a get or a fetch-and-add
  kRefused,  ///< the `value`th operation was outside the memory region
  kDone,     ///< `value` operations have been carried out so far
  // Only where the wire has RMA.
  kWentByRma,  ///< from the channel: it stands for a put or a get that has taken effect
  kRmaKey,     ///< to the channel: the key of the region `extra`, or none if that has closed
  // On any wire again.
  kAdd,     ///< from the channel: a fetch-and-add that wants no answer
  kClosed,  ///< to the channel, in place of any data: the `value`th found the region `extra` closed
};

class ChannelServer;

/// What a rank has opened to one peer.
struct OpenRegions {
  std::span<std::byte> window;
  uint64_t grant;  ///< the key of its MemoryGrant
  int peer;
  std::map<uint64_t, std::span<std::byte>> buffers = {};  ///< by key
  /// Those that the peer can also reach by RMA. The guarded ones are never among them, since their
  /// owner must be able to refuse each access.
  std::map<uint64_t, std::unique_ptr<Rma::Exposure>> exposures = {};
  ChannelServer* server = nullptr;  ///< null until the peer has connected
};

/// Serves one peer's channel to this rank. It touches nothing but the regions.
class ChannelServer final : Link::Receiver {
 public:
  explicit ChannelServer(OpenRegions& regions) : regions_(regions) { regions_.server = this; }
  ChannelServer(const ChannelServer&) = delete;
  ~ChannelServer() { regions_.server = nullptr; }

  Link& link() { return link_; }
  /// Says whether anything happened.
  bool advance();
  /// Posts the peer a key to the region, if the wire has RMA.
  void expose(uint64_t region, std::span<std::byte> memory);

 private:
  std::optional<std::byte*> place_for(const Frame& frame) override;
  bool take(const Frame& frame, std::span<std::byte> payload) override;
  bool serve_word(const Frame& frame);
  bool answer_get(const Frame& frame);
  /// False if a keyed region was closed, which the peer has then been told.
  bool serve_guarded(const Frame& frame, Verb verb, std::span<std::byte> data);

  OpenRegions& regions_;
  Link link_;
  uint64_t done_ = 0;
  bool has_refused_ = false;
};

}  // namespace tutti
