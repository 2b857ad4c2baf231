// Point-to-point messages, batches and requests.
#include <algorithm>
#include <array>
#include <thread>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

constexpr size_t kLarge = kSanitized ? 400'003 : 2'000'003;

void expect_message(tutti_comm* comm, const Ints& expected, int peer, int tag) {
  Ints received(expected.size());
  ASSERT_OK(submit(comm, recv_call(received, peer, tag)));
  EXPECT_TRUE(received == expected) << expected.size() << " elements with tag " << tag;
}

TEST(Messages, OfEverySizeArriveWholeAndInOrder) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    expect_ranks_pass({.size = 2, .mode = mode}, [](tutti_comm* comm) {
      for (const size_t count : {0, 1, 32, 33, 1024, 1025, 4096, 4097, 32'768, 32'769, 262'144,
                                 262'145, 1'310'721, 5, 3'000'001, 0, 7}) {
        std::vector<uint8_t> bytes(count + 1);
        for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = (i + count) % 251;
        if (tutti_comm_rank(comm) == 0) {
          ASSERT_OK(tutti_send(comm, bytes.data() + 1, count, TUTTI_UINT8, 1, 9, nullptr));
          continue;
        }
        // The room beyond a short message stays as it was.
        GuardedBuffer buffer(count + 10, count % 2 == 0, 3);
        std::copy_n(bytes.data() + 1, count, reinterpret_cast<uint8_t*>(buffer.expected()));
        tutti_envelope envelope{};
        ASSERT_OK(
            tutti_recv(comm, buffer.data(), count + 10, TUTTI_UINT8, 0, 9, &envelope, nullptr));
        EXPECT_EQ(envelope.count, count);
        EXPECT_TRUE(buffer.is_as_expected());
      }
    });
  }
}

TEST(Messages, AreMatchedByTagInAnyOrder) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const std::array messages{ascending(3, 0), ascending(kLarge, 1), ascending(900, 2),
                              ascending(kLarge, 3), ascending(1, 4)};
    if (tutti_comm_rank(comm) == 0) {
      std::vector<tutti_request*> requests(messages.size());
      for (int tag = 0; tag < 5; ++tag)
        requests[tag] = start(comm, send_call(messages[tag], 1, tag));
      for (tutti_request* request : requests) EXPECT_OK(finish(request));
    } else {
      for (const int tag : {4, 3, 0, 2, 1}) expect_message(comm, messages[tag], 0, tag);
    }
  });
}

// Each is there before its receive, or is awaited briefly, so most bypass the queue.
TEST(Messages, ThatAreSmallKeepTheirOrderRoundTheRing) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int peer = 1 - tutti_comm_rank(comm);
    for (int round = 0; round < 300; ++round) {
      const auto message = [&](int index) {
        return ascending(round * 13 % 2000, 3 * round + index);
      };
      for (const int index : {0, 1, 2})
        ASSERT_OK(submit(comm, send_call(message(index), peer, index % 2)));
      // Taking the second first leaves the first with the receiver, and the third in the ring.
      const auto order = round % 5 == 0 ? std::array{1, 0, 2} : std::array{0, 1, 2};
      for (const int index : order) expect_message(comm, message(index), peer, index % 2);
    }
  });
}

TEST(Messages, InABatchOvertakeNoneOfItsEarlierOnes) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int peer = 1 - tutti_comm_rank(comm);
    const std::array sent{ascending(1, 1), ascending(100'000, 2), ascending(3, 3)};
    std::array received{Ints(1), Ints(100'000), Ints(3)};
    std::vector<tutti_call> batch;
    for (size_t i = 0; i < sent.size(); ++i) {
      batch.push_back(recv_call(received[i], peer, 0));
      batch.push_back(send_call(sent[i], peer, 0));
    }
    ASSERT_OK(tutti_submit(comm, batch.data(), batch.size(), nullptr));
    EXPECT_TRUE(received == sent);
    EXPECT_EQ(history(comm).size(), batch.size());
  });
}

TEST(Messages, FromAnySourceSayWhereTheyCameFrom) {
  expect_ranks_pass({.size = 5}, [](tutti_comm* comm) {
    const auto message = [](int source, int tag) {
      return ascending(tag % 4 == 3 ? 100'000 : source + tag, 1000 * source + tag);
    };
    const int rank = tutti_comm_rank(comm);
    if (rank != 0) {
      for (int tag = 0; tag < 20; ++tag) {
        ASSERT_OK(submit(comm, send_call(message(rank, tag), 0, tag)));
      }
      return;
    }
    Ints next_tags(5);
    for (int i = 0; i < 4 * 20; ++i) {
      Ints received(100'000);
      tutti_envelope envelope{};
      ASSERT_OK(submit(comm, recv_call(received, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG, &envelope)));
      ASSERT_EQ(envelope.tag, next_tags.at(envelope.source)++);
      received.resize(envelope.count);
      EXPECT_TRUE(received == message(envelope.source, envelope.tag));
    }
  });
}

TEST(Messages, ReachTheirOwnSender) {
  for (const int size : {1, 2}) {
    expect_ranks_pass({.size = size}, [](tutti_comm* comm) {
      const int self = tutti_comm_rank(comm);
      for (const size_t count : {size_t{0}, size_t{5}, kLarge}) {
        const Ints sent = ascending(count, self);
        ASSERT_OK(submit(comm, send_call(sent, self, 1)));
        expect_message(comm, sent, self, 1);
      }
    });
  }
}

TEST(Messages, CrossWhenBothRanksSendLargeOnesFirst) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    ASSERT_OK(submit(comm, send_call(ascending(kLarge, rank), 1 - rank, 0)));
    expect_message(comm, ascending(kLarge, 1 - rank), 1 - rank, 0);
  });
}

TEST(Messages, ThatNobodyHasReceivedBlockNoCollective) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    constexpr int kMessages = 2000;
    const int rank = tutti_comm_rank(comm);
    if (rank != 2) {
      for (int i = 0; i < kMessages; ++i) {
        ASSERT_OK(submit(comm, send_call(ascending(i % 700, i + rank), 2, 0)));
      }
    }
    EXPECT_TRUE(gives_right_result(comm, {.count = 300'000}));
    if (rank == 2) {
      for (const int source : {1, 0}) {
        for (int i = 0; i < kMessages; ++i) {
          ASSERT_NO_FATAL_FAILURE(expect_message(comm, ascending(i % 700, i + source), source, 0));
        }
      }
    }
    expect_usable(comm);
  });
}

TEST(Batch, ItemsCannotBlockEachOther) {
  expect_ranks_pass({.size = 4}, [](tutti_comm* comm) {
    constexpr size_t kCount = kLarge / 4;
    const int rank = tutti_comm_rank(comm);
    const Ints sent = ascending(kCount, rank);
    std::vector<Ints> received(4, Ints(kCount));
    Ints sum{1};
    // Taken one at a time, the receives would wait for ever.
    std::vector<tutti_call> calls;
    calls.reserve(9);
    for (int peer = 0; peer < 4; ++peer) calls.push_back(recv_call(received[peer], peer, 0));
    calls.push_back(sum_call(sum));
    for (int peer = 0; peer < 4; ++peer) calls.push_back(send_call(sent, peer, 0));

    ASSERT_OK(tutti_submit(comm, calls.data(), calls.size(), nullptr));

    for (int peer = 0; peer < 4; ++peer) EXPECT_TRUE(received[peer] == ascending(kCount, peer));
    EXPECT_EQ(sum[0], 4);
  });
}

TEST(Batch, CollectivesSeeTheResultsOfEarlierOnes) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    Ints data(50'000, 1);
    const std::vector calls(4, sum_call(data));
    ASSERT_OK(tutti_submit(comm, calls.data(), calls.size(), nullptr));
    EXPECT_TRUE(data == Ints(50'000, 81));
  });
}

TEST(Batch, RunsNothingIfOneCallIsRefused) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int peer = 1 - tutti_comm_rank(comm);
    Ints data{1};
    const std::array calls{send_call(data, peer, 0), sum_call(data), send_call(data, 2, 0)};
    EXPECT_ERROR(tutti_submit(comm, calls.data(), calls.size(), nullptr),
                 TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_EQ(data[0], 1);

    ASSERT_OK(submit(comm, send_call({7}, peer, 0)));
    expect_message(comm, {7}, peer, 0);
    expect_usable(comm);
  });
}

TEST(Requests, AdvanceWithNobodyWaiting) {
  const Latch others_finished(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    Ints sum(kLarge, rank + 1);
    const Ints sent = ascending(kLarge, rank);
    Ints received(kLarge);
    const std::array calls{sum_call(sum), send_call(sent, 1 - rank, 0),
                           recv_call(received, 1 - rank, 0)};
    tutti_request* request = nullptr;
    ASSERT_OK(tutti_start(comm, calls.data(), calls.size(), &request));

    if (rank == 0) others_finished.wait();
    EXPECT_OK(finish(request));
    if (rank == 1) others_finished.count_down();
    EXPECT_TRUE(sum == Ints(kLarge, 3));
    EXPECT_TRUE(received == ascending(kLarge, 1 - rank));
  });
}

TEST(Requests, ShowCompletionToPollingAlone) {
  const Latch seen_unfinished(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    Ints data(kLarge, 2);
    if (tutti_comm_rank(comm) == 1) seen_unfinished.wait();
    tutti_request* request = start(comm, sum_call(data));
    int done = 0;
    if (tutti_comm_rank(comm) == 0) {
      for (const double seconds : {0.0, 0.02}) {
        done = 1;
        EXPECT_OK(tutti_request_test(request, seconds, &done));
        EXPECT_EQ(done, 0);
      }
      seen_unfinished.count_down();
    }
    while (done == 0) {
      ASSERT_OK(tutti_request_test(request, 0, &done));
      std::this_thread::yield();
    }
    EXPECT_TRUE(data == Ints(kLarge, 4));
    EXPECT_OK(finish(request));
  });
}

TEST(Requests, GoOnAfterTheirHandleAndArraysAreGone) {
  const Latch forgotten(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    if (rank == 1) forgotten.wait();
    const Ints in = ascending(2 + rank, 10 * rank);
    Ints out(5);
    std::vector<size_t> counts{2, 3};
    std::vector<size_t> offsets{3, 0};
    EXPECT_OK(tutti_request_free(start(comm, {.struct_size = sizeof(tutti_call),
                                              .kind = TUTTI_ALL_GATHER_V,
                                              .dtype = TUTTI_INT32,
                                              .in = in.data(),
                                              .out = out.data(),
                                              .recv_counts = counts.data(),
                                              .recv_offsets = offsets.data()})));
    std::ranges::fill(counts, 0);
    std::ranges::fill(offsets, 0);
    if (rank == 0) forgotten.count_down();

    ASSERT_OK(tutti_barrier(comm, nullptr));
    EXPECT_EQ(out, (Ints{10, 11, 12, 0, 1}));
  });
}

TEST(Requests, MayBeAwaitedByManyThreads) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    for (int round = 0; round < 30; ++round) {
      Ints data(20'000, round);
      tutti_request* request = start(comm, sum_call(data));
      std::array<std::jthread, 3> waiters;
      for (std::jthread& waiter : waiters) {
        waiter = std::jthread([&] {
          EXPECT_OK(tutti_request_wait(request));
          EXPECT_EQ(data.back(), 2 * round);
        });
      }
      for (std::jthread& waiter : waiters) waiter.join();
      EXPECT_OK(finish(request));
    }
  });
}

TEST(Threads, ShareOneCommunicator) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const auto play_ping_pong = [&](int tag) {
      for (int i = 0; i < 200; ++i) {
        const Ints ball = ascending(i % 10 == 0 ? 50'000 : i, tag + i);
        if (rank == 1) ASSERT_NO_FATAL_FAILURE(expect_message(comm, ball, 0, tag));
        ASSERT_OK(submit(comm, send_call(ball, 1 - rank, tag)));
        if (rank == 0) ASSERT_NO_FATAL_FAILURE(expect_message(comm, ball, 1, tag));
      }
    };
    // All these calls are alike, so it does not matter in which order the threads issue them.
    const auto reduce = [&] {
      for (int i = 0; i < 500; ++i) {
        Ints data(100, rank + 1);
        ASSERT_OK(submit(comm, sum_call(data)));
        ASSERT_EQ(data, Ints(100, 3));
      }
    };
    const std::array threads{std::jthread(play_ping_pong, 1), std::jthread(play_ping_pong, 2),
                             std::jthread(reduce), std::jthread(reduce)};
  });
}

}  // namespace
}  // namespace tutti::test
