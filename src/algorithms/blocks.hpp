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

// For a formula that serves both a program, as a Value, and the cost model, as a plain number.
template <class Number>
Number lesser(Number a, Number b) {
  using std::min;
  return min(a, b);
}
template <class Number>
Number greater(Number a, Number b) {
  using std::max;
  return max(a, b);
}
template <class Number>
Number within(Number value, Number least, Number most) {
  return lesser(greater(value, least), most);
}

/// Cuts a range into parts of whole units, which differ by at most one. Only the last may end in a
/// part of a unit, and any beyond it are empty.
class Cut {
 public:
  Cut(const Range& whole, Value parts, Value unit)
      : whole_(whole), parts_(parts), unit_(unit), units_((whole.bytes + unit - 1) / unit) {}

  Range operator[](Value index) const {
    const Value at = start_of(index);
    return {whole_.at + at, start_of(index + 1) - at};
  }

 private:
  Value start_of(Value index) const { return min(whole_.bytes, units_ * index / parts_ * unit_); }

  Range whole_;
  Value parts_;
  Value unit_;
  Value units_;
};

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

  Value sent_bytes(Value rank) const { return length(kSendBytes, rank); }
  Value received_bytes(Value rank) const { return length(kRecvBytes, rank); }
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

  Value length(Table table, Value rank) const {
    return collective_.uneven ? p_.lookup(table, rank) : p_.bytes();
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
