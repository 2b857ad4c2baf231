// Tutti and MPI in turn, in the same processes. Prints a row per collective and size.
#include <fmt/format.h>
#include <mpi.h>

#include <cstdio>

#include "cli/bench/check.hpp"
#include "contestant.hpp"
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

std::string race_row(const std::vector<Contestant>& contestants, tutti_call_kind kind, size_t bytes,
                     int rank, int ranks, int rounds) {
  std::vector<Trial> trials;
  std::vector<bool> entered;
  for (const Contestant& contestant : contestants) {
    const Workload workload(kind, bytes / tutti_dtype_size(contestant.dtype), rank, ranks);
    Trial trial = make_trial(contestant, workload);
    entered.push_back(trial.call != nullptr);
    if (entered.back()) trials.push_back(std::move(trial));
  }
  const std::vector<double> times = race(trials, bytes, {ranks, slowest}, rounds);

  std::string row = fmt::format("{:<18}{:>10}", pattern_name(kind), bytes);
  for (size_t k = 0, timed = 0; k < contestants.size(); ++k)
    row += fmt::format(" {:>{}}", entered[k] ? fmt::format("{:.3f}", times[timed++]) : "-",
                       column_width(contestants[k]));
  return row;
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

  const auto print = [rank](const std::string& line) {
    if (rank == 0) std::puts(line.c_str());
    std::fflush(stdout);
  };
  std::vector<Contestant> contestants;
  std::string header = fmt::format("{:<18}{:>10}", "collective", "bytes");
  for (const std::string& name : options.contestants) {
    contestants.push_back(enter(name, world));
    header += fmt::format(" {:>{}}", name, column_width(contestants.back()));
  }
  print(header);
  for (const tutti_call_kind kind : options.collectives)
    for (const size_t bytes : kind == TUTTI_BARRIER ? std::vector<size_t>{0} : options.sizes)
      print(race_row(contestants, kind, bytes, rank, ranks, options.rounds));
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
