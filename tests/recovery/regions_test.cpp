// When a kernel reaches a peer's memory, and what it may do while the peer has yet to answer.
#include <sys/mman.h>

#include <numeric>
#include <thread>
#include <tutti/tutti.hpp>

#include "recovery/faults.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

using program::Builder;

tutti_call launch_of(const Program& kernel) {
  return {.struct_size = sizeof(tutti_call), .kind = TUTTI_KERNEL, .program = kernel.get()};
}

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

enum class Closing : uint8_t { never, by_shrink, by_destroy };

// Rank 2 stores a word in rank 0's memory, after the others have closed it in that way.
void expect_reach(Closing closing, bool ordinary) {
  const Shared<std::atomic<uint64_t>> address;
  const Latch closed(2);
  const Latch stored(1);
  expect_ranks_pass({.size = 3}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    expect_usable(comm);
    if (me == 2) {
      closed.wait();
      const Program store({.name = "store", .kind = TUTTI_KERNEL, .ranks = 3, .only_rank = 2},
                          [&](Builder& p) { p.store(Builder::memory(0, address->load()), 666); });
      EXPECT_EQ(submit(comm, launch_of(store)) == TUTTI_OK, closing == Closing::never);
      return stored.count_down();
    }
    tutti_comm* child = nullptr;
    const int excluded = 2;
    const tutti_shrink_options without{sizeof without, &excluded, 1};
    if (closing == Closing::by_shrink) ASSERT_OK(tutti_comm_shrink(comm, &without, &child));
    if (closing == Closing::by_destroy) ASSERT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));

    const SharedArray<uint64_t> shared(1);
    uint64_t registered = 0;
    ASSERT_OK(tutti_register(&registered, sizeof registered));
    uint64_t& word = ordinary ? registered : *shared.data();
    if (me == 0) *address = address_of(&word);
    closed.count_down();
    stored.wait();
    EXPECT_OK(tutti_unregister(&registered, sizeof registered));
    EXPECT_EQ(word, me == 0 && closing == Closing::never ? 666U : 0U);
    EXPECT_OK(tutti_comm_destroy(child));
  });
}

TEST(Regions, AreOpenToTheRanksOfALiveCommunicator) {
  for (const bool ordinary : {false, true}) expect_reach(Closing::never, ordinary);
}

TEST(Regions, AreClosedToAnExcludedRank) {
  for (const bool ordinary : {false, true}) expect_reach(Closing::by_shrink, ordinary);
}

TEST(Regions, AreClosedByDestroy) {
  for (const bool ordinary : {false, true}) expect_reach(Closing::by_destroy, ordinary);
}

// Rank 1 is stopped half-way through its copy, and wakes after rank 0 has gone on to other work.
TEST(RegionsOnOneHost, AWriteThatWasBegunReachesNoNewBuffer) {
  constexpr size_t kBytes = 1 << 20;
  const Shared<std::atomic<uint64_t>> address;
  const Sleeper sleeper;
  const Latch woken(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm*& comm) {
    void* old_buffer = nullptr;
    ASSERT_OK(tutti_alloc(kBytes, &old_buffer));
    if (tutti_comm_rank(comm) == 0) *address = address_of(old_buffer);
    expect_usable(comm);
    if (tutti_comm_rank(comm) == 1) {
      std::memset(old_buffer, 0xff, kBytes);
      static const Sleeper* const stopper = &sleeper;
      static void* const page = static_cast<std::byte*>(old_buffer) + kBytes / 2;
      std::signal(SIGSEGV, [](int) {
        stopper->stop();
        mprotect(page, getpagesize(), PROT_READ | PROT_WRITE);
      });
      ASSERT_EQ(mprotect(page, getpagesize(), PROT_NONE), 0);
      const Program copy({.name = "copy", .kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 1},
                         [&](Builder& p) {
                           p.copy(Builder::memory(0, address->load()),
                                  Builder::memory(1, address_of(old_buffer)), kBytes);
                         });
      submit(comm, launch_of(copy));
      return woken.count_down();
    }
    sleeper.await_stop();
    ASSERT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    ASSERT_OK(tutti_free(old_buffer));
    const SharedArray<uint8_t> fresh(kBytes);
    sleeper.wake();
    woken.wait();
    EXPECT_EQ(std::count(fresh.data(), fresh.data() + kBytes, 0), kBytes);
  });
}

// Rank 0 is stopped, so whatever rank 1's kernel gets done takes no round trip.
void expect_overlap(bool puts) {
  constexpr size_t kWords = 64;
  static std::array<uint64_t, kWords> words{};  // at one address on both ranks
  const Sleeper sleeper;
  const Latch finished(1);
  const Job job{.size = 2, .prepare = [](tutti_comm_options& options) {
                  options.host = options.rank == 0 ? "a" : "b";
                }};
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    const int me = tutti_comm_rank(comm);
    std::array<uint64_t, kWords> expected{};
    std::iota(expected.begin(), expected.end(), 1);
    if (me == (puts ? 1 : 0)) words = expected;
    ASSERT_OK(tutti_register(words.data(), sizeof words));
    if (me == 0) {
      sleeper.stop();
      finished.wait();
      ASSERT_OK(tutti_unregister(words.data(), sizeof words));
      EXPECT_EQ(words, expected);
      return;
    }
    static const uint64_t one = 1;
    static uint64_t all_issued = 0;
    const Program kernel({.name = "many", .kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 1},
                         [&](Builder& p) {
                           for (const uint64_t& word : words) {
                             p.copy(Builder::memory(puts ? 0 : 1, address_of(&word)),
                                    Builder::memory(puts ? 1 : 0, address_of(&word)), sizeof word);
                           }
                           p.copy(Builder::memory(1, address_of(&all_issued)),
                                  Builder::memory(1, address_of(&one)), sizeof one);
                         });
    sleeper.await_stop();
    tutti_request* request = start(comm, launch_of(kernel));
    int done = 0;
    ASSERT_OK(tutti_request_test(request, 0.1, &done));
    EXPECT_EQ(done, 0) << "a kernel ends only when its accesses have";
    EXPECT_EQ(all_issued, 1U);
    sleeper.wake();
    EXPECT_OK(finish(request));
    EXPECT_EQ(words, expected);
    finished.count_down();
  });
}

TEST(RemoteAccesses, ThatPutAllLeaveBeforeTheFirstAnswer) { expect_overlap(true); }
TEST(RemoteAccesses, ThatGetAllLeaveBeforeTheFirstAnswer) { expect_overlap(false); }

// Each copy needs what the one before has brought, or reuses what that one sends.
TEST(Regions, AccessesThatDependOnEachOtherKeepTheirOrder) {
  constexpr size_t kBytes = 300'000;
  using Block = std::array<uint8_t, kBytes>;
  static std::array<Block, 4> blocks{};  // at one address on both ranks
  const Latch finished(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    const int me = tutti_comm_rank(comm);
    for (size_t i = 0; i < blocks.size(); ++i) blocks[i].fill(10 * me + i);
    ASSERT_OK(tutti_register(blocks.data(), sizeof blocks));
    expect_usable(comm);
    if (me == 1) {
      const auto block = [](int rank, size_t i) {
        return Builder::memory(rank, address_of(&blocks[i]));
      };
      const Program kernel({.name = "chain", .kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 1},
                           [&](Builder& p) {
                             p.copy(block(0, 0), block(1, 0), kBytes);
                             p.copy(block(1, 0), block(0, 1), kBytes);
                             p.copy(block(1, 1), block(1, 0), kBytes);
                             p.copy(block(0, 2), block(1, 1), kBytes);
                             p.copy(block(1, 2), block(0, 0), kBytes);
                             p.copy(block(0, 3), block(0, 2), kBytes);
                           });
      EXPECT_OK(submit(comm, launch_of(kernel)));
      finished.count_down();
    }
    finished.wait();
    ASSERT_OK(tutti_unregister(blocks.data(), sizeof blocks));
    const std::array<uint8_t, 4> expected =
        me == 0 ? std::array<uint8_t, 4>{10, 1, 1, 1} : std::array<uint8_t, 4>{1, 1, 10, 13};
    for (size_t i = 0; i < blocks.size(); ++i) {
      EXPECT_EQ(std::ranges::count(blocks[i], expected[i]), kBytes) << "block " << i;
    }
  });
}

}  // namespace
}  // namespace tutti::test
