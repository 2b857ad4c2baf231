#include "program/recording.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/fork.hpp"

namespace tutti::program {
namespace {

constexpr unsigned kSerialShift = 32;
std::atomic<uint32_t> recordings_made{0};

struct LiveRecordings {
  std::mutex mutex;
  std::vector<const Recording*> all;
};

[[noreturn]] void fail_foreign_value() {
  fail_argument("a value belongs to another rank or program. Compute it anew for each rank.");
}

}  // namespace

Recording::Recording(const Spec& spec, int rank)
    : spec_(spec), rank_(rank), serial_(++recordings_made) {
  part_.register_count = kFirstKernelArgument + spec.arguments;
  at({"start", 0});
  auto& live = per_process<LiveRecordings>();
  const std::lock_guard lock(live.mutex);
  live.all.push_back(this);
}

Recording::~Recording() {
  auto& live = per_process<LiveRecordings>();
  const std::lock_guard lock(live.mutex);
  std::erase(live.all, this);
}

void Recording::check_alive(const Recording* recording) {
  auto& live = per_process<LiveRecordings>();
  const std::lock_guard lock(live.mutex);
  if (std::ranges::count(live.all, recording) == 0) fail_foreign_value();
}

Value Recording::calculate(Opcode opcode, Value left, Value right) {
  Recording* recording = left.recording_ != nullptr ? left.recording_ : right.recording_;
  if (recording == nullptr) return program::calculate(opcode, left.payload_, right.payload_);

  // Algorithms are written for the general case; these keep the small case from paying for it.
  const auto is = [](Value value, uint64_t constant) {
    return value.recording_ == nullptr && value.payload_ == constant;
  };
  if (opcode == Opcode::add && is(left, 0)) return right;
  if ((opcode == Opcode::add || opcode == Opcode::subtract) && is(right, 0)) return left;
  if ((opcode == Opcode::multiply || opcode == Opcode::min) && (is(left, 0) || is(right, 0)))
    return 0;
  if (opcode == Opcode::multiply && is(left, 1)) return right;
  if ((opcode == Opcode::multiply || opcode == Opcode::divide) && is(right, 1)) return left;
  if (right.recording_ == nullptr && std::has_single_bit(right.payload_)) {
    if (opcode == Opcode::divide) return left >> std::countr_zero(right.payload_);
    if (opcode == Opcode::remainder) return left & (right.payload_ - 1);
  }

  check_alive(recording);
  const Register result = recording->new_register();
  recording->emit({.opcode = opcode,
                   .a = result,
                   .b = recording->register_of(left),
                   .c = recording->register_of(right)});
  return recording->value_in(result);
}

Value Recording::value_in(Register index) {
  Value value(this, index);
  value.payload_ |= uint64_t{serial_} << kSerialShift;
  return value;
}

Register Recording::new_register() {
  if (part_.register_count == kMostRegisters) {
    fail_argument("the program needs over {} registers. Use a loop.", kMostRegisters);
  }
  return part_.register_count++;
}

Register Recording::register_of(Value value) {
  if (value.recording_ != nullptr) {
    if (value.payload_ >> kSerialShift == serial_) return static_cast<Register>(value.payload_);
    fail_foreign_value();
  }
  const auto [constant, is_new] = constants_.try_emplace(value.payload_);
  if (is_new) {
    constant->second = new_register();
    part_.constants.emplace_back(constant->second, value.payload_);
  }
  return constant->second;
}

uint32_t Recording::text_index(std::string_view text) {
  if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
  part_.texts.emplace_back(text);
  return texts_[std::string(text)] = static_cast<uint32_t>(part_.texts.size() - 1);
}

void Recording::at(const Site& site) {
  // The name alone, so that a saved program does not depend on where it was built.
  const std::string_view path = site.file != nullptr ? site.file : "";
  source_ = {text_index(path.substr(path.rfind('/') + 1)), static_cast<uint32_t>(site.line)};
}

uint32_t Recording::emit(const Instruction& instruction) {
  if (next() == kMostInstructions) {
    fail_argument("the program has over {} instructions. Use a loop.", kMostInstructions);
  }
  part_.code.push_back(instruction);
  part_.sources.push_back(source_);
  return next() - 1;
}

void Recording::move(Register to, Value from) {
  emit({.opcode = Opcode::add, .a = to, .b = register_of(from), .c = register_of(0)});
}

uint32_t Recording::add_operands(const std::vector<Place>& places) {
  const auto first = static_cast<uint32_t>(part_.operands.size());
  for (const Place& place : places) {
    part_.operands.push_back(
        {place.space, Precision::element, register_of(place.rank), register_of(place.offset)});
  }
  return first;
}

uint32_t Recording::branch(const Condition& condition, bool when) {
  constexpr std::array kIfTrue = {Opcode::branch_equal, Opcode::branch_not_equal,
                                  Opcode::branch_less, Opcode::branch_less_equal};
  // With the operands swapped.
  constexpr std::array kIfFalse = {Opcode::branch_not_equal, Opcode::branch_equal,
                                   Opcode::branch_less_equal, Opcode::branch_less};
  const Register left = register_of(condition.left);
  const Register right = register_of(condition.right);
  if (when) return emit({.opcode = kIfTrue.at(condition.relation), .b = left, .c = right});
  return emit({.opcode = kIfFalse.at(condition.relation), .b = right, .c = left});
}

Part Recording::finish() {
  emit({Opcode::halt});
  for (Instruction& instruction : part_.code) {
    if (instruction.opcode == Opcode::jump && part_.code[instruction.a].opcode == Opcode::halt) {
      instruction = {Opcode::halt};
    }
  }
  return std::move(part_);
}

Part record_part(const Spec& spec, int rank, const std::function<void(Builder&)>& write) {
  Recording recording(spec, rank);
  Builder builder(recording);
  write(builder);
  return recording.finish();
}

std::shared_ptr<const Program> record_program(const Spec& spec,
                                              const std::function<void(Builder&)>& write) {
  validate(spec);
  std::vector<Part> parts(spec.ranks);
  for (int rank = 0; rank < spec.ranks; ++rank) {
    if (spec.only_rank.value_or(rank) == rank) parts[rank] = record_part(spec, rank, write);
  }
  return std::make_shared<Program>(spec, std::move(parts));
}

}  // namespace tutti::program
