// What the calls on a window do, and in which order.
#include <numeric>
#include <thread>
#include <tutti/window.hpp>

#include "windows/part.hpp"

namespace tutti::test {
namespace {

Words counting(size_t count, int64_t first) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

TEST(Windows, ASignalFollowsThePutsBeforeIt) {
  in_every_way(3, [](tutti_comm* comm, int rank, Memory memory) {
    const int next = (rank + 1) % 3, previous = (rank + 2) % 3;
    const Part part(comm, memory, 150'000);
    for (int64_t round = 0; const size_t count : {1, 9, 2048, 2049, 150'000, 1}) {
      ++round;
      EXPECT_OK(part.put(next, 0, {-1}));  // which the next must overwrite
      EXPECT_OK(part.put(next, 0, counting(count, round + rank)));
      EXPECT_OK(tutti_window_signal(part.window, next));
      ASSERT_OK(tutti_window_wait(part.window, previous));
      EXPECT_TRUE(std::ranges::equal(part.words.first(count), counting(count, round + previous)));
      EXPECT_OK(tutti_window_signal(part.window, previous));  // it may overwrite them now
      ASSERT_OK(tutti_window_wait(part.window, next));
    }
  });
}

TEST(Windows, PutsWithSignalsPassAValueBackAndForth) {
  in_every_way(2, [](tutti_comm* comm, int rank, Memory memory) {
    const Part part(comm, memory, 1);
    for (int64_t value = 1; value <= 40; ++value) {
      if (value % 2 == rank) {
        ASSERT_OK(tutti_window_put_signal(part.window, 1 - rank, 0, &value, kWord));
      } else {
        ASSERT_OK(tutti_window_wait(part.window, 1 - rank));
        ASSERT_EQ(part.words[0], value);
      }
    }
  });
}

TEST(Windows, AGetSeesTheOwnersStoresAndThisRanksPuts) {
  in_every_way(2, [](tutti_comm* comm, int rank, Memory memory) {
    const Part part(comm, memory, 150'000);
    std::ranges::copy(counting(150'000, rank), part.words.begin());
    EXPECT_OK(tutti_window_signal(part.window, 1 - rank));
    ASSERT_OK(tutti_window_wait(part.window, 1 - rank));
    Words expected = counting(149'999, 2 - rank), got(expected.size());
    EXPECT_OK(part.put(1 - rank, 1, {expected[0] = -7}));
    EXPECT_OK(part.get(1 - rank, 1, got));
    EXPECT_TRUE(got == expected);
    expect_usable(comm);
  });
}

TEST(Windows, AFlushLetsABarrierAnnounceManyPuts) {
  in_every_way(2, [](tutti_comm* comm, int rank, Memory memory) {
    const Part part(comm, memory, rank == 0 ? 0 : 300);
    for (int64_t index = 0; rank == 0 && index < 300; ++index) {
      EXPECT_OK(part.put(1, index, {index}));
    }
    EXPECT_OK(tutti_window_flush(part.window, TUTTI_ALL_PEERS));
    EXPECT_OK(submit(comm, barrier_call()));
    EXPECT_TRUE(std::ranges::equal(part.words, counting(part.words.size(), 0)));
  });
}

TEST(Windows, FetchAndAddGivesEveryThreadOfEveryRankItsOwnTickets) {
  constexpr int kRanks = 3, kThreads = 2, kEach = 20, kAll = kRanks * kThreads * kEach;
  in_every_way(kRanks, [](tutti_comm* comm, int /*rank*/, Memory memory) {
    const Part part(comm, memory, 1 + kAll);
    const auto draw = [&] {
      for (int64_t ticket = 0, drawn = 0; drawn < kEach; ++drawn) {
        ASSERT_OK(tutti_window_fetch_add(part.window, 0, 0, 1, &ticket));
        EXPECT_OK(part.put(0, 1 + ticket, {ticket + 1}));
      }
    };
    std::thread other(draw);
    draw();
    other.join();
    EXPECT_OK(tutti_window_flush(part.window, 0));
    expect_usable(comm);
    Words got(1 + kAll), expected = counting(1 + kAll, 0);
    expected[0] = kAll;
    EXPECT_OK(part.get(0, 0, got));
    EXPECT_EQ(got, expected);
    expect_usable(comm);
  });
}

TEST(Windows, NeedNoCallOfTheTarget) {
  for (const Memory memory : {Memory::shared, Memory::ordinary}) {
    const Latch finished(1);
    expect_ranks_pass({}, [&](tutti_comm* comm) {
      const Part part(comm, memory, 2);
      if (tutti_comm_rank(comm) == 1) return finished.wait();
      Words got(2);
      EXPECT_OK(part.put(1, 0, {5, 6}));
      EXPECT_OK(tutti_window_fetch_add(part.window, 1, kWord, -10, nullptr));
      EXPECT_OK(tutti_window_signal(part.window, 1));
      EXPECT_OK(part.get(1, 0, got));
      EXPECT_EQ(got, (Words{5, -4}));
      finished.count_down();
    });
  }
}

TEST(Windows, SignalsCountForEachSourceAndEachWindow) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const Part part(comm, Memory::shared, 0), other(comm, Memory::shared, 0);
    const int rank = tutti_comm_rank(comm);
    for (int sent = 0; sent < rank; ++sent) EXPECT_OK(tutti_window_signal(part.window, 0));
    if (rank == 1) EXPECT_OK(tutti_window_signal(other.window, 0));
    expect_usable(comm);
    tutti_request* second = nullptr;
    if (rank == 0) {
      EXPECT_OK(tutti_window_wait(part.window, 1));
      EXPECT_OK(tutti_window_wait_start(part.window, 1, &second));
      int done = 1;
      EXPECT_OK(tutti_request_test(second, 0.01, &done));
      EXPECT_EQ(done, 0);
    }
    expect_usable(comm);
    if (rank == 1) EXPECT_OK(tutti_window_signal(part.window, 0));
    if (rank == 0) EXPECT_OK(finish(second));
    expect_usable(comm);
  });
}

TEST(Windows, GiveAPointerToSharedMemoryOnThisHost) {
  in_every_way(2, [](tutti_comm* comm, int rank, Memory memory) {
    const Part part(comm, memory, 1);
    void *mine = nullptr, *theirs = nullptr;
    EXPECT_OK(tutti_window_pointer(part.window, rank, &mine));
    EXPECT_OK(tutti_window_pointer(part.window, 1 - rank, &theirs));
    EXPECT_EQ(mine, part.words.data());
    const bool is_near = tutti_comm_host(comm, 0) == tutti_comm_host(comm, 1);
    ASSERT_EQ(theirs != nullptr, is_near && memory == Memory::shared);
    if (theirs != nullptr) *static_cast<int64_t*>(theirs) = 7;
    EXPECT_OK(tutti_window_signal(part.window, 1 - rank));
    EXPECT_OK(tutti_window_wait(part.window, 1 - rank));
    EXPECT_EQ(part.words[0], theirs != nullptr ? 7 : 0);
  });
}

TEST(OneHost, ALongPutWithinOneWindowMayOverlap) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    const Part part(comm, Memory::ordinary, 300'001);
    std::iota(part.words.begin(), part.words.end(), 0);
    EXPECT_OK(tutti_window_put(part.window, 0, kWord, part.words.data(), 300'000 * kWord));
    EXPECT_TRUE(std::ranges::equal(part.words.subspan(1), counting(300'000, 0)));
  });
}

TEST(Windows, CountElementsInCpp) {
  expect_ranks_pass({}, [](tutti_comm*& handle) {
    const Comm comm(std::exchange(handle, nullptr));
    const int peer = 1 - comm.rank();
    Words memory(3 + comm.rank()), got(1);
    const Window<int64_t> window(comm, memory);
    EXPECT_EQ(window.size(peer), 3U + peer);
    EXPECT_EQ(window.view(comm.rank()).data(), memory.data());
    EXPECT_THROW(window.put(peer, size_t{1} << 61, got), Failure);
    window.put(peer, 1, Words{4});
    EXPECT_EQ(window.fetch_add(peer, 1, 2), 4);
    window.get(peer, 1, got);
    window.put_signal(peer, 2, got);
    window.start_wait(peer).wait();
    EXPECT_EQ(Words(memory.begin(), memory.begin() + 3), (Words{0, 6, 6}));
  });
}

}  // namespace
}  // namespace tutti::test
