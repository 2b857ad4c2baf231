#pragma once

#include <functional>
#include <map>
#include <vector>

#include "program/program.hpp"

namespace tutti::program {

class Builder;

/// A number: a constant, or one that is known only when the program runs. Arithmetic on the
/// latter records an instruction, at the place where the C++ expression is evaluated.
class Value {
 public:
  Value(uint64_t constant) : payload_(constant) {}  // NOLINT(google-explicit-constructor)

 private:
  friend class Builder;
  friend Value calculate(Opcode opcode, Value left, Value right);
  Value(Builder* builder, Register index) : builder_(builder), payload_(index) {}

  bool is(uint64_t constant) const { return builder_ == nullptr && payload_ == constant; }

  Builder* builder_ = nullptr;  // null for a constant
  uint64_t payload_;
};

Value calculate(Opcode opcode, Value left, Value right);
inline Value operator+(Value a, Value b) { return calculate(Opcode::add, a, b); }
inline Value operator-(Value a, Value b) { return calculate(Opcode::subtract, a, b); }
inline Value operator*(Value a, Value b) { return calculate(Opcode::multiply, a, b); }
inline Value operator/(Value a, Value b) { return calculate(Opcode::divide, a, b); }
inline Value operator%(Value a, Value b) { return calculate(Opcode::remainder, a, b); }
inline Value operator&(Value a, Value b) { return calculate(Opcode::bit_and, a, b); }
inline Value operator|(Value a, Value b) { return calculate(Opcode::bit_or, a, b); }
inline Value operator^(Value a, Value b) { return calculate(Opcode::bit_xor, a, b); }
inline Value operator<<(Value a, Value b) { return calculate(Opcode::shift_left, a, b); }
inline Value operator>>(Value a, Value b) { return calculate(Opcode::shift_right, a, b); }
inline Value min(Value a, Value b) { return calculate(Opcode::min, a, b); }
inline Value max(Value a, Value b) { return calculate(Opcode::max, a, b); }

/// Held as the branch that is taken when it is false.
struct Condition {
  Opcode skip;
  Value left;
  Value right;
};

inline Condition operator==(Value a, Value b) { return {Opcode::branch_not_equal, a, b}; }
inline Condition operator!=(Value a, Value b) { return {Opcode::branch_equal, a, b}; }
inline Condition operator<(Value a, Value b) { return {Opcode::branch_less_equal, b, a}; }
inline Condition operator<=(Value a, Value b) { return {Opcode::branch_less, b, a}; }
inline Condition operator>(Value a, Value b) { return b < a; }
inline Condition operator>=(Value a, Value b) { return b <= a; }

/// An address in one rank's memory.
struct Place {
  Space space;
  Value rank;
  Value offset = 0;

  Place operator+(Value bytes) const { return {space, rank, offset + bytes}; }
};

/// Records one rank's program. Plain C++ loops unroll; `when` and `repeat` run with the program.
class Builder {
 public:
  using Body = std::function<void()>;

  Builder(int rank, int size);
  Builder(const Builder&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// The other ranks, starting with the next, so that not all ranks turn to the same one first.
  std::vector<int> peers() const;

  Value bytes() { return {this, kBytes}; }
  Value root() { return {this, kRoot}; }
  Value slot_bytes() { return {this, kSlotBytes}; }
  Value lookup(Table table, Value rank);

  Place input() const { return input(rank_); }
  Place output() const { return output(rank_); }
  static Place input(Value rank) { return {Space::input, rank}; }
  static Place output(Value rank) { return {Space::output, rank}; }

  /// Does nothing if the two places are the same.
  void copy(const Place& to, const Place& from, Value bytes);
  /// Combines `from`, in order and with the call's type and operation, into each of `to`.
  void reduce(const std::vector<Place>& to, const std::vector<Place>& from, Value bytes);

  /// Tells all ranks, by adding one to a counter that is zero when each call starts.
  void signal(unsigned counter);
  /// Waits until `rank` has signalled `counter` `count` times in this call.
  void wait(Value rank, unsigned counter, Value count);
  void wait_all(unsigned counter, Value count);
  /// Waits until all ranks are known to have made the same call. Any wait does that too.
  void agree();

  void when(const Condition& condition, const Body& body, const Body& otherwise = {});
  void repeat(Value times, const std::function<void(Value index)>& body);
  /// Cuts `total` bytes into pieces of at most `chunk`.
  void for_chunks(Value total, Value chunk, const std::function<void(Value at, Value bytes)>& body);

  Program finish();

 private:
  friend Value calculate(Opcode opcode, Value left, Value right);

  Register new_register(uint64_t first_value = 0);
  Register register_of(Value value);
  uint32_t emit(const Instruction& instruction);
  uint32_t add_operands(const std::vector<Place>& places);
  /// Aims a forward branch at the next instruction.
  void land(uint32_t branch);
  void count_up(Value end, Value step, const std::function<void(Value)>& body);

  int rank_;
  int size_;
  Program program_;
  std::map<uint64_t, Register> constants_;
};

}  // namespace tutti::program
