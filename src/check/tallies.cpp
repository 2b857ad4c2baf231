#include "check/tallies.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "base/error.hpp"

namespace tutti::check {
namespace {

using program::Instruction;
using program::Opcode;
using program::Part;
using program::Register;
using program::Space;

class Constants {
 public:
  explicit Constants(const Part& part) : values_(part.constants.begin(), part.constants.end()) {}

  std::optional<uint64_t> operator[](Register index) const {
    const auto found = values_.find(index);
    return found != values_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  std::map<Register, uint64_t> values_;
};

bool is_board_signal(const Part& part, const Instruction& i) {
  return (i.opcode == Opcode::set_bits || i.opcode == Opcode::wait_bits) &&
         part.operands[i.a].space == Space::board;
}

bool has_target(const Instruction& i) {
  return i.opcode >= Opcode::branch_equal && i.opcode <= Opcode::fork;
}

class Tallying {
 public:
  Tallying(const Part& part, int rank, int ranks)
      : old_(part), constants_(part), rank_(rank), ranks_(ranks), part_(part) {
    part_.code.clear();
    part_.sources.clear();
  }

  Part run(Tally* tallies) {
    std::vector<uint32_t> moved;
    for (uint32_t pc = 0; pc < old_.code.size(); ++pc) {
      const Instruction& i = old_.code[pc];
      source_ = old_.sources[pc];
      moved.push_back(static_cast<uint32_t>(part_.code.size()));
      emit(i.opcode == Opcode::halt
               ? Instruction{.opcode = Opcode::jump, .a = static_cast<uint32_t>(old_.code.size())}
               : i);
      if (i.opcode == Opcode::fork) lane_ = pc + 1;
      if (i.opcode == Opcode::join) lane_ = 0;
      if (is_board_signal(old_, i)) count(i);
    }
    moved.push_back(static_cast<uint32_t>(part_.code.size()));
    for (Instruction& i : part_.code) {
      if (has_target(i)) i.a = moved[i.a] + static_cast<uint32_t>(counters_.size());
    }

    const Register sum = part_.register_count++;
    std::vector<Instruction> clearing;
    for (const auto& [key, counter] : counters_) {
      clearing.push_back({.opcode = Opcode::add, .a = counter, .b = constant(0), .c = constant(0)});
      const auto word = static_cast<uint32_t>(part_.operands.size());
      part_.operands.push_back({Space::memory, program::Precision::element, constant(rank_),
                                constant(reinterpret_cast<uintptr_t>(tallies + key.first))});
      emit({.opcode = Opcode::load, .a = word, .c = sum});
      emit({.opcode = Opcode::add, .a = sum, .b = sum, .c = counter});
      emit({.opcode = Opcode::store, .a = word, .c = sum});
    }
    emit({Opcode::halt});
    part_.code.insert(part_.code.begin(), clearing.begin(), clearing.end());
    part_.sources.insert(part_.sources.begin(), clearing.size(), old_.sources.front());
    return std::move(part_);
  }

 private:
  void emit(const Instruction& i) {
    part_.code.push_back(i);
    part_.sources.push_back(source_);
  }

  Register constant(uint64_t value) {
    const auto [known, is_new] = made_.try_emplace(value, part_.register_count);
    if (is_new) part_.constants.emplace_back(part_.register_count++, value);
    return known->second;
  }

  // The step is linear in the mask, so bits may be set together and taken apart.
  void count(const Instruction& i) {
    constexpr uint64_t kScatter = uint64_t{0x9e3779b1} << 32;
    const program::Operand& word = old_.operands[i.a];
    const bool waits = i.opcode == Opcode::wait_bits;
    const std::optional<uint64_t> peer = constants_[waits ? i.b : word.rank];
    const std::optional<uint64_t> mask = constants_[i.c];
    if (!peer || !mask || *peer >= static_cast<uint64_t>(ranks_)) {
      fail_argument("{}: a checked kernel's bits need a constant mask, rank and sender.",
                    part_.texts[source_.file] + ':' + std::to_string(source_.line));
    }
    const auto tally = (waits ? tally_of_taken : tally_of_sent)(static_cast<int>(*peer));
    // Lanes that shared a counter would race.
    const auto [entry, is_new] = counters_.try_emplace({tally, lane_}, part_.register_count);
    if (is_new) ++part_.register_count;
    const Register counter = entry->second;
    uint64_t step = (*mask << 32) + std::popcount(*mask);
    if (const std::optional<uint64_t> offset = constants_[word.offset]) {
      step += *offset * *mask * kScatter;
    } else {
      const Register part = part_.register_count++;
      emit({Opcode::multiply, 0, 0, 0, part, word.offset, constant(*mask * kScatter)});
      emit({.opcode = Opcode::add, .a = counter, .b = counter, .c = part});
    }
    emit({.opcode = Opcode::add, .a = counter, .b = counter, .c = constant(step)});
  }

  const Part& old_;
  Constants constants_;
  int rank_;
  int ranks_;
  Part part_;
  program::Source source_{};
  uint32_t lane_ = 0;
  std::map<uint64_t, Register> made_;
  std::map<std::pair<size_t, uint32_t>, Register> counters_;  // by tally and lane
};

// It goes back from each branch and length through the arithmetic, in any order of instructions.
std::vector<bool> find_steering(const Part& part) {
  std::multimap<Register, Register> inputs;
  std::vector<Register> open;
  for (const Instruction& i : part.code) {
    if (i.opcode <= Opcode::max) inputs.insert({{i.a, i.b}, {i.a, i.c}});
    if (has_target(i) && i.opcode < Opcode::jump) open.insert(open.end(), {i.b, i.c});
    if (program::is_transfer(i.opcode)) open.push_back(i.c);
  }
  std::vector<bool> steers(part.register_count);
  while (!open.empty()) {
    const Register index = open.back();
    open.pop_back();
    if (steers[index]) continue;
    steers[index] = true;
    for (auto [input, end] = inputs.equal_range(index); input != end; ++input) {
      open.push_back(input->second);
    }
  }
  return steers;
}

}  // namespace

std::shared_ptr<const program::Program> with_tallies(const program::Program& kernel, int rank,
                                                     Tally* tallies) {
  std::vector<Part> parts = kernel.parts();
  parts[rank] = Tallying(kernel.parts()[rank], rank, kernel.spec().ranks).run(tallies);
  return std::make_shared<program::Program>(kernel.spec(), std::move(parts));
}

Outline::Outline(const program::Program& kernel, int rank) {
  const Part& part = kernel.parts()[rank];
  const Constants constants(part);
  for (const Instruction& i : part.code) {
    if (i.opcode != Opcode::load && !is_board_signal(part, i)) continue;
    const program::Operand& word = part.operands[i.a];
    const std::optional<uint64_t> offset = constants[word.offset];
    if (i.opcode != Opcode::load) {
      const bool waits = i.opcode == Opcode::wait_bits;
      signals.push_back({waits, constants[word.rank], offset, constants[i.c]});
      signals_itself |= constants[waits ? i.b : word.rank] == static_cast<uint64_t>(rank);
    } else if (word.space == Space::memory) {
      loads_memory = true;
    } else if (word.space == Space::board && offset &&
               *offset <= program::kBoardBytes - sizeof(uint64_t)) {
      board_words.push_back(*offset);
    }
  }
  std::ranges::sort(board_words);
  board_words.erase(std::unique(board_words.begin(), board_words.end()), board_words.end());
  const std::vector<bool> steering = find_steering(part);
  const auto first = steering.begin() + program::kFirstKernelArgument;
  steers.assign(first, first + kernel.spec().arguments);
}

bool Outline::has_signal(bool waits, int rank, uint64_t offset, uint64_t mask) const {
  return std::ranges::any_of(signals, [&](const Signal& signal) {
    return signal.waits == waits && signal.rank.value_or(rank) == static_cast<uint64_t>(rank) &&
           signal.offset.value_or(offset) == offset && (signal.mask.value_or(mask) & mask) != 0;
  });
}

}  // namespace tutti::check
