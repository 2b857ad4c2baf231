// How the ranks of one host find each other. Rank 0 listens on a socket named after the user and
// the job, collects everyone's descriptors, and hands them round with the shared segment.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/mapping.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/process.hpp"

namespace tutti {

struct Invitation {
  Seat seat;
  double timeout;
  size_t segment_bytes;
  /// Called every tick until all ranks have arrived. It throws to give up.
  std::function<void()> watch;
};

struct Meeting {
  JobKey session;  ///< new for each meeting
  bool crowded;    ///< the ranks outnumber their cores
  std::shared_ptr<Mapping> segment;
  std::vector<std::shared_ptr<Process>> processes;  ///< by rank
};

/// Returns once every rank holds the same meeting.
Meeting meet(const Invitation& invitation);

}  // namespace tutti
