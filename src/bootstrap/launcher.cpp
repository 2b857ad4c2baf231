#include "bootstrap/launcher.hpp"

#include <fmt/ranges.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/number.hpp"
#include "bootstrap/ancestry.hpp"
#include "bootstrap/config.hpp"
#include "bootstrap/pmi_store.hpp"
#include "bootstrap/slurm.hpp"

namespace tutti {
namespace {

bool is_set(const char* variable) { return !environment(variable).empty(); }

// Empty if none of them is set.
std::string joined(std::initializer_list<const char*> variables) {
  std::string text;
  for (const char* variable : variables) {
    if (is_set(variable)) text += fmt::format("{}={}\n", variable, environment(variable));
  }
  return text;
}

int whole_number(const char* variable) {
  const std::string text = environment(variable);
  const int value = parse_number<int>(text).value_or(-1);
  if (value < 0) fail_argument("{} is \"{}\", but must be a whole number.", variable, text);
  return value;
}

int number_or_zero(const char* variable) { return is_set(variable) ? whole_number(variable) : 0; }

int slurm_local_size() {
  if (number_or_zero("SLURM_STEP_NUM_NODES") == 1) return whole_number("SLURM_STEP_NUM_TASKS");
  if (!is_set("SLURM_NODEID")) return 0;
  return slurm_tasks_on(environment("SLURM_STEP_TASKS_PER_NODE"), whole_number("SLURM_NODEID"));
}

std::string allocation_name() {
  return joined({"SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "LSB_JOBID"});
}

// An agent counts only the restarts that its own workers caused, and starts again from 0 when it is
// run again. But it makes a folder for each attempt, and in it one for each worker's error file.
std::string torchrun_attempt() {
  const std::filesystem::path error_file = environment("TORCHELASTIC_ERROR_FILE");
  return joined({"TORCHELASTIC_RESTART_COUNT"}) + error_file.parent_path().parent_path().string();
}

// They are kept, since MPI_Finalize may close the way to the launcher.
struct LaunchersAnswers {
  std::mutex mutex;  // held while it is asked
  std::atomic<int> size = 0;
  std::atomic<int> local_size = 0;
  std::string id;
};

// What one launcher says of its job. Zero or empty where it says nothing.
struct Facts {
  int local_size = 0;
  std::string rendezvous;
  std::string name;        // equal on all hosts
  std::string local_name;  // tells more jobs apart, but may differ between hosts
  // Like those two, but they may differ within a job, so TUTTI_JOB_ID can replace them.
  std::string weak_name;
  std::string weak_local_name;
  std::string (*consult)(const PmiExchange&) = nullptr;
};

Facts pmix_facts(int local_size) {
  return {.local_size = local_size,
          .name = joined({"PMIX_NAMESPACE"}),
          .local_name = joined({"PMIX_SERVER_TMPDIR", "PMIX_SERVER_URI2"}),
          .consult = [](const PmiExchange& exchange) {
            return consult_pmix(exchange, launching_process("PMIX_RANK"));
          }};
}

struct Launcher {
  const char* rank;
  const char* size;  // null if no variable gives it
  Facts (*facts)();

  bool is_present() const {
    // The size decides: a Slurm batch script has a SLURM_PROCID, but is no rank.
    if (size != nullptr) return is_set(size);
    // srun speaks PMIx too, but its own variables say more.
    return is_set(rank) && !environment("PMIX_NAMESPACE").starts_with("slurm.");
  }
  bool is_pmix() const { return std::string_view(rank) == "PMIX_RANK"; }
  // 0 if it is unknown.
  int job_size() const {
    if (is_pmix()) return per_process<LaunchersAnswers>().size;
    return size != nullptr ? parse_number<int>(environment(size)).value_or(0) : 0;
  }
};

// Innermost first: torchrun may run under mpirun, and either under Slurm.
constexpr auto kLaunchers = std::to_array<Launcher>({
    {"RANK", "WORLD_SIZE",
     [] {
       return Facts{.local_size = number_or_zero("LOCAL_WORLD_SIZE"),
                    .rendezvous = environment("MASTER_ADDR"),
                    .name = joined({"TORCHELASTIC_RUN_ID"}),
                    .local_name = torchrun_attempt(),
                    .weak_name = is_set("MASTER_PORT") ? joined({"MASTER_ADDR", "MASTER_PORT"})
                                                       : std::string()};
     }},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     [] { return pmix_facts(number_or_zero("OMPI_COMM_WORLD_LOCAL_SIZE")); }},
    {"PMI_RANK", "PMI_SIZE",
     [] {
       return Facts{.local_size = number_or_zero("MPI_LOCALNRANKS"),
                    .weak_name = hydra_job_name(),
                    .weak_local_name = name_by_ancestor("PMI_RANK"),
                    .consult = [](const PmiExchange& exchange) {
                      return consult_hydra(exchange, launching_process("PMI_RANK"));
                    }};
     }},
    // mpiexec -pmi-port gives the size only to a process that then has to play MPI to its end.
    {"PMI_ID", nullptr, [] { return Facts{.name = joined({"PMI_PORT"})}; }},
    {"PMIX_RANK", nullptr, [] { return pmix_facts(per_process<LaunchersAnswers>().local_size); }},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     [] {
       return Facts{slurm_local_size(), first_slurm_node(environment("SLURM_STEP_NODELIST")),
                    joined({"SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"})};
     }},
});

// Innermost first.
std::vector<Launcher> present_launchers() {
  std::vector<Launcher> present;
  std::ranges::copy_if(kLaunchers, std::back_inserter(present), &Launcher::is_present);
  return present;
}

// Any script can set these variables, and any shell or container image can leave them behind.
bool is_torchrun_style(const Launcher& launcher) { return launcher.rank == kLaunchers[0].rank; }

// A size of 1 may have come through another launcher, from wherever that was started. This returns
// that launcher, unless one of its ranks has started a launcher of its own for this process. Any
// script may load a stale WORLD_SIZE, so there only torchrun's LOCAL_WORLD_SIZE shows that.
const Launcher* inherited_through(std::span<const Launcher> launchers) {
  if (launchers.empty() || launchers[0].size == nullptr || launchers[0].job_size() != 1) {
    return nullptr;
  }
  const Launcher& inner = launchers[0];
  const char* sign = is_torchrun_style(inner) ? "LOCAL_WORLD_SIZE" : inner.size;
  for (const Launcher& other : launchers.subspan(1)) {
    const char* others = other.size != nullptr ? other.size : other.rank;
    if (is_set(sign) && has_variable(launching_process(sign), others)) return nullptr;
    // An MPI's launcher speaks PMIx to its own ranks, which is no sign of another job.
    const bool may_be_same = other.job_size() == 0 && !is_torchrun_style(inner) &&
                             !has_variable(launching_process(others), inner.size);
    if (other.job_size() != 1 && !may_be_same) return &other;
  }
  return nullptr;
}

[[noreturn]] void fail_without_size(const char* rank_variable) {
  fail_argument(
      "{} is set, so a launcher has started this process, but nothing gives the job's size. Set "
      "RANK and WORLD_SIZE on every rank, or use mpiexec without -pmi-port.",
      rank_variable);
}

struct Job : Facts {
  const char* rank_variable;
  int rank;
  int size;
  std::string surroundings = {};  // the names of all outer launchers
};

// An outer launcher that numbers the ranks alike has started these very processes: a script has
// copied its variables, or it speaks the inner one's protocol. It knows what the inner one omits.
void complete(Job& job, const Launcher& outer) {
  if (outer.job_size() != job.size || environment(outer.rank) != std::to_string(job.rank)) return;
  const Facts facts = outer.facts();
  job.local_size = facts.local_size;
  if (job.rendezvous.empty()) job.rendezvous = facts.rendezvous;
  if (job.consult == nullptr) job.consult = facts.consult;
}

// Only a launcher that has started all ranks, or all of torchrun's agents, gives them one name.
// MPI's own names need no help, and its daemons may run under Slurm on only some of the hosts.
void add_outer_names(Job& job, std::span<const Launcher> launchers) {
  bool needs_name = is_torchrun_style(launchers[0]) || (job.name + job.weak_name).empty();
  const int agents = number_or_zero("GROUP_WORLD_SIZE");
  for (const Launcher& outer : launchers.subspan(1)) {
    const Facts facts = outer.facts();
    job.surroundings += facts.name + facts.weak_name;
    const int size = outer.job_size();
    if (!needs_name || size == 0 || (size != job.size && size != agents)) continue;
    job.name += facts.name;
    job.weak_name += facts.weak_name;
    needs_name = (facts.name + facts.weak_name).empty();
  }
}

std::optional<Job> read_job() {
  const std::vector<Launcher> launchers = present_launchers();
  if (launchers.empty()) {
    if (is_set("RANK")) fail_argument("RANK is set, but WORLD_SIZE is not. Set both.");
    for (const char* rank : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "ALPS_APP_PE"}) {
      if (is_set(rank)) fail_without_size(rank);
    }
    return std::nullopt;
  }
  const Launcher& inner = launchers[0];
  const int size = inner.size != nullptr ? whole_number(inner.size) : inner.job_size();
  if (inner.size == nullptr && size == 0) fail_without_size(inner.rank);
  const int rank = whole_number(inner.rank);
  if (rank >= size) {
    fail_argument("{} is {}, but must be below {}, which is {}.", inner.rank, rank,
                  inner.size != nullptr ? inner.size : "the job's size", size);
  }
  if (const Launcher* other = inherited_through(launchers)) {
    fail_argument(
        "{0} is 1, but {1} says that this process is a rank of another job. To join that, unset "
        "{2} "
        "and {0}. To run alone, start it with `tutti run -n 1`.",
        inner.size, other->rank, inner.rank);
  }
  Job job{inner.facts(), inner.rank, rank, size};
  // An inner launcher that knows its hosts may number only some of the ranks as the outer does.
  for (size_t i = 1; job.local_size == 0 && i < launchers.size(); ++i) complete(job, launchers[i]);
  job.local_size = std::min(job.local_size, size);
  add_outer_names(job, launchers);
  return job;
}

std::string rendezvous_of(const Job& job, const Settings& settings) {
  return settings.rendezvous.empty() ? job.rendezvous : settings.rendezvous;
}

bool is_on_one_host(const Job& job, const Settings& settings) {
  if (job.local_size != 0) return job.local_size == job.size;
  // The ranks of other allocations are turned away, unless TUTTI_JOB_ID makes one job of them.
  if (settings.job_id.empty() && number_or_zero("SLURM_JOB_NUM_NODES") == 1) return true;
  return settings.rendezvous.empty() && RootAddress::at(job.rendezvous).is_this_machine();
}

std::string name_of(const Job& job, const Settings& settings) {
  const bool one_host = is_on_one_host(job, settings);
  std::string name = job.name + (one_host ? job.local_name : "");
  if (!settings.job_id.empty()) return name + settings.job_id;
  if ((job.name + job.weak_name).empty()) {
    const std::string rendezvous = rendezvous_of(job, settings);
    const bool has_one_parent = one_host && (job.local_size != 0 || rendezvous.empty());
    name += has_one_parent ? name_by_ancestor(job.rank_variable) : rendezvous;
  }
  name += job.weak_name;
  return one_host ? name + job.weak_local_name + job.surroundings + allocation_name() : name;
}

Origin origin_of(const Settings& settings) {
  Origin origin;
  if (is_set("GROUP_RANK")) {
    origin.agent = whole_number("GROUP_RANK");
    origin.attempt = JobKey::from_name(torchrun_attempt());
  }
  // An elastic job may take its hosts from several allocations.
  const int nodes = number_or_zero("SLURM_JOB_NUM_NODES");
  const bool has_several = nodes != 0 && nodes < number_or_zero("GROUP_WORLD_SIZE");
  if (settings.job_id.empty() && !has_several && !allocation_name().empty()) {
    origin.allocation = JobKey::from_name(allocation_name());
  }
  return origin;
}

// torchrun's workers outlive an agent that is killed, and on several hosts its rerun has their key.
std::function<void()> watch_torchrun() {
  constexpr const char* kRunId = "TORCHELASTIC_RUN_ID";
  if (!is_set(kRunId)) return {};
  return [agent = launching_process(kRunId)] {
    if (launching_process(kRunId) == agent) return;
    fail(TUTTI_ERROR_ABORTED,
         "the torchrun that started this rank has ended. Start the job again.");
  };
}

}  // namespace

std::string job_name_on_host() {
  if (is_set("TUTTI_JOB_ID")) {
    // Ranks with a launcher each share no name but this.
    const std::vector<Launcher> launchers = present_launchers();
    if (launchers.empty() || launchers[0].job_size() < 2) return environment("TUTTI_JOB_ID");
    const Facts facts = launchers[0].facts();
    const bool started_all = facts.local_size == launchers[0].job_size();
    return facts.name + (started_all ? facts.local_name : "") + environment("TUTTI_JOB_ID");
  }
  std::string name = allocation_name();
  for (const Launcher& launcher : kLaunchers) {
    const Facts facts = launcher.facts();
    name += facts.name + facts.local_name + facts.weak_name;
  }
  return name;
}

void ask_launcher_for_size(const std::function<void()>& watch) {
  auto& answers = per_process<LaunchersAnswers>();
  const std::lock_guard lock(answers.mutex);
  const std::vector<Launcher> launchers = present_launchers();
  if (launchers.empty() || answers.size != 0) return;
  const Launcher* other = inherited_through(launchers);
  if (!(other != nullptr ? *other : launchers[0]).is_pmix()) return;
  try {
    const JobSize job = size_from_pmix(launching_process("PMIX_RANK"), watch);
    answers.local_size = job.local_ranks;
    answers.size = job.ranks;
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_SYSTEM) throw;
    fail(TUTTI_ERROR_SYSTEM,
         "PMIX_RANK is {}, but the launcher cannot be asked for the job's size: {}. Use mpirun, or "
         "set RANK and WORLD_SIZE on every rank.",
         environment("PMIX_RANK"), error.what());
  }
}

LaunchInfo launch_info_from_launcher(const Settings& settings) {
  const std::optional<Job> job = read_job();
  if (!job || job->size == 1) return {JobKey::random(), 0, 1, 1};
  return {JobKey::from_name(fmt::format("{}\n{}", job->rank_variable, name_of(*job, settings))),
          job->rank,
          job->size,
          job->local_size,
          job->rendezvous,
          origin_of(settings),
          watch_torchrun()};
}

std::optional<tutti_unique_id> id_through_launcher(const tutti_unique_id& offer,
                                                   const std::function<void()>& watch) {
  const std::optional<Job> job = read_job();
  if (!job || job->consult == nullptr) return std::nullopt;
  auto& answers = per_process<LaunchersAnswers>();
  const std::lock_guard lock(answers.mutex);

  PmiExchange exchange{.key = "tutti-" + JobKey::from_name(job->name + job->weak_name).hex(),
                       .watch = watch};
  if (job->rank == 0) exchange.offer = fmt::format("{:02x}", fmt::join(offer.bytes, ""));
  try {
    if (answers.id.empty()) answers.id = job->consult(exchange);
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_SYSTEM) throw;
    fail(TUTTI_ERROR_SYSTEM,
         "rank {} cannot ask the launcher where rank 0 is: {}. Set TUTTI_RENDEZVOUS to rank 0's "
         "host on every rank.",
         job->rank, error.what());
  }
  tutti_unique_id id{};  // a damaged one is refused like any other
  OPENSSL_hexstr2buf_ex(id.bytes, sizeof id, nullptr, answers.id.c_str(), '\0');
  return id;
}

LauncherHints launcher_hints() {
  try {
    const std::optional<Job> job = read_job();
    if (!job) return {};
    return {job->rank,
            job->size,
            job->local_size,
            job->rendezvous,
            job->name + job->weak_name,
            origin_of(Settings::from_environment()),
            watch_torchrun()};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace tutti
