#include "bootstrap/launcher.hpp"

#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/number.hpp"
#include "bootstrap/noticeboard.hpp"
#include "bootstrap/slurm.hpp"

namespace tutti {
namespace {

std::string joined(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* variable : variables) text += environment(variable) + '\n';
  return text;
}

bool is_set(const char* variable) { return !environment(variable).empty(); }

int whole_number(const char* variable) {
  const std::string text = environment(variable);
  const int value = parse_number<int>(text).value_or(-1);
  if (value < 0) fail_argument("{} is \"{}\", but must be a whole number.", variable, text);
  return value;
}

int number_or_zero(const char* variable) { return is_set(variable) ? whole_number(variable) : 0; }

bool has_variable(const std::string& process, const std::string& name) {
  std::ifstream variables(process + "/environ");
  for (std::string entry; std::getline(variables, entry, '\0');) {
    if (entry.starts_with(name + '=')) return true;
  }
  return false;
}

// The nearest ancestor that is not itself part of a rank: there may be shells and wrappers between.
pid_t launching_process(const char* rank_variable) {
  for (pid_t pid = getppid();;) {
    const std::string process = fmt::format("/proc/{}", pid);
    std::string stat;
    std::getline(std::ifstream(process + "/stat"), stat, '\0');
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    fields >> state >> parent;
    if (parent <= 0 || !has_variable(process, rank_variable)) return pid;
    pid = parent;
  }
}

// For a job on one host whose launcher publishes no name.
std::string name_by_ancestor(const char* rank_variable) {
  // Containers on the host's network share our sockets' names, but repeat each other's process ids.
  std::error_code unknown;
  const std::string id_space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  return id_space + std::to_string(launching_process(rank_variable));
}

// Hydra tells each host's proxy where mpiexec listens, and which of its jobs this is.
std::string hydra_job_name() {
  std::ifstream arguments(fmt::format("/proc/{}/cmdline", launching_process("PMI_RANK")));
  std::string name;
  for (std::string flag, word; std::getline(arguments, word, '\0'); flag = word) {
    if (flag == "--control-port" || flag == "--pgid") name += word + '\n';
  }
  return name;
}

int slurm_local_size() {
  if (number_or_zero("SLURM_STEP_NUM_NODES") == 1) return whole_number("SLURM_STEP_NUM_TASKS");
  if (!is_set("SLURM_NODEID")) return 0;
  return slurm_tasks_on(environment("SLURM_STEP_TASKS_PER_NODE"), whole_number("SLURM_NODEID"));
}

// What one launcher says of its job. Zero or empty where it says nothing.
struct Facts {
  int local_size = 0;
  std::string rendezvous;
  std::string name;        // equal on all hosts
  std::string local_name;  // tells more jobs apart, but may differ between hosts
  std::string (*consult)(const Notice&) = nullptr;
};

struct Launcher {
  const char* rank;
  const char* size;
  Facts (*facts)();
};

// Innermost first: torchrun may run under mpirun, and either under Slurm.
constexpr auto kLaunchers = std::to_array<Launcher>({
    {"RANK", "WORLD_SIZE",
     [] {
       Facts facts{number_or_zero("LOCAL_WORLD_SIZE"), environment("MASTER_ADDR")};
       if (is_set("MASTER_PORT")) {
         facts.name = joined({"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"});
       }
       // Each host's agent counts only the restarts that its own workers caused.
       facts.local_name = environment("TORCHELASTIC_RESTART_COUNT");
       return facts;
     }},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     [] {
       return Facts{.local_size = number_or_zero("OMPI_COMM_WORLD_LOCAL_SIZE"),
                    .name = environment("PMIX_NAMESPACE"),
                    .local_name = environment("PMIX_SERVER_TMPDIR"),
                    .consult = [](const Notice& notice) {
                      return consult_pmix(notice, launching_process("OMPI_COMM_WORLD_RANK"));
                    }};
     }},
    {"PMI_RANK", "PMI_SIZE",
     [] {
       return Facts{.local_size = number_or_zero("MPI_LOCALNRANKS"),
                    .name = hydra_job_name(),
                    .local_name = name_by_ancestor("PMI_RANK"),
                    .consult = [](const Notice& notice) {
                      return consult_hydra(notice, launching_process("PMI_RANK"));
                    }};
     }},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     [] {
       return Facts{slurm_local_size(), first_slurm_node(environment("SLURM_STEP_NODELIST")),
                    joined({"SLURM_JOB_ID", "SLURM_STEP_ID"})};
     }},
});

struct Job : Facts {
  const char* rank_variable;
  int rank;
  int size;
};

// An outer launcher that numbers the ranks alike has started these very processes: a script has
// copied its variables, or it speaks the inner one's protocol. It knows what the inner one omits.
void complete(Job& job, const Launcher& outer) {
  if (environment(outer.size) != std::to_string(job.size) ||
      environment(outer.rank) != std::to_string(job.rank)) {
    return;
  }
  const Facts facts = outer.facts();
  if (job.local_size == 0) job.local_size = facts.local_size;
  if (job.rendezvous.empty()) job.rendezvous = facts.rendezvous;
  if (job.name.empty()) job.name = facts.name;
  if (job.consult == nullptr) job.consult = facts.consult;
}

std::optional<Job> read_job() {
  for (const auto* launcher = kLaunchers.begin(); launcher != kLaunchers.end(); ++launcher) {
    // The size decides: a Slurm batch script has a SLURM_PROCID, but is no rank.
    if (!is_set(launcher->size)) continue;
    const int size = whole_number(launcher->size);
    const int rank = whole_number(launcher->rank);
    if (rank >= size) {
      fail_argument("{} is {}, but must be below {}, which is {}.", launcher->rank, rank,
                    launcher->size, size);
    }
    Job job{launcher->facts(), launcher->rank, rank, size};
    // An inner launcher that knows its hosts may number only some of the ranks as the outer does.
    while (job.local_size == 0 && ++launcher != kLaunchers.end()) complete(job, *launcher);
    job.local_size = std::min(job.local_size, size);
    return job;
  }
  if (is_set("RANK")) fail_argument("RANK is set, but WORLD_SIZE is not. Set both.");
  return std::nullopt;
}

std::string name_of(const Job& job, const Settings& settings) {
  if (!settings.job_id.empty()) return settings.job_id;
  const std::string& rendezvous =
      settings.rendezvous.empty() ? job.rendezvous : settings.rendezvous;
  const bool one_host = job.local_size == job.size || (job.local_size == 0 && rendezvous.empty());
  if (!one_host) return job.name.empty() ? rendezvous : job.name;
  return (job.name.empty() ? name_by_ancestor(job.rank_variable) : job.name) + job.local_name;
}

}  // namespace

Seat seat_from_launcher(const Settings& settings) {
  const std::optional<Job> job = read_job();
  if (!job) return {JobKey::random(), 0, 1, 1};
  const std::string name = name_of(*job, settings);
  return {JobKey::from_name(fmt::format("{}\n{}", job->rank_variable, name)), job->rank, job->size,
          job->local_size, job->rendezvous};
}

std::optional<tutti_unique_id> id_through_launcher(const tutti_unique_id& offer,
                                                   const std::function<void()>& watch) {
  const std::optional<Job> job = read_job();
  if (!job || job->consult == nullptr) return std::nullopt;
  // Kept, since MPI_Finalize may close the way to the launcher.
  struct Known {
    std::mutex mutex;
    std::string text;
  };
  auto& known = per_process<Known>();
  const std::lock_guard lock(known.mutex);

  Notice notice{.key = "tutti-" + JobKey::from_name(job->name).hex(), .watch = watch};
  char digits[2 * sizeof offer + 1];
  if (job->rank == 0)
    notice.offer = sodium_bin2hex(digits, sizeof digits, offer.bytes, sizeof offer);
  try {
    if (known.text.empty()) known.text = job->consult(notice);
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_SYSTEM) throw;
    fail(TUTTI_ERROR_SYSTEM,
         "rank {} cannot ask the launcher where rank 0 is: {}. Set TUTTI_RENDEZVOUS to rank 0's "
         "host on every rank.",
         job->rank, error.what());
  }
  tutti_unique_id id{};  // a damaged one is refused like any other
  sodium_hex2bin(id.bytes, sizeof id, known.text.data(), known.text.size(), nullptr, nullptr,
                 nullptr);
  return id;
}

LauncherHints launcher_hints() {
  try {
    const std::optional<Job> job = read_job();
    return job ? LauncherHints{job->size, job->local_size, job->rendezvous} : LauncherHints{};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace tutti
