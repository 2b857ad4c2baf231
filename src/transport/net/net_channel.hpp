#pragma once

#include <mutex>

#include "transport/net/one_sided.hpp"
#include "transport/net/rma_queue.hpp"

namespace tutti {

/// A channel to a rank on another host. It connects when it is first used.
class NetChannel final : public Channel, Link::Receiver {
 public:
  /// What a channel needs of its Network. It calls these with the lock held.
  class Owner {
   public:
    virtual void connect_channel(int peer) = 0;
    /// Has the network thread go on with what the driver could not send.
    virtual void schedule() = 0;
    virtual void note_channel_closed(int peer) = 0;
    /// The peer has destroyed the communicator, or exited.
    virtual bool has_left(int peer) const = 0;

   protected:
    ~Owner() = default;
  };

  /// `regions` are this rank's, for the peer.
  NetChannel(Owner& owner, std::mutex& mutex, OpenRegions regions)
      : owner_(owner), mutex_(mutex), regions_(std::move(regions)) {}

  void put(RemoteAddress to, std::span<const std::byte> data) override;
  void get(RemoteAddress from, std::span<std::byte> data) override;
  using Channel::fetch_add;
  using Channel::signal;
  void signal(RemoteAddress at, Signal how, uint64_t value) override;
  void fetch_add(RemoteAddress at, uint64_t value, uint64_t& before) override;
  Status flush(uint64_t count) override;
  bool found_closed(uint64_t key, uint64_t count) override;
  void cancel() override;

  void open(uint64_t key, std::span<std::byte> buffer) override;
  void close(uint64_t key) override;

  bool may_reach(uint64_t /*address*/, size_t /*bytes*/) override { return true; }
  std::byte* map(uint64_t /*address*/, size_t /*bytes*/, bool /*for_writing*/) override {
    return nullptr;
  }
  void unmap() override {}

  // These are for the network, under its lock.
  Link& link() { return link_; }
  OpenRegions& regions() { return regions_; }
  bool advance();
  /// Ends the peer's RMA: to buffers that are still open at once, and to the window soon.
  void revoke_rma();

 private:
  struct Reader {
    uint64_t earlier;  ///< how many operations were issued before it
    uint64_t region;
    std::span<std::byte> place;
  };

  std::optional<std::byte*> place_for(const Frame& frame) override;
  bool take(const Frame& frame, std::span<std::byte> payload) override;

  void issue(const Frame& frame, size_t reach, std::span<const std::byte> payload = {});
  bool issue_by_rma(RemoteAddress at, std::span<std::byte> local, bool writes);
  void send_keys();

  Owner& owner_;
  std::mutex& mutex_;
  OpenRegions regions_;
  Link link_;
  RmaQueue rma_queue_;
  uint64_t done_ = 0;
  uint64_t first_refused_ = UINT64_MAX;  // counting from 1
  std::deque<Reader> readers_;
  ClosedRegions closed_;
};

}  // namespace tutti
