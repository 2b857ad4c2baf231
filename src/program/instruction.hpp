// The instruction set. Every operand is a 64-bit register; a constant is a register that starts
// with its value and is never written.
#pragma once

#include <cstdint>

namespace tutti::program {

using Register = uint32_t;

/// The registers that a launch fills in.
enum Argument : Register {
  kBytes,      ///< of one rank's block; of the longest, if they are uneven
  kRoot,       ///< 0 if the collective has none
  kSlotBytes,  ///< how much to stage at a time, as the selection table advises
  kArgumentCount,
};

/// Each rank has one memory of each kind.
enum class Space : uint8_t {
  input,   ///< the caller's buffer; a peer's is within reach only if the program maps buffers
  output,  ///< likewise
  packet,  ///< the bytes that follow the header, starting in its cache line
  stage,   ///< staging memory, this call's alone
};
inline constexpr unsigned kSpaceCount = 4;

/// An uneven call's arrays, in bytes and by rank.
enum class Table : uint8_t {
  send_bytes,
  send_offset,
  recv_bytes,
  recv_offset,
  peer_send_offset,  ///< where that rank keeps its block for us; known after agreement
};
inline constexpr unsigned kTableCount = 5;

struct Operand {
  Space space;
  Register rank;
  Register offset;
};

enum class Opcode : uint8_t {
  // a = b op c: unsigned, wrapping. Division by zero gives 0, as does a shift by 64 or more.
  add,
  subtract,
  multiply,
  divide,
  remainder,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  min,
  max,
  lookup,  ///< a = entry b of the table `selector`
  // Go to instruction a, if b compares so with c.
  branch_equal,
  branch_not_equal,
  branch_less,
  branch_less_equal,
  jump,    ///< go to instruction a
  copy,    ///< c bytes to operand a from operand a + 1
  reduce,  ///< c bytes to `outputs` operands, starting at a, from the b operands after them
  // Each of the rest first posts this rank's header, and all but `signal` then await agreement.
  signal,    ///< add one to this rank's counter `selector`, after all earlier accesses
  wait,      ///< until rank b's counter `selector` has reached c
  wait_all,  ///< until every other rank's has
  agree,
  halt,
};

struct Instruction {
  Opcode opcode;
  uint8_t selector;
  uint16_t outputs;
  uint32_t a;
  uint32_t b;
  uint32_t c;
};

constexpr uint64_t calculate(Opcode opcode, uint64_t b, uint64_t c) {
  switch (opcode) {
    case Opcode::add:
      return b + c;
    case Opcode::subtract:
      return b - c;
    case Opcode::multiply:
      return b * c;
    case Opcode::divide:
      return c == 0 ? 0 : b / c;
    case Opcode::remainder:
      return c == 0 ? 0 : b % c;
    case Opcode::bit_and:
      return b & c;
    case Opcode::bit_or:
      return b | c;
    case Opcode::bit_xor:
      return b ^ c;
    case Opcode::shift_left:
      return c < 64 ? b << c : 0;
    case Opcode::shift_right:
      return c < 64 ? b >> c : 0;
    case Opcode::min:
      return b < c ? b : c;
    default:
      return b < c ? c : b;
  }
}

}  // namespace tutti::program
