#pragma once

#include <algorithm>

#include "program/program.hpp"

namespace tutti {

/// One rank's part, made ready to run.
struct Executable {
  Executable() = default;
  Executable(std::string program_name, program::Part rank_part)
      : part(std::move(rank_part)),
        registers(part.fresh_registers()),
        uses_packet(std::ranges::count(part.operands, program::Space::packet,
                                       &program::Operand::space) != 0),
        name(std::move(program_name)) {}

  program::Part part;
  std::vector<uint64_t> registers;
  bool uses_packet = false;
  std::string name;
};

}  // namespace tutti
