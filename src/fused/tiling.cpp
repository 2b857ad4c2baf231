#include "fused/tiling.hpp"

#include <algorithm>

#include "base/types.hpp"

namespace tutti::fused {
namespace {

constexpr size_t kMostTiles = 64;
// Handing a tile to the progress thread, which then interrupts the computation a few times.
constexpr double kHandOver = 60e-6;
// The prediction is rough, and a wrong guess must not make the call slower than the plain ones.
constexpr double kLeastGain = 0.05;

double seconds_on(const LinkCosts& link, double bytes) {
  return std::max(bytes * link.per_byte - link.burst, bytes * link.cpu_per_byte);
}

// Whichever side is slower runs throughout, and one tile of the other side sticks out.
double predict(const Workload& work, const LinkCosts& link, double tiles) {
  const double compute = work.compute + work.bytes * link.cpu_per_byte +
                         (tiles - 1) * work.per_tile + tiles * kHandOver;
  const double dependent = compute - work.independent;
  const double transfer = seconds_on(link, work.bytes) + tiles * link.latency;
  return std::max({compute, transfer + dependent / tiles, dependent + transfer / tiles});
}

}  // namespace

size_t tiles_across_hosts(const Workload& work, const LinkCosts& link, size_t most) {
  size_t best = 1;
  double least = (work.compute + seconds_on(link, work.bytes) + link.latency) * (1 - kLeastGain);
  for (size_t tiles = 2; tiles <= std::min(most, kMostTiles); ++tiles) {
    const double time = predict(work, link, static_cast<double>(tiles));
    if (time < least) least = time, best = tiles;
  }
  return best;
}

size_t tiles_on_one_host(size_t length, size_t bytes) {
  constexpr size_t kTileBytes = 16 * kMiB;
  constexpr size_t kLeastLength = 2048;  // at which packing an operand again costs under 1%
  return std::max<size_t>(std::min(bytes / kTileBytes, length / kLeastLength), 1);
}

size_t tile_length(size_t length, size_t tiles) {
  constexpr size_t kKernelRows = 16;
  const size_t exact = length == 0 ? 1 : (length - 1) / tiles + 1;
  return exact >= 2 * kKernelRows ? round_up(exact, kKernelRows) : exact;
}

}  // namespace tutti::fused
