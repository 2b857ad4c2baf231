// What each kind of call reads and writes.
#pragma once

#include <algorithm>

#include "base/types.hpp"

namespace tutti {

/// Where the blocks go, whether or not they are all equally long.
enum class Pattern : uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  barrier,
  routed,  ///< a table of moves says where each row goes
  // The rest are no collectives.
  message,
  kernel,
  one_sided,
};

enum class Extent : uint8_t { none, one_block, block_per_rank };

struct BufferUse {
  Extent extent;
  bool root_only = false;
};

struct Collective {
  Pattern pattern;
  BufferUse in;
  BufferUse out;
  bool uneven = false;

  constexpr bool reduces() const {
    return pattern == Pattern::all_reduce || pattern == Pattern::reduce ||
           pattern == Pattern::reduce_scatter;
  }
  constexpr bool rooted() const { return in.root_only || out.root_only; }
};

/// By tutti_call_kind.
inline constexpr auto kCollectives = [] {
  constexpr BufferUse none{Extent::none};
  constexpr BufferUse one{Extent::one_block};
  constexpr BufferUse each{Extent::block_per_rank};
  constexpr BufferUse roots_one{Extent::one_block, true};
  constexpr BufferUse roots_each{Extent::block_per_rank, true};
  return std::to_array<Collective>({
      {Pattern::all_reduce, one, one},
      {Pattern::reduce, one, roots_one},
      {Pattern::broadcast, roots_one, one},
      {Pattern::all_gather, one, each},
      {Pattern::all_gather, one, each, true},
      {Pattern::reduce_scatter, each, one},
      {Pattern::reduce_scatter, each, one, true},
      {Pattern::all_to_all, each, each},
      {Pattern::all_to_all, each, each, true},
      {Pattern::all_to_all, each, each, true},
      {Pattern::gather, one, roots_each},
      {Pattern::scatter, roots_each, one},
      {Pattern::barrier, none, none},
      {Pattern::message, one, none},
      {Pattern::message, none, one},
      {Pattern::kernel, none, none},
      {Pattern::routed, none, none},
      {Pattern::routed, none, none},
      {Pattern::one_sided, none, none},
      {Pattern::one_sided, none, none},
      {Pattern::one_sided, none, none},
      {Pattern::one_sided, none, none},
      {Pattern::one_sided, none, none},
  });
}();
static_assert(kCollectives.size() == kKindNames.size());

/// Sends, receives, kernels and the calls on windows take no turn among the collectives.
constexpr bool is_unordered(tutti_call_kind kind) {
  return is_known(kind) && kCollectives[kind].pattern >= Pattern::message;
}

constexpr bool is_one_sided(tutti_call_kind kind) {
  return is_known(kind) && kCollectives[kind].pattern == Pattern::one_sided;
}

inline constexpr std::array kRoutedKinds = {TUTTI_DISPATCH, TUTTI_COMBINE};
constexpr bool is_routed(tutti_call_kind kind) {
  return is_known(kind) && kCollectives[kind].pattern == Pattern::routed;
}

/// The kinds that have a choice of algorithms. A new one need not follow them in tutti_call_kind,
/// so tables by kind have an entry for every name in kKindNames.
inline constexpr auto kCollectiveKinds = [] {
  constexpr auto is_collective = [](const Collective& row) {
    return row.pattern < Pattern::routed;
  };
  std::array<tutti_call_kind, std::ranges::count_if(kCollectives, is_collective)> kinds{};
  for (size_t index = 0, found = 0; found < kinds.size(); ++index) {
    if (is_collective(kCollectives[index])) kinds[found++] = static_cast<tutti_call_kind>(index);
  }
  return kinds;
}();

}  // namespace tutti
