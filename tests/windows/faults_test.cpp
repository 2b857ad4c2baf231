// Accesses that must fail, and write nothing.
#include <gmock/gmock.h>

#include <csignal>
#include <list>
#include <utility>

#include "windows/part.hpp"

namespace tutti::test {
namespace {

constexpr tutti_status kInvalid = TUTTI_ERROR_INVALID_ARGUMENT;

// A short put to another host may leave its failure to the flush.
tutti_status put_and_flush(const Part& part, int peer, const Words& data) {
  const tutti_status status = part.put(peer, 0, data);
  return status != TUTTI_OK ? status : tutti_window_flush(part.window, peer);
}

TEST(WindowFaults, BadArgumentsAreNamedAndWriteNothing) {
  in_every_way(2, [](tutti_comm* comm, int rank, Memory memory) {
    const Part part(comm, memory, 2);
    const int peer = 1 - rank;
    Words data = {1, 1};
    EXPECT_ERROR(part.put(peer, 1, data), kInvalid,
                 {"put", "16 bytes at offset 8 are out of bounds", "has 16 bytes"});
    EXPECT_ERROR(part.get(peer, 1, data), kInvalid, {"get", "out of bounds"});
    EXPECT_ERROR(tutti_window_put_signal(part.window, peer, SIZE_MAX, data.data(), 2), kInvalid,
                 {"out of bounds"});
    EXPECT_ERROR(tutti_window_fetch_add(part.window, peer, 16, 1, nullptr), kInvalid,
                 {"out of bounds"});
    EXPECT_ERROR(tutti_window_fetch_add(part.window, peer, 4, 1, nullptr), kInvalid, {"aligned"});
    EXPECT_ERROR(tutti_window_put(part.window, peer, 0, nullptr, 1), kInvalid, {"null"});
    EXPECT_ERROR(tutti_window_signal(part.window, 2), kInvalid, {"the peer is 2"});
    EXPECT_ERROR(tutti_window_wait(part.window, -1), kInvalid, {"the peer is -1"});
    EXPECT_ERROR(submit(comm, {.struct_size = sizeof(tutti_call), .kind = TUTTI_PUT}), kInvalid,
                 {"tutti_window_put"});
    expect_usable(comm);
    EXPECT_TRUE(part.holds_only(0));
    EXPECT_EQ(data, (Words{1, 1}));
  });
}

TEST(WindowFaults, AFreedWindowRefusesAllAndTheOthersGoOn) {
  in_every_way(2, [](tutti_comm* comm, int rank, Memory memory) {
    const Part freed(comm, memory, 40'000);
    if (rank == 1) EXPECT_OK(tutti_window_close(freed.window));
    const Part next(comm, memory, 1);  // on rank 1, in the same slot
    const std::vector<std::string> phrases = {"rank 1 has freed the window"};
    Words data(40'000, 9);
    int64_t before = 9;
    EXPECT_ERROR(put_and_flush(freed, 1, {9}), kInvalid, phrases, 1);
    EXPECT_ERROR(freed.put(1, 0, data), kInvalid, phrases, 1);
    EXPECT_ERROR(freed.get(1, 0, data), kInvalid, phrases, 1);
    EXPECT_ERROR(tutti_window_fetch_add(freed.window, 1, 0, 1, &before), kInvalid, phrases, 1);
    EXPECT_ERROR(tutti_window_signal(freed.window, 1), kInvalid, phrases, 1);
    EXPECT_TRUE(data == Words(40'000, before) && before == 9);

    EXPECT_OK(tutti_window_fetch_add(next.window, 1 - rank, 0, 3, &before));
    EXPECT_EQ(before, 0);
    expect_usable(comm);
    EXPECT_TRUE(freed.holds_only(0));
    EXPECT_TRUE(next.holds_only(3));
  });
}

TEST(WindowFaults, AWaitTakesTheLastSignalOfAFreedWindowAndThenFails) {
  expect_ranks_pass({}, [](tutti_comm* comm) {
    const Part part(comm, Memory::ordinary, 1);
    if (tutti_comm_rank(comm) == 1) {
      EXPECT_OK(tutti_window_signal(part.window, 0));
      EXPECT_OK(tutti_window_close(part.window));
    } else {
      EXPECT_OK(tutti_window_wait(part.window, 1));
      EXPECT_ERROR(tutti_window_wait(part.window, 1), kInvalid, {"rank 1 has freed the window"}, 1);
    }
    expect_usable(comm);
  });
}

// A process that maps the memory is left out: on a busy machine it may pass for stopped.
TEST(WindowFaults, NoPutLandsOnceTheWindowIsClosed) {
  for (const auto& way :
       {std::pair(Mode::threads, Memory::shared), std::pair(Mode::threads, Memory::ordinary),
        std::pair(Mode::processes, Memory::ordinary)}) {
    expect_ranks_pass({.mode = way.first}, [&](tutti_comm* comm) {
      const Part part(comm, way.second, 64);
      if (tutti_comm_rank(comm) == 0) {
        EXPECT_OK(tutti_window_signal(part.window, 1));
        tutti_status status = TUTTI_OK;
        while (status == TUTTI_OK) status = put_and_flush(part, 1, Words(64, 1));
        EXPECT_ERROR(status, kInvalid, {"freed"});
      } else {
        EXPECT_OK(tutti_window_wait(part.window, 0));
        EXPECT_OK(tutti_window_close(part.window));
        std::ranges::fill(part.words, 0);
      }
      expect_usable(comm);
      EXPECT_TRUE(part.holds_only(0));
    });
  }
}

TEST(WindowFaults, ClosingEndsAWait) {
  expect_ranks_pass({}, [](tutti_comm* comm) {
    const Part part(comm, Memory::shared, 1);
    tutti_request* request = nullptr;
    EXPECT_OK(tutti_window_wait_start(part.window, 1 - tutti_comm_rank(comm), &request));
    EXPECT_OK(tutti_window_close(part.window));
    EXPECT_ERROR(finish(request), kInvalid, {"wait", "freed"}, tutti_comm_rank(comm));
    expect_usable(comm);
  });
}

TEST(WindowFaults, AWaitTimesOutAndNamesItsPeer) {
  const Latch created(3), timed_out(1);
  expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
    const Part part(comm, Memory::shared, 1);
    created.arrive_and_wait();
    if (tutti_comm_rank(comm) != 0) return timed_out.wait();
    EXPECT_OK(tutti_comm_set_timeout(comm, 0.1));
    EXPECT_ERROR(tutti_window_wait(part.window, 2), TUTTI_ERROR_TIMEOUT,
                 {"waiting for rank 2 in wait", "wait (from 2)"}, 2);
    timed_out.count_down();
  });
}

TEST(WindowFaults, AnAccessToADeadRankNamesIt) {
  const std::vector<std::function<tutti_status(const Part&)>> accesses = {
      [](const Part& part) { return put_and_flush(part, 1, {1}); },
      [](const Part& part) { return tutti_window_fetch_add(part.window, 1, 0, 1, nullptr); },
      [](const Part& part) { return tutti_window_signal(part.window, 1); },
      [](const Part& part) {
        Words data(1);
        return part.get(1, 0, data);
      },
      [](const Part& part) { return tutti_window_wait(part.window, 1); }};
  for (const Memory memory : {Memory::shared, Memory::ordinary}) {
    for (const auto& access : accesses) {
      const Latch created(2);
      const auto exits = run_ranks({}, [&](tutti_comm* comm) {
        const Part part(comm, memory, 1);
        created.arrive_and_wait();
        if (tutti_comm_rank(comm) == 1) std::raise(SIGKILL);
        tutti_status status = TUTTI_OK;
        while (status == TUTTI_OK) status = access(part);  // dying takes a while
        EXPECT_ERROR(status, TUTTI_ERROR_PEER_LOST, {"rank 1"}, 1);
      });
      EXPECT_THAT(exits, testing::ElementsAre(Passed(), KilledBy(SIGKILL)));
    }
  }
}

TEST(WindowFaults, DestroyingTheCommunicatorClosesItsWindows) {
  const Latch created(2), destroyed(1), tried(1);
  expect_ranks_pass({}, [&](tutti_comm*& comm) {
    const Part part(comm, Memory::shared, 1);
    created.arrive_and_wait();
    if (tutti_comm_rank(comm) == 1) {
      EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
      EXPECT_ERROR(part.put(0, 0, {1}), TUTTI_ERROR_ABORTED, {"destroyed"});
      destroyed.count_down();
      tried.wait();
    } else {
      destroyed.wait();
      EXPECT_NE(put_and_flush(part, 1, {1}), TUTTI_OK);
      EXPECT_EQ(tutti_last_error_rank(), 1);
      tried.count_down();
    }
    EXPECT_TRUE(part.holds_only(0));
  });
}

TEST(WindowFaults, ARankThatCannotCreateItsPartTellsTheOthers) {
  expect_ranks_pass({}, [](tutti_comm* comm) {
    tutti_window* window = nullptr;
    const bool is_faulty = tutti_comm_rank(comm) == 1;
    EXPECT_ERROR(tutti_window_create(comm, nullptr, is_faulty ? 8 : 0, &window),
                 is_faulty ? kInvalid : TUTTI_ERROR_MISMATCH, {"the memory is null"});
    EXPECT_EQ(window, nullptr);
  });
}

TEST(WindowFaults, CreationDoesNotPassForAnAllGather) {
  expect_ranks_pass({}, [](tutti_comm* comm) {
    tutti_window* window = nullptr;
    std::array<uint8_t, 96> bytes{};
    EXPECT_ERROR(tutti_comm_rank(comm) == 0
                     ? tutti_window_create(comm, nullptr, 0, &window)
                     : tutti_all_gather(comm, bytes.data(), &bytes[32], 32, TUTTI_UINT8, nullptr),
                 TUTTI_ERROR_MISMATCH);
  });
}

TEST(OneHost, AWindowBeyondTheLimitIsRefusedUntilOneIsFreed) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    std::list<Part> parts;
    while (parts.size() < 256) parts.emplace_back(comm, Memory::ordinary, 1);
    tutti_window* window = nullptr;
    EXPECT_ERROR(tutti_window_create(comm, nullptr, 0, &window), TUTTI_ERROR_RESOURCES, {"256"});
    parts.pop_front();
    const Part last(comm, Memory::ordinary, 1);
    EXPECT_NE(last.window, nullptr);
  });
}

}  // namespace
}  // namespace tutti::test
