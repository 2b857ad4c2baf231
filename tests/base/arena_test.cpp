#include "base/arena.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "base/types.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

std::byte* allocate(Arena& arena, size_t bytes) {
  return static_cast<std::byte*>(arena.allocate(bytes));
}

size_t committed_bytes(const Arena& arena) {
  struct stat status {};
  EXPECT_EQ(fstat(arena.file().get(), &status), 0);
  return status.st_blocks * 512;
}

// An arena keeps its addresses for good, so each test has a process of its own.
void with_arena(const std::function<void(Arena&)>& body) {
  expect_all_passed(run_forked(1, [&](int) { body(Arena::mine()); }));
}

TEST(Arena, ShowsABufferToWhoeverMapsItsFile) {
  with_arena([](Arena& arena) {
    const size_t at = allocate(arena, 1) - arena.range().data() + page_size() + 99;
    std::byte* buffer = allocate(arena, 100);
    buffer[99] = std::byte{7};
    ASSERT_EQ(arena.offset_of(buffer + 99, 1), at);
    const Mapping view(arena.file(), at + 1);
    EXPECT_EQ(view.data()[at], std::byte{7});
  });
}

TEST(Arena, KnowsNoOffsetOfOtherMemory) {
  with_arena([](Arena& arena) {
    const int local = 0;
    EXPECT_FALSE(arena.offset_of(nullptr, 0));
    const std::byte* buffer = allocate(arena, 1);
    EXPECT_FALSE(arena.offset_of(&local, sizeof local));
    EXPECT_FALSE(arena.offset_of(buffer, arena.range().size() + 1));
    EXPECT_FALSE(arena.offset_of(buffer + 1, SIZE_MAX));
  });
}

TEST(Arena, HoldsPagesOnlyFromTouchToRelease) {
  with_arena([](Arena& arena) {
    std::byte* buffer = allocate(arena, 64 * kMiB);
    const size_t head = committed_bytes(arena);
    EXPECT_LE(head, 2 * page_size());
    std::fill_n(buffer, kMiB, std::byte{1});
    EXPECT_GE(committed_bytes(arena), head + kMiB);
    arena.release(buffer);
    EXPECT_EQ(committed_bytes(arena), head);
  });
}

TEST(Arena, JoinsFreeNeighboursInAnyOrder) {
  with_arena([](Arena& arena) {
    std::array order{0, 1, 2};
    do {
      std::array<std::byte*, 4> pages{};
      for (std::byte*& page : pages) page = allocate(arena, 0);
      for (const int index : order) arena.release(pages[index]);
      ASSERT_EQ(allocate(arena, 3 * page_size()), pages[0]);
    } while (std::ranges::next_permutation(order).found);
  });
}

TEST(Arena, NeverReusesAQuarantinedBuffer) {
  with_arena([](Arena& arena) {
    std::byte* healthy = allocate(arena, 1);
    std::byte* suspect = allocate(arena, 2 * page_size());
    arena.quarantine({suspect + page_size() + 1, 1});
    arena.release(suspect);
    arena.release(healthy);
    EXPECT_EQ(allocate(arena, 1), healthy);
    EXPECT_GE(allocate(arena, 1), suspect + 2 * page_size());
  });
}

TEST(Arena, RefusesToReleaseWhatItDoesNotHold) {
  with_arena([](Arena& arena) {
    std::byte local{};
    std::byte* freed = allocate(arena, 1);
    std::byte* kept = allocate(arena, 2 * page_size());
    kept[page_size()] = std::byte{5};
    arena.release(freed);
    for (std::byte* pointer : {&local, freed, kept + page_size()}) {
      EXPECT_THAT([&] { arena.release(pointer); },
                  FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "tutti_alloc"));
    }
    EXPECT_EQ(kept[page_size()], std::byte{5});
  });
}

TEST(Arena, RefusesTooMuchAndCarriesOn) {
  with_arena([](Arena& arena) {
    std::byte* first = allocate(arena, 1);
    arena.release(first);
    const size_t room = first - arena.range().data() + kMiB;
    const rlimit limit{room, room};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_THAT([&] { arena.allocate(SIZE_MAX); }, FailsWith(TUTTI_ERROR_RESOURCES, "machine"));
    EXPECT_THAT([&] { arena.allocate(2 * kMiB); }, FailsWith(TUTTI_ERROR_RESOURCES, "ulimit -f"));
    EXPECT_EQ(arena.allocate(kMiB), first);
  });
}

TEST(Arena, OfAForkedChildLeavesTheParentsAlone) {
  with_arena([](Arena& arena) {
    std::byte* parents = allocate(arena, 1);
    *parents = std::byte{9};
    with_arena([&](Arena& childs) {
      EXPECT_FALSE(childs.offset_of(parents, 1));
      childs.release(parents);
      *allocate(childs, 1) = std::byte{1};
    });
    EXPECT_EQ(*parents, std::byte{9});
  });
}

TEST(Arena, GivesThreadsZeroedBuffersThatNeverOverlap) {
  with_arena([](Arena& arena) {
    const auto churn = [&](uint8_t seed) {
      std::mt19937 random(seed);
      const std::byte mark{seed};
      std::array<std::span<std::byte>, 8> held{};
      for (int round = 0; round < 200; ++round) {
        std::span<std::byte>& buffer = held[random() % held.size()];
        ASSERT_EQ(std::ranges::count(buffer, mark), std::ssize(buffer));
        if (!buffer.empty()) arena.release(buffer.data());
        const size_t bytes = 1 + random() % (3 * page_size());
        buffer = {allocate(arena, bytes), bytes};
        ASSERT_EQ(std::ranges::count(buffer, std::byte{0}), std::ssize(buffer));
        std::ranges::fill(buffer, mark);
      }
    };
    const std::array threads{std::jthread(churn, 1), std::jthread(churn, 2)};
  });
}

}  // namespace
}  // namespace tutti::test
