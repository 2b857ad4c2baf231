#include "support/ranks.hpp"

#include <grp.h>
#include <gtest/gtest.h>
#include <linux/futex.h>
#include <malloc.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

#include "support/calls.hpp"

namespace tutti::test {
namespace {

// After a failure the others may wait for ever at a latch.
constexpr Seconds kGraceAfterFailure{5};

// TEST_RANKS_PER_HOST spreads every job over hosts of so many ranks.
const char* host_label(int rank) {
  const char* per_host = std::getenv("TEST_RANKS_PER_HOST");
  if (per_host == nullptr) return nullptr;
  thread_local std::string label;
  label = std::to_string(rank / std::stoi(per_host));
  return label.c_str();
}

void require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

// Notes a failure when it happens, since the process may be killed before it can exit.
class FailureFlag : public ::testing::EmptyTestEventListener {
 public:
  explicit FailureFlag(std::atomic<bool>& flag) : flag_(flag) {}

  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (result.failed()) flag_ = true;
  }

 private:
  std::atomic<bool>& flag_;
};

struct Child {
  Shared<std::atomic<bool>> failed;
  pid_t pid = 0;
};

void run_catching(const std::function<void(int)>& body, int index) {
  SCOPED_TRACE("on rank " + std::to_string(index));
  try {
    body(index);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "exception: " << error.what();
  }
}

[[noreturn]] void be_child(const Child& child, const std::function<void(int)>& body, int index) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Reusing large buffers saves the page faults that would take most of the time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  ::testing::UnitTest::GetInstance()->listeners().Append(new FailureFlag(*child.failed));
  run_catching(body, index);
  std::exit(0);  // not _exit: static destructors and the sanitizers' last checks are under test
}

// Leaves the children unreaped, so that their ids cannot be reused before they are signalled.
// Returns which of them are still running.
std::vector<bool> await(const std::vector<Child>& children, Seconds limit,
                        const std::function<uint64_t()>& progress) {
  std::vector<pollfd> watched;
  for (const Child& child : children) {
    const int fd = static_cast<int>(syscall(SYS_pidfd_open, child.pid, 0));
    require(fd >= 0, "pidfd_open");
    watched.push_back({fd, POLLIN, 0});
  }

  auto deadline = Clock::now() + limit;
  uint64_t reached = 0;
  for (size_t left = children.size(); left > 0 && Clock::now() < deadline;) {
    poll(watched.data(), watched.size(), 100);
    if (const uint64_t latest = progress ? progress() : 0; std::exchange(reached, latest) != latest)
      deadline = Clock::now() + limit;
    for (size_t i = 0; i < children.size(); ++i) {
      if (*children[i].failed) deadline = std::min(deadline, Clock::now() + kGraceAfterFailure);
      if (watched[i].fd < 0 || watched[i].revents == 0) continue;
      close(watched[i].fd);
      watched[i].fd = -1;
      --left;
    }
  }

  std::vector<bool> running;
  for (const pollfd& entry : watched) {
    running.push_back(entry.fd >= 0);
    if (entry.fd >= 0) close(entry.fd);
  }
  return running;
}

Exit reap(const Child& child, bool was_running) {
  int status = 0;
  require(waitpid(child.pid, &status, 0) == child.pid, "waitpid");
  if (*child.failed) return {Exit::failed};
  if (was_running) return {Exit::out_of_time};
  if (WIFSIGNALED(status)) return KilledBy(WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? Passed() : Exit{Exit::exited, WEXITSTATUS(status)};
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Exit& exit) {
  switch (exit.kind) {
    case Exit::passed:
      return stream << "passed";
    case Exit::failed:
      return stream << "failed";
    case Exit::exited:
      return stream << "exited with " << exit.code;
    case Exit::killed:
      return stream << "killed by signal " << exit.code;
    case Exit::out_of_time:
      return stream << "out of time";
  }
  return stream;
}

std::ostream& operator<<(std::ostream& stream, Mode mode) {
  return stream << (mode == Mode::threads ? "threads" : "processes");
}

std::vector<Exit> run_forked(int count, const std::function<void(int)>& body, Seconds limit,
                             const std::function<uint64_t()>& progress) {
  std::fflush(nullptr);  // or each child would print what is buffered again
  std::vector<Child> children(count);
  for (int i = 0; i < count; ++i) {
    children[i].pid = fork();
    require(children[i].pid >= 0, "fork");
    if (children[i].pid == 0) be_child(children[i], body, i);
    setpgid(children[i].pid, 0);
  }

  const std::vector<bool> running = await(children, limit, progress);
  for (const Child& child : children) kill(-child.pid, SIGKILL);
  std::vector<Exit> exits(count);
  for (int i = 0; i < count; ++i) exits[i] = reap(children[i], running[i]);
  return exits;
}

std::vector<Exit> run_ranks(const Job& job, const RankBody& body) {
  const tutti_unique_id id = new_id();
  const std::function<void(int)> be_rank = [&](int rank) {
    tutti_comm_options options = options_for(id, rank, job.size);
    if (job.prepare) job.prepare(options);
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    body(comm);
    EXPECT_OK(tutti_comm_destroy(comm));
  };
  if (job.mode == Mode::processes) return run_forked(job.size, be_rank, job.limit);

  const auto start_threads = [&](int) {
    std::vector<std::jthread> threads(job.size);
    for (int rank = 0; rank < job.size; ++rank) {
      threads[rank] = std::jthread([&, rank] { run_catching(be_rank, rank); });
    }
  };
  return std::vector<Exit>(job.size, run_forked(1, start_threads, job.limit).front());
}

void expect_ranks_pass(const Job& job, const RankBody& body) {
  expect_all_passed(run_ranks(job, body));
}

void expect_all_passed(const std::vector<Exit>& exits) {
  EXPECT_EQ(exits, std::vector<Exit>(exits.size(), Passed()));
}

tutti_unique_id new_id() {
  tutti_unique_id id{};
  EXPECT_OK(tutti_unique_id_create(&id));
  return id;
}

tutti_comm_options options_for(const tutti_unique_id& id, int rank, int size) {
  return {.struct_size = sizeof(tutti_comm_options),
          .id = &id,
          .rank = rank,
          .size = size,
          .timeout = kTimeout.count(),
          .host = host_label(rank),
          .local_size = std::max(size, 0)};
}

bool run_shell(const std::string& script) {
  const std::array<const char*, 4> words{"sh", "-c", script.c_str(), nullptr};
  pid_t shell = 0;
  int status = -1;
  if (posix_spawn(&shell, "/bin/sh", nullptr, nullptr, const_cast<char* const*>(words.data()),
                  environ) == 0) {
    waitpid(shell, &status, 0);
  }
  return status == 0;
}

void suspend_for(Seconds time) {
  const pid_t self = getpid();
  // A shell, because a sanitizer's runtime may not survive a fork of several threads.
  const std::string script = "kill -STOP " + std::to_string(self) + "; sleep " +
                             std::to_string(time.count()) + "; kill -CONT " + std::to_string(self);
  require(run_shell(script), "suspend");
}

void become_nobody() {
  constexpr int kNobody = 65534;
  require(setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0, "setuid");
  // A change of user clears both.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void* map_shared(size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(address != MAP_FAILED, "mmap");
  return address;
}

void unmap_shared(void* address, size_t bytes) { munmap(address, bytes); }

void Latch::count_down() const {
  if (--*left_ == 0) syscall(SYS_futex, &*left_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Latch::wait() const {
  for (int seen = *left_; seen > 0; seen = *left_) {
    syscall(SYS_futex, &*left_, FUTEX_WAIT, seen, nullptr, nullptr, 0);
  }
}

void Latch::arrive_and_wait() const {
  count_down();
  wait();
}

}  // namespace tutti::test
