#pragma once

#include <tutti/tutti.h>

#include <optional>
#include <string>
#include <vector>

#include "method.hpp"

namespace tutti::bench {

struct RaceOptions {
  std::vector<tutti_call_kind> collectives;
  std::vector<size_t> sizes = {8, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20};
  std::vector<std::string> contestants = {"mpi", "tutti", "tutti-shared"};
  int rounds = kRounds;
  std::optional<double> patience;  ///< set if rounds are told apart by distance
};

/// Ends the process after --help or a bad flag.
RaceOptions parse_race_options(int argc, char** argv);

}  // namespace tutti::bench
