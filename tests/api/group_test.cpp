// Calls between tutti_group_start and tutti_group_end.
#include <thread>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

TEST(CallGroups, LetEveryRankReceiveBeforeItSends) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const Ints sent(100'000, rank);
    Ints received(sent.size(), -1);
    Ints sum{1};
    ASSERT_OK(tutti_group_start());
    ASSERT_OK(tutti_group_start());
    EXPECT_OK(tutti_recv(comm, received.data(), received.size(), TUTTI_INT32, (rank + 2) % 3, 0,
                         nullptr, nullptr));
    EXPECT_OK(tutti_group_end());
    EXPECT_OK(tutti_all_reduce(comm, sum.data(), sum.data(), 1, TUTTI_INT32, TUTTI_SUM, nullptr));
    EXPECT_OK(tutti_send(comm, sent.data(), sent.size(), TUTTI_INT32, (rank + 1) % 3, 0, nullptr));
    EXPECT_EQ(sum, Ints{1});
    EXPECT_OK(tutti_group_end());
    EXPECT_EQ(received, Ints(sent.size(), (rank + 2) % 3));
    EXPECT_EQ(sum, Ints{3});
    EXPECT_ERROR(tutti_group_end(), TUTTI_ERROR_INVALID_ARGUMENT, {"no group to end"});
  });
}

TEST(CallGroups, LetRanksTakeTheirCommunicatorsInDifferentOrders) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    std::array<tutti_comm*, 2> comms{comm, nullptr};
    ASSERT_OK(tutti_comm_split(comm, 0, rank, &comms[1]));
    std::array sums{Ints(50'000, 1), Ints(50'000, 10)};
    ASSERT_OK(tutti_group_start());
    for (const int index : {rank, 1 - rank}) EXPECT_OK(submit(comms[index], sum_call(sums[index])));
    EXPECT_OK(tutti_group_end());
    EXPECT_EQ(sums, (std::array{Ints(50'000, 2), Ints(50'000, 20)}));
    EXPECT_OK(tutti_comm_destroy(comms[1]));
  });
}

TEST(CallGroups, KeepTheirOwnCopiesOfCounts) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const Ints mine(rank + 1, rank + 7);
    Ints all(3);
    ASSERT_OK(tutti_group_start());
    std::array<size_t, 2> counts{1, 2};
    std::array<size_t, 2> offsets{2, 0};
    EXPECT_OK(tutti_all_gather_v(comm, mine.data(), all.data(), counts.data(), offsets.data(),
                                 TUTTI_INT32, nullptr));
    counts = offsets = {};
    EXPECT_OK(tutti_group_end());
    EXPECT_EQ(all, (Ints{8, 8, 7}));
  });
}

TEST(CallGroups, EndWithTheRefusalOfABatchOfWhichNothingRan) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    Ints sum{1};
    ASSERT_OK(tutti_group_start());
    EXPECT_OK(submit(comm, sum_call(sum)));
    EXPECT_OK(tutti_broadcast(comm, sum.data(), 1, TUTTI_INT32, 5, nullptr));
    EXPECT_ERROR(tutti_group_end(), TUTTI_ERROR_INVALID_ARGUMENT, {"the root is 5"});
    EXPECT_EQ(sum, Ints{1});
    expect_usable(comm);
  });
}

TEST(CallGroups, GatherOnlyTheirOwnThreadsCalls) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    ASSERT_OK(tutti_group_start());
    std::thread([&] { expect_usable(comm); }).join();
    EXPECT_OK(tutti_group_end());
  });
}

}  // namespace
}  // namespace tutti::test
