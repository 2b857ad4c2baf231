#pragma once

#include <deque>

#include "transport/net/network.hpp"

namespace tutti {

/// The sends and receives of a rank's collectives. Each pair of ranks has a wire for these alone,
/// which only the driver touches. What is not yet wanted waits in the network.
class Transfers {
 public:
  /// It travels ahead of every transfer, in the same write. That is how hosts agree on a call.
  struct Stamp {
    CallHeader call;
    uint64_t bytes;
    bool operator==(const Stamp&) const = default;
  };

  /// A transfer that was not the one expected. The call gets no further.
  struct Mismatch {
    int peer;
    Stamp theirs;
    Stamp ours;
  };

  /// As Network's methods of these names.
  struct Connections {
    std::function<std::shared_ptr<Wire>(int peer)> take_transfer_wire;
    std::function<void(int peer)> note_unreachable;
  };

  Transfers(Connections network, int size) : network_(std::move(network)), peers_(size) {}
  Transfers(Network& network, int size)
      : Transfers({std::bind_front(&Network::take_transfer_wire, &network),
                   std::bind_front(&Network::note_unreachable, &network)},
                  size) {}

  void begin(const CallHeader& call) { stamp_ = {call, 0}; }
  /// The buffers are in use until their batch has finished.
  void send(int peer, const std::byte* data, size_t bytes);
  void receive(int peer, std::byte* data, size_t bytes);
  void end_batch();
  /// Whether all batches but the `lag` latest that were ended have finished.
  bool finished(uint64_t lag) const { return batches_.size() - 1 <= lag; }
  bool idle() const { return active_.empty(); }

  /// Says whether any bytes moved.
  bool advance();
  /// Adds what to poll. Returns false if there is no need to sleep.
  bool watch(std::vector<pollfd>& fds);

  /// The peers with unfinished transfers, that of the oldest first.
  std::vector<int> awaited() const;
  /// A transfer waits for a wire that is not there, or has ended.
  bool is_cut_off(int peer) const;
  const std::optional<Mismatch>& stamp_mismatch() const { return stamp_mismatch_; }
  /// Closes the wires that have unfinished transfers, and so lets go of all buffers.
  void abandon();

 private:
  struct Transfer {
    Stamp stamp;
    std::byte* data;
    size_t bytes;
    uint64_t batch;
    size_t moved = 0;  // of the stamp and then the data

    /// Adds to `moved`, and returns what is left for the transfers behind it.
    size_t count(size_t more);
  };

  struct Peer {
    std::deque<Transfer> sends;
    std::deque<Transfer> receives;
    std::shared_ptr<Wire> wire;  // it ends first, since it may be using their stamps
    bool lost = false;
  };

  Peer& enlist(int rank);
  bool is_connected(int rank, Peer& peer);
  bool push(Peer& peer);
  bool pull(int rank, Peer& peer);
  void retire(std::deque<Transfer>& queue);

  Connections network_;
  std::vector<std::unique_ptr<Peer>> peers_;
  std::vector<int> active_;
  Stamp stamp_{};
  // How many transfers each batch has unfinished, from the oldest that has any to the open one.
  std::deque<size_t> batches_{0};
  uint64_t first_batch_ = 0;
  std::optional<Mismatch> stamp_mismatch_;
};

}  // namespace tutti
