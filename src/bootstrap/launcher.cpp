#include "bootstrap/launcher.hpp"

#include <unistd.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.hpp"

namespace tutti {
namespace {

std::string joined(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* variable : variables) text += environment(variable) + '\n';
  return text;
}

bool has_variable(const std::string& process, const std::string& name) {
  std::ifstream variables(process + "/environ");
  for (std::string entry; std::getline(variables, entry, '\0');) {
    if (entry.starts_with(name + '=')) return true;
  }
  return false;
}

// For launchers that publish no name for their job. The launcher is the nearest ancestor that is
// not itself part of a rank: there may be shells and wrappers in between.
std::string launching_process(const char* rank_variable) {
  // Containers on the host's network share our sockets' names, but repeat each other's process ids.
  std::error_code unknown;
  const std::string id_space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  for (pid_t pid = getppid();;) {
    const std::string process = fmt::format("/proc/{}", pid);
    std::string stat;
    std::getline(std::ifstream(process + "/stat"), stat, '\0');
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    fields >> state >> parent;
    if (parent <= 0 || !has_variable(process, rank_variable)) return id_space + process;
    pid = parent;
  }
}

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_size;
  std::string (*job_name)();
};

// Innermost first: torchrun may run under mpirun, and either under Slurm.
constexpr auto kLaunchers = std::to_array<Launcher>({
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
     [] {
       if (environment("MASTER_PORT").empty()) return launching_process("RANK");
       return joined(
           {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"});
     }},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     [] {
       if (environment("PMIX_NAMESPACE").empty()) return launching_process("OMPI_COMM_WORLD_RANK");
       return joined({"PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR"});
     }},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", [] { return launching_process("PMI_RANK"); }},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "",
     [] {
       return joined({"SLURM_JOB_ID", "SLURM_STEP_ID"});
     }},
});

int whole_number(const char* variable) {
  const std::string text = environment(variable);
  int value = -1;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size() || value < 0) {
    fail_argument("{} is \"{}\", but must be a whole number.", variable, text);
  }
  return value;
}

bool spans_hosts(const Launcher& launcher, int size) {
  if (!environment(launcher.local_size).empty()) return whole_number(launcher.local_size) < size;
  // Slurm's tasks may carry another launcher's variables too, without its local size.
  const bool ranks_are_tasks = environment("SLURM_STEP_NUM_TASKS") == std::to_string(size);
  return ranks_are_tasks && !environment("SLURM_STEP_NUM_NODES").empty() &&
         whole_number("SLURM_STEP_NUM_NODES") > 1;
}

}  // namespace

Seat seat_from_launcher(const Settings& settings) {
  for (const Launcher& launcher : kLaunchers) {
    // The size decides: a Slurm batch script has a SLURM_PROCID, but is no rank.
    if (environment(launcher.size).empty()) continue;
    const int size = whole_number(launcher.size);
    const int rank = whole_number(launcher.rank);
    if (rank >= size) {
      fail_argument("{} is {}, but must be below {}, which is {}.", launcher.rank, rank,
                    launcher.size, size);
    }
    if (spans_hosts(launcher, size)) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "this job has ranks on several hosts, and the only transport is shared memory. Start "
           "all ranks on one host.");
    }
    const std::string name = settings.job_id.empty() ? launcher.job_name() : settings.job_id;
    return {JobKey::from_name(fmt::format("{}\n{}", launcher.rank, name)), rank, size};
  }
  if (!environment("RANK").empty()) fail_argument("RANK is set, but WORLD_SIZE is not. Set both.");
  return {JobKey::random(), 0, 1};
}

}  // namespace tutti
