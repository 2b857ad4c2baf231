// Whether the ranks made the same call, and if not, how to say so.
#pragma once

#include "comm/calls/call.hpp"

namespace tutti {

/// What one rank's header says.
struct CallSignature {
  int rank;
  uint64_t signature;
  uint64_t count;
  CallDigests digests;
  std::string refusal;
};

/// Those that have been posted so far, among `ranks` of this host.
std::vector<CallSignature> posted_signatures(const Engine& engine, const std::vector<int>& ranks);
/// The mismatch, if any two disagree. They are in rank order.
std::optional<Error> find_mismatch(const std::vector<CallSignature>& posted);
/// Throws it, for a communicator of one host.
void check_headers(const Engine& engine, const std::vector<int>& ranks);

/// Writes an uneven call's counts where the host's other ranks can compare them.
void state_pairs(ExtendedHeader& extended_header, const Call& call, int rank, int size);
/// Throws if one of `peers` sends this rank other than it expects, or expects other than it sends.
/// Their headers are in. Returns the longest block that any of them has.
uint64_t settle_pairs(const Engine& engine, const Call& call, int rank,
                      const std::vector<int>& peers);
/// Throws if any two of `ranks`, which are all of the communicator's, disagree so.
void check_all_pairs(const Engine& engine, const Call& call, const std::vector<int>& ranks);
[[noreturn]] void fail_pair(const Call& call, int sender, uint64_t sent, int receiver,
                            uint64_t expected, int culprit);

}  // namespace tutti
