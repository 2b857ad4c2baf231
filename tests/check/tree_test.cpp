// The tree algorithm on synthetic machines: that it is right there, and what it costs.
#include <gtest/gtest.h>

#include <set>

#include "check/builtins.hpp"
#include "check/idle_machine.hpp"
#include "check/layout.hpp"

namespace tutti::test {
namespace {

using program::Instruction;
using program::Operand;

// `place` gives each rank its cache's number. Each NUMA node has `caches` of those.
Topology machine(int ranks, int caches, const std::function<int(int rank)>& place) {
  std::vector<Locality> localities;
  for (int rank = 0; rank < ranks; ++rank) {
    localities.push_back(place(rank) < 0 ? Locality()
                                         : Locality{place(rank) / caches, place(rank)});
  }
  return {cli::one_host(ranks), localities};
}

// Two sockets of four dies, with the ranks in blocks or dealt out in turn.
std::vector<Topology> machines_of_64() {
  return {machine(64, 4, [](int rank) { return rank / 8; }),
          machine(64, 4, [](int rank) { return rank % 2 * 4 + rank / 16; })};
}

// Runs one rank's part as if no wait ever blocked, and counts what it takes from others.
struct Reads : IdleMachine {
  Reads(const program::Part& part, uint64_t bytes, int root, uint64_t slot_bytes) {
    run_alone(*this, part, bytes, root, slot_bytes);
    reads_all_headers |= !part.relays_agreement;
  }

  void copy(const Instruction& i, const Operand* operands, const uint64_t* r) {
    bytes_from[static_cast<int>(r[operands[1].rank])] += r[i.c];
  }
  bool wait(uint64_t /*rank*/, unsigned /*counter*/, uint64_t /*count*/) { return ++waits != 0; }
  bool wait_all(unsigned /*counter*/, uint64_t /*count*/) { return reads_all_headers = true; }

  std::map<int, uint64_t> bytes_from;
  int waits = 0;
  bool reads_all_headers = false;
};

Choice default_for(tutti_call_kind kind, const Topology& topology, size_t bytes) {
  return Selection(topology, false, cli::usual_half_bytes(topology.hosts()))
      .staged(kind, bytes, Algorithm::automatic);
}

TEST(Tree, PassesTheCheckerWhereverTheRanksRun) {
  const std::vector<Topology> machines{
      machine(4, 1, [](int rank) { return rank / 2; }),
      machine(7, 2, [](int rank) { return rank % 4; }),
      machine(8, 2, [](int rank) { return std::array{3, 0, -1, 3, 2, -1, 0, 3}[rank]; }),
      machine(26, 4, [](int rank) { return rank / 3; })};
  for (const Topology& topology : machines) {
    for (const tutti_call_kind kind :
         {TUTTI_BARRIER, TUTTI_BROADCAST, TUTTI_ALL_REDUCE, TUTTI_REDUCE}) {
      const auto program = builtin_program(kind, Algorithm::tree, topology);
      std::vector<check::Call> calls;
      for (const auto& scenario : cli::builtin_scenarios(kind, Algorithm::tree, topology.hosts())) {
        calls.push_back({program.get(), scenario});
      }
      const check::Report report = check::check_calls(calls);
      EXPECT_FALSE(report.finding) << report.text;
      EXPECT_LE(report.order.kind, check::Order::as_built_in);
    }
  }
}

TEST(Tree, ARankThatSkipsAChildIsFoundNotToAgree) {
  const auto sound = builtin_program(TUTTI_BARRIER, Algorithm::tree, 5);
  std::vector<program::Part> parts = sound->parts();
  std::vector<Instruction>& code = parts[0].code;
  ASSERT_EQ(code[0].opcode, program::Opcode::wait);
  code[0] = code[1];
  const program::Program careless(sound->spec(), parts);
  const check::Report report = check::check_calls(std::array{check::Call{&careless, {}}});
  ASSERT_TRUE(report.finding);
  EXPECT_EQ(report.finding->kind, check::Finding::no_agreement);
}

TEST(Tree, ABarrierOf64RanksReadsAtMostEightLinesOnEach) {
  for (const Topology& topology : machines_of_64()) {
    const Algorithm algorithm = default_for(TUTTI_BARRIER, topology, 0).algorithm;
    int in_all = 0;
    for (int rank = 0; rank < topology.size(); ++rank) {
      const Reads reads(builtin_part(TUTTI_BARRIER, algorithm, topology, rank), 0, 0, kKiB);
      EXPECT_FALSE(reads.reads_all_headers);
      EXPECT_LE(reads.waits, 8) << "rank " << rank;
      in_all += reads.waits;
    }
    EXPECT_EQ(in_all, 2 * 63);
  }
}

TEST(Tree, ABroadcastsBlockEntersEachSocketAndEachCacheOnce) {
  for (const Topology& topology : machines_of_64()) {
    for (const uint64_t bytes : {uint64_t{8}, uint64_t{5 * kMiB + 1}}) {
      const Choice choice = default_for(TUTTI_BROADCAST, topology, bytes);
      std::map<int, std::array<uint64_t, 2>> crossings;  // by root: between sockets, between caches
      for (int rank = 0; rank < topology.size(); ++rank) {
        const program::Part part = builtin_part(TUTTI_BROADCAST, choice.algorithm, topology, rank);
        for (const int root : {0, 13, 32, 63}) {
          for (const auto& [from, count] : Reads(part, bytes, root, choice.slot_bytes).bytes_from) {
            const Locality& here = topology.locality(rank);
            crossings[root][0] += topology.locality(from).numa_node != here.numa_node ? count : 0;
            crossings[root][1] += topology.locality(from).cache != here.cache ? count : 0;
          }
        }
      }
      for (const auto& [root, crossed] : crossings) {
        EXPECT_EQ(crossed, (std::array{bytes, 7 * bytes})) << "root " << root;
      }
    }
  }
}

TEST(Tree, ThresholdsAndSlotsFollowTheNumberOfRanks) {
  const auto all_reduce = [](int ranks, size_t bytes) {
    return default_for(TUTTI_ALL_REDUCE, cli::one_host(ranks), bytes);
  };
  EXPECT_EQ(all_reduce(8, 8).algorithm, Algorithm::packets);
  EXPECT_EQ(all_reduce(16, 2 * kKiB).algorithm, Algorithm::tree);
  EXPECT_EQ(all_reduce(64, 512).algorithm, Algorithm::tree);
  EXPECT_EQ(all_reduce(64, 2 * kKiB).algorithm, Algorithm::two_shot);
  EXPECT_GT(all_reduce(64, kMiB).slot_bytes, all_reduce(8, kMiB).slot_bytes);
}

}  // namespace
}  // namespace tutti::test
