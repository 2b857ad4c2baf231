#pragma once

#include <string>
#include <vector>

namespace tutti::cli {

struct JobOptions {
  int ranks = 1;
  std::vector<std::string> command;
  bool label = false;
  bool bind = true;
  bool keep_going = false;
  bool replace_gloo = false;
  double grace_seconds = 2;
};

/// Starts the ranks and watches them to their end. Returns the status to exit with: the first
/// failed rank's, as a shell would give it. It takes over the process's signals and children, so
/// call it once, with no other thread running.
int run_job(const JobOptions& options);

}  // namespace tutti::cli
