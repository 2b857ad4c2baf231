// How algorithms address parts of a buffer.
#pragma once

#include <tutti/program.hpp>

#include "program/collective.hpp"

namespace tutti {

using program::Builder;
using program::Place;
using program::Range;
using program::Slices;
using program::Value;

/// Blocks are cut at multiples of this, so that the parts hold whole elements of any type.
inline constexpr size_t kWidestElement = 8;

/// The size of each of `cells` equal cells in `bytes` of staging memory.
inline Value cell_bytes(Value bytes, size_t cells) {
  return cells == 1 ? bytes : bytes / cells & ~(kWidestElement - 1);
}

/// The ranks whose memory this one reaches, itself among them: all, unless the program is placed.
inline std::vector<int> within_reach(const Builder& p) {
  std::vector<int> ranks;
  for (int rank = 0; rank < p.size(); ++rank) {
    if (p.hosts().empty() || p.hosts()[rank] == p.hosts()[p.rank()]) ranks.push_back(rank);
  }
  return ranks;
}

/// The block that this rank exchanges with each other one, for even and uneven calls alike.
class Blocks {
 public:
  Blocks(Builder& p, const Collective& collective) : p_(p), collective_(collective) {}

  /// In this rank's input.
  Place sent_to(Value rank) const { return p_.input() + offset(collective_.in, kSendOffset, rank); }
  /// In this rank's output.
  Place received_from(Value rank) const {
    return p_.output() + offset(collective_.out, kRecvOffset, rank);
  }
  /// The block for this rank in another's input.
  Place kept_by(int rank) const {
    if (collective_.uneven) return Builder::input(rank) + p_.lookup(kPeerOffset, rank);
    return Builder::input(rank) + offset(collective_.in, kSendOffset, p_.rank());
  }

  /// How much of `part`, a range within the longest block, lies in the block sent to `rank`.
  Value sent_bytes(Value rank, const Range& part) const { return clip(kSendBytes, rank, part); }
  Value received_bytes(Value rank, const Range& part) const { return clip(kRecvBytes, rank, part); }

 private:
  using Table = program::Table;
  static constexpr Table kSendBytes = Table::send_bytes;
  static constexpr Table kSendOffset = Table::send_offset;
  static constexpr Table kRecvBytes = Table::recv_bytes;
  static constexpr Table kRecvOffset = Table::recv_offset;
  static constexpr Table kPeerOffset = Table::peer_send_offset;

  Value offset(const BufferUse& buffer, Table table, Value rank) const {
    if (buffer.extent == Extent::one_block) return 0;
    return collective_.uneven ? p_.lookup(table, rank) : p_.bytes() * rank;
  }

  Value clip(Table table, Value rank, const Range& part) const {
    if (!collective_.uneven) return part.bytes;
    const Value whole = p_.lookup(table, rank);
    return min(part.bytes, whole - min(whole, part.at));
  }

  Builder& p_;
  const Collective& collective_;
};

/// Records `body` for all ranks, or for the root alone if only the root uses `buffer`.
inline void where_used(Builder& p, const BufferUse& buffer, const Builder::Body& body) {
  if (buffer.root_only) {
    p.when(p.root() == p.rank(), body);
  } else {
    body();
  }
}

/// One place per rank, in rank order: the order in which results are promised to be combined.
inline std::vector<Place> in_rank_order(const Builder& p, const std::function<Place(int)>& place) {
  std::vector<Place> places;
  places.reserve(p.size());
  for (int rank = 0; rank < p.size(); ++rank) places.push_back(place(rank));
  return places;
}

}  // namespace tutti
