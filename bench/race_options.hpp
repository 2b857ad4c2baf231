#pragma once

#include <tutti/tutti.h>

#include <string>
#include <vector>

#include "method.hpp"

namespace tutti::bench {

struct RaceOptions {
  std::vector<tutti_call_kind> collectives;
  std::vector<size_t> sizes = kSizes;
  std::vector<std::string> contestants = {"mpi", "tutti", "tutti-shared"};
  int rounds = kRounds;
};

/// Ends the process after --help or a bad flag.
RaceOptions parse_race_options(int argc, char** argv);

}  // namespace tutti::bench
