// The instruction set. Every operand is a 64-bit register; a constant is a register that starts
// with its value and is never written.
#pragma once

#include <tutti/program.hpp>

#include "base/types.hpp"

namespace tutti::program {

using Register = uint32_t;

/// The registers that a collective's launch fills in. A kernel's arguments follow them.
enum Argument : Register {
  kBytes,
  kRoot,
  kSlotBytes,
  kFirstKernelArgument,
};

inline constexpr unsigned kSpaceCount = 8;
inline constexpr unsigned kTableCount = 5;  ///< of an uneven call; Table::moves follows them
inline constexpr unsigned kPrecisionCount = 3;
/// The most outputs of a reduction, and the most inputs.
inline constexpr unsigned kMostOperands = 255;
inline constexpr uint64_t kNoRank = ~uint64_t{0};

struct Operand {
  Space space;
  Precision precision;  ///< `element`, except in a reduction with kCombines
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
  lookup,  ///< a = entry b of the table `selector`; with kGrowth, the growth of a Precision
  // Go to instruction a, if b compares so with c.
  branch_equal,
  branch_not_equal,
  branch_less,
  branch_less_equal,
  jump,      ///< go to instruction a; only this goes backwards
  fork,      ///< start a lane at the next instruction, and go to instruction a
  end_lane,  ///< every other instruction of a lane stays within it
  fault,     ///< report message a; with kFatal, not only in a check

  // Data. Operands lie in a row from index a, destinations first.
  copy,        ///< c bytes
  reduce,      ///< c bytes, to `outputs` operands from b operands
  accumulate,  ///< c bytes; atomic towards other accumulations
  widen,       ///< c elements; with kConverts, times the weight in register b
  load,        ///< register c gets the word
  store,       ///< the word gets register c
  set_bits,    ///< those of register c, after all earlier accesses

  // In a collective, each of the rest first posts this rank's header, and all but `signal` then
  // await agreement.
  signal,     ///< add one to this rank's counter `selector`, after all earlier accesses
  wait,       ///< until rank b's counter `selector` has reached c
  wait_all,   ///< until every other rank's has
  wait_bits,  ///< until those of register c are set, by rank b or kNoRank; then clear them
  join,       ///< until all other lanes have ended
  send,       ///< start sending c bytes of operand a to rank b
  receive,    ///< start receiving c bytes from rank b into operand a
  flush,      ///< end a batch of transfers; until all but the c latest batches have finished
  agree,
  halt,
};

constexpr bool is_transfer(Opcode opcode) {
  return opcode >= Opcode::copy && opcode <= Opcode::widen;
}

// Bits of `selector`.
inline constexpr uint8_t kTyped = 1;  ///< reduce, accumulate: `types` overrides the call's
/// reduce: it is a Builder::combine, whose operands have precisions.
inline constexpr uint8_t kCombines = 2;
inline constexpr uint8_t kByTree = 4;    ///< reduce, with kCombines
inline constexpr uint8_t kGrowth = 8;    ///< lookup: the other bits are a Precision
inline constexpr uint8_t kConverts = 1;  ///< widen: it is a Builder::convert
inline constexpr uint8_t kAdds = 2;      ///< widen, with kConverts
inline constexpr uint8_t kFatal = 1;     ///< fault
inline constexpr uint8_t kExternal = 1;  ///< set_bits, wait_bits: see Bits::external
/// set_bits: it is the completion of the instruction before it, which is thereby asynchronous. It
/// is ordered after that one, and nothing else is.
inline constexpr uint8_t kCompletes = 2;

struct Instruction {
  Opcode opcode;
  uint8_t selector;
  uint8_t outputs;  ///< of a reduce; for widen, the old dtype
  uint8_t types;    ///< see types_of(); for widen, the new dtype
  uint32_t a;
  uint32_t b;
  uint32_t c;

  static constexpr unsigned kOps = kOpNames.size();
  static_assert(kDtypes.size() * kOps <= UINT8_MAX, "a dtype and an op no longer fit one byte");

  static constexpr uint8_t types_of(tutti_dtype dtype, tutti_op op = {}) {
    return static_cast<uint8_t>(dtype * kOps + op);
  }
  constexpr tutti_dtype dtype() const { return static_cast<tutti_dtype>(types / kOps); }
  constexpr tutti_op op() const { return static_cast<tutti_op>(types % kOps); }
  constexpr tutti_dtype narrow_dtype() const { return static_cast<tutti_dtype>(outputs); }
};

/// What a lookup with kGrowth asks about.
constexpr std::optional<Precision> precision_in(uint8_t selector) {
  if ((selector & kGrowth) == 0) return {};
  return static_cast<Precision>(selector & ~kGrowth);
}

/// Whether it is one of the instructions for partial results.
constexpr bool has_precision(const Instruction& i) {
  return (i.opcode == Opcode::reduce && (i.selector & kCombines) != 0) ||
         (i.opcode == Opcode::lookup && (i.selector & kGrowth) != 0);
}

constexpr bool is_conversion(const Instruction& i) {
  return i.opcode == Opcode::widen && (i.selector & kConverts) != 0;
}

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
