// How many tiles a fused call is cut into. Pure arithmetic, so equal inputs give all ranks one
// answer.
#pragma once

#include <cstddef>

namespace tutti::fused {

/// The way between the hosts, in seconds.
struct LinkCosts {
  double latency;
  double per_byte;      ///< of an all-reduce
  double cpu_per_byte;  ///< the part of that which takes the cores from the computation
  double burst;         ///< what a transfer saves if the link has been idle, as a shaped one allows
};

/// A fused call in one piece, in seconds.
struct Workload {
  double compute;
  double independent;  ///< the part of that which needs nothing from the peers
  double per_tile;     ///< what each further tile adds to it
  double bytes;        ///< of an all-reduce that would take as long as its collective
};

/// Below this no link is slow enough to pay for a second tile, or for finding out.
inline constexpr size_t kLeastTiledBytes = size_t{128} * 1024;

/// The count, up to `most`, that is predicted to be fastest; 1 unless it clearly gains.
size_t tiles_across_hosts(const Workload& work, const LinkCosts& link, size_t most);

/// On one host the cores do the transfer, so there is nothing to hide. Tiles only bound the memory.
size_t tiles_on_one_host(size_t length, size_t bytes);

/// The length of each but the last, when `length` is cut into about `tiles`. At least 1.
size_t tile_length(size_t length, size_t tiles);

}  // namespace tutti::fused
