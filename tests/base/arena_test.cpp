#include "base/arena.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <thread>
#include <vector>

#include "base/arena_view.hpp"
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

size_t offset_of(const Arena& arena, const void* pointer) {
  return arena.offset_of(pointer, 1).value_or(SIZE_MAX);
}

// Of this process: all its addresses, and those that are resident.
std::pair<size_t, size_t> bytes_in_use() {
  size_t mapped = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return {mapped * page_size(), resident * page_size()};
}

void limit_addresses_to(size_t more) {
  const rlimit limit{bytes_in_use().first + more, RLIM_INFINITY};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

TEST(Arena, ShowsEveryBufferToAViewOfItsFile) {
  with_arena([](Arena& arena) {
    ArenaView view(arena.file());
    for (const size_t bytes : {100 * kKiB, 9 * kMiB, size_t{1}, 300 * kMiB, 5 * kMiB}) {
      std::byte* buffer = allocate(arena, bytes);
      buffer[bytes - 1] = std::byte{7};
      const size_t offset = offset_of(arena, buffer);
      EXPECT_EQ(view.head().extents.offset_of(reinterpret_cast<uintptr_t>(buffer), bytes), offset);
      EXPECT_EQ(view.at(offset)[bytes - 1], std::byte{7});
    }
  });
}

TEST(Arena, KnowsNoOffsetOfOtherMemory) {
  with_arena([](Arena& arena) {
    const int local = 0;
    EXPECT_FALSE(arena.offset_of(nullptr, 0));
    const std::byte* buffer = allocate(arena, 1);
    EXPECT_FALSE(arena.offset_of(&local, sizeof local));
    EXPECT_FALSE(arena.offset_of(buffer, 64 * kMiB));
    EXPECT_FALSE(arena.offset_of(buffer + 1, SIZE_MAX));
  });
}

TEST(Arena, HoldsPagesOnlyFromTouchToRelease) {
  with_arena([](Arena& arena) {
    std::byte* buffer = allocate(arena, 64 * kMiB);
    const size_t head = committed_bytes(arena);
    EXPECT_LE(head, 4 * page_size());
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

TEST(Arena, PinsOnlyWhatLiesInOneLiveBuffer) {
  with_arena([](Arena& arena) {
    std::byte* first = allocate(arena, page_size());
    std::byte* second = allocate(arena, page_size());
    EXPECT_EQ(arena.pin(first + 1, page_size() - 1), offset_of(arena, first + 1));
    EXPECT_FALSE(arena.pin(first + 1, page_size()));
    arena.release(second);
    EXPECT_FALSE(arena.pin(second, 1));
  });
}

TEST(Arena, RefusesTooMuchAndCarriesOn) {
  with_arena([](Arena& arena) {
    std::byte* first = allocate(arena, 1);
    arena.release(first);
    const size_t room = offset_of(arena, first) + kMiB;
    const rlimit limit{room, room};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_THAT([&] { arena.allocate(SIZE_MAX); }, FailsWith(TUTTI_ERROR_RESOURCES, "machine"));
    EXPECT_THAT([&] { arena.allocate(2 * kMiB); }, FailsWith(TUTTI_ERROR_RESOURCES, "ulimit -f"));
    EXPECT_EQ(arena.allocate(kMiB), first);
  });
}

TEST(Arena, TakesAddressesAsItNeedsThemAndSoDoesAView) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers take addresses of their own";
  with_arena([](Arena& arena) {
    const size_t at_first = bytes_in_use().first;
    const std::byte* small = allocate(arena, 1);
    EXPECT_LE(bytes_in_use().first, at_first + 20 * kMiB);
    allocate(arena, 512 * kMiB);
    const size_t before_view = bytes_in_use().first;
    EXPECT_LE(before_view, at_first + 532 * kMiB);
    ArenaView view(arena.file());
    view.at(offset_of(arena, small));
    EXPECT_LE(bytes_in_use().first, before_view + 20 * kMiB);
  });
}

TEST(Arena, GivesAddressesBackUnderALimitAndSoDoesAView) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers take addresses of their own";
  with_arena([](Arena& arena) {
    limit_addresses_to(560 * kMiB);
    ArenaView view(arena.file());
    for (int round = 0; round < 600; ++round) {
      const size_t bytes = (1 + round % 256) * kMiB;
      std::byte* buffer = allocate(arena, bytes);
      std::byte* seen = view.at(offset_of(arena, buffer));
      ASSERT_EQ(std::exchange(buffer[bytes - 1], std::byte{7}), std::byte{0});
      ASSERT_EQ(seen[bytes - 1], std::byte{7});
      arena.release(buffer);
      ASSERT_FALSE(arena.offset_of(buffer, 1));
    }
  });
}

TEST(Arena, UsesTheLastAddressesThatALimitLeaves) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers take addresses of their own";
  with_arena([](Arena& arena) {
    limit_addresses_to(540 * kMiB);
    allocate(arena, 513 * kMiB);
    allocate(arena, 4 * kMiB);
    EXPECT_THAT([&] { arena.allocate(64 * kMiB); }, FailsWith(TUTTI_ERROR_RESOURCES, "limit"));
  });
}

TEST(Arena, KeepsWhatItHasLentMappedUnderALimit) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers take addresses of their own";
  with_arena([](Arena& arena) {
    limit_addresses_to(64 * kMiB);
    std::byte* buffer = allocate(arena, 1);
    const std::byte* lent = arena.lend(offset_of(arena, buffer));
    arena.release(buffer);
    EXPECT_EQ(*lent, std::byte{0});
  });
}

TEST(Arena, NeedsFewExtentsForManyBuffers) {
  with_arena([](Arena& arena) {
    for (int buffer = 0; buffer < 4096; ++buffer) allocate(arena, kMiB);
    EXPECT_LE(arena.head().extents.size(), 30U);
  });
}

TEST(Arena, PicksTheSmallestHoleThatFits) {
  with_arena([](Arena& arena) {
    std::vector<std::byte*> holes;
    for (const size_t pages : {5, 3, 1, 4}) {
      holes.push_back(allocate(arena, pages * page_size()));
      allocate(arena, 1);
    }
    for (std::byte* hole : holes) arena.release(hole);
    EXPECT_EQ(allocate(arena, 2 * page_size()), holes[1]);
    EXPECT_EQ(allocate(arena, 4 * page_size()), holes[3]);
  });
}

TEST(ArenaFork, KeepsAChildsWritesAndFreesFromItsParent) {
  with_arena([](Arena& arena) {
    std::byte* parents = allocate(arena, 1);
    *parents = std::byte{9};
    with_arena([&](Arena& childs) {
      EXPECT_FALSE(childs.offset_of(parents, 1));
      EXPECT_EQ(std::exchange(*parents, std::byte{8}), std::byte{9});
      std::byte* own = allocate(childs, 1);
      *own = std::byte{1};
      with_arena([&](Arena& grandchilds) {
        EXPECT_EQ(std::exchange(*parents, std::byte{7}), std::byte{8});
        EXPECT_EQ(std::exchange(*own, std::byte{7}), std::byte{1});
        for (std::byte* inherited : {parents, own}) grandchilds.release(inherited);
      });
      EXPECT_EQ(*own, std::byte{1});
      childs.release(parents);
      EXPECT_THAT([&] { childs.release(parents); },
                  FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "freed already"));
    });
    EXPECT_EQ(*parents, std::byte{9});
  });
}

TEST(ArenaFork, KeepsAParentsWritesAndFreesFromItsChild) {
  with_arena([](Arena& arena) {
    const std::array buffers{std::span(allocate(arena, kMiB), kMiB),
                             std::span(allocate(arena, 9 * kMiB), 9 * kMiB)};
    for (const auto& buffer : buffers) std::memset(buffer.data(), 1, buffer.size());
    const Latch changed(1);
    const pid_t child = fork();
    if (child == 0) {
      changed.wait();
      const std::vector ones(9 * kMiB, std::byte{1});
      const auto is_intact = [&](const auto& buffer) {
        return std::memcmp(buffer.data(), ones.data(), buffer.size()) == 0;
      };
      _exit(std::ranges::all_of(buffers, is_intact) ? 0 : 1);
    }
    buffers[1].back() = std::byte{2};  // the byte that is copied last
    arena.release(buffers[0].data());
    changed.count_down();
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  });
}

TEST(ArenaFork, CopiesOnlyThePagesThatTheUserHasTouched) {
  with_arena([](Arena& arena) {
    std::byte* sparse = allocate(arena, 256 * kMiB);
    for (const size_t at : {3 * kMiB, 200 * kMiB}) sparse[at] = std::byte{1};
    auto* scratch = static_cast<std::byte*>(arena.allocate(1, Arena::Use::scratch));
    *scratch = std::byte{1};
    const size_t committed = committed_bytes(arena);
    const size_t resident = bytes_in_use().second;
    with_arena([&](Arena&) {
      EXPECT_LE(bytes_in_use().second, resident + 32 * kMiB);
      for (const size_t at : {3 * kMiB, 200 * kMiB}) EXPECT_EQ(sparse[at], std::byte{1});
      EXPECT_EQ(sparse[100 * kMiB], std::byte{0});
      EXPECT_EQ(*scratch, std::byte{0});
    });
    EXPECT_EQ(committed_bytes(arena), committed);
  });
}

TEST(ArenaFork, CopiesABufferThatIsPartlyDetached) {
  with_arena([](Arena& arena) {
    const std::span buffer(allocate(arena, 3 * page_size()), 3 * page_size());
    std::ranges::fill(buffer, std::byte{1});
    arena.quarantine(buffer.subspan(page_size(), 1));
    arena.detach_quarantined();
    ASSERT_EQ(std::ranges::count(buffer, std::byte{1}), std::ssize(buffer));
    std::ranges::fill(buffer, std::byte{2});
    with_arena([&](Arena&) {
      EXPECT_EQ(std::ranges::count(buffer, std::byte{2}), std::ssize(buffer));
      std::ranges::fill(buffer, std::byte{3});
    });
    EXPECT_EQ(std::ranges::count(buffer, std::byte{2}), std::ssize(buffer));
  });
}

TEST(ArenaFork, NeedsNoMoreAddresses) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers take addresses of their own";
  with_arena([](Arena& arena) {
    std::byte* buffer = allocate(arena, 256 * kMiB);
    *buffer = std::byte{1};
    limit_addresses_to(8 * kMiB);
    expect_all_passed(run_forked(1, [&](int) { EXPECT_EQ(*buffer, std::byte{1}); }));
  });
}

TEST(ArenaFork, GivesAChildThatCannotCopyNoWrongValues) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers catch the signal";
  with_arena([](Arena& arena) {
    const volatile std::byte* buffer = allocate(arena, 1);
    const rlimit none{};
    for (const int resource : {RLIMIT_NOFILE, RLIMIT_CORE})
      ASSERT_EQ(setrlimit(resource, &none), 0);
    const pid_t child = fork();
    if (child == 0) _exit(static_cast<int>(*buffer));
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(WTERMSIG(status), SIGSEGV);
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
