#include "check/builtins.hpp"

#include <fmt/format.h>

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "algorithms/cost_model.hpp"
#include "algorithms/rails.hpp"
#include "algorithms/tuning.hpp"
#include "base/error.hpp"
#include "check/gpu.hpp"
#include "check/layout.hpp"
#include "cuda/layout.hpp"
#include "kernels/combine.hpp"
#include "moe/samples.hpp"

namespace tutti::cli {
namespace {

using check::Scenario;
using Programs = std::map<Algorithm, std::shared_ptr<const program::Program>>;

// Up to here every combination of root and type is tried. Beyond, they take turns.
constexpr int kFewRanks = 8;
constexpr unsigned kMostThreads = 8;

// How much of each block `direct` moves in one step.
uint64_t direct_piece(const Collective& collective, const Hosts& hosts, uint64_t slot_bytes) {
  const uint64_t ranks = ranks_of(hosts);
  switch (collective.pattern) {
    case Pattern::all_gather:
      return round_down(3 * slot_bytes / ranks, kWidestElement);
    case Pattern::reduce_scatter:
      return round_down(slot_bytes / ranks, kWidestElement);
    case Pattern::gather:
      return slot_bytes;
    case Pattern::scatter:
    case Pattern::all_to_all:
      return round_down(slot_bytes / largest_host(hosts), kCacheLine);
    default:
      return direct_piece_bytes(collective, hosts, slot_bytes);
  }
}

// The call's sizes at which the algorithm changes its path, and then one at which it has used each
// of its slots again.
std::pair<std::vector<uint64_t>, uint64_t> edges_of(const Collective& collective,
                                                    Algorithm algorithm, const Hosts& hosts,
                                                    uint64_t slot_bytes) {
  const uint64_t ranks = ranks_of(hosts);
  if (algorithm == Algorithm::doubling) {
    const uint64_t chunk =
        round_down(slot_bytes / doubling_cells(collective, ranks), kWidestElement);
    return {{chunk}, 2 * chunk};
  }
  if (algorithm == Algorithm::halving) {
    // It halves once more, and then takes more rails, as a piece grows by powers of two.
    std::vector<uint64_t> edges;
    for (uint64_t bytes = 16 * kKiB; bytes < slot_bytes; bytes *= 4) edges.push_back(2 * bytes - 1);
    edges.push_back(slot_bytes);
    return {edges, 2 * slot_bytes};
  }
  if (spans_hosts(algorithm)) {
    constexpr uint64_t kDeepestRing = 5;
    const uint64_t piece = direct_piece(collective, hosts, slot_bytes);
    std::vector<uint64_t> edges = {piece};
    if (algorithm == Algorithm::bruck) edges.push_back(most_relayed_bytes(hosts, slot_bytes));
    return {edges, (kDeepestRing + 1) * piece};
  }
  const uint64_t cells = collective.in.extent == Extent::block_per_rank ? ranks : 1;
  if (algorithm == Algorithm::packets) {
    const uint64_t chunk = round_down(program::kPacketBytes / cells, kWidestElement);
    return {{chunk}, 2 * chunk};
  }
  if (algorithm == Algorithm::zero_copy) {
    if (cells > 1 || collective.out.extent != Extent::one_block) return {{slot_bytes}, slot_bytes};
    return {{kCacheLine, kCacheLine * ranks, slot_bytes * ranks}, slot_bytes * ranks};
  }
  const uint64_t chunk = round_down(slot_bytes / cells, kCacheLine);
  const uint64_t wrapped = (staging_slots(algorithm) + 1) * chunk;
  if (algorithm == Algorithm::two_shot) return {{kCacheLine, kCacheLine * ranks, chunk}, wrapped};
  return {{chunk}, wrapped};
}

// A step moves so many times fewer elements, to make room for their partial results.
uint64_t widest_growth(const Collective& collective, Algorithm algorithm, const Hosts& hosts,
                       tutti_dtype dtype) {
  if (!collective.reduces() || hosts.count() == 1) return 1;
  if (algorithm == Algorithm::halving || (algorithm == Algorithm::doubling && hosts.count() > 2)) {
    return growth_of(program::Precision::node, dtype, TUTTI_SUM);
  }
  return hosts.count() < ranks_of(hosts) ? growth_of(program::Precision::host, dtype, TUTTI_SUM)
                                         : 1;
}

// The library runs an all-to-all in place through staging, or from a copy of its input.
bool serves(tutti_call_kind kind, Algorithm algorithm, bool in_place) {
  const bool stages = algorithm != Algorithm::zero_copy && algorithm != Algorithm::direct &&
                      algorithm != Algorithm::bruck;
  return !in_place || stages || kCollectives[kind].pattern != Pattern::all_to_all;
}

// The smallest slot with which the algorithm takes all the paths that it takes with a large one.
uint64_t least_slot(const Collective& collective, Algorithm algorithm, const Hosts& hosts) {
  const uint64_t ranks = ranks_of(hosts);
  const uint64_t rails = count_rails(hosts);
  if (algorithm == Algorithm::doubling)
    return 2 * kWidestElement * doubling_cells(collective, ranks);
  if (algorithm == Algorithm::halving) return 2 * kLongTransferBytes * hosts.count() * rails;
  if (algorithm == Algorithm::bruck) return kCacheLine * hosts.count() * rails * rails;
  if (hosts.count() > 1 && collective.pattern == Pattern::all_reduce) {
    return ample_direct_slot(collective, hosts);
  }
  return kCacheLine * ranks;
}

// The last size of each run of sizes that `choice` treats alike.
void find_edges(uint64_t least, uint64_t most, const auto& choice, std::set<uint64_t>& edges) {
  if (choice(least) == choice(most)) return;
  if (most - least == 1) return void(edges.insert(least));
  const uint64_t middle = least + (most - least) / 2;
  find_edges(least, middle, choice, edges);
  find_edges(middle, most, choice, edges);
}

// Both sides of each boundary of the selection table, with the slots that it really gives.
void add_selected_calls(tutti_call_kind kind, const Hosts& hosts, const Programs& programs,
                        std::vector<check::Call>& calls) {
  constexpr uint64_t kBeyondTheTable = uint64_t{1} << 32;
  const size_t half_bytes = usual_half_bytes(hosts);
  std::set<std::tuple<uint64_t, Algorithm, uint32_t>> chosen;
  for (const bool oversubscribed : {false, true}) {
    const Selection selection(hosts, oversubscribed, half_bytes);
    for (const bool shared : {false, true}) {
      const auto choice = [&](uint64_t bytes) {
        if (kCollectives[kind].uneven) bytes = SIZE_MAX;
        const Choice best = shared && selection.offers_zero_copy(kind, bytes, Algorithm::automatic)
                                ? selection.zero_copy(kind)
                                : selection.staged(kind, bytes, Algorithm::automatic);
        return std::pair(best.algorithm, best.slot_bytes);
      };
      std::set<uint64_t> edges;
      find_edges(0, kBeyondTheTable, choice, edges);
      for (const uint64_t edge : edges) {
        for (const uint64_t bytes : {edge, edge + 1}) {
          chosen.emplace(bytes, choice(bytes).first, choice(bytes).second);
        }
      }
    }
  }
  for (const auto& [bytes, algorithm, slot_bytes] : chosen) {
    for (const bool in_place : {false, true}) {
      if (!serves(kind, algorithm, in_place)) continue;
      calls.push_back({programs.at(algorithm).get(),
                       {.bytes = bytes,
                        .dtype = TUTTI_UINT8,
                        .root = ranks_of(hosts) / 2,
                        .in_place = in_place,
                        .slot_bytes = std::max<uint64_t>(slot_bytes, kKiB),
                        .stage_bytes = half_bytes}});
    }
  }
}

Programs record_all(tutti_call_kind kind, const Hosts& hosts) {
  Programs programs;
  for (const Algorithm algorithm : algorithms_of(kind, hosts.count() > 1)) {
    programs[algorithm] = builtin_program(kind, algorithm, hosts);
  }
  return programs;
}

// One row of calls, so that each is checked against what the ones before it may still be doing.
check::Report check_collective(tutti_call_kind kind, const Hosts& hosts,
                               const Programs& all_reduce) {
  const Programs programs = kind == TUTTI_ALL_REDUCE ? all_reduce : record_all(kind, hosts);
  std::vector<check::Call> calls;
  for (const auto& [algorithm, program] : programs) {
    for (Scenario& scenario : builtin_scenarios(kind, algorithm, hosts)) {
      calls.push_back({program.get(), std::move(scenario)});
    }
    // Twice, so that another collective takes over both halves.
    const Algorithm next = all_reduce.contains(algorithm) ? algorithm : Algorithm::direct;
    calls.insert(calls.end(), 2, {all_reduce.at(next).get(), {.bytes = kKiB}});
  }
  Programs for_gpus;
  for (const Algorithm algorithm : kPushedAlgorithms) {
    const int ranks = ranks_of(hosts);
    if (hosts.count() > 1 || ranks > cuda::kMostRanks || !has_algorithm(kind, algorithm)) continue;
    for_gpus[algorithm] = gpu_program(kind, algorithm, ranks);
    for (Scenario& scenario : gpu_scenarios(kind, algorithm, ranks)) {
      calls.push_back({for_gpus[algorithm].get(), std::move(scenario)});
    }
  }
  add_selected_calls(kind, hosts, programs, calls);
  for (auto& [choice, scenario] : tunable_scenarios(kind, hosts))
    calls.push_back({programs.at(choice.algorithm).get(), std::move(scenario)});

  check::Report report = check::check_calls(calls);
  if (!report.finding && report.order.kind > check::Order::as_built_in) {
    report.finding = {check::Finding::wrong_result, "it is not reduced in the promised order"};
    report.text = fmt::format("{} on {}: {}: {}.", name_of(kind),
                              check::name_ranks_and_hosts(calls[0].program->spec()),
                              report.finding->text, report.order.example);
  }
  if (report.finding && hosts.count() > 1) {
    report.text += fmt::format("\nThe hosts are {}.", fmt::join(hosts.by_rank(), ","));
  }
  return report;
}

}  // namespace

std::vector<Scenario> builtin_scenarios(tutti_call_kind kind, Algorithm algorithm,
                                        const Hosts& hosts) {
  const int ranks = ranks_of(hosts);
  const Collective& collective = kCollectives[kind];
  if (collective.pattern == Pattern::barrier) return std::vector<Scenario>(check::kRepeats);
  const uint64_t slot_bytes = round_up(least_slot(collective, algorithm, hosts), kKiB);
  const auto [edges, longest] = edges_of(collective, algorithm, hosts, slot_bytes);

  std::vector<int> roots = {0};
  if (collective.rooted() && ranks > kFewRanks) roots.push_back(ranks - 1);
  for (int root = 1; collective.rooted() && ranks <= kFewRanks && root < ranks; ++root)
    roots.push_back(root);

  // The narrowest type comes closest to each edge, and the widest is the easiest to cut apart.
  std::vector dtypes = {TUTTI_FLOAT64, TUTTI_UINT8};
  // Between hosts, each of these has partial results of other lengths.
  if (collective.reduces() && hosts.count() > 1) {
    dtypes.insert(dtypes.end(), {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3});
  }

  std::vector<Scenario> scenarios;
  for (const bool in_place : {false, true}) {
    if (!serves(kind, algorithm, in_place)) continue;
    for (const tutti_dtype dtype : dtypes) {
      const uint64_t element = kDtypes[dtype].size;
      if (ranks > kFewRanks && in_place != (element == 1)) continue;
      const uint64_t growth = widest_growth(collective, algorithm, hosts, dtype);
      std::set<uint64_t> sizes = {0, element, longest / growth + element};
      for (const uint64_t edge : edges) {
        const uint64_t bytes = round_down(edge / growth, element);
        sizes.insert({bytes, bytes + element});
      }
      for (const uint64_t bytes : sizes) {
        for (const int root : roots) {
          scenarios.push_back({.bytes = bytes,
                               .dtype = dtype,
                               .root = root,
                               .in_place = in_place,
                               .slot_bytes = slot_bytes,
                               .stage_bytes = staging_slots(algorithm) * slot_bytes});
        }
      }
    }
  }
  return scenarios;
}

std::vector<std::pair<Choice, Scenario>> tunable_scenarios(tutti_call_kind kind,
                                                           const Hosts& hosts) {
  const size_t half_bytes = usual_half_bytes(hosts);
  const Selection selection(hosts, false, half_bytes);
  const int ranks = ranks_of(hosts);
  std::vector<std::pair<Choice, Scenario>> scenarios;
  for (const Buffers buffers : {Buffers::ordinary, Buffers::shared}) {
    for (const Choice choice : tunable_choices({selection.group(), kind, buffers})) {
      // Packets have no slot to vary, and no communicator has more staging memory than is usual.
      if (choice.slot_bytes == 0 || !selection.fits(choice)) continue;
      const auto [edges, longest] =
          edges_of(kCollectives[kind], choice.algorithm, hosts, choice.slot_bytes);
      std::vector<uint64_t> sizes = {longest + 1};
      if (ranks <= kFewRanks) sizes.insert(sizes.end(), {edges.back(), edges.back() + 1});
      for (const uint64_t bytes : sizes) {
        const auto turn = static_cast<int>(scenarios.size());
        scenarios.push_back({choice,
                             {.bytes = bytes,
                              .dtype = TUTTI_UINT8,
                              .root = turn % ranks,
                              .in_place = turn % 2 != 0 && serves(kind, choice.algorithm, true),
                              .slot_bytes = choice.slot_bytes,
                              .stage_bytes = half_bytes}});
      }
    }
  }
  return scenarios;
}

std::vector<Algorithm> algorithms_of(tutti_call_kind kind, bool several_hosts) {
  std::vector<Algorithm> algorithms;
  for (size_t index = 0; index < kAlgorithmNames.size(); ++index) {
    const auto algorithm = static_cast<Algorithm>(index);
    if (has_algorithm(kind, algorithm) && spans_hosts(algorithm) == several_hosts) {
      algorithms.push_back(algorithm);
    }
  }
  return algorithms;
}

std::vector<std::string> usual_layouts() {
  return {"1+1", "2x2",     "3+1",           "1+3",         "3x1", "5x1",   "7x1",  "1+2+5",
          "3x2", "0,1,0,1", "0,1,2,0,1,2,0", "0,1,1,0,2,1", "2x8", "5+4+4", "13x1", "8x4"};
}

std::vector<int> usual_rank_counts() {
  return {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 31, 64, 128};
}

void check_builtins(std::vector<Hosts> layouts,
                    const std::function<void(tutti_call_kind, const check::Report&)>& done) {
  // The largest first, so that the threads end together.
  std::ranges::sort(layouts, std::greater(), ranks_of);
  std::vector<Programs> all_reduces;
  std::vector<std::pair<tutti_call_kind, size_t>> tasks;
  for (size_t layout = 0; layout < layouts.size(); ++layout) {
    all_reduces.push_back(record_all(TUTTI_ALL_REDUCE, layouts[layout]));
    for (const tutti_call_kind kind : kCollectiveKinds) tasks.emplace_back(kind, layout);
    for (const tutti_call_kind kind : kRoutedKinds) tasks.emplace_back(kind, layout);
  }

  std::atomic<size_t> next = 0;
  std::mutex mutex;
  const auto work = [&] {
    for (size_t index = next++; index < tasks.size(); index = next++) {
      const auto [kind, layout] = tasks[index];
      const check::Report report =
          is_routed(kind) ? moe::check_samples(kind, layouts[layout], kSampledRoutings)
                          : check_collective(kind, layouts[layout], all_reduces[layout]);
      const std::lock_guard lock(mutex);
      done(kind, report);
    }
  };
  std::vector<std::future<void>> workers(
      std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
}

}  // namespace tutti::cli
