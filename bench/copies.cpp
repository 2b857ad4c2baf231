// Races a user's copy of the built-in all-reduce against it. Start it with `tutti run`.
//
//   copies FOLDER [BYTES...]
//
// FOLDER/ALGORITHM.tutti is what `tutti show all_reduce -a ALGORITHM` prints. The columns are the
// built-in's microseconds per call, and then other contestants' times over that: the copy when
// registered; the copy launched directly, by tutti_submit; the built-in by tutti_submit; and the
// built-in again, which shows the noise.
#include <fmt/format.h>

#include <cstdio>
#include <tutti/tutti.hpp>

#include "contestant.hpp"

namespace tutti::bench {
namespace {

struct Buffers {
  const char* name;
  Buffer in;
  Buffer out;
};

Buffer shared_buffer() {
  void* memory = nullptr;
  check(tutti_alloc(kMaxBytes, &memory));
  return {memory, tutti_free};
}

// With `program`, even a null one, it calls tutti_submit.
Contestant enter(const char* name, const Comm& comm, std::optional<const tutti_program*> program,
                 const Buffers& buffers, const Comm& world) {
  const auto line_up = [&world] {
    float one = 1;
    world.all_reduce(std::span(&one, 1), std::span(&one, 1));
  };
  const auto prepare = [handle = comm.get(), program](const Workload& w, void* in,
                                                      void* out) -> Call {
    if (!program) {
      return [=, count = w.count](int) {
        check(tutti_all_reduce(handle, in, out, count, TUTTI_FLOAT32, TUTTI_SUM, nullptr));
      };
    }
    const tutti_call call{.struct_size = sizeof call,
                          .kind = TUTTI_ALL_REDUCE,
                          .dtype = TUTTI_FLOAT32,
                          .op = TUTTI_SUM,
                          .in = in,
                          .out = out,
                          .count = w.count,
                          .program = *program};
    return [=](int) { check(tutti_submit(handle, &call, 1, nullptr)); };
  };
  return {name, TUTTI_FLOAT32, buffers.in, buffers.out, line_up, prepare};
}

// The built-in's time, and the others' ratios to it.
std::vector<double> race_once(const Comm& world, const std::string& folder, const Buffers& buffers,
                              size_t bytes) {
  const Workload workload(TUTTI_ALL_REDUCE, bytes / sizeof(float), world.rank(), world.size());
  const std::array comms = {world.split(0), world.split(0), world.split(0), world.split(0),
                            world.split(0)};
  comms[0].all_reduce({buffers.in.get(), workload.count, TUTTI_FLOAT32},
                      {buffers.out.get(), workload.count, TUTTI_FLOAT32});
  const std::string algorithm = comms[0].history().back().algorithm;
  const Program copy = Program::load((folder + "/" + algorithm + ".tutti").c_str());
  comms[1].register_program(copy);

  const std::array contestants = {enter("built-in", comms[0], std::nullopt, buffers, world),
                                  enter("registered", comms[1], std::nullopt, buffers, world),
                                  enter("direct", comms[2], copy.get(), buffers, world),
                                  enter("submitted", comms[3], nullptr, buffers, world),
                                  enter("again", comms[4], std::nullopt, buffers, world)};
  std::vector<Trial> trials;
  trials.reserve(contestants.size());
  for (const Contestant& contestant : contestants)
    trials.push_back(make_trial(contestant, workload));
  const auto slowest = [&](double time) {
    world.all_reduce(std::span(&time, 1), std::span(&time, 1), TUTTI_MAX);
    return time;
  };
  std::vector<double> times = race(trials, bytes, {world.size(), slowest});
  for (const int user : {1, 2}) {
    if (comms[user].history().back().algorithm != std::string("user")) {
      throw std::runtime_error(contestants[user].name + ": the copy did not run");
    }
  }
  for (size_t k = 1; k < times.size(); ++k) times[k] /= times[0];
  return times;
}

// Where a communicator's cache lines happen to lie changes its speed by more than the difference
// that is sought. So the race is repeated on new communicators, and the median taken.
std::string race_row(const Comm& world, const std::string& folder, const Buffers& buffers,
                     size_t bytes) {
  const int races = bytes <= 32 * kKiB ? 41 : bytes <= 2 * kMiB ? 9 : 3;
  std::array<std::vector<double>, 5> columns;
  for (int n = 0; n < races; ++n) {
    const std::vector<double> figures = race_once(world, folder, buffers, bytes);
    for (size_t k = 0; k < columns.size(); ++k) columns[k].push_back(figures[k]);
  }
  std::string row = fmt::format("{:<12}{:>10}", buffers.name, bytes);
  for (std::vector<double>& column : columns) {
    std::ranges::sort(column);
    row += fmt::format("{:>12.3f}", column[races / 2]);
  }
  return row;
}

void run(const std::string& folder, const std::vector<size_t>& sizes) {
  const Comm world;
  const auto print = [&](const std::string& line) {
    if (world.rank() == 0) std::puts(line.c_str());
    std::fflush(stdout);
  };
  print(fmt::format("{:<12}{:>10}{:>12}{:>12}{:>12}{:>12}{:>12}", "buffers", "bytes", "built-in",
                    "registered", "direct", "submitted", "again"));
  for (const Buffers& buffers : {Buffers{"ordinary", heap_buffer(), heap_buffer()},
                                 Buffers{"tutti_alloc", shared_buffer(), shared_buffer()}}) {
    for (const size_t bytes : sizes) print(race_row(world, folder, buffers, bytes));
  }
}

size_t parse_size(const std::string& text) {
  size_t digits = 0;
  const size_t number = std::stoull(text, &digits);
  const std::string unit = text.substr(digits);
  const size_t factor = unit.empty() ? 1 : unit == "K" ? kKiB : unit == "M" ? kMiB : 0;
  if (number == 0 || factor == 0 || number > kMaxBytes / factor) {
    throw std::runtime_error("a size is 1 to 64M, not " + text);
  }
  return number * factor;
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("give a FOLDER, and any sizes in bytes");
  std::vector<size_t> sizes;
  for (int n = 2; n < argc; ++n) sizes.push_back(tutti::bench::parse_size(argv[n]));
  tutti::bench::run(argv[1], sizes.empty() ? tutti::bench::kSizes : sizes);
} catch (const std::exception& error) {
  std::fprintf(stderr, "copies: %s\n", error.what());
  return 1;
}
