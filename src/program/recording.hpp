#pragma once

#include <map>
#include <string_view>

#include "program/program.hpp"

namespace tutti::program {

/// One rank's part while it is written: registers, instructions and the folding of constants.
class Recording {
 public:
  Recording(const Spec& spec, int rank);
  Recording(const Recording&) = delete;
  ~Recording();

  /// A value may outlive the recording that it points to. This refuses one that has.
  static void check_alive(const Recording* recording);

  const Spec& spec() const { return spec_; }
  int rank() const { return rank_; }
  Part& part() { return part_; }

  static Value calculate(Opcode opcode, Value left, Value right);

  Value value_in(Register index);
  Register new_register();
  Register register_of(Value value);
  uint32_t text_index(std::string_view text);

  /// Later instructions come from here, until the next time.
  void at(const Site& site);
  uint32_t next() const { return static_cast<uint32_t>(part_.code.size()); }
  uint32_t emit(const Instruction& instruction);
  void move(Register to, Value from);
  uint32_t add_operands(const std::vector<Place>& places);
  /// A forward branch, taken if the condition's truth is `when`. Aim it with land().
  uint32_t branch(const Condition& condition, bool when);
  void land(uint32_t branch) { part_.code[branch].a = block_start_ = next(); }
  /// The last place where a branch landed.
  uint32_t block_start() const { return block_start_; }

  Part finish();

 private:
  const Spec& spec_;
  int rank_;
  // Its values carry this above their register. Its address would not tell them from those of the
  // rank before, whose recording lay in the same place.
  uint32_t serial_;
  Part part_;
  Source source_{};
  uint32_t block_start_ = 0;
  std::map<uint64_t, Register> constants_;
  std::map<std::string, uint32_t, std::less<>> texts_;
};

}  // namespace tutti::program
