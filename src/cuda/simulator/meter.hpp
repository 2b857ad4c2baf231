// Counts a kernel's Costs from the primitives that its threads call.
//
// A thread's loads are in flight together until it needs one of them. That is taken to be when it
// computes with a float, stores, acquires, pauses or reaches a barrier.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cuda/launch.hpp"
#include "cuda/simulator/costs.hpp"

namespace tutti::cuda {

inline const bool counts_costs = std::getenv("TUTTI_SIMULATOR_COUNTS") != nullptr;

/// What a barrier passes on from each thread of a block to all.
struct Progress {
  uint64_t round_trips = 0;
  uint64_t one_way_trips = 0;
  uint64_t last_write = 0;  ///< 1 + the round trips so far when a peer was last written to, or 0
  bool has_polled = true;   ///< since it last sent flags

  void merge(const Progress& other) {
    // Threads that sent the same round of flags side by side count once.
    has_polled = one_way_trips == other.one_way_trips  ? has_polled || other.has_polled
                 : one_way_trips < other.one_way_trips ? other.has_polled
                                                       : has_polled;
    round_trips = std::max(round_trips, other.round_trips);
    one_way_trips = std::max(one_way_trips, other.one_way_trips);
    last_write = std::max(last_write, other.last_write);
  }
};

/// One thread's. Without a team, nothing is a peer's.
class Meter {
 public:
  Meter() = default;
  explicit Meter(const Team* team) : team_(team) {}

  void load_data(const void* from, size_t bytes) {
    costs_.bytes_loaded += bytes;
    loads_data_ = true;
    load(from, bytes);
  }
  void load_flag(const void* from, size_t bytes) {
    progress.has_polled = true;
    load(from, bytes);
  }

  void await_loads() {
    costs_.batches += std::exchange(loads_data_, false) ? 1 : 0;
    progress.round_trips += std::exchange(loads_from_peer_, false) ? 1 : 0;
  }

  void store_data(const void* to, size_t bytes) {
    await_loads();
    if (!is_peers(to)) return;
    costs_.bytes_written_to_peers += bytes;
    progress.last_write = progress.round_trips + 1;
  }
  void store_flag(const void* to, size_t bytes) {
    store_data(to, bytes);
    if (is_peers(to) && std::exchange(progress.has_polled, false)) ++progress.one_way_trips;
  }

  /// A write has arrived once a round trip has been waited out after it.
  void fence() {
    await_loads();
    if (progress.last_write <= progress.round_trips) return;
    ++progress.round_trips;
    ++costs_.fences;
  }

  Costs costs() const {
    Costs all = costs_;
    all.round_trips = progress.round_trips;
    all.one_way_trips = progress.one_way_trips;
    return all;
  }

  Progress progress;

 private:
  void load(const void* from, size_t bytes) {
    if (!is_peers(from)) return;
    costs_.bytes_read_from_peers += bytes;
    loads_from_peer_ = true;
  }

  bool is_peers(const void* address) const {
    for (int rank = 0; team_ != nullptr && rank < team_->size; ++rank) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(team_->windows[rank]);
      if (offset < team_->areas.end()) return rank != team_->rank;
    }
    return false;
  }

  const Team* team_ = nullptr;
  Costs costs_{};
  bool loads_data_ = false;
  bool loads_from_peer_ = false;
};

inline thread_local Meter meter;

}  // namespace tutti::cuda
