#include "race_options.hpp"

#include <CLI/CLI.hpp>

#include "contestant.hpp"

namespace tutti::bench {

RaceOptions parse_race_options(int argc, char** argv) {
  auto patterns = patterns_by_name();
  patterns[pattern_name(kPingPong)] = kPingPong;
  std::vector<std::string> choices = {"all"};
  for (const auto& [name, kind] : patterns) choices.push_back(name);

  RaceOptions options;
  std::vector<std::string> collectives = {"all_reduce"};
  CLI::App app("Times Tutti and MPI in turn, in microseconds per call. Start it with mpirun.");
  app.option_defaults()->delimiter(',')->always_capture_default();
  app.add_option("-c,--collectives", collectives)->check(CLI::IsMember(choices));
  app.add_option("-s,--sizes", options.sizes, "Bytes in the larger buffer, such as 8,4K,2M")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(size_t{1}, kMaxBytes));
  app.add_option(
      "-w,--who", options.contestants,
      "Contestants: mpi, floor, floor-shared, ccu, ccu-heap, tutti[-shared][-bf16][:ALGORITHM]");
  app.add_option("-r,--rounds", options.rounds, "Interleaved rounds, whose median is shown")
      ->check(CLI::Range(1, 1000));
  app.add_option("-d,--by-distance", options.patience,
                 "Label each round of 2 ranks near or far, and wait so many seconds in all for the "
                 "cores to come to the other distance")
      ->check(CLI::NonNegativeNumber);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }

  for (const std::string& wanted : collectives)
    for (const auto& [name, kind] : patterns)
      if (wanted == name || wanted == "all") options.collectives.push_back(kind);
  return options;
}

}  // namespace tutti::bench
