// What every transport's channels must do. A transport joins with a row in kTransports.
#include "transport/channel.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <thread>

#include "base/arena.hpp"
#include "transport/channel_end.hpp"
#include "transport/memory_region.hpp"
#ifdef TEST_UCX
#include "transport/ucx_spy.hpp"
#endif

namespace tutti::test {
namespace {

struct Kind {
  const char* name;
  Transport transport;
  bool maps_memory;
  void (*prepare_process)() = [] {};
};

constexpr std::array kTransports{
    Kind{"shm", Transport::shm, true},
    Kind{"tcp", Transport::tcp, false},
#ifdef TEST_UCX
    Kind{"ucx", Transport::ucx, false},
    Kind{"ucx_rma", Transport::ucx, false, [] { UcxSpy::install().feigns_card = true; }},
#endif
};

void PrintTo(const Kind& transport, std::ostream* stream) { *stream << transport.name; }

class EveryChannel : public ::testing::TestWithParam<std::tuple<Kind, Mode>> {
 protected:
  static const Kind& transport() { return std::get<Kind>(GetParam()); }

  static void run(int size, const std::function<void(ChannelEnd&, int rank)>& body) {
    const JobKey key = JobKey::random();
    const Latch all_are_done(size);
    const auto be_rank = [&](int rank) {
      ChannelEnd end({key, rank, size}, transport().transport);
      body(end, rank);
      all_are_done.arrive_and_wait();
    };
    if (std::get<Mode>(GetParam()) == Mode::processes) {
      return expect_all_passed(run_forked(size, [&](int rank) {
        transport().prepare_process();
        be_rank(rank);
      }));
    }
    expect_all_passed(run_forked(1, [&](int) {
      transport().prepare_process();
      std::vector<std::jthread> threads(size);
      for (int rank = 0; rank < size; ++rank) threads[rank] = std::jthread(be_rank, rank);
    }));
  }
};

INSTANTIATE_TEST_SUITE_P(, EveryChannel,
                         ::testing::Combine(::testing::ValuesIn(kTransports),
                                            ::testing::Values(Mode::processes, Mode::threads)),
                         [](const auto& row) {
                           return std::string(std::get<0>(row.param).name) + "_between_" +
                                  ::testing::PrintToString(std::get<1>(row.param));
                         });

TEST_P(EveryChannel, WritesAnyLengthAtAnyOffsetAndNothingElse) {
  run(2, [](ChannelEnd& end, int rank) {
    uint64_t round = 0;
    for (const size_t bytes : {0UL, 1UL, 63UL, 64UL, 65UL, 4097UL, kDataBytes - 64}) {
      const Bytes data = pattern(bytes, ++round);
      const size_t offset = kData + round;
      if (rank == 0) {
        put(end.to(1), offset, data);
        signal(end.to(1), 0, round);
        await(end, 1, round);
        continue;
      }
      await(end, 0, round);
      EXPECT_TRUE(holds(end.window() + offset, data)) << bytes;
      EXPECT_EQ(end.window()[offset - 1], std::byte{0});
      EXPECT_EQ(end.window()[offset + bytes], std::byte{0});
      std::fill_n(end.window() + offset, bytes, std::byte{0});
      signal(end.to(0), 1, round);
    }
  });
}

TEST_P(EveryChannel, TakesACacheLineAtOnceAndKeepsWritesInOrder) {
  run(2, [](ChannelEnd& end, int rank) {
    constexpr size_t kWrites = 200;
    Bytes line(kCacheLine);
    Bytes expected(kWrites + kCacheLine);
    for (size_t at = 0; at < kWrites; ++at) {
      std::ranges::copy(pattern(kCacheLine, at), line.begin());
      std::copy(line.begin(), line.end(), &expected[at]);
      put(end.to(1 - rank), kData + at, line);
    }
    signal(end.to(1 - rank), rank, 1);
    await(end, 1 - rank, 1);
    EXPECT_TRUE(holds(end.window() + kData, expected));
  });
}

TEST_P(EveryChannel, ReadsAndWritesInOrderWithoutThePeersHelp) {
  const Latch done(1);
  run(2, [&](ChannelEnd& end, int rank) {
    const Bytes old_data = pattern(100'001, 1);
    const Bytes new_data = pattern(old_data.size(), 2);
    if (rank == 1) {
      std::ranges::copy(old_data, end.window() + kData);
      signal(end.to(0), 1, 1);
      return done.wait();
    }
    await(end, 1, 1);
    Bytes before(old_data.size());
    Bytes later(old_data.size());
    end.to(1).get(RemoteAddress::in_window(kData), before);
    put(end.to(1), kData, new_data);
    end.to(1).get(RemoteAddress::in_window(kData), later);
    EXPECT_EQ(flush(end.to(1)), Channel::Status::done);
    done.count_down();
    EXPECT_TRUE(before == old_data);
    EXPECT_TRUE(later == new_data);
  });
}

TEST_P(EveryChannel, KeepsTheOrderOfLongAndShortAccessesToTheSameBytes) {
  run(2, [](ChannelEnd& end, int rank) {
    if (rank == 1) return;
    std::minstd_rand random(1);
    Bytes expected(kDataBytes);
    for (int round = 0; round < 10; ++round) {
      std::deque<Bytes> written;
      std::deque<std::pair<Bytes, Bytes>> read;
      for (int step = 0; step < 30; ++step) {
        const size_t bytes = 1 + random() % (random() % 2 == 0 ? 1000 : kDataBytes / 2);
        const size_t at = random() % (kDataBytes - bytes);
        const std::span part = std::span(expected).subspan(at, bytes);
        if (random() % 3 == 0) {
          read.emplace_back(Bytes(bytes), Bytes(part.begin(), part.end()));
          end.to(1).get(RemoteAddress::in_window(kData + at), read.back().first);
        } else {
          std::ranges::fill(part, static_cast<std::byte>(random()));
          put(end.to(1), kData + at, written.emplace_back(part.begin(), part.end()));
        }
      }
      EXPECT_EQ(flush(end.to(1)), Channel::Status::done);
      for (const auto& [got, wanted] : read) EXPECT_TRUE(got == wanted) << round;
    }
  });
}

TEST_P(EveryChannel, WakesASleeperEveryTimeAndNeverBeforeTheData) {
  run(2, [](ChannelEnd& end, int rank) {
    for (uint64_t round = 1; round <= 2000; ++round) {
      const Bytes data = pattern(round % 300, round);
      if (static_cast<int>(round % 2) == rank) {
        put(end.to(1 - rank), kData, data);
        signal(end.to(1 - rank), rank, round);
      } else {
        await(end, 1 - rank, round);
        EXPECT_TRUE(holds(end.window() + kData, data)) << round;
      }
    }
  });
}

TEST_P(EveryChannel, LeadsFromEveryRankToEveryRankItselfIncluded) {
  constexpr int kSize = 5;
  constexpr size_t kBytes = 1001;
  constexpr uint64_t kWide = 0xfedc'ba98'7654'3210;
  run(kSize, [&](ChannelEnd& end, int rank) {
    for (int peer = 0; peer < kSize; ++peer) {
      const Bytes data = pattern(kBytes, rank * kSize + peer);
      put(end.to(peer), kData + rank * kBytes, data);
      signal(end.to(peer), rank, kWide + rank);
    }
    for (int peer = 0; peer < kSize; ++peer) {
      await(end, peer, 1);
      EXPECT_EQ(signalled(end, peer), kWide + peer);
      const Bytes data = pattern(kBytes, peer * kSize + rank);
      EXPECT_TRUE(holds(end.window() + kData + peer * kBytes, data)) << peer;
    }
  });
}

TEST_P(EveryChannel, LosesNoRacingChangeOfAWord) {
  constexpr int kSize = 3;
  constexpr uint64_t kRounds = 20;
  const Latch done(kSize);
  run(kSize, [&](ChannelEnd& end, int rank) {
    uint64_t last = 0;
    for (uint64_t round = 0; round < kRounds; ++round) {
      end.to(0).signal(word_of(1), Channel::Signal::set_bits,
                       uint64_t{1} << (round * kSize + rank));
      uint64_t before = UINT64_MAX;
      end.to(0).fetch_add(word_of(0), 1, before);
      flush(end.to(0));
      EXPECT_GE(before, last);
      EXPECT_LT(before, kSize * kRounds);
      last = before + 1;
    }
    done.arrive_and_wait();
    if (rank != 0) return;
    EXPECT_EQ(signalled(end, 0), kSize * kRounds);
    EXPECT_EQ(signalled(end, 1), (uint64_t{1} << kSize * kRounds) - 1);
  });
}

TEST_P(EveryChannel, ReachesRegisteredMemoryWhileItsOwnerComputes) {
  const Shared<std::atomic<uint64_t>> address;
  const Latch registered(1);
  const Latch done(1);
  run(2, [&](ChannelEnd& end, int rank) {
    const Bytes old_data = pattern(700'001, 1);
    const Bytes new_data = pattern(old_data.size(), 2);
    Bytes memory = old_data;
    if (rank == 1) {
      register_memory(memory.data(), memory.size());
      *address = reinterpret_cast<uint64_t>(memory.data());
      registered.count_down();
      while (!done.is_open()) sched_yield();
      unregister_memory(memory.data(), memory.size());
      EXPECT_TRUE(memory == new_data);
      return;
    }
    registered.wait();
    std::ranges::fill(memory, std::byte{0});
    end.to(1).get(RemoteAddress::in_memory(*address), memory);
    end.to(1).put(RemoteAddress::in_memory(*address), new_data);
    EXPECT_EQ(flush(end.to(1)), Channel::Status::done);
    EXPECT_TRUE(memory == old_data);
    end.to(1).get(RemoteAddress::in_memory(*address - 8), std::span(memory).first(8));
    EXPECT_EQ(flush(end.to(1)), Channel::Status::refused);
    done.count_down();
  });
}

TEST_P(EveryChannel, PointsIntoThePeersMemoryIfItIsMapped) {
  const Shared<std::array<std::atomic<uint64_t>, 2>> addresses;
  run(2, [&](ChannelEnd& end, int rank) {
    // The second buffer lies beyond what is mapped for the first.
    constexpr std::array kBuffers{kKiB, 300 * kMiB};
    const Bytes data = pattern(100, 1);
    if (rank == 1) {
      for (size_t i = 0; i < kBuffers.size(); ++i) {
        const auto buffer = reinterpret_cast<uint64_t>(Arena::mine().allocate(kBuffers[i]));
        (*addresses)[i] = buffer + kBuffers[i] - data.size();
      }
      signal(end.to(0), 1, 1);
      await(end, 0, 1);
      for (const uint64_t address : *addresses) {
        EXPECT_EQ(holds(reinterpret_cast<std::byte*>(address), data), transport().maps_memory);
      }
      return;
    }
    await(end, 1, 1);
    for (const uint64_t address : *addresses) {
      std::byte* place = end.to(1).map(address, data.size(), true);
      EXPECT_EQ(place != nullptr, transport().maps_memory);
      if (place == nullptr) continue;
      std::ranges::copy(data, place);
      end.to(1).unmap();
    }
    signal(end.to(1), 0, 1);
  });
}

TEST_P(EveryChannel, ReachesNoMemoryOnceThatIsRevokedAndThenSignalsNothing) {
  const Latch tried(1);
  const Shared<std::array<std::atomic<uint64_t>, 2>> addresses;
  run(2, [&](ChannelEnd& end, int rank) {
    const Bytes data = pattern(100, 1);
    if (rank == 1) {
      Bytes ordinary(data.size());
      register_memory(ordinary.data(), ordinary.size());
      auto* shared = static_cast<std::byte*>(Arena::mine().allocate(data.size()));
      (*addresses)[0] = reinterpret_cast<uint64_t>(ordinary.data());
      (*addresses)[1] = reinterpret_cast<uint64_t>(shared);
      end.host().revoke(RankSet().set(0));
      signal(end.to(0), 1, 1);
      tried.wait();
      EXPECT_EQ(signalled(end, 0), 0U);
      EXPECT_EQ(ordinary, Bytes(data.size()));
      EXPECT_TRUE(holds(shared, Bytes(data.size())));
      return unregister_memory(ordinary.data(), ordinary.size());
    }
    await(end, 1, 1);
    for (const uint64_t address : *addresses) {
      EXPECT_EQ(end.to(1).map(address, data.size(), true), nullptr);
      end.to(1).put(RemoteAddress::in_memory(address), data);
    }
    end.to(1).signal(word_of(0), Channel::Signal::store, 1);
    EXPECT_EQ(flush(end.to(1)), Channel::Status::refused);
    tried.count_down();
  });
}

}  // namespace
}  // namespace tutti::test
