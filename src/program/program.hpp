#pragma once

#include <vector>

#include "program/instruction.hpp"

namespace tutti::program {

/// One rank's part in a collective. It is recorded once, and launched with any size and root.
struct Program {
  std::vector<Instruction> code;  ///< ends with `halt`
  std::vector<Operand> operands;
  std::vector<uint64_t> registers;  ///< their first values
};

}  // namespace tutti::program
