// The soak: seeded jobs with faults at random moments. docs/reliability.md says how to steer it.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "recovery/soak_rank.hpp"

namespace tutti::test {
namespace {

#ifdef TEST_UCX
constexpr bool kSoaksUcx = true;
#else
constexpr bool kSoaksUcx = false;
#endif

using Count = std::atomic<uint64_t>;

struct Tally {
  std::array<Count, kWayNames.size()> jobs;
  std::array<Count, kWayNames.size()> calls;
  std::array<Count, kWayNames.size()> faults;
  std::array<std::array<Count, kMomentNames.size()>, kFaultNames.size()> by_moment;
  Count shrinks;
  Count grows;
  Count most_ranks;
  Count left_out;
  Count left_out_unharmed;
  std::atomic<bool> failed;

  static uint64_t sum(const auto& counts) {
    return std::accumulate(counts.begin(), counts.end(), uint64_t{0});
  }

  void print() const {
    std::printf("%-8s %8s %8s %15s\n", "", "jobs", "faults", "verified calls");
    const auto row = [](const char* name, uint64_t a, uint64_t b, uint64_t c) {
      std::printf("%-8s %8" PRIu64 " %8" PRIu64 " %15" PRIu64 "\n", name, a, b, c);
    };
    for (size_t way = 0; way < jobs.size(); ++way) {
      row(kWayNames[way], jobs[way], faults[way], calls[way]);
    }
    row("all", sum(jobs), sum(faults), sum(calls));
    for (size_t kind = 0; kind < by_moment.size(); ++kind) {
      std::printf("%-6s", kFaultNames[kind]);
      for (size_t moment = 0; moment < kMomentNames.size(); ++moment) {
        std::printf(" %4" PRIu64 " in a %s", by_moment[kind][moment].load(), kMomentNames[moment]);
      }
      std::puts("");
    }
    std::printf("%" PRIu64 " shrinks left out %" PRIu64 " living ranks, %" PRIu64
                " of which had not been stopped.\n",
                shrinks.load(), left_out.load(), left_out_unharmed.load());
    std::printf("%" PRIu64 " grows. The largest communicator had %" PRIu64 " ranks.\n",
                grows.load(), most_ranks.load());
  }
};

class SoakJob {
 public:
  SoakJob(uint64_t seed, Tally& tally) : plan_(seed, kSoaksUcx), tally_(tally) {}

  void run() {
    SCOPED_TRACE(::testing::Message() << plan_);
    std::string folder = ::testing::TempDir() + "tutti-soak-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    const tutti_unique_id id = new_id();
    const tutti_unique_id growth_id = new_id();
    const int ranks = plan_.size() + plan_.newcomers;
    const auto body = [&](int rank) {
      rank < ranks ? be_rank(id, growth_id, rank, folder) : wake_ranks();
    };
    // A hang ends here, before the library's timeout in jobs that should need none. A large job on
    // a busy machine may take longer than that, so only the time without a verified call counts.
    const std::vector<Exit> exits = run_forked(ranks + 1, body, Plan::kLongTimeout * 0.8, [this] {
      uint64_t calls = 0;
      for (const Testimony& testimony : *testimonies_) calls += testimony.calls;
      return calls;
    });

    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process was left behind";
    EXPECT_EQ(rmdir(folder.c_str()), 0) << "a file was left in " << folder;
    for (int rank = 0; rank < ranks; ++rank) judge(rank, exits[rank]);
    judge_agreement();
    ++tally_.jobs[static_cast<size_t>(plan_.way)];
  }

 private:
  void be_rank(const tutti_unique_id& id, const tutti_unique_id& growth_id, int rank,
               const std::string& folder) {
    ASSERT_EQ(chdir(folder.c_str()), 0);
    for (const char* name : {"TMPDIR", "XDG_RUNTIME_DIR", "HOME"}) setenv(name, folder.c_str(), 1);
    const char* way = kWayNames[static_cast<size_t>(plan_.way)];
    setenv("TUTTI_TRANSPORT", plan_.way == Way::mixed ? "auto" : way, 1);
    setenv("TUTTI_ENCRYPT", plan_.encrypts ? "always" : "1", 1);
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    setenv("UCX_LOG_LEVEL", "fatal", 1);
    const size_t sockets = count_entries("/proc/self/fd", "socket");
    // ThreadSanitizer starts a thread of its own with the first.
    const size_t threads = count_entries("/proc/self/task") + (kSanitized ? 1 : 0);
    const size_t named_memory = count_mappings("/dev/shm/");

    SoakRank(plan_, rank, (*testimonies_)[rank]).live(id, growth_id, [this] { return is_over(); });

    EXPECT_EQ(count_entries("/proc/self/fd", "socket"), sockets);
    EXPECT_EQ(count_mappings("tutti-window"), 0U);
    EXPECT_EQ(count_mappings("/dev/shm/"), named_memory);
    EXPECT_LE(count_threads(threads), threads);
  }

  // None of the first ranks is at work any more.
  [[nodiscard]] bool is_over() const {
    return std::ranges::all_of(std::span(*testimonies_).first(plan_.size()), [](const auto& rank) {
      return rank.is_through || (rank.pid != 0 && state_of(rank.pid) == "Z");
    });
  }

  void wake_ranks() const {
    for (bool needed = true; needed; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      needed = false;
      for (const Fault& fault : plan_.faults) {
        const Testimony& victim = (*testimonies_)[fault.victim];
        if (fault.kind == Fault::kill || victim.is_through) continue;
        needed = true;
        if (Clock::now() >= victim.wake_at.load()) kill(victim.pid, SIGCONT);
      }
    }
  }

  void judge(int rank, const Exit& exit) {
    const Testimony& testimony = (*testimonies_)[rank];
    const auto fault = std::ranges::find(plan_.faults, rank, &Fault::victim);
    const bool was_killed =
        fault != plan_.faults.end() && fault->kind == Fault::kill && exit == KilledBy(SIGKILL);
    if (!was_killed) EXPECT_EQ(exit, Passed()) << "rank " << rank;

    const auto way = static_cast<size_t>(plan_.way);
    tally_.calls[way] += testimony.calls;
    tally_.left_out += testimony.left_out ? 1 : 0;
    tally_.left_out_unharmed += testimony.left_out && !testimony.stopped ? 1 : 0;
    if (was_killed || testimony.stopped) {
      ++tally_.faults[way];
      ++tally_.by_moment[fault->kind][fault->moment];
    }
  }

  // A rank that is stopped as it returns may get a communicator that the others have given up.
  void judge_agreement() {
    for (int number = 1; number < Testimony::kMostGenerations; ++number) {
      uint32_t agreed = 0;
      bool has_grown = false;
      for (const Testimony& testimony : *testimonies_) {
        const auto [members, grown, worked] = testimony.generations[number];
        if (members == 0 || (plan_.times_out && !worked)) continue;
        if (agreed != 0) EXPECT_EQ(members, agreed) << "generation " << number;
        agreed = members;
        has_grown |= grown;
      }
      (has_grown ? tally_.grows : tally_.shrinks) += agreed != 0 ? 1 : 0;
      tally_.most_ranks =
          std::max<uint64_t>({tally_.most_ranks, static_cast<uint64_t>(plan_.size()),
                              static_cast<uint64_t>(std::popcount(agreed))});
    }
  }

  Plan plan_;
  Tally& tally_;
  Shared<std::array<Testimony, Plan::kMostRanks>> testimonies_;
};

TEST(Soak, FindsNoHangNoWrongResultAndNothingLeftBehind) {
  const Shared<Tally> tally;
  if (std::getenv("SOAK_JOB") != nullptr) return SoakJob(number_in("SOAK_JOB", 0), *tally).run();
  const uint64_t seed = number_in("SOAK_SEED", 1);
  const uint64_t faults = number_in("SOAK_FAULTS", 40);
  const uint64_t calls = number_in("SOAK_CALLS", 10'000);

  // The first lane keeps the cores busy. The others' jobs mostly wait for timeouts.
  const auto be_lane = [&](int lane) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (uint64_t job = 0; !tally->failed; ++job) {
      if (Tally::sum(tally->faults) >= faults && Tally::sum(tally->calls) >= calls) return;
      SoakJob(((seed * 10 + lane) * 100'000 + job) * 2 + (lane == 0 ? 0 : 1), *tally).run();
      if (::testing::Test::HasFailure()) tally->failed = true;
    }
  };
  expect_all_passed(run_forked(3, be_lane, std::chrono::hours(24)));
  tally->print();
}

}  // namespace
}  // namespace tutti::test
