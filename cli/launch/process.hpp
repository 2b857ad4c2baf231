// Starting a rank's process, and finding what it left behind.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "launch/topology.hpp"

namespace tutti::cli {

struct ProcessOptions {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  ///< beside our own
  Cpus cpus;                                       ///< empty: as ours
  sigset_t signal_mask;
  bool reads_input = false;
  int output = -1;  ///< -1: as ours
  int errors = -1;
};

/// The command could not be started.
struct StartError : std::runtime_error {
  StartError(const std::string& message, int status)
      : std::runtime_error(message), exit_status(status) {}
  int exit_status;
};

/// Unlike Descriptor::pipe(), it blocks, as a program expects of its output.
struct Pipe {
  Pipe();
  Descriptor read_end;
  Descriptor write_end;
};

/// The process leads a group of its own, and is killed when we die.
pid_t start_process(ProcessOptions options);

std::set<pid_t> child_processes();

/// Kills and reaps every child but `spared`. A subreaper adopts their children, so those go too.
void end_descendants(const std::set<pid_t>& spared);

}  // namespace tutti::cli
