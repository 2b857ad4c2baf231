// The model by which the algorithms between hosts are chosen. `tutti show --time` simulates a call
// with the same numbers; here each algorithm has a formula, in its own file, that costs nothing.
#pragma once

#include "algorithms/catalog.hpp"

namespace tutti {

// These are round numbers for 10 Gb/s Ethernet. Times are in microseconds, and rates in GB/s.
inline constexpr double kNetworkLatency = 10;
inline constexpr double kNetworkOverhead = 2;  ///< what a rank spends on one send
inline constexpr double kNetworkBandwidth = 1.25;
inline constexpr double kNeighbourBandwidth = 20;

/// What a step costs if it moves nothing.
inline constexpr double kStepTime = kNetworkLatency + kNetworkOverhead;
/// A transfer of so many bytes costs little more than its bytes do, on faster networks too. An
/// all-reduce that takes more than logarithmic steps makes none that is shorter.
inline constexpr uint64_t kLongTransferBytes = 64 * kKiB;
/// An all-to-all's blocks up to this long are relayed whatever the model says, which leaves out
/// that each pair of ranks would need a connection.
inline constexpr uint64_t kAlwaysRelayedBytes = 256;

/// On a host's link, which its ranks share.
constexpr double link_time(double bytes) { return bytes / kNetworkBandwidth / 1e3; }
/// For one rank to read them from a neighbour.
constexpr double read_time(double bytes) { return bytes / kNeighbourBandwidth / 1e3; }

/// A call between hosts, as far as its time depends on it.
struct ModelledCall {
  const Collective& collective;
  const Hosts& hosts;
  uint64_t bytes;  ///< of one block; at least 1
  uint64_t slot_bytes;
};

double doubling_time(const ModelledCall& call);
double halving_time(const ModelledCall& call);
double bruck_time(const ModelledCall& call);
double direct_time(const ModelledCall& call);
/// The part of direct_time() for all-reduce, reduce and broadcast.
double direct_shared_time(const ModelledCall& call);

/// The longest block that `bruck` relays. It sends longer ones as `direct` does.
uint64_t most_relayed_bytes(const Hosts& hosts, uint64_t slot_bytes);
/// The slot with which `direct` has a long transfer for every rank in each step.
uint64_t ample_direct_slot(const Collective& collective, const Hosts& hosts);
/// The most bytes that `direct` takes through one step of an all-reduce, a reduce or a broadcast.
uint64_t direct_piece_bytes(const Collective& collective, const Hosts& hosts, uint64_t slot_bytes);

}  // namespace tutti
