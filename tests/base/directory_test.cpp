#include "base/directory.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>
#include <thread>

#include "base/errors.hpp"

namespace tutti::test {
namespace {

TEST(Directory, AgreesWithAnOwnerForEachAddress) {
  constexpr uint64_t kAddresses = 200;
  const auto directory = std::make_unique<Directory>();
  std::array<int, kAddresses + 20> owners{};
  std::mt19937 random(1);
  for (int step = 1; step <= 2000; ++step) {
    const uint64_t start = 1 + random() % kAddresses;
    const uint64_t bytes = 1 + random() % 8;
    const auto first = owners.begin() + start;
    const uint64_t way = random() % 4;
    if (way >= 2) {
      directory->remove(start, bytes);
    } else {
      directory->add(start, bytes, way == 1);
    }
    if (way == 1) {
      const int below = first[-1];
      const int above = first[bytes];
      for (auto at = first - 1; below != 0 && *at == below; --at) *at = step;
      for (auto at = first + bytes; above != 0 && *at == above; ++at) *at = step;
    }
    std::fill_n(first, bytes, way >= 2 ? 0 : step);
    for (uint64_t at = 1; at <= kAddresses; ++at) {
      ASSERT_EQ(directory->covers(at, 1), owners[at] != 0) << "step " << step;
      ASSERT_EQ(directory->covers(at, 2), owners[at] != 0 && owners[at] == owners[at + 1]);
    }
  }
}

// A sorted array would move half of its entries.
TEST(Directory, ChangesLittleOfItselfAmongManyRanges) {
  constexpr uint64_t kRanges = 50'000;
  constexpr uint64_t kPage = 4096;
  const auto directory = std::make_unique<Directory>();
  for (uint64_t range = 1; range <= kRanges; ++range)
    directory->add(2 * range * kPage, kPage, false);
  const auto* bytes = reinterpret_cast<const char*>(directory.get());
  for (const uint64_t range : {uint64_t{1}, kRanges / 2, kRanges}) {
    const std::vector before(bytes, bytes + sizeof(Directory));
    directory->remove(2 * range * kPage, kPage);
    directory->add((2 * range - 1) * kPage, kPage, false);
    int lines = 0;
    for (size_t at = 0; at + 64 <= before.size(); at += 64) {
      lines += std::memcmp(&before[at], bytes + at, 64) != 0 ? 1 : 0;
    }
    EXPECT_LE(lines, 40);
  }
  EXPECT_EQ(directory->list().size(), kRanges);
}

TEST(Directory, IsUnchangedByWhatItHasNoRoomFor) {
  const auto directory = std::make_unique<Directory>();
  for (uint64_t range = 1; range <= Directory::kMostRanges; ++range) {
    directory->add(4 * range, 3, false);
  }
  EXPECT_THAT([&] { directory->add(1, 1, false); }, FailsWith(TUTTI_ERROR_RESOURCES, "Free some"));
  EXPECT_THAT([&] { directory->remove(5, 1); }, FailsWith(TUTTI_ERROR_RESOURCES, "Free some"));
  EXPECT_TRUE(directory->covers(4, 3));
  directory->add(7, 1, true);
  EXPECT_TRUE(directory->covers(4, 7));
}

TEST(Directory, AnswersReadersRightlyWhileItChanges) {
  const auto directory = std::make_unique<Directory>();
  directory->add(1001, 2, false);
  std::atomic<bool> done{false};
  const std::jthread writer([&] {
    std::mt19937 random(1);
    for (int step = 0; step < 20'000; ++step) {
      directory->add(4 * (1 + random() % 500), 1, false);
      directory->remove(4 * (1 + random() % 500), 1);
    }
    done = true;
  });
  while (!done) ASSERT_TRUE(directory->covers(1001, 2) && !directory->covers(1003, 1));
}

}  // namespace
}  // namespace tutti::test
