// What every transport's channels must do. A transport joins by giving an Endpoint and a row in
// kTransports.
#include "transport/channel.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "base/arena.hpp"
#include "support/ranks.hpp"
#include "transport/shm/shm_channel.hpp"

namespace tutti::test {
namespace {

// The part of each window that the tests use: a word for each rank to signal, and then data.
constexpr size_t kData = 4 * kKiB;
constexpr size_t kDataBytes = kMiB;
constexpr size_t word_of(int rank) { return rank * sizeof(uint64_t); }

/// One rank's window, and its channels to all ranks.
class Endpoint {
 public:
  virtual ~Endpoint() = default;
  virtual std::byte* window() = 0;
  virtual Channel& to(int peer) = 0;
  /// As the driver sleeps: `last_look` runs once signals would wake it, and may keep it awake.
  virtual void sleep(Time deadline, const std::function<bool()>& last_look) = 0;
};

class ShmEndpoint final : public Endpoint {
 public:
  explicit ShmEndpoint(const Seat& seat)
      : layout_(seat.size, WindowLayout::kMostStaging),
        host_(meet({seat, kTimeout.count(), Host::segment_bytes(seat.size, layout_), [] {}}),
              seat.rank, layout_),
        channels_(open_shm_channels(host_)) {}

  std::byte* window() override { return host_.window_bytes(host_.rank()); }
  Channel& to(int peer) override { return *channels_[peer]; }
  void sleep(Time deadline, const std::function<bool()>& last_look) override {
    host_.sleep(Host::kAnyone, deadline, last_look);
  }

 private:
  WindowLayout layout_;
  Host host_;
  Channels channels_;
};

struct Transport {
  const char* name;
  bool maps_memory;
  std::unique_ptr<Endpoint> (*open)(const Seat&);
};

template <class T>
std::unique_ptr<Endpoint> open(const Seat& seat) {
  return std::make_unique<T>(seat);
}

constexpr std::array kTransports{Transport{"shm", true, open<ShmEndpoint>}};

void PrintTo(const Transport& transport, std::ostream* stream) { *stream << transport.name; }

using Bytes = std::vector<std::byte>;

Bytes pattern(size_t bytes, uint64_t seed) {
  std::minstd_rand random(seed + 1);
  Bytes data(bytes);
  for (std::byte& byte : data) byte = static_cast<std::byte>(random() >> 8 | 1);
  return data;
}

bool holds(const std::byte* memory, const Bytes& data) {
  return std::equal(data.begin(), data.end(), memory);
}

void flush(Channel& channel) {
  while (!channel.idle()) sched_yield();
}

void signal(Channel& channel, int from, uint64_t value) {
  channel.signal(word_of(from), value);
  flush(channel);
}

uint64_t signalled(Endpoint& end, int from) {
  return reinterpret_cast<std::atomic<uint64_t>*>(end.window() + word_of(from))->load();
}

// A lost wake-up outlasts the test's time limit.
void await(Endpoint& end, int from, uint64_t value) {
  const auto reached = [&] { return signalled(end, from) >= value; };
  while (!reached()) end.sleep(after(2 * kTimeLimit.count()), reached);
}

class EveryChannel : public ::testing::TestWithParam<std::tuple<Transport, Mode>> {
 protected:
  static const Transport& transport() { return std::get<Transport>(GetParam()); }

  static void run(int size, const std::function<void(Endpoint&, int rank)>& body) {
    const JobKey key = JobKey::random();
    const Latch all_are_done(size);
    const auto be_rank = [&](int rank) {
      const std::unique_ptr<Endpoint> end = transport().open({key, rank, size});
      body(*end, rank);
      all_are_done.arrive_and_wait();
    };
    if (std::get<Mode>(GetParam()) == Mode::processes) {
      return expect_all_passed(run_forked(size, be_rank));
    }
    expect_all_passed(run_forked(1, [&](int) {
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
  run(2, [](Endpoint& end, int rank) {
    uint64_t round = 0;
    for (const size_t bytes : {0UL, 1UL, 63UL, 64UL, 65UL, 4097UL, kDataBytes - 64}) {
      const Bytes data = pattern(bytes, ++round);
      const size_t offset = kData + round;
      if (rank == 0) {
        end.to(1).write(offset, data.data(), bytes);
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
  run(2, [](Endpoint& end, int rank) {
    constexpr size_t kWrites = 200;
    Bytes line(kCacheLine);
    Bytes expected(kWrites + kCacheLine);
    for (size_t at = 0; at < kWrites; ++at) {
      std::ranges::copy(pattern(kCacheLine, at), line.begin());
      std::copy(line.begin(), line.end(), &expected[at]);
      end.to(1 - rank).write(kData + at, line.data(), line.size());
    }
    signal(end.to(1 - rank), rank, 1);
    await(end, 1 - rank, 1);
    EXPECT_TRUE(holds(end.window() + kData, expected));
  });
}

TEST_P(EveryChannel, ReadsAndWritesInOrderWithoutThePeersHelp) {
  const Latch filled(1);
  const Latch done(1);
  run(2, [&](Endpoint& end, int rank) {
    const Bytes old_data = pattern(100'001, 1);
    const Bytes new_data = pattern(old_data.size(), 2);
    if (rank == 1) {
      std::ranges::copy(old_data, end.window() + kData);
      filled.count_down();
      return done.wait();
    }
    filled.wait();
    Bytes before(old_data.size());
    Bytes later(old_data.size());
    end.to(1).read(kData, before.data(), before.size());
    end.to(1).write(kData, new_data.data(), new_data.size());
    end.to(1).read(kData, later.data(), later.size());
    flush(end.to(1));
    done.count_down();
    EXPECT_TRUE(before == old_data);
    EXPECT_TRUE(later == new_data);
  });
}

TEST_P(EveryChannel, WakesASleeperEveryTimeAndNeverBeforeTheData) {
  run(2, [](Endpoint& end, int rank) {
    for (uint64_t round = 1; round <= 2000; ++round) {
      const Bytes data = pattern(round % 300, round);
      if (static_cast<int>(round % 2) == rank) {
        end.to(1 - rank).write(kData, data.data(), data.size());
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
  run(kSize, [&](Endpoint& end, int rank) {
    for (int peer = 0; peer < kSize; ++peer) {
      const Bytes data = pattern(kBytes, rank * kSize + peer);
      end.to(peer).write(kData + rank * kBytes, data.data(), kBytes);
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

TEST_P(EveryChannel, PointsIntoThePeersMemoryIfItIsMapped) {
  run(2, [](Endpoint& end, int rank) {
    // The second buffer lies beyond what is mapped for the first.
    constexpr std::array kBuffers{kKiB, 300 * kMiB};
    const Bytes data = pattern(100, 1);
    std::vector<std::byte*> places;
    if (rank == 1) {
      for (size_t i = 0; i < kBuffers.size(); ++i) {
        auto* buffer = static_cast<std::byte*>(Arena::mine().allocate(kBuffers[i]));
        places.push_back(buffer + kBuffers[i] - data.size());
        const uint64_t offset = places.back() - Arena::mine().range().data();
        end.to(0).write(kData + i * sizeof offset, reinterpret_cast<const std::byte*>(&offset),
                        sizeof offset);
      }
      signal(end.to(0), 1, 1);
      await(end, 0, 1);
      places.push_back(end.window() + kData);
      for (const std::byte* place : places) EXPECT_EQ(holds(place, data), transport().maps_memory);
      return;
    }
    await(end, 1, 1);
    for (size_t i = 0; i < kBuffers.size(); ++i) {
      uint64_t offset = 0;
      std::memcpy(&offset, end.window() + kData + i * sizeof offset, sizeof offset);
      places.push_back(end.to(1).direct_arena(offset, data.size()));
    }
    std::byte* window = end.to(1).direct_window();
    places.push_back(window != nullptr ? window + kData : nullptr);
    for (std::byte* place : places) {
      EXPECT_EQ(place != nullptr, transport().maps_memory);
      if (place != nullptr) std::ranges::copy(data, place);
    }
    signal(end.to(1), 0, 1);
  });
}

}  // namespace
}  // namespace tutti::test
