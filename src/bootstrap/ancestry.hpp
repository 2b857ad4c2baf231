// What the processes above this one tell of its launcher. It is read from /proc.
#pragma once

#include <sys/types.h>

#include <string>

namespace tutti {

/// Whether the process was started with that variable.
bool has_variable(pid_t process, const std::string& name);

/// The nearest ancestor that was started without `variable`, and so has set it. There may be
/// shells and wrappers between.
pid_t launching_process(const char* variable);

/// Names a job on one host whose launcher publishes no name.
std::string name_by_ancestor(const char* variable);

/// Hydra tells each host's proxy where mpiexec listens, and which of its jobs this is. Empty under
/// any other launcher.
std::string hydra_job_name();

}  // namespace tutti
