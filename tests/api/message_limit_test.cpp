// The limit on messages that no receive has asked for.
#include <malloc.h>

#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

constexpr size_t kLimitInts = (2 << 20) / sizeof(int32_t);

Job limited_job(double timeout = kTimeout.count()) {
  return {.size = 2, .prepare = [timeout](tutti_comm_options& options) {
            setenv("TUTTI_MESSAGE_BUFFER_MB", "2", 1);
            options.timeout = timeout;
          }};
}

size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

TEST(MessageLimit, HoldsSendersBackAndAPostedReceiveStillGetsItsMessage) {
  // Small messages, empty ones, and a single one, each far beyond the limit in all.
  for (const auto& [messages, count] :
       {std::pair<size_t, size_t>{600, 8192}, {6000, 0}, {1, 10 * kLimitInts}}) {
    expect_ranks_pass(limited_job(), [&, messages = messages, count = count](tutti_comm* comm) {
      const Ints block = ascending(count, 5);
      Ints last{7};
      // A transport takes memory of its own for a first message.
      const int peer = 1 - tutti_comm_rank(comm);
      Ints first(8192);
      ASSERT_OK(submit(comm, send_call(first, peer, 0)));
      ASSERT_OK(submit(comm, recv_call(first, peer, 0)));
      if (tutti_comm_rank(comm) == 0) {
        std::vector<tutti_request*> requests(messages);
        for (tutti_request*& request : requests) request = start(comm, send_call(block, 1, 1));
        ASSERT_OK(submit(comm, recv_call(last, 1, 3)));
        ASSERT_OK(submit(comm, send_call(last, 1, 2)));
        for (tutti_request* request : requests) ASSERT_OK(finish(request));
        return;
      }
      const size_t before = heap_bytes();
      tutti_request* request = start(comm, recv_call(last, 0, 2));
      int done = 0;
      ASSERT_OK(tutti_request_test(request, 0.1, &done));  // it takes in what it may meanwhile
      ASSERT_OK(submit(comm, send_call({9}, 0, 3)));
      ASSERT_OK(finish(request));
      EXPECT_EQ(last, Ints{9});
      EXPECT_LT(heap_bytes(), before + 5 * kLimitInts * sizeof(int32_t));
      for (size_t i = 0; i < messages; ++i) {
        Ints received(count);
        ASSERT_OK(submit(comm, recv_call(received, 0, 1)));
        ASSERT_TRUE(received == block);
      }
    });
  }
}

TEST(MessageLimit, LetsSmallSendsGoAtOnceAgainAfterwards) {
  const Latch sent(1);
  expect_ranks_pass(limited_job(), [&](tutti_comm* comm) {
    Ints block(4096);
    Ints word{1};
    if (tutti_comm_rank(comm) == 0) {
      std::vector<tutti_call> batch(300, send_call(block, 1, 1));
      batch.push_back(send_call(word, 1, 2));
      ASSERT_OK(tutti_submit(comm, batch.data(), batch.size(), nullptr));
      ASSERT_OK(submit(comm, recv_call(word, 1, 3)));
      ASSERT_OK(submit(comm, send_call(word, 1, 4)));
      sent.count_down();
      return;
    }
    ASSERT_OK(submit(comm, recv_call(word, 0, 2)));
    for (int i = 0; i < 300; ++i) ASSERT_OK(submit(comm, recv_call(block, 0, 1)));
    ASSERT_OK(submit(comm, send_call(word, 0, 3)));
    sent.wait();
    ASSERT_OK(submit(comm, recv_call(word, 0, 4)));
  });
}

TEST(MessageLimit, TakesSmallMessagesInAsSoonAsThereIsSomeRoom) {
  constexpr int kBlocks = 150;
  constexpr int kWords = 600;
  expect_ranks_pass(limited_job(kPromptly.count()), [&](tutti_comm* comm) {
    Ints block(4096);
    Ints word{1};
    if (tutti_comm_rank(comm) == 0) {
      std::vector<tutti_call> batch(kBlocks, send_call(block, 1, 1));
      batch.push_back(send_call(word, 1, 2));
      ASSERT_OK(tutti_submit(comm, batch.data(), batch.size(), nullptr));
      for (int i = 0; i < kWords; ++i) ASSERT_OK(submit(comm, send_call(word, 1, 3)));
      ASSERT_OK(tutti_barrier(comm, nullptr));
      return;
    }
    // This leaves it more than half full. One message for each idle tick would outlast the timeout.
    ASSERT_OK(submit(comm, recv_call(word, 0, 2)));
    for (int i = 0; i < kBlocks / 2; ++i) ASSERT_OK(submit(comm, recv_call(block, 0, 1)));
    ASSERT_OK(tutti_barrier(comm, nullptr));
    for (int i = 0; i < kWords; ++i) ASSERT_OK(submit(comm, recv_call(word, 0, 3)));
  });
}

TEST(MessageLimit, IsNamedWhenTwoBlockingSendsWaitForEachOther) {
  for (const size_t count : {size_t{4096}, 2 * kLimitInts}) {
    expect_ranks_pass(limited_job(), [&](tutti_comm* comm) {
      const Ints block(count);
      ASSERT_OK(tutti_barrier(comm, nullptr));
      ASSERT_OK(tutti_comm_set_timeout(comm, 1));
      tutti_status status = TUTTI_OK;
      for (size_t sent = 0; status == TUTTI_OK && sent < 2 * kLimitInts; sent += count) {
        status = submit(comm, send_call(block, 1 - tutti_comm_rank(comm), 0));
      }
      EXPECT_ERROR(status, TUTTI_ERROR_TIMEOUT, {"TUTTI_MESSAGE_BUFFER_MB"});
    });
  }
}

}  // namespace
}  // namespace tutti::test
