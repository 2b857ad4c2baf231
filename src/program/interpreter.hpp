// What the instructions mean. Control flow is written here once; a machine supplies memory and
// signals. Nothing here allocates or blocks, so it suits a device or a checker as well as a CPU.
#pragma once

#include "program/instruction.hpp"

#ifdef __CUDACC__
#define TUTTI_INTERPRETER __device__ __forceinline__
#else
#define TUTTI_INTERPRETER [[gnu::always_inline]] inline
#endif

namespace tutti::program {

/// A thread of a program. One that cannot advance is no more than this.
struct Lane {
  const Instruction* code;
  const Operand* operands;
  uint64_t* registers;
  uint32_t pc;
};

enum class Stop : uint8_t {
  finished,  ///< by `halt`, or by `end_lane`
  blocked,   ///< the instruction at pc must be tried again
  paused,    ///< the machine asked for a break between two rounds of a loop
};

/// Whether a counter that shows `signals` has reached `count`. The signed difference stays right
/// when it wraps.
constexpr bool has_reached(uint64_t signals, uint64_t count) {
  return static_cast<int32_t>(signals - count) >= 0;
}

/// A counter that no header resets carries the low half of its call's number above its signals.
constexpr uint64_t stamped(uint64_t call, uint32_t signals) { return call << 32 | signals; }
constexpr bool is_stamped(uint64_t word, uint64_t call) {
  return word >> 32 == static_cast<uint32_t>(call);
}
constexpr bool has_reached(uint64_t word, uint64_t call, uint64_t count) {
  return has_reached(is_stamped(word, call) ? word : 0, count);
}

/// Runs `lane` as far as it goes. Those of the machine's methods that return a bool block with
/// false. Lanes start after agreement. They share the program's registers, and the machine decides
/// which runs when.
template <class Machine>
TUTTI_INTERPRETER Stop interpret(Lane& lane, Machine& machine) {
  uint64_t* const r = lane.registers;
  const Instruction* const code = lane.code;
  const Instruction* next = code + lane.pc;
  const auto stop = [&](Stop why, const Instruction* at) {
    lane.pc = static_cast<uint32_t>(at - code);
    return why;
  };
  for (;;) {
    const Instruction& i = *next++;
    if (!machine.enter(i)) return stop(Stop::blocked, &i);
    switch (i.opcode) {
      // The common ones have their own cases, to spare them a second dispatch.
      case Opcode::add:
        r[i.a] = calculate(Opcode::add, r[i.b], r[i.c]);
        break;
      case Opcode::subtract:
        r[i.a] = calculate(Opcode::subtract, r[i.b], r[i.c]);
        break;
      case Opcode::min:
        r[i.a] = calculate(Opcode::min, r[i.b], r[i.c]);
        break;
      default:
        r[i.a] = calculate(i.opcode, r[i.b], r[i.c]);
        break;
      case Opcode::lookup:
        r[i.a] = machine.lookup(static_cast<Table>(i.selector), r[i.b]);
        break;
      case Opcode::branch_equal:
        if (r[i.b] == r[i.c]) next = code + i.a;
        break;
      case Opcode::branch_not_equal:
        if (r[i.b] != r[i.c]) next = code + i.a;
        break;
      case Opcode::branch_less:
        if (r[i.b] < r[i.c]) next = code + i.a;
        break;
      case Opcode::branch_less_equal:
        if (r[i.b] <= r[i.c]) next = code + i.a;
        break;
      case Opcode::jump:
        // Branches only go forward, so every loop passes through here.
        next = code + i.a;
        if (next <= &i && machine.wants_pause()) return stop(Stop::paused, next);
        break;
      case Opcode::fork:
        machine.fork(static_cast<uint32_t>(next - code));
        next = code + i.a;
        break;
      case Opcode::end_lane:
        return stop(Stop::finished, &i);
      case Opcode::fault:
        machine.fault(i);
        break;
      case Opcode::copy:
        if (r[i.c] != 0) machine.copy(i, lane.operands + i.a, r);
        break;
      case Opcode::reduce:
        if (r[i.c] != 0) machine.reduce(i, lane.operands + i.a, r);
        break;
      case Opcode::accumulate:
        if (r[i.c] != 0 && !machine.accumulate(i, lane.operands + i.a, r)) {
          return stop(Stop::blocked, &i);
        }
        break;
      case Opcode::widen:
        if (r[i.c] != 0) machine.widen(i, lane.operands + i.a, r);
        break;
      case Opcode::load:
        r[i.c] = machine.load(i, lane.operands[i.a], r);
        break;
      case Opcode::store:
        machine.store(i, lane.operands[i.a], r);
        break;
      case Opcode::set_bits:
        machine.set_bits(i, lane.operands[i.a], r);
        break;
      case Opcode::wait_bits:
        if (!machine.agree() || !machine.wait_bits(i, lane.operands[i.a], r)) {
          return stop(Stop::blocked, &i);
        }
        break;
      case Opcode::join:
        if (!machine.agree() || !machine.join()) return stop(Stop::blocked, &i);
        break;
      case Opcode::send:
      case Opcode::receive:
        if (!machine.agree()) return stop(Stop::blocked, &i);
        machine.transfer(i, lane.operands[i.a], r);
        break;
      case Opcode::flush:
        if (!machine.agree() || !machine.flush(r[i.c])) return stop(Stop::blocked, &i);
        break;
      case Opcode::signal:
        machine.signal(i.selector);
        break;
      case Opcode::wait:
        if (!machine.agree() || !machine.wait(r[i.b], i.selector, r[i.c])) {
          return stop(Stop::blocked, &i);
        }
        break;
      case Opcode::wait_all:
        if (!machine.agree() || !machine.wait_all(i.selector, r[i.c])) {
          return stop(Stop::blocked, &i);
        }
        break;
      case Opcode::agree:
        if (!machine.agree()) return stop(Stop::blocked, &i);
        break;
      case Opcode::halt:
        return stop(machine.agree() && machine.drain() ? Stop::finished : Stop::blocked, &i);
    }
  }
}

}  // namespace tutti::program
