// Tutti and MPI in turn, in the same processes. Prints a row per collective, size and distance.
#include <fmt/format.h>
#include <mpi.h>

#include <cstdio>
#include <map>
#include <thread>
#include <utility>

#include "cli/bench/check.hpp"
#include "contestant.hpp"
#include "distance.hpp"
#include "race_options.hpp"

namespace tutti::bench {
namespace {

Contestant enter(const std::string& name, tutti_comm* world) {
  if (name == "mpi") return mpi_contestant();
  if (name == "floor" || name == "floor-shared") return floor_contestant(name, name != "floor");
  if (name == "ccu" || name == "ccu-heap") return ccu_contestant(name, world);
  return tutti_contestant(name, world);
}

double slowest(double time) {
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

size_t column_width(const Contestant& contestant) {
  return std::max<size_t>(12, contestant.name.size());
}

// One collective at one size, and the rounds that it has had.
class Cell {
 public:
  Cell(const std::vector<Contestant>& contestants, tutti_call_kind kind, size_t bytes, int rank,
       int ranks)
      : kind_(kind), bytes_(bytes), field_{ranks, slowest} {
    for (const Contestant& contestant : contestants) {
      trials_.push_back(
          make_trial(contestant, {kind, bytes / tutti_dtype_size(contestant.dtype), rank, ranks}));
    }
  }

  /// A time for each contestant, or 0 if it has no such call.
  using Round = std::vector<double>;

  Round run_round() const {
    Round round;
    for (const Trial& trial : trials_)
      round.push_back(trial.call ? time_once(trial, bytes_, field_) : 0);
    return round;
  }
  std::vector<Round>& rounds(Distance distance) { return rounds_[distance]; }

  void print(const std::vector<Contestant>& contestants) const {
    for (const auto& [distance, rounds] : rounds_) {
      if (rounds.empty()) continue;
      fmt::print("{:<18}{:>10} {:>8} {:>6}", pattern_name(kind_), bytes_,
                 kDistanceNames[static_cast<size_t>(distance)], rounds.size());
      for (size_t k = 0; k < contestants.size(); ++k) {
        std::vector<double> times;
        for (const Round& round : rounds) times.push_back(round[k]);
        fmt::print(" {:>{}}", trials_[k].call ? fmt::format("{:.3f}", median(times)) : "-",
                   column_width(contestants[k]));
      }
      fmt::print("\n");
    }
  }

 private:
  tutti_call_kind kind_;
  size_t bytes_;
  Field field_;
  std::vector<Trial> trials_;
  std::map<Distance, std::vector<Round>> rounds_;
};

// A round counts only if the distance was the same before and after it.
void race_by_distance(std::vector<Cell>& cells, size_t rounds, double patience, tutti_comm* world) {
  DistanceProbe probe(world);
  const auto lacks_rounds = [&](Cell& cell) {
    return std::min(cell.rounds(Distance::near).size(), cell.rounds(Distance::far).size()) < rounds;
  };
  for (double waited = 0; waited <= patience && std::ranges::any_of(cells, lacks_rounds);) {
    const double start = now_us();
    bool counted = false;
    Distance distance = probe.measure();
    for (Cell& cell : cells) {
      while (distance != Distance::any && cell.rounds(distance).size() < rounds) {
        const Cell::Round round = cell.run_round();
        const Distance before = std::exchange(distance, probe.measure());
        if (distance != before) break;
        cell.rounds(distance).push_back(round);
        counted = true;
      }
    }
    if (counted) continue;
    // A hypervisor places a virtual core afresh when it has been idle.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    waited += slowest(now_us() - start) / 1e6;
  }
}

void run(const RaceOptions& options) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  tutti_comm* world = nullptr;
  check(tutti_comm_init(&world));
  const std::shared_ptr<tutti_comm> owner(world, tutti_comm_destroy);
  if (tutti_comm_rank(world) != rank || tutti_comm_size(world) != ranks)
    throw std::runtime_error("Tutti and MPI see different jobs; use this MPI's own mpirun");

  std::vector<Contestant> contestants;
  for (const std::string& name : options.contestants) contestants.push_back(enter(name, world));
  std::vector<Cell> cells;
  for (const tutti_call_kind kind : options.collectives)
    for (const size_t bytes : kind == TUTTI_BARRIER ? std::vector<size_t>{0} : options.sizes)
      cells.emplace_back(contestants, kind, bytes, rank, ranks);

  if (options.patience) {
    race_by_distance(cells, options.rounds, *options.patience, world);
  } else {
    for (Cell& cell : cells)
      for (int round = 0; round < options.rounds; ++round)
        cell.rounds(Distance::any).push_back(cell.run_round());
  }

  if (rank != 0) return;
  fmt::print("{:<18}{:>10} distance rounds", "collective", "bytes");
  for (const Contestant& contestant : contestants)
    fmt::print(" {:>{}}", contestant.name, column_width(contestant));
  fmt::print("\n");
  for (const Cell& cell : cells) cell.print(contestants);
  std::fflush(stdout);
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  const auto options = tutti::bench::parse_race_options(argc, argv);
  MPI_Init(&argc, &argv);
  try {
    tutti::bench::run(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "race: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
