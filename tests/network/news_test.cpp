// What news costs in a large job, counted in a simulation of its control links.
#include <gtest/gtest.h>

#include "support/ranks.hpp"
#include "transport/net/control_plane.hpp"

namespace tutti::test {
namespace {

using std::chrono::milliseconds;

Hosts hosts_of_eight(int count) {
  std::vector<int> labels(8 * static_cast<size_t>(count));
  for (int rank = 0; int& label : labels) label = rank++ / 8;
  return Hosts(labels);
}

// Each step takes a millisecond, in which a batch crosses a link.
class SimulatedJob {
 public:
  explicit SimulatedJob(int host_count) : size_(8 * host_count) {
    const Hosts hosts = hosts_of_eight(host_count);
    relays_.resize(size_, NewsRelay(size_));
    for (int rank = 0; rank < size_; ++rank) {
      for (const int peer : ControlPlane::neighbours_of(hosts, rank)) {
        ends_.push_back({rank, NewsRelay::Neighbour(peer)});
        ends_.push_back({peer, NewsRelay::Neighbour(rank)});
        links_between_hosts += hosts.of(rank) != hosts.of(peer) ? 1 : 0;
      }
    }
  }

  void tell(int rank, Topic topic, uint64_t edition = 1) {
    relays_[rank].publish({topic, rank, edition, time_, {}});
  }

  /// Says whether anything is still under way.
  bool step(NewsRelay::Occasion occasion = NewsRelay::Occasion::any) {
    time_ += milliseconds(1);
    bool is_busy = false;
    for (End& end : ends_) {
      if (end.rank == stopped) continue;
      end.on_the_way = relays_[end.rank].take_batch(end.told, time_, occasion);
      is_busy |= end.on_the_way || relays_[end.rank].next_due(end.told) != Time::max();
    }
    for (size_t from = 0; from < ends_.size(); ++from) {
      End& to = ends_[from ^ 1];
      const std::optional<std::string> batch = std::exchange(ends_[from].on_the_way, {});
      if (!batch) continue;
      ++messages;
      bytes += batch->size();
      if (to.rank == stopped) {
        ++messages_to_stopped;
        continue;
      }
      EXPECT_TRUE(
          relays_[to.rank].hear(to.told, *batch, time_, [&](const auto&) { return ++heard; }));
    }
    return is_busy;
  }

  int stopped = -1;
  size_t links_between_hosts = 0;
  size_t messages = 0;
  size_t messages_to_stopped = 0;
  size_t bytes = 0;
  size_t heard = 0;

 private:
  struct End {
    int rank;
    NewsRelay::Neighbour told;
    std::optional<std::string> on_the_way = {};
  };

  int size_;
  Time time_;
  std::vector<NewsRelay> relays_;
  std::vector<End> ends_;  // those of one link follow each other
};

// As with a roll call's reports, a shrink's ballots and the goodbyes at the end.
TEST(News, FromEveryRankReachesAllInPLogPMessages) {
  for (const int hosts : {4, kSanitized ? 16 : 128}) {
    const size_t size = 8 * static_cast<size_t>(hosts);
    SimulatedJob job(hosts);
    // They do not all speak at once.
    for (int rank = 0; std::cmp_less(rank, size); ++rank) {
      job.tell(rank, Topic::ballot);
      if (rank % (size / 4) == 0 || rank % 16 == 0) job.step();
    }
    while (job.step()) {
    }
    EXPECT_EQ(job.heard, size * (size - 1));
    EXPECT_LE(job.messages, 8 * size * std::bit_width(size - 1)) << hosts << " hosts";
    EXPECT_LE(job.links_between_hosts, 2U * hosts);
  }
}

TEST(News, FromOneRankTakesAFewMessagesForEach) {
  SimulatedJob job(128);
  job.tell(500, Topic::departure);
  while (job.step()) {
  }
  EXPECT_EQ(job.heard, 1023U);
  EXPECT_LE(job.messages, 6U * 1024);
}

TEST(News, GetsRoundAStoppedRankAndDoesNotPileUpForIt) {
  SimulatedJob job(8);
  job.stopped = 8;
  for (uint64_t edition = 1; edition <= 20; ++edition) {
    job.tell(63, Topic::ballot, edition);
    job.tell(63, Topic::status, edition);
    job.step(NewsRelay::Occasion::beat);
    while (job.step()) {
    }
  }
  EXPECT_EQ(job.heard, 2U * 20 * 62);
  constexpr size_t kItsLinks = 11;
  EXPECT_LE(job.messages_to_stopped, 4 * kItsLinks);
}

TEST(News, OfIdleRanksCostsEachNoMoreInALargerJob) {
  const auto bytes_of_a_rank = [](int hosts) {
    constexpr int kSettled = 20;
    constexpr int kBeats = kSettled + 16;
    SimulatedJob job(hosts);
    const unsigned size = 8 * hosts;
    for (unsigned beat = 1; beat <= kBeats; ++beat) {
      if (beat == kSettled + 1) job.bytes = 0;
      for (unsigned rank = 0; rank < size; ++rank) {
        if (!Gossip::is_due(beat, rank, size, true)) continue;
        job.tell(static_cast<int>(rank), Topic::status, beat);
      }
      job.step(NewsRelay::Occasion::beat);
    }
    return job.bytes / size;
  };
  EXPECT_LE(bytes_of_a_rank(128), bytes_of_a_rank(2) * 5 / 4);
}

}  // namespace
}  // namespace tutti::test
