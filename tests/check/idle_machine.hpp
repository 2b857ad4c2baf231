#pragma once

#include "program/interpreter.hpp"

namespace tutti::test {

/// A machine for interpret() that does nothing and never blocks. One that derives from it counts
/// what a single rank's part does, so a job of any size costs no more than the ranks that are
/// looked at.
struct IdleMachine {
  static bool enter(auto&&...) { return true; }
  static uint64_t lookup(auto&&...) { return 0; }
  static bool wants_pause() { return false; }
  static void fork(auto&&...) {}
  static void fault(auto&&...) {}
  static void copy(auto&&...) {}
  static void reduce(auto&&...) {}
  static bool accumulate(auto&&...) { return true; }
  static void widen(auto&&...) {}
  static uint64_t load(auto&&...) { return 0; }
  static void store(auto&&...) {}
  static void set_bits(auto&&...) {}
  static bool wait_bits(auto&&...) { return true; }
  static bool wait(auto&&...) { return true; }
  static bool wait_all(auto&&...) { return true; }
  static bool agree() { return true; }
  static bool join() { return true; }
  static void transfer(auto&&...) {}
  static bool flush(auto&&...) { return true; }
  static void signal(auto&&...) {}
  static bool drain() { return true; }
};

template <class Machine>
void run_alone(Machine& machine, const program::Part& part, uint64_t bytes, int root,
               uint64_t slot_bytes) {
  std::vector<uint64_t> registers = part.fresh_registers();
  registers[program::kBytes] = bytes;
  registers[program::kRoot] = root;
  registers[program::kSlotBytes] = slot_bytes;
  program::Lane lane{part.code.data(), part.operands.data(), registers.data(), 0};
  program::interpret(lane, machine);
}

}  // namespace tutti::test
