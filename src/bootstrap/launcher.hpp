// What launchers say of the job that this process belongs to.
#pragma once

#include <tutti/tutti.h>

#include <functional>
#include <optional>
#include <string>

#include "base/settings.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {

/// What tells jobs apart, but cannot be part of their key because only some ranks may know it.
/// Rank 0 compares it as the others arrive.
struct Origin {
  int64_t agent = -1;      ///< which of torchrun's agents started the rank; -1 if none did
  JobKey attempt = {};     ///< that agent's run and restart
  JobKey allocation = {};  ///< the batch system's job; zeros if unknown
};

/// One rank's place in a job.
struct LaunchInfo {
  JobKey key;
  int rank;
  int size;
  int local_size = 0;           ///< the ranks on this host; 0 if unknown
  std::string rendezvous = {};  ///< rank 0's host; empty if unknown
  Origin origin = {};
  /// It throws once the launcher has ended. It is empty if the key alone keeps orphans out.
  std::function<void()> check_launcher = {};
};

/// Asks a launcher whose variables do not give the job's size, and keeps the answer for the
/// functions below. `watch` is called meanwhile, and throws to give up.
void ask_launcher_for_size(const std::function<void()>& watch);

/// Without a launcher, this is the only rank of a job of its own. It connects to nothing.
LaunchInfo launch_info_from_launcher(const Settings& settings);

/// Gives every rank of the launcher's job the id that its rank 0 offered first. Empty if the
/// launcher has no means to. `watch` is called while rank 0 is awaited, and throws to give up.
std::optional<tutti_unique_id> id_through_launcher(const tutti_unique_id& offer,
                                                   const std::function<void()>& watch);

/// What the launcher says, for a communicator that is made from an id. Zero or empty where nothing
/// is known.
struct LauncherHints {
  int rank = 0;
  int size = 0;
  int local_size = 0;
  std::string rendezvous;
  std::string name;  ///< equal on all ranks of the job, even if they were started by hand
  Origin origin;
  std::function<void()> check_launcher;  ///< as a LaunchInfo's
};

/// It connects to nothing. A variable that makes no sense gives no hints, and no error.
LauncherHints launcher_hints();

/// All that launchers and batch systems call this job on this host. TUTTI_JOB_ID replaces the names
/// that may differ between its ranks. It is for ranks that bring their own numbers, and it is empty
/// if they were started by hand.
std::string job_name_on_host();

}  // namespace tutti
