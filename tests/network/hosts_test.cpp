// Collectives and failures in jobs of several hosts. The other suites run on them too: see
// tutti_test_across_hosts in CMakeLists.txt.
#include <unistd.h>

#include <csignal>

#include "support/calls.hpp"
#include "support/latency.hpp"
#include "support/ranks.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

// A letter for each rank's host.
Job on_hosts(const std::string& letters, Mode mode = Mode::processes) {
  return {.size = static_cast<int>(letters.size()),
          .mode = mode,
          .prepare = [letters](tutti_comm_options& options) {
            thread_local std::string label;
            label = letters[options.rank];
            options.host = label.c_str();
          }};
}

class EveryLayout : public ::testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(, EveryLayout,
                         ::testing::Values("ab", "aabb", "aaab", "abbb", "abab", "abcab", "abcde"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(EveryLayout, RunsEveryCollectiveWithEachAlgorithm) {
  const std::string letters = GetParam();
  Job job = on_hosts(letters, kSanitized ? Mode::threads : Mode::processes);
  job.prepare = [label = job.prepare](tutti_comm_options& options) {
    label(options);
    options.max_staging_bytes = 1 << 20;  // many chunks from little data
  };
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    for (int rank = 0; rank < job.size; ++rank)
      EXPECT_EQ(tutti_comm_host(comm, rank), letters[rank] - 'a');
    uint32_t seed = 0;
    for (const char* algorithm : {"doubling", "halving", "direct"}) {
      ASSERT_OK(tutti_comm_set_algorithm(comm, algorithm));
      for (const tutti_call_kind kind : kCollectives) {
        for (const size_t count : {0U, 3U, kSanitized ? 30'001U : 150'001U}) {
          ++seed;
          ASSERT_TRUE(gives_right_result(comm, {.kind = kind,
                                                .count = count,
                                                .dtype = TUTTI_BFLOAT16,
                                                .in_place = seed % 2 == 0,
                                                .gaps = true,
                                                .seed = seed}));
          if (kind == TUTTI_ALL_REDUCE) EXPECT_STREQ(history(comm).back().algorithm, algorithm);
        }
      }
    }
  });
}

TEST_P(EveryLayout, KeepsNarrowFloatsInFloat32OnTheWay) {
  Job job = on_hosts(GetParam(), kSanitized ? Mode::threads : Mode::processes);
  job.prepare = [label = job.prepare](tutti_comm_options& options) {
    label(options);
    options.max_staging_bytes = 1 << 20;
  };
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    uint32_t seed = 0;
    for (const char* algorithm : {"doubling", "halving", "direct"}) {
      ASSERT_OK(tutti_comm_set_algorithm(comm, algorithm));
      for (const tutti_dtype dtype :
           {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
        for (const tutti_op op :
             {TUTTI_SUM, TUTTI_PRODUCT, TUTTI_MAX, TUTTI_AVERAGE, TUTTI_SCALED_SUM}) {
          for (const tutti_call_kind kind :
               {TUTTI_ALL_REDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTER_V}) {
            ++seed;
            ASSERT_TRUE(gives_right_result(comm, {.kind = kind,
                                                  .count = op == TUTTI_SUM ? 40'001U : 251U,
                                                  .dtype = dtype,
                                                  .op = op,
                                                  .in_place = seed % 3 == 0,
                                                  .offset = seed % 5,
                                                  .seed = seed}));
          }
        }
      }
    }
  });
}

TEST_P(EveryLayout, RelaysShortBlocksBesideLongOnes) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    ASSERT_OK(tutti_comm_set_algorithm(comm, "bruck"));
    uint32_t seed = 0;
    for (const tutti_call_kind kind :
         {TUTTI_ALL_TO_ALL, TUTTI_ALL_TO_ALL_V, TUTTI_ALL_TO_ALL_MATRIX}) {
      for (const size_t count : {0, 1, 255, 1001, 3001, 9001}) {
        ++seed;
        ASSERT_TRUE(gives_right_result(comm, {.kind = kind,
                                              .count = count,
                                              .dtype = TUTTI_UINT8,
                                              .in_place = seed % 4 == 0,
                                              .gaps = true,
                                              .seed = seed}));
      }
    }
  });
}

// Neither rank of the pair hears from the other, since one has an empty block and the rest have no
// blocks at all. Or one relays the block, and the other awaits it directly.
TEST(Hosts, APairThatDisagreesOnABlockFailsEveryRank) {
  using Counts = std::pair<size_t, size_t>;
  for (const Counts& counts :
       {Counts{0, 1}, {1, 0}, {0, 30'000}, {30'000, 0}, {1, 2}, {1, 30'000}, {30'000, 1}}) {
    expect_ranks_pass(on_hosts("aabcdd"), [&](tutti_comm* comm) {
      std::array<size_t, 6> sends{};
      std::array<size_t, 6> receives{};
      if (tutti_comm_rank(comm) == 1) sends[5] = counts.first;
      if (tutti_comm_rank(comm) == 5) receives[1] = counts.second;
      const Ints in(counts.first);
      Ints out(counts.second);
      EXPECT_ERROR(tutti_all_to_all_v(comm, in.data(), sends.data(), nullptr, out.data(),
                                      receives.data(), nullptr, TUTTI_INT32, nullptr),
                   TUTTI_ERROR_MISMATCH, {"rank 1 sends", "to rank 5"});
    });
  }
}

// The first host's ranks all have shared buffers. On the second, one of them has not.
TEST(Hosts, EachDecidesForItselfWhetherItsRanksReadEachOthersInputs) {
  expect_ranks_pass(on_hosts("aabbc"), [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    uint32_t seed = 0;
    for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_REDUCE}) {
      for (const tutti_dtype dtype : {TUTTI_FLOAT32, TUTTI_FLOAT16}) {
        ++seed;
        ASSERT_TRUE(
            gives_right_result(comm, {.kind = kind,
                                      .count = 400'001,
                                      .dtype = dtype,
                                      .memory = rank == 3 ? Memory::ordinary : Memory::shared,
                                      .in_place = seed % 2 == 0,
                                      .seed = seed}));
        EXPECT_STREQ(history(comm).back().algorithm, rank < 2 ? "direct_mapped" : "direct");
      }
    }
  });
}

TEST(Hosts, SumNarrowFloatsWhosePartialSumsWouldOverflow) {
  struct Sum {
    tutti_dtype dtype;
    std::array<double, 4> values;
    double total;
  };
  for (const char* letters : {"aaaa", "aabb", "aabc", "abcd"}) {
    expect_ranks_pass(on_hosts(letters), [](tutti_comm* comm) {
      for (const char* algorithm : {"doubling", "halving", "direct"}) {
        ASSERT_OK(tutti_comm_set_algorithm(comm, algorithm));
        for (const Sum& sum : {Sum{TUTTI_FLOAT16, {40000, 40000, -40000, -39008}, 992},
                               Sum{TUTTI_FLOAT8_E4M3, {384, 384, -384, 0}, 384},
                               Sum{TUTTI_FLOAT8_E5M2, {49152, 49152, -49152, -40960}, 8192}}) {
          uint64_t bits = reference::encode(sum.dtype, sum.values[tutti_comm_rank(comm)]);
          ASSERT_OK(tutti_all_reduce(comm, &bits, &bits, 1, sum.dtype, TUTTI_SUM, nullptr));
          EXPECT_EQ(reference::decode(sum.dtype, bits), sum.total) << algorithm;
        }
      }
    });
  }
}

TEST(Hosts, EightOfFourRanksRunEveryCollective) {
  std::string letters;
  for (const char host : std::string(kSanitized ? "abc" : "abcdefgh")) letters.append(4, host);
  expect_ranks_pass(on_hosts(letters), [](tutti_comm* comm) {
    uint32_t seed = 0;
    for (const tutti_call_kind kind : kCollectives) {
      for (const size_t count : {2, 5003}) {
        ASSERT_TRUE(gives_right_result(comm, {.kind = kind, .count = count, .seed = ++seed}));
      }
    }
    ASSERT_TRUE(gives_right_result(comm, {.count = 300'001}));
  });
}

TEST(Hosts, AverageIntegersExactlyWhereTheirSumOverflows) {
  expect_ranks_pass(on_hosts("aab"), [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    std::array<int64_t, 2> wide{INT64_MAX - rank, INT64_MIN + rank};
    std::array<int8_t, 2> narrow{127, static_cast<int8_t>(-128 + rank)};
    ASSERT_OK(
        tutti_all_reduce(comm, wide.data(), wide.data(), 2, TUTTI_INT64, TUTTI_AVERAGE, nullptr));
    ASSERT_OK(tutti_all_reduce(comm, narrow.data(), narrow.data(), 2, TUTTI_INT8, TUTTI_AVERAGE,
                               nullptr));
    EXPECT_EQ(wide, (std::array{INT64_MAX - 1, INT64_MIN + 1}));
    EXPECT_EQ(narrow, (std::array<int8_t, 2>{127, -127}));
  });
}

TEST(Hosts, AverageTheSmallestAndTheLargestShortFloatsExactly) {
  expect_ranks_pass(on_hosts("aabcd"), [](tutti_comm* comm) {
    const std::array<uint8_t, 4> values{0x01, 0x00, 0x7b, 0x7b};
    for (const tutti_dtype dtype : {TUTTI_FLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
      std::array<uint8_t, 4> average{};
      ASSERT_OK(tutti_all_reduce(comm, values.data(), average.data(), 4 / tutti_dtype_size(dtype),
                                 dtype, TUTTI_AVERAGE, nullptr));
      EXPECT_EQ(average, values);
    }
  });
}

TEST(Hosts, SplitWithinAndAcrossThem) {
  expect_ranks_pass(on_hosts("aabb"), [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    for (const bool within : {true, false}) {
      tutti_comm* child = nullptr;
      ASSERT_OK(tutti_comm_split(comm, within ? rank / 2 : rank % 2, -rank, &child));
      EXPECT_EQ(tutti_comm_host(child, 1), within ? 0 : 1);
      EXPECT_EQ(gather_all(child, rank),
                (within ? Ints{rank | 1, rank & ~1} : Ints{rank | 2, rank & ~2}));
      EXPECT_OK(tutti_comm_destroy(child));
    }
  });
}

TEST(Hosts, ShareMemoryOnlyWithinOne) {
  expect_ranks_pass(on_hosts("aba"), [](tutti_comm* comm) {
    void* mine = nullptr;
    ASSERT_OK(tutti_alloc(64, &mine));
    std::array<void*, 3> peers{};
    ASSERT_OK(tutti_comm_share(comm, mine, 64, peers.data()));
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_EQ(peers[rank] != nullptr, rank % 2 == tutti_comm_rank(comm) % 2);
    }
  });
}

// Their algorithms differ, so that each waits for data which the other never sends.
TEST(Hosts, RanksThatWaitForDifferentPeersStillFindTheirMismatch) {
  for (const int odd : {0, 3, 4}) {
    Job job = on_hosts("abcde");
    job.limit = kPromptly;
    expect_ranks_pass(job, [&](tutti_comm* comm) {
      const Case usual{.kind = TUTTI_BROADCAST, .count = 1};
      const Case other{.kind = TUTTI_GATHER, .count = 400'000};
      EXPECT_ERROR(Trial(comm, tutti_comm_rank(comm) == odd ? other : usual).run(),
                   TUTTI_ERROR_MISMATCH, {"rank " + std::to_string(odd) + " called gather"}, odd);
    });
  }
}

TEST(Hosts, AKilledRankIsNamedByThoseWhoNeverTalkToIt) {
  const Latency latency("a death on another host");
  constexpr int kSize = 12;
  for (const int victim : {0, 5, 10}) {
    const Latch joined(kSize);
    Job job = on_hosts("aabbccddeefg");
    job.limit = kPromptly;
    std::vector<Exit> expected(kSize);
    expected[victim] = KilledBy(SIGKILL);
    const auto exits = run_ranks(job, [&](tutti_comm* comm) {
      expect_usable(comm);
      joined.arrive_and_wait();
      if (tutti_comm_rank(comm) == victim) {
        latency.cause();
        std::raise(SIGKILL);
      }
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST,
                   {"rank " + std::to_string(victim) + " died"}, victim);
      latency.effect();
      _exit(0);  // with no goodbye, so that the news must have left already
    });
    EXPECT_EQ(exits, expected);
  }
}

TEST(Hosts, AFirstMessageToOrFromADeadRankFailsAtOnce) {
  for (const bool sends : {true, false}) {
    const Latch joined(3);
    const Latch failed(1);
    Job job = on_hosts("abc");
    job.limit = kPromptly;
    const auto exits = run_ranks(job, [&](tutti_comm* comm) {
      joined.arrive_and_wait();
      if (tutti_comm_rank(comm) == 2) std::raise(SIGKILL);
      if (tutti_comm_rank(comm) == 0) return failed.wait();
      Ints data(2'000'000);  // too long to be sent without a receive
      EXPECT_ERROR(submit(comm, sends ? send_call(data, 2, 0) : recv_call(data, 2, 0)),
                   TUTTI_ERROR_PEER_LOST, {"rank 2"}, 2);
      failed.count_down();
    });
    EXPECT_EQ(exits, (std::vector{Passed(), Passed(), KilledBy(SIGKILL)}));
  }
}

TEST(Hosts, ADeathIsReportedEvenIfTheRankThatWouldWaitForItIsBusy) {
  const Latch reported(1);
  Job job = on_hosts("abcd");
  job.limit = kPromptly;
  const auto exits = run_ranks(job, [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    if (rank == 3) std::raise(SIGKILL);
    if (rank != 0) reported.wait();
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 3"}, 3);
    if (rank == 0) reported.count_down();
  });
  EXPECT_EQ(exits, (std::vector{Passed(), Passed(), Passed(), KilledBy(SIGKILL)}));
}

TEST(Hosts, ARankThatVanishesAfterItsLastCallFailsNobody) {
  for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_GATHER, TUTTI_BROADCAST}) {
    expect_ranks_pass(on_hosts("aabc"), [&](tutti_comm* comm) {
      EXPECT_TRUE(gives_right_result(comm, {.kind = kind, .count = 500'000}));
      _exit(0);
    });
  }
}

TEST(Hosts, ATimeoutTellsASilentRankFromALateOne) {
  for (const bool stopped : {true, false}) {
    const Latch timed_out(3);
    const Shared<std::atomic<pid_t>> straggler;
    const Latch joined(4);
    expect_ranks_pass(on_hosts("abcd"), [&](tutti_comm* comm) {
      expect_usable(comm);
      const int rank = tutti_comm_rank(comm);
      if (rank == 2) *straggler = getpid();
      joined.arrive_and_wait();
      if (rank == 2) return timed_out.wait();
      if (stopped && rank == 0) kill(*straggler, SIGSTOP);
      ASSERT_OK(tutti_comm_set_timeout(comm, 1.5));
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_TIMEOUT,
                   {"waiting for rank 2 in barrier",
                    stopped ? "no answer from rank 2" : "The last call that rank 2 began: all_"},
                   2);
      kill(*straggler, SIGCONT);
      timed_out.count_down();
    });
  }
}

TEST(Hosts, RanksThatAskForDifferentTransportsAreTold) {
  const tutti_unique_id id = new_id();
  expect_all_passed(run_forked(2, [&](int rank) {
    setenv("TUTTI_TRANSPORT", rank == 0 ? "auto" : "tcp", 1);
    const tutti_comm_options options = options_for(id, rank, 2);
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_MISMATCH, {"TUTTI_TRANSPORT"},
                 1);
  }));
}

TEST(Hosts, ForcingSharedMemoryOnTwoIsRefused) {
  const tutti_unique_id id = new_id();
  expect_all_passed(run_forked(2, [&](int rank) {
    setenv("TUTTI_TRANSPORT", "shm", 1);
    tutti_comm_options options = options_for(id, rank, 2);
    options.host = rank == 0 ? "a" : "b";
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_UNSUPPORTED,
                 {"shares no memory"});
  }));
}

}  // namespace
}  // namespace tutti::test
