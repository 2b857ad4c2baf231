#include "launch/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace tutti::cli {
namespace {

void bind_to(const Cpus& cpus) {
  std::vector<cpu_set_t> mask(cpus.back() / CPU_SETSIZE + 1);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  if (sched_setaffinity(0, bytes, mask.data()) != 0)
    fail_errno("bind a rank to its cores (--no-bind leaves that out)");
}

// Outside the terminal's foreground group, a process is stopped when it reads from its controlling
// terminal. setsid() would avoid that too, but Linux may then schedule the ranks as separate
// groups, between which a yield does nothing.
void give_up_terminal() {
  const int terminal = ::open("/dev/tty", O_RDONLY | O_CLOEXEC);
  if (terminal >= 0) ioctl(terminal, TIOCNOTTY);
}

void redirect(int from, int to) {
  if (from >= 0 && dup2(from, to) < 0) fail_errno("redirect a rank's input or output");
}

/// In the child. It returns only by throwing.
[[noreturn]] void become(const ProcessOptions& options, pid_t launcher) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(1);
  setpgid(0, 0);
  give_up_terminal();
  if (!options.cpus.empty()) bind_to(options.cpus);
  if (!options.reads_input) redirect(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  redirect(options.output, STDOUT_FILENO);
  redirect(options.errors, STDERR_FILENO);
  for (const auto& [name, value] : options.environment) setenv(name.c_str(), value.c_str(), 1);
  sigprocmask(SIG_SETMASK, &options.signal_mask, nullptr);

  std::vector<char*> words;
  words.reserve(options.command.size() + 1);
  for (const std::string& word : options.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());

  const int cause = errno;
  const bool searched = cause == ENOENT && std::strchr(words[0], '/') == nullptr;
  throw StartError(fmt::format("cannot run \"{}\": {}", words[0],
                               searched ? "it is not on the PATH. Give its path, as in ./program"
                                        : std::strerror(cause)),
                   cause == ENOENT ? 127 : 126);
}

}  // namespace

Pipe::Pipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_errno("create a pipe");
  read_end = Descriptor(ends[0], "create a pipe");
  write_end = Descriptor(ends[1], "create a pipe");
}

pid_t start_process(ProcessOptions options) {
  Pipe complaint;  // an exec closes it with nothing written
  const pid_t launcher = getpid();
  // A fork closes every Descriptor in the child, which is given plain copies instead.
  const auto copy = [](int fd) {
    const int plain = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (fd >= 0 && plain < 0) fail_errno("start a rank");
    return plain;
  };
  const int complaints = copy(complaint.write_end.get());
  options.output = copy(options.output);
  options.errors = copy(options.errors);
  const pid_t pid = fork();
  if (pid < 0) fail_errno("start a rank");
  if (pid == 0) {
    try {
      become(options, launcher);
    } catch (const std::exception& error) {
      dprintf(complaints, "%s", error.what());
      const auto* refusal = dynamic_cast<const StartError*>(&error);
      _exit(refusal ? refusal->exit_status : 1);
    }
  }

  for (const int fd : {complaints, options.output, options.errors})
    if (fd >= 0) close(fd);
  complaint.write_end = {};
  std::string message;
  char buffer[512];
  for (ssize_t got = 0; (got = read(complaint.read_end.get(), buffer, sizeof buffer)) > 0;)
    message.append(buffer, got);
  if (message.empty()) return pid;
  int status = 0;
  waitpid(pid, &status, 0);
  throw StartError(message, WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

std::set<pid_t> child_processes() {
  std::ifstream list("/proc/thread-self/children");
  std::set<pid_t> children;
  for (pid_t pid = 0; list >> pid;) children.insert(pid);
  return children;
}

void end_descendants(const std::set<pid_t>& spared) {
  for (bool found = true; found;) {
    found = false;
    for (const pid_t child : child_processes())
      if (!spared.contains(child) && kill(child, SIGKILL) == 0)
        found |= waitpid(child, nullptr, 0) == child;
  }
}

}  // namespace tutti::cli
