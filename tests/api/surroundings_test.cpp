// What containers, limits, job control and the rest of the process do to a job.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>
#include <utility>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

// Tries `privileged` in a child, which leaves this process as it is.
bool is_allowed(const std::function<bool()>& privileged) {
  return run_forked(1, [&](int) { _exit(privileged() ? 0 : 1); }).front() == Passed();
}

bool mount_dockers_dev_shm() {
  return unshare(CLONE_NEWNS) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("shm", "/dev/shm", "tmpfs", 0, "size=64m") == 0;
}

TEST(Container, NeedsNoRoomInASmallDevShm) {
  if (!is_allowed(mount_dockers_dev_shm)) GTEST_SKIP() << "needs the right to mount";
  expect_all_passed(run_forked(1, [](int) {
    ASSERT_TRUE(mount_dockers_dev_shm());
    expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
      constexpr size_t kCount = 10 << 20;  // 40 MiB on each rank
      void* memory = nullptr;
      ASSERT_OK(tutti_alloc(kCount * sizeof(int32_t), &memory));
      auto* data = static_cast<int32_t*>(memory);
      for (size_t i = 0; i < kCount; i += 1024) data[i] = 1 + tutti_comm_rank(comm);
      ASSERT_OK(tutti_all_reduce(comm, data, data, kCount, TUTTI_INT32, TUTTI_SUM, nullptr));
      for (size_t i = 0; i < kCount; i += 1024) ASSERT_EQ(data[i], 3);
      EXPECT_TRUE(gives_right_result(comm, {.count = 100'000}));

      struct statvfs usage {};
      ASSERT_EQ(statvfs("/dev/shm", &usage), 0);
      EXPECT_EQ(usage.f_bfree, usage.f_blocks);
    });
  }));
}

TEST(Container, SharesMemoryWithOneOfTheSameNameAndItsOwnDevShm) {
  const auto isolate = [] { return mount_dockers_dev_shm() && unshare(CLONE_NEWIPC) == 0; };
  if (!is_allowed(isolate)) GTEST_SKIP() << "needs the right to make namespaces";
  const auto prepare = [&](tutti_comm_options&) { ASSERT_TRUE(isolate()); };
  expect_ranks_pass({.size = 3, .prepare = prepare}, [](tutti_comm* comm) {
    EXPECT_EQ(tutti_comm_host(comm, 2), 0);
    EXPECT_TRUE(gives_right_result(comm, {.count = 100'000, .memory = Memory::shared}));
  });
}

// From now on this process dies if it tries to reach into another, and none may reach into it.
bool forbid_cross_process_reads() {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t call : {SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  if (geteuid() == 0) become_nobody();  // root may open any process's memory
  // The leak checker has to trace its own process.
  return (kSanitized || prctl(PR_SET_DUMPABLE, 0) == 0) &&
         prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(Container, NeedsNoCrossProcessReads) {
  if (!is_allowed(forbid_cross_process_reads)) GTEST_SKIP() << "needs seccomp";
  const auto prepare = [](tutti_comm_options&) { ASSERT_TRUE(forbid_cross_process_reads()); };
  expect_ranks_pass({.size = 2, .prepare = prepare}, [](tutti_comm* comm) {
    for (const Memory memory : {Memory::ordinary, Memory::shared, Memory::mixed}) {
      EXPECT_TRUE(gives_right_result(comm, {.count = 300'000, .memory = memory}));
    }
    const int peer = 1 - tutti_comm_rank(comm);
    const Ints sent = ascending(1'000'000, 1 - peer);
    Ints received(sent.size());
    const std::array swap{send_call(sent, peer, 0), recv_call(received, peer, 0)};
    ASSERT_OK(tutti_submit(comm, swap.data(), swap.size(), nullptr));
    EXPECT_TRUE(received == ascending(sent.size(), peer));
  });
}

TEST(Container, WithOneCoreLetsRanksTakeTurnsAtOnce) {
  constexpr int kCalls = 200;
  const int core = sched_getcpu();
  const auto prepare = [&](tutti_comm_options&) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  };
  expect_ranks_pass({.size = 4, .prepare = prepare}, [](tutti_comm* comm) {
    expect_usable(comm);
    const std::clock_t before = std::clock();
    for (int i = 0; i < kCalls; ++i) ASSERT_OK(tutti_barrier(comm, nullptr));
    // Processor time, which other programs do not add to. A rank that kept its core while it
    // waited would use up a time slice in most calls, and the shortest slice is 0.75 ms.
    const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    EXPECT_LT(used / kCalls, kSanitized ? 500e-6 : 250e-6);
  });
}

TEST(Container, KeepsItsJobApartFromOneWithTheSameProcessIds) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers look for their own process in /proc";
  const auto new_process_ids = [] { return unshare(CLONE_NEWPID) == 0; };
  if (!is_allowed(new_process_ids)) GTEST_SKIP() << "needs the right to make a PID namespace";
  const Latch both_are_waiting(2);
  const auto be_rank = [&](int job, int rank) {
    clearenv();
    setenv("PMI_RANK", std::to_string(rank).c_str(), 1);
    setenv("PMI_SIZE", "2", 1);
    static const Latch* unreported = &both_are_waiting;
    tutti_comm_options options{.struct_size = sizeof options};
    options.interrupted = [](void*) {
      if (unreported != nullptr) std::exchange(unreported, nullptr)->count_down();
      return 0;
    };
    if (rank == 1) both_are_waiting.wait();
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    EXPECT_EQ(gather_all(comm, job), Ints(2, job));
  };
  const auto be_container = [&](int job) {
    ASSERT_TRUE(new_process_ids());
    expect_all_passed(run_forked(
        1, [&](int) { expect_all_passed(run_forked(2, [&](int rank) { be_rank(job, rank); })); }));
  };
  expect_all_passed(run_forked(2, be_container, kPromptly));
}

TEST(Daemon, PrintsNothingIntoSharedMemory) {
  expect_all_passed(run_forked(1, [](int) {
    const int saved = dup(STDOUT_FILENO);
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    tutti_comm* comm = nullptr;
    const tutti_unique_id id = new_id();
    const tutti_comm_options options = options_for(id, 0, 1);
    const tutti_status status = tutti_comm_init_with(&options, &comm);
    const bool numbers_are_free = dup(saved) == STDIN_FILENO && dup(saved) == STDOUT_FILENO;
    dup2(saved, STDOUT_FILENO);
    EXPECT_OK(status);
    EXPECT_TRUE(numbers_are_free);
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(ExitHandler, MayStillFailAndReadWhy) {
  expect_all_passed(run_forked(1, [](int) {
    static const std::string kFirst(200, 'a');
    tutti_fail(TUTTI_ERROR_SYSTEM, kFirst.c_str());
    std::atexit([] {
      if (tutti_last_error() != kFirst) _exit(1);
      const std::string second(400, 'b');
      tutti_fail(TUTTI_ERROR_SYSTEM, second.c_str());
      if (tutti_last_error() != second) _exit(2);
    });
  }));
}

// A child that has all our descriptors for a while, as one of posix_spawn has until its exec.
int spawn_slowly(void* context) {
  auto& spawned = *static_cast<const Latch*>(context);
  if (spawned.is_open()) return 0;
  if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
    const timespec delay{.tv_nsec = 300'000'000};
    syscall(SYS_nanosleep, &delay, nullptr);
    syscall(SYS_exit, 0);
  }
  spawned.count_down();
  return 0;
}

TEST(Spawning, DuringOneSetUpDoesNotSpoilTheNext) {
  const tutti_unique_id id = new_id();
  Latch spawned(1);
  const auto be_rank = [&](int rank) {
    tutti_comm_options options = options_for(id, rank, 2);
    options.interrupted = spawn_slowly;
    options.interrupted_context = &spawned;
    if (rank == 1) spawned.wait();
    for (int round = 0; round < 2; ++round) {
      tutti_comm* comm = nullptr;
      ASSERT_OK(tutti_comm_init_with(&options, &comm));
      expect_usable(comm);
      EXPECT_OK(tutti_comm_destroy(comm));
    }
  };
  expect_all_passed(run_forked(2, be_rank, kPromptly));
}

TEST(ThreadLimit, FailsARequestThatIsOnlyPolled) {
  const auto prepare = [](tutti_comm_options&) {
    if (geteuid() == 0) become_nobody();  // root has no such limit
  };
  expect_ranks_pass({.size = 1, .limit = kPromptly, .prepare = prepare}, [](tutti_comm* comm) {
    rlimit before{};
    ASSERT_EQ(getrlimit(RLIMIT_NPROC, &before), 0);
    const rlimit none{0, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NPROC, &none), 0);
    Ints data(1);
    tutti_request* request = start(comm, recv_call(data, 0, 0));
    ASSERT_EQ(setrlimit(RLIMIT_NPROC, &before), 0);
    int done = 0;
    EXPECT_ERROR(tutti_request_test(request, 0, &done), TUTTI_ERROR_RESOURCES, {"ulimit -u"}, 0);
    EXPECT_EQ(done, 1);
    EXPECT_OK(tutti_request_free(request));
  });
}

TEST(Suspension, OfTheWholeJobIsNoTimeout) {
  constexpr Seconds kPatience{1.5};
  const Shared<std::atomic<pid_t>> stopped;
  const Latch is_stopping(1);
  const Latch has_looked_again(1);
  int ticks = 0;
  std::function<void()> each_tick = [] {};
  const auto prepare = [&](tutti_comm_options& options) {
    options.interrupted_context = &each_tick;
    options.interrupted = [](void* context) {
      (*static_cast<std::function<void()>*>(context))();
      return 0;
    };
  };
  expect_ranks_pass({.size = 2, .prepare = prepare}, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 0) {
      ASSERT_OK(tutti_comm_set_timeout(comm, kPatience.count()));
      each_tick = [&] {
        if (++ticks == 4) has_looked_again.count_down();
        if (ticks != 2) return;
        *stopped = getpid();
        is_stopping.count_down();
        std::raise(SIGSTOP);
      };
    } else {
      is_stopping.wait();
      std::this_thread::sleep_for(kPatience);
      while (!has_looked_again.is_open() && tutti_comm_status(comm) == TUTTI_OK) {
        kill(*stopped, SIGCONT);
        std::this_thread::yield();
      }
    }
    EXPECT_OK(tutti_barrier(comm, nullptr));
  });
}

}  // namespace
}  // namespace tutti::test
