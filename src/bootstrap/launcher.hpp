#pragma once

#include <tutti/tutti.h>

#include <functional>
#include <optional>
#include <string>

#include "base/settings.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {

/// One rank's place in a job.
struct Seat {
  JobKey key;
  int rank;
  int size;
  int local_size = 0;           ///< the ranks on this host; 0 if unknown
  std::string rendezvous = {};  ///< rank 0's host; empty if unknown
  std::string secret = {};
};

/// What the launcher says. Without a launcher, the only rank of a job of its own.
Seat seat_from_launcher(const Settings& settings);

/// Gives every rank of the launcher's job the id that its rank 0 offered first. Empty if the
/// launcher has no means to. `watch` is called while rank 0 is awaited, and throws to give up.
std::optional<tutti_unique_id> id_through_launcher(const tutti_unique_id& offer,
                                                   const std::function<void()>& watch);

/// What the launcher says, for a communicator that is made from an id. Zero or empty where nothing
/// is known.
struct LauncherHints {
  int size = 0;
  int local_size = 0;
  std::string rendezvous;
};

/// From the environment alone. A variable that makes no sense gives no hints, and no error.
LauncherHints launcher_hints();

}  // namespace tutti
