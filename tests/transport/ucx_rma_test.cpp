// Which of a channel's accesses go by UCX's RMA, and when that ends.
#include <gmock/gmock.h>

#include <csignal>

#include "base/arena.hpp"
#include "transport/channel_end.hpp"
#include "transport/ucx_spy.hpp"

namespace tutti::test {
namespace {

constexpr uint64_t kBufferKey = RemoteAddress::kFirstKey;

bool ucx_has_rma() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  ucx::library().ucp_get_version(&major, &minor, &patch);
  return std::pair(major, minor) >= std::pair(1U, 14U);
}

/// Below UCX 1.14 the same must happen without any RMA.
size_t by_rma(size_t bytes) { return ucx_has_rma() ? bytes : 0; }

// Rank 0 accesses rank 1. It starts with the keys to that one's window and to an open buffer.
class UcxRegions : public ::testing::Test {
 protected:
  struct Rank {
    std::optional<ChannelEnd> end;
    const Bytes data = pattern(4 * kMiB, 1);
    UcxSpy& spy = UcxSpy::install();
  };

  using Body = std::function<void(Rank&)>;

  std::vector<Exit> run(const Body& accessor, const Body& owner) {
    const JobKey key = JobKey::random();
    const Latch ready(2);
    return run_forked(2, [&](int index) {
      Rank rank;
      rank.spy.feigns_card = feigns_card_;
      ChannelEnd& end = rank.end.emplace(BootstrapConfig{key, index, 2}, Transport::ucx);
      if (index == 0) {
        Bytes first(kDataBytes);
        signal(end.to(1), 0, 0);  // both ends have an endpoint once it is answered
        end.to(1).get(RemoteAddress::in_window(kData), first);
        signal(end.to(1), 0, 1);
        await(end, 1, 1);
        signal(end.to(1), 0, 2);  // its answer comes behind the buffer's key
      } else {
        await(end, 0, 1);
        end.to(0).open(kBufferKey, buffer_);
        signal(end.to(0), 1, 1);
        await(end, 0, 2);
      }
      ready.arrive_and_wait();
      (index == 0 ? accessor : owner)(rank);
    });
  }

  static void access_until_lost(Rank& rank) {
    Bytes read(kDataBytes);
    Channel& channel = rank.end->to(1);
    while (rank.end->fabric().check_liveness()[1] == Liveness::present) {
      if (!channel.idle()) continue;
      channel.put({kBufferKey, 0}, rank.data);
      channel.get(RemoteAddress::in_window(kData), read);
    }
    rank.end->fabric().let_go();
  }

  bool feigns_card_ = true;
  Bytes buffer_ = Bytes(4 * kMiB);
  const Latch first_{1};
  const Latch second_{1};
};

TEST_F(UcxRegions, TheWindowTakesLongAccessesByRma) {
  expect_all_passed(run(
      [&](Rank& rank) {
        Channel& channel = rank.end->to(1);
        Bytes back(kDataBytes);
        channel.put(RemoteAddress::in_window(kData), std::span(rank.data).first(kDataBytes));
        channel.put(RemoteAddress::in_window(kData), std::span(rank.data).first(1000));
        channel.get(RemoteAddress::in_window(kData), back);
        EXPECT_EQ(flush(channel), Channel::Status::done);
        EXPECT_TRUE(holds(rank.data.data(), back));
        EXPECT_EQ(rank.spy.put_bytes, by_rma(kDataBytes));
        EXPECT_EQ(rank.spy.got_bytes, by_rma(kDataBytes));
        first_.count_down();
      },
      [&](Rank&) { first_.wait(); }));
}

TEST_F(UcxRegions, PutsAreInFlightTogetherAndNoSignalOvertakesThem) {
  expect_all_passed(run(
      [&](Rank& rank) {
        Channel& channel = rank.end->to(1);
        rank.spy.hides_completions = true;
        for (size_t part = 0; part < 4; ++part) {
          channel.put({kBufferKey, part * kMiB}, std::span(rank.data).subspan(part * kMiB, kMiB));
          channel.signal(word_of(0), Channel::Signal::store, 3 + part);
        }
        EXPECT_EQ(rank.spy.put_bytes, by_rma(rank.data.size()));
        rank.spy.hides_completions = false;
        EXPECT_EQ(flush(channel), Channel::Status::done);
        first_.count_down();
      },
      [&](Rank& rank) {
        for (size_t part = 0; part < 4; ++part) {
          await(*rank.end, 0, 3 + part);
          const size_t last = (part + 1) * kMiB - 1;
          EXPECT_EQ(buffer_[last], rank.data[last]);
        }
        EXPECT_TRUE(buffer_ == rank.data);
        first_.wait();
      }));
}

TEST_F(UcxRegions, APutGoesOnWithoutItsCaller) {
  expect_all_passed(run(
      [&](Rank& rank) {
        rank.end->to(1).put({kBufferKey, 0}, rank.data);
        rank.end->to(1).signal(word_of(0), Channel::Signal::store, 3);
        first_.wait();
      },
      [&](Rank& rank) {
        await(*rank.end, 0, 3);
        EXPECT_TRUE(buffer_ == rank.data);
        first_.count_down();
      }));
}

TEST_F(UcxRegions, TheMemoryRegionCanRefuseAndThenNoLaterPutLands) {
  const Shared<std::atomic<uint64_t>> address;
  expect_all_passed(run(
      [&](Rank& rank) {
        Channel& channel = rank.end->to(1);
        first_.wait();
        channel.put(RemoteAddress::in_memory(*address), rank.data);
        channel.put({kBufferKey, 0}, rank.data);
        EXPECT_EQ(flush(channel), Channel::Status::refused);
        // A refusal is told at once, so this waits for the rest to be over.
        std::byte last{1};
        channel.get(RemoteAddress::in_window(kData), {&last, 1});
        while (channel.idle() && std::atomic_ref(last).load() != std::byte{0}) sched_yield();
        EXPECT_EQ(rank.spy.put_bytes, 0U);
        second_.count_down();
      },
      [&](Rank& rank) {
        *address = reinterpret_cast<uint64_t>(Arena::mine().allocate(rank.data.size()));
        rank.end->host().revoke(RankSet().set(0));
        first_.count_down();
        second_.wait();
        EXPECT_TRUE(buffer_ == Bytes(buffer_.size()));
      }));
}

TEST_F(UcxRegions, AKeyReachesNothingOnceItsOwnerHasLetGo) {
  const Latch third(1);
  expect_all_passed(run(
      [&](Rank& rank) {
        rank.end->to(1).put({kBufferKey, 0}, rank.data);
        first_.count_down();
        second_.wait();
        rank.end->to(1).put({kBufferKey, 0}, rank.data);
        for (const Time until = after(0.5); now() < until; sched_yield()) rank.end->to(1).idle();
        rank.end->fabric().let_go();
        third.count_down();
      },
      [&](Rank& rank) {
        first_.wait();
        rank.end->fabric().let_go();
        if (ucx_has_rma()) {
          EXPECT_EQ(rank.spy.destroyed_workers, 1U);
        }
        std::ranges::fill(buffer_, std::byte{0});
        second_.count_down();
        third.wait();
        EXPECT_TRUE(buffer_ == Bytes(buffer_.size()));
      }));
}

TEST_F(UcxRegions, TheWindowsKeyEndsAlthoughItsOwnerIsKept) {
  expect_all_passed(run([&](Rank&) { first_.wait(); },
                        [&](Rank& rank) {
                          rank.end->to(0).close(kBufferKey);
                          rank.end->fabric().let_go();
                          while (rank.spy.destroyed_workers < by_rma(1)) sched_yield();
                          first_.count_down();
                        }));
}

TEST_F(UcxRegions, ASenderThatLeavesBeforeItsBufferIsClosedCostsNoWorker) {
  expect_all_passed(run(
      [&](Rank& rank) {
        rank.end->to(1).put({kBufferKey, 0}, rank.data);
        EXPECT_EQ(flush(rank.end->to(1)), Channel::Status::done);
        rank.end.reset();
        first_.count_down();
      },
      [&](Rank& rank) {
        first_.wait();
        while (rank.end->fabric().check_liveness()[0] == Liveness::present) sched_yield();
        rank.end->to(0).close(kBufferKey);
        EXPECT_TRUE(buffer_ == rank.data);
        EXPECT_EQ(rank.spy.destroyed_workers, 0U);
      }));
}

TEST_F(UcxRegions, AnAccessorOutlivesTheOwnersDeath) {
  const auto die = [&](Rank&) {
    while (std::atomic_ref(buffer_[0]).load() == std::byte{0}) sched_yield();
    raise(SIGKILL);
  };
  EXPECT_THAT(run(access_until_lost, die), ::testing::ElementsAre(Passed(), KilledBy(SIGKILL)));
}

TEST_F(UcxRegions, WithoutACardNothingGoesByRmaSoAnOwnerOutlivesTheAccessorsDeath) {
  feigns_card_ = false;
  const auto die = [&](Rank& rank) {
    Channel& channel = rank.end->to(1);
    channel.put({kBufferKey, 0}, rank.data);
    flush(channel);
    ASSERT_EQ(rank.spy.put_bytes, 0U);
    channel.put({kBufferKey, 0}, rank.data);
    channel.idle();
    raise(SIGKILL);
  };
  const auto live = [](Rank& rank) {
    while (rank.end->fabric().check_liveness()[0] == Liveness::present) sched_yield();
    rank.end->fabric().let_go();
  };
  EXPECT_THAT(run(die, live), ::testing::ElementsAre(KilledBy(SIGKILL), Passed()));
}

}  // namespace
}  // namespace tutti::test
