#pragma once

#include "base/settings.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {

/// One rank's place in a job.
struct Seat {
  JobKey key;
  int rank;
  int size;
};

/// What the launcher's environment says. Without a launcher, the only rank of a job of its own.
Seat seat_from_launcher(const Settings& settings);

}  // namespace tutti
