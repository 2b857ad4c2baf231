// What the calls that the selection chooses cost between many hosts, counted in their programs.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "check/builtins.hpp"
#include "check/idle_machine.hpp"
#include "check/layout.hpp"
#include "kernels/combine.hpp"
#include "show/model.hpp"

namespace tutti::test {
namespace {

using check::StepId;
using check::Trace;
using program::Opcode;

// Of one rank in an even call.
struct Sends : IdleMachine {
  uint64_t lookup(program::Table table, uint64_t /*rank*/) const {
    return growth_of(program::precision_in(static_cast<uint8_t>(table)).value(), dtype, TUTTI_SUM);
  }
  void transfer(const program::Instruction& i, const program::Operand& /*at*/, const uint64_t* r) {
    if (i.opcode != Opcode::send) return;
    ++count;
    bytes += r[i.c];
    shortest = std::min(shortest, r[i.c]);
    steps.emplace(flushes, hosts->of(static_cast<int>(r[i.b])));
  }
  bool flush(uint64_t /*lag*/) { return ++flushes != 0; }

  const Hosts* hosts;
  tutti_dtype dtype;
  int flushes = 0;

  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t shortest = UINT64_MAX;
  /// A step is all that goes to one host between two flushes.
  std::set<std::pair<int, int>> steps = {};
};

class Cluster {
 public:
  explicit Cluster(const std::string& layout)
      : topology_(cli::parse_layout(layout)),
        selection_(topology_, false, cli::usual_half_bytes(hosts())) {}

  const Hosts& hosts() const { return topology_.hosts(); }
  int size() const { return topology_.size(); }
  uint64_t levels() const { return std::bit_width(hosts().count() - 1U); }

  Choice choice(tutti_call_kind kind, uint64_t bytes, Algorithm forced = {}) const {
    return selection_.staged(kind, kCollectives[kind].uneven ? SIZE_MAX : bytes, forced);
  }

  Sends sends(int rank, tutti_call_kind kind, uint64_t bytes, tutti_dtype dtype = TUTTI_FLOAT32) {
    const auto [algorithm, slot_bytes] = choice(kind, bytes);
    program::Part& part = parts_[{kind, algorithm, rank}];
    if (part.code.empty()) part = builtin_part(kind, algorithm, topology_, rank);
    Sends sends{{}, &hosts(), dtype};
    run_alone(sends, part, bytes, 0, slot_bytes);
    return sends;
  }

  /// All ranks together.
  Trace trace(tutti_call_kind kind, Choice choice, check::Scenario scenario) const {
    scenario.slot_bytes = choice.slot_bytes;
    scenario.stage_bytes = cli::usual_half_bytes(hosts());
    Trace trace = check::trace(*builtin_program(kind, choice.algorithm, topology_), scenario, {});
    EXPECT_EQ(trace.ending, Trace::finished);
    return trace;
  }

 private:
  Topology topology_;
  Selection selection_;
  std::map<std::tuple<tutti_call_kind, Algorithm, int>, program::Part> parts_;
};

std::vector<uint64_t> lengths_sent(const Trace& trace) {
  std::vector<uint64_t> lengths;
  for (StepId id = 0; id < trace.size(); ++id) {
    if (trace[id].opcode == Opcode::send) lengths.push_back(trace[id].bytes);
  }
  return lengths;
}

TEST(Scale, AnAllReduceTakesLogarithmicStepsOrMakesLongTransfers) {
  for (const char* layout : {"1+1", "2x8", "8+1", "3x8", "8+8+1", "5x2", "8x8", "12x1", "24x2",
                             "31x1", "33x4", "100x8", "128x1", "128x8"}) {
    Cluster cluster(layout);
    for (uint64_t bytes = 8; bytes <= 256 * kMiB; bytes = round_up(bytes * 7 / 5, 4)) {
      for (const tutti_dtype dtype : {TUTTI_FLOAT32, TUTTI_BFLOAT16}) {
        for (const int rank : {0, cluster.size() / 2, cluster.size() - 1}) {
          const Sends sends = cluster.sends(rank, TUTTI_ALL_REDUCE, bytes, dtype);
          const uint64_t most_steps = std::max<uint64_t>(8, 4 * cluster.levels());
          ASSERT_TRUE(sends.steps.size() <= most_steps || sends.shortest >= 64 * kKiB)
              << fmt::format("{} bytes of {} on {}: rank {} takes {} steps, down to {} bytes",
                             bytes, name_of(dtype), layout, rank, sends.steps.size(),
                             sends.shortest);
        }
      }
    }
  }
}

TEST(Scale, ALargeAllReduceSendsLittleMoreThanTwiceItsBytes) {
  constexpr uint64_t kLargeBytes = 64 * kMiB;
  for (const char* layout : {"3x8", "16x8", "48x8", "100x8", "128x1", "128x8"}) {
    Cluster cluster(layout);
    for (const int host : {0, cluster.hosts().count() - 1}) {
      uint64_t sent = 0;
      for (const int rank : cluster.hosts().ranks(host)) {
        sent += cluster.sends(rank, TUTTI_ALL_REDUCE, kLargeBytes).bytes;
      }
      EXPECT_LE(sent, kLargeBytes * 9 / 4) << layout << ", host " << host;
    }
  }
}

TEST(Scale, From32To64KiBAnAllReducesSendsAtMostTriple) {
  for (const char* layout : {"2x8", "3x8", "4x8", "5x1", "7x2", "8x8", "9x1", "17x1", "8+8+1",
                             "33x2", "64x1", "65x1", "127x1", "128x8"}) {
    Cluster cluster(layout);
    std::array<uint64_t, 2> sends{};
    for (int rank = 0; rank < cluster.size(); ++rank) {
      sends[0] += cluster.sends(rank, TUTTI_ALL_REDUCE, 32 * kKiB).count;
      sends[1] += cluster.sends(rank, TUTTI_ALL_REDUCE, 64 * kKiB).count;
    }
    EXPECT_LE(sends[1], 3 * sends[0]) << layout;
  }
}

TEST(Scale, ASmallHostDoesNotNarrowTheOthersSenders) {
  for (const char* layout : {"8+1", "8+8+1", "8+3+8+5", "15x8+1", "127x8+1"}) {
    Cluster cluster(layout);
    for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_BROADCAST}) {
      for (const uint64_t bytes : {4 * kMiB, 64 * kMiB}) {
        std::vector<uint64_t> sent;
        for (const int rank : cluster.hosts().ranks(0)) {
          sent.push_back(cluster.sends(rank, kind, bytes).bytes);
        }
        const uint64_t fair = std::accumulate(sent.begin(), sent.end(), uint64_t{0}) / sent.size();
        EXPECT_LE(std::ranges::max(sent), fair * 3 / 2)
            << name_of(kind) << " of " << bytes << " on " << layout;
      }
    }
  }
}

// A rank that runs alone sees only empty parcels, so this counts the lists and the direct sends.
TEST(Scale, NoShortBlockOfAnAllToAllGoesDirectly) {
  for (const char* layout : {"100x2", "128x1", "128x8"}) {
    Cluster cluster(layout);
    for (const uint64_t bytes : {4, 64, 256}) {
      uint64_t sends = 0;
      for (const int rank : cluster.hosts().ranks(0)) {
        sends += cluster.sends(rank, TUTTI_ALL_TO_ALL, bytes).count;
      }
      EXPECT_LE(sends, cluster.levels()) << bytes << " on " << layout;
    }
  }
}

TEST(Scale, ASmallAllToAllTakesLogarithmicSteps) {
  for (const char* layout : {"3x1", "8+8+1", "8x8", "33x1"}) {
    const Cluster cluster(layout);
    for (const tutti_call_kind kind : {TUTTI_ALL_TO_ALL, TUTTI_ALL_TO_ALL_V}) {
      const Trace trace = cluster.trace(kind, cluster.choice(kind, 256), {.bytes = 256});
      EXPECT_LE(lengths_sent(trace).size(), 2 * cluster.levels() * cluster.hosts().count())
          << name_of(kind) << " on " << layout;
    }
  }
}

TEST(Scale, AnEmptyUnevenCallSendsOnlyWhatAgreementNeeds) {
  const Cluster cluster("8x8");
  for (const tutti_call_kind kind : kCollectiveKinds) {
    if (!kCollectives[kind].uneven) continue;
    for (const Algorithm forced : {Algorithm::automatic, Algorithm::direct}) {
      const Trace trace = cluster.trace(kind, cluster.choice(kind, 0, forced), {});
      EXPECT_EQ(lengths_sent(trace).size(), 8 * cluster.levels()) << name_of(kind);
    }
  }
}

// A fifth of the checker's uneven blocks are empty. Only a barrier's transfers may be.
TEST(Scale, EmptyBlocksAmongLongOnesAreNotSent) {
  const Cluster cluster("4x3");
  for (const tutti_call_kind kind : kCollectiveKinds) {
    if (!kCollectives[kind].uneven) continue;
    const Trace trace = cluster.trace(kind, cluster.choice(kind, kMiB), {.bytes = kMiB});
    const bool has_barrier = kCollectives[kind].pattern != Pattern::all_to_all;
    EXPECT_EQ(std::ranges::count(lengths_sent(trace), 0), has_barrier ? 4 * cluster.levels() : 0)
        << name_of(kind);
  }
}

// The selection goes by formulas. This runs the programs themselves through the same model.
TEST(Scale, TheChoiceBetweenDoublingAndHalvingIsTheModels) {
  for (const char* layout : {"4x4", "6x2", "24x1", "64x1"}) {
    const Cluster cluster(layout);
    for (uint64_t bytes = 4 * kKiB; bytes <= 4 * kMiB; bytes *= 4) {
      const auto time_of = [&](Choice choice) {
        const Trace trace = cluster.trace(TUTTI_ALL_REDUCE, choice, {.bytes = bytes});
        return show::predict(trace, cluster.hosts().by_rank(), {}).total;
      };
      const double chosen = time_of(cluster.choice(TUTTI_ALL_REDUCE, bytes));
      for (const Algorithm other : {Algorithm::doubling, Algorithm::halving}) {
        const double time = time_of(cluster.choice(TUTTI_ALL_REDUCE, bytes, other));
        EXPECT_LE(chosen, 1.2 * time) << bytes << " on " << layout << ", beside " << name_of(other);
      }
    }
  }
}

}  // namespace
}  // namespace tutti::test
