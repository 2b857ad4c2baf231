#include "launch/job.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <random>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"
#include "launch/labeller.hpp"
#include "launch/placement.hpp"
#include "launch/process.hpp"

namespace tutti::cli {
namespace {

void say(const std::string& message) { std::fprintf(stderr, "tutti run: %s\n", message.c_str()); }

std::string outcome(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  return fmt::format("died of signal {} ({})", signal, strsignal(signal));
}

int free_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  if (bind(probe.get(), generic, length) != 0 || getsockname(probe.get(), generic, &length) != 0)
    fail_errno("find a free port on 127.0.0.1");
  return ntohs(address.sin_port);
}

std::map<std::string, std::string> job_environment(const JobOptions& options) {
  std::random_device random;
  std::map<std::string, std::string> variables = {
      {"WORLD_SIZE", std::to_string(options.ranks)},
      {"LOCAL_WORLD_SIZE", std::to_string(options.ranks)},
      {"MASTER_ADDR", "127.0.0.1"},
      {"MASTER_PORT", std::to_string(free_port())},
      {"TUTTI_JOB_ID",
       fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random())}};
  // Python would hold its output back, seeing a pipe.
  if (options.label && environment("PYTHONUNBUFFERED").empty()) variables["PYTHONUNBUFFERED"] = "1";
  if (options.replace_gloo) {
    variables["TUTTI_REPLACE_GLOO"] = "1";
    // A Python that lacks the package would run Gloo in silence. With this, Gloo fails instead.
    variables["GLOO_DEVICE_TRANSPORT"] = "REPLACED_BY_TUTTI";
  }
  return variables;
}

/// Blocks the signals that we act on, and returns a descriptor that delivers them.
Descriptor catch_signals(sigset_t& old_mask) {
  sigset_t caught;
  sigemptyset(&caught);
  std::signal(SIGCHLD, SIG_DFL);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
                           SIGTSTP, SIGCONT, SIGPIPE}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&caught, signal);  // as under nohup
  }
  sigprocmask(SIG_BLOCK, &caught, &old_mask);
  return {signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals"};
}

class Job {
 public:
  explicit Job(const JobOptions& options)
      : options_(options), signals_(catch_signals(old_mask_)), strangers_(child_processes()) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() {
    signal_ranks(SIGKILL);
    if (!succeeded_) end_descendants(strangers_);
  }

  void start() {
    const std::vector<Share> shares = share_cores(read_topology().nodes, options_.ranks);
    ProcessOptions process{options_.command, job_environment(options_), {}, old_mask_};
    for (int rank = 0; rank < options_.ranks; ++rank) {
      process.environment["RANK"] = process.environment["LOCAL_RANK"] = std::to_string(rank);
      if (environment("OMP_NUM_THREADS").empty())
        process.environment["OMP_NUM_THREADS"] = std::to_string(shares[rank].threads);
      if (options_.bind) process.cpus = shares[rank].cpus;
      process.reads_input = rank == 0;
      const Descriptor output = label(rank, STDOUT_FILENO);
      const Descriptor errors = label(rank, STDERR_FILENO);
      process.output = output.get();
      process.errors = errors.get();
      running_[start_process(process)] = rank;
    }
  }

  int watch() {
    while (!running_.empty()) {
      wait_for_events();
      signalfd_siginfo signal{};
      while (read(signals_.get(), &signal, sizeof signal) > 0) handle(signal);
      if (deadline_ && deadline_->has_passed()) escalate();
    }
    for (Labeller& labeller : labellers_) labeller.finish();
    summarise();
    succeeded_ = !first_failure_;
    if (!first_failure_ || (options_.keep_going && any_succeeded_)) return 0;
    return first_failure_->exit_status();
  }

 private:
  struct Failure {
    int rank;
    int wait_status;

    int exit_status() const {
      return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
    }
  };

  /// What the rank is to write to instead of `stream`; none without labels.
  Descriptor label(int rank, int stream) {
    if (!options_.label) return {};
    Pipe pipe;
    const size_t width = std::to_string(options_.ranks - 1).size();
    labellers_.emplace_back(std::move(pipe.read_end), stream,
                            fmt::format("[{:>{}}] ", rank, width));
    return std::move(pipe.write_end);
  }

  void wait_for_events() {
    std::vector<pollfd> sources;
    for (const Labeller& labeller : labellers_) sources.push_back({labeller.source(), POLLIN});
    sources.push_back({signals_.get(), POLLIN});
    int milliseconds = -1;
    if (deadline_) {
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(deadline_->next_look() - now());
      milliseconds = std::max<int>(0, left.count());
    }
    if (poll(sources.data(), sources.size(), milliseconds) < 0 && errno != EINTR)
      fail_errno("wait for the ranks");
    for (size_t index = 0; index < labellers_.size(); ++index)
      if (sources[index].revents != 0) labellers_[index].pump();
  }

  void handle(const signalfd_siginfo& info) {
    const int signal = static_cast<int>(info.ssi_signo);
    if (signal != SIGCHLD && signal != SIGPIPE) forwarded_.insert(signal);
    switch (signal) {
      case SIGCHLD:
        // Of several that ended, the signal names the first: the likely cause of the others.
        reap(static_cast<pid_t>(info.ssi_pid));
        while (reap(-1)) continue;
        break;
      case SIGPIPE:
        break;
      case SIGTSTP:
        signal_ranks(SIGTSTP);
        raise(SIGSTOP);
        break;
      case SIGINT:
        // A rank may take its time over the first, or ignore it. Ctrl-C must still end the job.
        signal_ranks(++interrupts_ < 3 ? SIGINT : SIGKILL);
        break;
      default:
        signal_ranks(signal);
    }
  }

  bool reap(pid_t which) {
    int status = 0;
    const pid_t pid = waitpid(which, &status, WNOHANG);
    if (pid <= 0) return false;
    strangers_.erase(pid);
    const auto entry = running_.extract(pid);
    any_succeeded_ |= !entry.empty() && status == 0;
    if (entry.empty() || status == 0 || terminating_) return true;

    const int rank = entry.mapped();
    if (first_failure_) {
      later_failures_[outcome(status)].push_back(rank);
      return true;
    }
    first_failure_ = {rank, status};
    for (Labeller& labeller : labellers_) labeller.pump();  // its last words come first
    blameless_ = WIFSIGNALED(status) && forwarded_.contains(WTERMSIG(status));
    say(fmt::format("{} {}", blameless_ ? "the job" : fmt::format("rank {} (pid {})", rank, pid),
                    outcome(status)));
    if (!options_.keep_going || blameless_) start_grace();
    return true;
  }

  void start_grace() { deadline_.emplace(options_.grace_seconds); }

  void escalate() {
    if (terminating_) {
      signal_ranks(SIGKILL);
      deadline_.reset();
      return;
    }
    terminating_ = true;
    for (const auto& [pid, rank] : running_) later_failures_["had to be ended"].push_back(rank);
    signal_ranks(SIGTERM);
    start_grace();
  }

  void signal_ranks(int signal) const {
    for (const auto& [pid, rank] : running_)
      if (getpgid(pid) != pid || kill(-pid, signal) != 0) kill(pid, signal);
  }

  /// The cause again, last, where the other ranks' errors cannot bury it.
  void summarise() {
    if (!first_failure_ || blameless_ || later_failures_.empty()) return;
    std::string summary = fmt::format("rank {} failed first: it {}", first_failure_->rank,
                                      outcome(first_failure_->wait_status));
    for (auto& [what, ranks] : later_failures_) {
      std::sort(ranks.begin(), ranks.end());
      summary += fmt::format("; {} {}", name_ranks(ranks), what);
    }
    say(summary);
  }

  const JobOptions& options_;
  sigset_t old_mask_{};
  Descriptor signals_;
  std::set<pid_t> strangers_;  ///< children that the shell gave us, such as a `>(tee log)`
  std::map<pid_t, int> running_;
  std::vector<Labeller> labellers_;
  std::optional<Failure> first_failure_;
  std::map<std::string, std::vector<int>> later_failures_;
  std::optional<Deadline> deadline_;
  std::set<int> forwarded_;
  int interrupts_ = 0;
  bool blameless_ = false;  ///< the first to fail died of a signal that we passed on
  bool terminating_ = false;
  bool any_succeeded_ = false;
  bool succeeded_ = false;
};

}  // namespace

int run_job(const JobOptions& options) {
  try {
    Job job(options);
    job.start();
    return job.watch();
  } catch (const StartError& error) {
    say(error.what());
    return error.exit_status;
  }
}

}  // namespace tutti::cli
