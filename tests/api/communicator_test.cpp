// A communicator's life: its children, its history, what it costs and what it leaves.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>
#include <tuple>
#include <utility>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

tutti_comm* split(tutti_comm* parent, int color, int key) {
  tutti_comm* child = nullptr;
  EXPECT_OK(tutti_comm_split(parent, color, key, &child));
  return child;
}

tutti_comm* subgroup(tutti_comm* parent, const std::vector<int>& ranks) {
  tutti_comm* child = nullptr;
  EXPECT_OK(tutti_comm_subgroup(parent, ranks.data(), static_cast<int>(ranks.size()), &child));
  return child;
}

TEST(Split, OrdersEachColourByKeyAndThenRank) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    expect_ranks_pass({.size = 7, .mode = mode}, [](tutti_comm*& comm) {
      const int rank = tutti_comm_rank(comm);
      const Ints colors{5, 0, 5, -1, 5, 0, 9};
      const Ints keys{2, 1, -4, 0, 2, 0, 0};
      tutti_comm* child = split(comm, colors[rank], keys[rank]);
      EXPECT_OK(tutti_comm_destroy(std::exchange(comm, child)));
      if (rank == 3) {
        EXPECT_EQ(child, nullptr);
        return;
      }
      const Ints members = colors[rank] == 5 ? Ints{2, 0, 4} : rank == 6 ? Ints{6} : Ints{5, 1};
      EXPECT_EQ(gather_all(child, rank), members);
      EXPECT_TRUE(gives_right_result(child, {.count = 50'000, .memory = Memory::shared}));

      tutti_comm* reversed = split(child, 0, -tutti_comm_rank(child));
      EXPECT_EQ(gather_all(reversed, rank), Ints(members.rbegin(), members.rend()));
      EXPECT_OK(tutti_comm_destroy(reversed));
    });
  }
}

TEST(Groups, WithTheSameMembersStayApart) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const std::array groups{comm, split(comm, 0, 0), subgroup(comm, {0, 1, 2}), split(comm, 0, 0),
                            subgroup(comm, {0, 1, 2})};
    // Each rank starts them in another order.
    std::array<Ints, groups.size()> data;
    std::array<tutti_request*, groups.size()> requests{};
    for (size_t i = 0; i < groups.size(); ++i) {
      const size_t g = (i + rank) % groups.size();
      data[g].assign(30'000, static_cast<int>(g));
      requests[g] = start(groups[g], sum_call(data[g]));
    }
    for (size_t g = 0; g < groups.size(); ++g) {
      EXPECT_OK(finish(requests[g]));
      EXPECT_TRUE(data[g] == Ints(30'000, 3 * g));
      if (g > 0) EXPECT_OK(tutti_comm_destroy(groups[g]));
    }
  });
}

TEST(Subgroup, NeedsOnlyItsMembersHoweverGroupsOverlap) {
  expect_ranks_pass({.size = 5}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const std::vector<Ints> lists{{3, 1}, {1, 2, 3}, {0}, {3, 1}, {1, 3}, {2, 0, 1}, {3, 1}};
    for (const Ints& members : lists) {
      if (std::ranges::find(members, rank) == members.end()) continue;
      tutti_comm* child = subgroup(comm, members);
      EXPECT_EQ(gather_all(child, rank), members);
      EXPECT_OK(tutti_comm_destroy(child));
    }
    expect_usable(comm);
  });
}

TEST(Subgroup, RefusesABadList) {
  expect_ranks_pass({.size = 3, .limit = kPromptly}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    for (const Ints& list : {Ints{}, {rank, rank}, {rank, 3}, {-1, rank}, {(rank + 1) % 3}}) {
      tutti_comm* child = nullptr;
      EXPECT_ERROR(tutti_comm_subgroup(comm, list.data(), static_cast<int>(list.size()), &child),
                   TUTTI_ERROR_INVALID_ARGUMENT);
    }
    expect_usable(comm);
  });
}

TEST(Subgroup, OutlivesTheRanksThatItExcludes) {
  const Latch group_exists(2);
  const auto exits = run_ranks({.size = 3}, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 1) {
      group_exists.wait();
      std::raise(SIGKILL);
    }
    tutti_comm* child = subgroup(comm, {0, 2});
    group_exists.count_down();
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST, {}, 1);
    EXPECT_TRUE(gives_right_result(child, {.count = 400'000}));
    EXPECT_OK(tutti_comm_destroy(child));
  });
  EXPECT_EQ(exits, (std::vector{Passed(), KilledBy(SIGKILL), Passed()}));
}

TEST(History, KeepsTheLastCallsOldestFirst) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    EXPECT_TRUE(history(comm).empty());
    std::vector<int16_t> data(100);
    for (size_t count = 1; count <= 100; ++count) {
      ASSERT_OK(
          tutti_reduce(comm, data.data(), data.data(), count, TUTTI_INT16, TUTTI_XOR, 1, nullptr));
    }
    const int rank = tutti_comm_rank(comm);
    Ints message(3);
    ASSERT_OK(submit(comm, rank == 0 ? send_call(message, 1, 0) : recv_call(message, 0, 0)));

    const auto records = history(comm);
    ASSERT_EQ(records.size(), size_t{TUTTI_HISTORY_LENGTH});
    for (size_t i = 0; i + 1 < records.size(); ++i) {
      const tutti_call_record& r = records[i];
      const uint64_t number = 102 - TUTTI_HISTORY_LENGTH + i;
      EXPECT_EQ(std::tuple(r.sequence, r.count, r.kind, r.dtype, r.op, r.peer, r.start_ns),
                std::tuple(number, number, TUTTI_REDUCE, TUTTI_INT16, TUTTI_XOR, 1, 0U));
      EXPECT_STRNE(r.algorithm, "");
    }

    tutti_call_record last{};
    size_t room = 1;
    uint64_t total = 0;
    ASSERT_OK(tutti_comm_history(comm, &last, &room, &total));
    EXPECT_EQ(total, 101U);
    EXPECT_EQ(std::tuple(last.sequence, last.count, last.kind, last.peer),
              std::tuple(0U, 3U, rank == 0 ? TUTTI_SEND : TUTTI_RECV, 1 - rank));
    EXPECT_STREQ(last.algorithm, "");
  });
}

TEST(Alloc, GivesZeroedPagesEvenWhenItReusesThem) {
  expect_all_passed(run_forked(1, [](int) {
    for (const size_t bytes : {1, 4096, 100'000, 1, 5'000'000, 100'000}) {
      void* memory = nullptr;
      ASSERT_OK(tutti_alloc(bytes, &memory));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % sysconf(_SC_PAGESIZE), 0U);
      EXPECT_EQ(std::memcmp(memory, std::vector<char>(bytes).data(), bytes), 0);
      std::memset(memory, 1, bytes);
      ASSERT_OK(tutti_free(memory));
      EXPECT_ERROR(tutti_free(memory), TUTTI_ERROR_INVALID_ARGUMENT);
    }
    void* memory = nullptr;
    EXPECT_ERROR(tutti_alloc(SIZE_MAX, &memory), TUTTI_ERROR_RESOURCES);
    EXPECT_ERROR(tutti_alloc(1, nullptr), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_ERROR(tutti_free(&memory), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_OK(tutti_free(nullptr));
  }));
}

TEST(Fork, AChildCanNeitherUseNorHarmItsParentsCommunicator) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    EXPECT_OK(finish(start(comm, barrier_call())));
    const Trial prepared(comm, {.count = 50'000, .memory = Memory::shared});
    void* kept = nullptr;
    ASSERT_OK(tutti_alloc(1, &kept));
    *static_cast<char*>(kept) = 42;

    const pid_t child = fork();
    if (child == 0) {
      const bool refused = tutti_barrier(comm, nullptr) != TUTTI_OK;
      void* own = nullptr;
      if (tutti_alloc(4096, &own) == TUTTI_OK) std::memset(own, 1, 4096);
      tutti_free(kept);
      tutti_comm_abort(comm, "by the child");
      tutti_comm_destroy(comm);
      // The leak checker would miss the threads that a fork leaves behind.
      (kSanitized ? _exit : std::exit)(refused ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);

    EXPECT_EQ(*static_cast<char*>(kept), 42);
    void* fresh = nullptr;
    ASSERT_OK(tutti_alloc(4096, &fresh));
    EXPECT_EQ(*static_cast<char*>(fresh), 0);
    EXPECT_OK(prepared.run());
    EXPECT_TRUE(prepared.verify());
  });
}

size_t entries_of(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

struct SharedMappings {
  size_t count = 0;
  size_t proportional_bytes = 0;
};

SharedMappings shared_mappings() {
  SharedMappings found;
  std::ifstream smaps("/proc/self/smaps");
  bool counts = false;
  for (std::string line; std::getline(smaps, line);) {
    if (line.find("/memfd:") != std::string::npos) {
      counts = true;
      ++found.count;
    } else if (line.starts_with("Pss:") && std::exchange(counts, false)) {
      found.proportional_bytes += 1024 * std::stoul(line.substr(4));
    }
  }
  return found;
}

TEST(Resources, AreAllReturnedByDestroy) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const auto cycle = [&](bool abort) {
      tutti_comm* child = split(comm, 0, 0);
      EXPECT_TRUE(gives_right_result(child, {.count = 20'000, .memory = Memory::shared}));
      EXPECT_OK(finish(start(child, barrier_call())));
      EXPECT_OK(tutti_barrier(comm, nullptr));
      if (abort) EXPECT_OK(tutti_comm_abort(child, nullptr));
      EXPECT_OK(tutti_comm_destroy(child));
    };
    cycle(false);
    const size_t descriptors = entries_of("/proc/self/fd");
    const size_t threads = entries_of("/proc/self/task");
    const size_t mappings = shared_mappings().count;
    ASSERT_GT(mappings, 0U);

    for (int i = 0; i < 20; ++i) cycle(i % 2 == 0);

    // The parent keeps the context alive, which may have come to need its two doorbells only later.
    EXPECT_LE(entries_of("/proc/self/fd"), descriptors + 2);
    EXPECT_EQ(shared_mappings().count, mappings);
    EXPECT_LE(entries_of("/proc/self/task"), threads + 4) << "more than the progress pool has";
  });
}

TEST(Resources, AWindowStaysWithinFourMebibytes) {
  for (const int size : {2, 12}) {
    const Shared<std::atomic<size_t>> total;
    expect_ranks_pass({.size = size}, [&](tutti_comm* comm) {
      const int rank = tutti_comm_rank(comm);
      for (const char* algorithm : {"packets", "one_shot", "two_shot"}) {
        ASSERT_OK(tutti_comm_set_algorithm(comm, algorithm));
        Ints data(1'100'000);
        ASSERT_OK(submit(comm, sum_call(data)));
      }
      const Ints sent(1'100'000);
      Ints received(sent.size());
      const std::array ring{send_call(sent, (rank + 1) % size, 0),
                            recv_call(received, TUTTI_ANY_SOURCE, 0)};
      ASSERT_OK(tutti_submit(comm, ring.data(), ring.size(), nullptr));
      ASSERT_OK(tutti_barrier(comm, nullptr));
      *total += shared_mappings().proportional_bytes;
      ASSERT_OK(tutti_barrier(comm, nullptr));
    });
    EXPECT_GT(total->load(), 0U);
    EXPECT_LE(total->load() / size, size_t{4} << 20) << size << " ranks";
  }
}

TEST(Resources, ARankThatWaitsLongUsesLittleProcessorTime) {
  constexpr Seconds kWait{1};
  const auto prepare = [](tutti_comm_options& options) {
    if (options.rank == 1) options.interrupted = [](void*) { return 0; };
  };
  expect_ranks_pass({.size = 4, .prepare = prepare}, [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    Ints message(1);
    ASSERT_OK(tutti_barrier(comm, nullptr));
    const std::clock_t before = std::clock();

    if (rank == 0) {  // is late, and idle meanwhile
      std::this_thread::sleep_for(kWait);
      EXPECT_OK(submit(comm, send_call(message, 2, 0)));
    }
    if (rank == 2) EXPECT_OK(submit(comm, recv_call(message, 0, 0)));
    if (rank == 3) {  // leaves the waiting to the library's thread
      tutti_request* request = start(comm, barrier_call());
      std::this_thread::sleep_for(kWait);
      EXPECT_OK(finish(request));
    } else {
      EXPECT_OK(tutti_barrier(comm, nullptr));
    }

    const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    EXPECT_LT(used / kWait.count(), kSanitized ? 0.25 : 0.05);
  });
}

}  // namespace
}  // namespace tutti::test
