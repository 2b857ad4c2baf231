// Who copies for a peer, and how often that takes a wake-up. One process is both asker and owner.

#include "transport/shm/owner_copy.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>
#include <tutti/tutti.hpp>

#include "base/arena.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "transport/memory_region.hpp"

namespace tutti::test {
namespace {

using program::Builder;
using program::Place;
using program::Value;

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// How often the thread that copies for peers has gone to sleep.
uint64_t sleeps_of_memory_thread() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string word;
    if (!(status >> word >> word) || word != "tutti-memory") continue;
    uint64_t sleeps = 0;
    while (status >> word && word != "voluntary_ctxt_switches:") continue;
    if (status >> sleeps) return sleeps;
  }
  return 0;
}

void on_owner(const std::function<void(OwnerCopy&, uint64_t& word)>& body) {
  expect_ranks_pass({.size = 1}, [&](tutti_comm*) {
    const MemoryGrant grant(1);
    OwnerCopy copy(grant.key(), 0);
    uint64_t word = 0;
    register_memory(&word, sizeof word);
    body(copy, word);
    unregister_memory(&word, sizeof word);
  });
}

void ask_to_put(OwnerCopy& copy, uint64_t& word, uint64_t value) {
  ASSERT_TRUE(copy.begin(Arena::mine().head()));
  copy.add(Verb::put, RemoteAddress::in_memory(address_of(&word)),
           std::as_writable_bytes(std::span(&value, 1)));
  copy.ask();
}

void await(OwnerCopy& copy) {
  while (!copy.collect()) std::this_thread::yield();
}

TEST(OwnerCopy, WakesNoThreadWhileTheOwnerIsWaitingToo) {
  on_owner([](OwnerCopy& copy, uint64_t& word) {
    constexpr uint64_t kCopies = 200;
    while (sleeps_of_memory_thread() == 0) std::this_thread::yield();
    const uint64_t before = sleeps_of_memory_thread();
    for (uint64_t value = 1; value <= kCopies; ++value) {
      ask_to_put(copy, word, value);
      await(copy);
      ASSERT_EQ(word, value);
      sleeps_of_memory_thread();  // a thread that was woken has time to go back to sleep
    }
    EXPECT_LT(sleeps_of_memory_thread() - before, kCopies / 10);
  });
}

// Each lane fetches a word of rank 0, doubles it, and puts it back, waiting after each step. Rank 0
// runs no kernel, so it is its thread that copies.
TEST(OwnerCopy, TakesTheCopiesOfSeveralLanesInOneRequest) {
  constexpr size_t kLanes = 8, kRounds = 50;
  static std::array<uint64_t, kLanes * kRounds> words;  // at one address on both ranks
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    std::iota(words.begin(), words.end(), 0);
    ASSERT_OK(tutti_register(words.data(), sizeof words));
    expect_usable(comm);
    const auto body = [](Builder& p) {
      const Place flags = p.flags(kLanes), scratch = p.scratch(8 * kLanes);
      p.lanes(kLanes, [&](int lane) {
        const Place mine = scratch + 8 * lane;
        const auto await_it = [&] {
          p.on_completion({flags + 8 * lane, 1});
          p.wait_bits({flags + 8 * lane, 1});
        };
        p.repeat(kRounds, [&](Value round) {
          const Place theirs = Builder::memory(0, address_of(&words[lane * kRounds]) + round * 8);
          p.copy(mine, theirs, 8);
          await_it();
          p.reduce({mine}, {mine, mine}, 8, program::Arithmetic{TUTTI_UINT64, TUTTI_SUM});
          await_it();
          p.copy(theirs, mine, 8);
          await_it();
        });
      });
    };
    if (tutti_comm_rank(comm) == 1) {
      const Program kernel({.name = "double", .kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 1},
                           body);
      EXPECT_OK(submit(
          comm,
          {.struct_size = sizeof(tutti_call), .kind = TUTTI_KERNEL, .program = kernel.get()}));
    }
    expect_usable(comm);
    ASSERT_OK(tutti_unregister(words.data(), sizeof words));
    if (tutti_comm_rank(comm) == 1) return;
    for (size_t i = 0; i < words.size(); ++i) ASSERT_EQ(words[i], 2 * i);
    EXPECT_LE(Arena::mine().head().requests_made, 2 * words.size() / 3) << "of two copies a word";
  });
}

TEST(OwnerCopy, DoesNothingAfterThePieceThatItRefuses) {
  on_owner([](OwnerCopy& copy, uint64_t& word) {
    std::array<uint64_t, 3> values{1, 2, 3};
    ASSERT_TRUE(copy.begin(Arena::mine().head()));
    for (uint64_t& value : values) {
      copy.add(Verb::put, RemoteAddress::in_memory(address_of(&word) + (value == 2 ? 8 : 0)),
               std::as_writable_bytes(std::span(&value, 1)));
    }
    copy.ask();
    std::optional<OwnerCopy::Answer> answer;
    while (!(answer = copy.collect())) std::this_thread::yield();
    EXPECT_TRUE(answer->refused);
    EXPECT_EQ(answer->bytes, sizeof word);
    EXPECT_EQ(word, 1);
  });
}

}  // namespace
}  // namespace tutti::test
