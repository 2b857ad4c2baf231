// Breaks one instruction of one rank of a built-in algorithm, in every way listed here. The checker
// must catch each mutant, unless the rule in Behaviour::covers() shows it to be harmless.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bitset>

#include "check/builtins.hpp"
#include "check/layout.hpp"
#include "check/trace.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using program::Instruction;
using program::Opcode;
using program::Part;
using program::Program;
using program::Register;

constexpr int kMutantRanks = 3;

// Puts any code in place of an instruction, by a jump to the end of the part and one back.
class Patch {
 public:
  explicit Patch(Part part) : part_(std::move(part)) {}

  Register constant(uint64_t value) {
    part_.constants.emplace_back(part_.register_count, value);
    return part_.register_count++;
  }

  // Changes `operand` of the instruction being built.
  Instruction alter(Register& operand, Opcode how, uint64_t by) {
    const Register amount = constant(by);
    const Register before = std::exchange(operand, part_.register_count++);
    return {.opcode = how, .a = operand, .b = before, .c = amount};
  }

  Patch& replace(uint32_t pc, std::vector<Instruction> code) {
    part_.code[pc] = {.opcode = Opcode::jump, .a = static_cast<uint32_t>(part_.code.size())};
    code.push_back({.opcode = Opcode::jump, .a = pc + 1});
    code.push_back({Opcode::halt});
    part_.code.insert(part_.code.end(), code.begin(), code.end());
    part_.sources.resize(part_.code.size(), program::Source(part_.sources[pc]));
    return *this;
  }

  Part& part() { return part_; }

 private:
  Part part_;
};

using Visit = std::function<void(const char* mutation, Patch& patch)>;

void mutate_order(const Part& part, uint32_t pc, const Visit& visit) {
  const Instruction original = part.code[pc];
  visit("drop", Patch(part).replace(pc, {}));

  // A signal goes ahead of the transfer before it, and a wait behind the one after it.
  const bool signals = original.opcode == Opcode::signal;
  for (uint32_t other = pc; other < part.code.size(); signals ? --other : ++other) {
    const Instruction& transfer = part.code[other];
    if (!program::is_transfer(transfer.opcode)) continue;
    visit("move",
          Patch(part).replace(pc, {}).replace(
              other, signals ? std::vector{original, transfer} : std::vector{transfer, original}));
    break;
  }
  if (original.opcode == Opcode::agree) return;

  Instruction changed = original;
  changed.selector = (original.selector + 1) % program::kCounters;
  visit("use another counter", Patch(part).replace(pc, {changed}));
  if (signals) return;
  for (const Opcode how : {Opcode::add, Opcode::subtract}) {
    Patch patch(part);
    changed = original;
    const Instruction recount = patch.alter(changed.c, how, 1);
    visit("miscount", patch.replace(pc, {recount, changed}));
  }
  for (int rank = 0; rank < kMutantRanks; ++rank) {
    Patch patch(part);
    changed = {.opcode = Opcode::wait,
               .selector = original.selector,
               .b = patch.constant(rank),
               .c = original.c};
    visit("wait for one rank", patch.replace(pc, {changed}));
  }
}

void mutate_transfer(const Part& part, uint32_t pc, const Visit& visit) {
  const Instruction original = part.code[pc];
  constexpr uint64_t kElement = 8;
  visit("drop", Patch(part).replace(pc, {}));
  for (const Opcode how : {Opcode::add, Opcode::subtract}) {
    Patch patch(part);
    Instruction changed = original;
    Register amount = original.c;  // a transfer of nothing stays one
    const Instruction limit = patch.alter(amount, Opcode::min, kElement);
    Instruction resize = patch.alter(changed.c, how, 0);
    resize.c = amount;
    visit("resize", patch.replace(pc, {limit, resize, changed}));
  }
  const uint32_t operands = original.opcode == Opcode::reduce ? original.outputs + original.b : 2;
  for (uint32_t index = original.a; index < original.a + operands; ++index) {
    for (const Opcode how : {Opcode::add, Opcode::subtract}) {
      Patch patch(part);
      const Instruction shift = patch.alter(patch.part().operands[index].offset, how, kElement);
      visit("shift an offset", patch.replace(pc, {shift, original}));
    }
    Patch zeroed(part);
    zeroed.part().operands[index].offset = zeroed.constant(0);
    visit("drop an offset", zeroed);

    Patch patch(part);
    Register& rank = patch.part().operands[index].rank;
    const Instruction next = patch.alter(rank, Opcode::add, 1);
    const Instruction wrap = patch.alter(rank, Opcode::remainder, kMutantRanks);
    visit("name another rank", patch.replace(pc, {next, wrap, original}));
  }
}

struct Step : check::Step {
  std::vector<check::Access> accesses;
};

// Which accesses a call makes, and which of them are ordered. It is worked out from the trace by
// transitive closure, and so shares neither clocks nor memories with the checker.
class Behaviour {
 public:
  Behaviour(const Program& program, const check::Scenario& scenario) {
    const check::Trace trace = check::trace(program, scenario, {.own_accesses = true});
    finished_ = trace.ending == check::Trace::finished;
    std::array<Steps, kMutantRanks> known;
    for (check::StepId id = 0; id < trace.size(); ++id) {
      const auto accesses = trace.accesses(id);
      const Step& step = steps_.emplace_back(Step{trace[id], {accesses.begin(), accesses.end()}});
      for (const size_t earlier : trace.after(id)) known[step.rank] |= follows_[earlier];
      known[step.rank].set(follows_.size());
      follows_.push_back(known[step.rank]);
      // The engine skips a copy onto itself.
      const auto place = [&](size_t n) {
        return std::tie(step.accesses[n].space, step.accesses[n].rank, step.accesses[n].address);
      };
      const bool idle = step.opcode == Opcode::copy && place(0) == place(1);
      if (step.opcode == Opcode::halt || (!step.accesses.empty() && !idle))
        acts_.push_back(follows_.size() - 1);
    }
    std::ranges::stable_sort(acts_, {}, [&](size_t index) { return steps_[index].rank; });
  }

  // Each rank makes the same accesses as in `original`, but for copying bytes that nobody reads,
  // and every two that conflict are still in the same order. Then each read gets the same bytes.
  // Built-ins use no board and leave no transfer pending, so agreement alone keeps calls apart.
  bool covers(const Behaviour& original) const {
    if (!finished_ || acts_.size() != original.acts_.size()) return false;
    for (size_t a = 0; a < acts_.size(); ++a) {
      if (act(a).rank != original.act(a).rank) return false;
      if (act(a).accesses != original.act(a).accesses && !overshoots_in_vain(a, original.act(a)))
        return false;
      for (size_t b = 0; b < acts_.size(); ++b) {
        if (!orders(a, b) && conflict(act(a), act(b)) && (original.orders(a, b) || !orders(b, a)))
          return false;
      }
      // A peer's buffers come within reach with its header.
      for (const auto& access : act(a).accesses) {
        if (access.space == program::Space::memory && access.rank != act(a).rank &&
            !follows_post(a, access.rank))
          return false;
      }
    }
    return true;
  }

 private:
  using Access = check::Access;
  using Steps = std::bitset<512>;

  const Step& act(size_t index) const { return steps_[acts_[index]]; }
  bool orders(size_t a, size_t b) const { return follows_[acts_[b]][acts_[a]]; }

  // It is `original` made longer, and what it writes beyond is overwritten before any later read.
  bool overshoots_in_vain(size_t a, const Step& original) const {
    if (act(a).opcode != Opcode::copy || act(a).bytes < original.bytes) return false;
    std::vector<Access> shortened = act(a).accesses;
    for (Access& access : shortened) access.bytes = original.bytes;
    if (shortened != original.accesses) return false;

    Access byte = shortened[0];
    byte.bytes = 1;
    const auto touches = [&](size_t index, bool written) {
      if (act(index).opcode == Opcode::halt) {  // the caller reads its output
        return !written && byte.space == program::Space::memory && byte.rank == act(index).rank;
      }
      return std::ranges::any_of(act(index).accesses, [&](const Access& access) {
        return access.written == written && overlap(access, byte);
      });
    };
    for (uint64_t at = original.bytes; at < act(a).bytes; ++at) {
      byte.address = shortened[0].address + at;
      for (size_t reader = 0; reader < acts_.size(); ++reader) {
        bool gets_it = orders(a, reader) && touches(reader, false);
        for (size_t writer = 0; gets_it && writer < acts_.size(); ++writer) {
          gets_it = writer == a || writer == reader || !orders(a, writer) ||
                    !orders(writer, reader) || !touches(writer, true);
        }
        if (gets_it) return false;
      }
    }
    return true;
  }

  static bool overlap(const Access& a, const Access& b) {
    return a.space == b.space && a.rank == b.rank &&
           std::max(a.address, b.address) < std::min(a.address + a.bytes, b.address + b.bytes);
  }

  bool follows_post(size_t a, int rank) const {
    const auto post = std::ranges::find_if(steps_, [&](const Step& step) {
      return step.rank == rank && step.opcode == Opcode::agree;
    });
    return follows_[acts_[a]][post - steps_.begin()];
  }

  static bool conflict(const Step& first, const Step& second) {
    return std::ranges::any_of(first.accesses, [&](const auto& a) {
      if (second.opcode == Opcode::halt)
        return a.space == program::Space::memory && a.rank == second.rank;
      return std::ranges::any_of(second.accesses, [&](const auto& b) {
        return (a.written || b.written) && overlap(a, b);
      });
    });
  }

  std::vector<Step> steps_;
  bool finished_;
  std::vector<Steps> follows_;  // by step
  std::vector<size_t> acts_;    // the transfers and halts, rank after rank
};

struct Tally {
  int caught = 0;
  int harmless = 0;
};

void try_mutants(tutti_call_kind kind, Algorithm algorithm, Tally& tally) {
  const auto original = builtin_program(kind, algorithm, kMutantRanks);
  const std::vector<check::Scenario> scenarios =
      cli::builtin_scenarios(kind, algorithm, cli::one_host(kMutantRanks));
  std::vector<Behaviour> behaviours;
  std::vector<check::Call> calls;
  for (const check::Scenario& scenario : scenarios) {
    behaviours.emplace_back(*original, scenario);
    calls.push_back({original.get(), scenario});
  }
  ASSERT_EQ(check::check_calls(calls).status(), TUTTI_OK);

  for (int rank = kSanitized ? kMutantRanks - 1 : 0; rank < kMutantRanks; ++rank) {
    const Part& part = original->parts()[rank];
    for (uint32_t pc = 0; pc < part.code.size(); ++pc) {
      const Visit judge = [&](const char* mutation, Patch& patch) {
        std::vector<Part> parts = original->parts();
        parts[rank] = patch.part();
        const Program mutant(original->spec(), std::move(parts));
        for (check::Call& call : calls) call.program = &mutant;
        if (check::check_calls(calls).status() == TUTTI_ERROR_PROGRAM) return void(++tally.caught);
        for (size_t n = 0; n < scenarios.size(); ++n) {
          ASSERT_TRUE(Behaviour(mutant, scenarios[n]).covers(behaviours[n])) << fmt::format(
              "{}, rank {}, {} (instruction {}): {}: passes, but differs in {}", mutant.spec().name,
              rank, part.source_of(pc), pc, mutation, check::describe(mutant, scenarios[n]));
        }
        ++tally.harmless;
      };
      const Opcode opcode = part.code[pc].opcode;
      if (program::is_transfer(opcode)) mutate_transfer(part, pc, judge);
      if (opcode >= Opcode::signal && opcode <= Opcode::agree) mutate_order(part, pc, judge);
    }
  }
}

TEST(Mutants, AreCaughtOrHarmless) {
  Tally tally;
  for (const auto kind :
       std::span(kCollectiveKinds).first(kSanitized ? 1 : kCollectiveKinds.size())) {
    for (const Algorithm algorithm : cli::algorithms_of(kind, false)) {
      try_mutants(kind, algorithm, tally);
    }
  }
  fmt::print("{} mutants: {} caught, {} harmless\n", tally.caught + tally.harmless, tally.caught,
             tally.harmless);
  EXPECT_GT(tally.caught, tally.harmless);
}

}  // namespace
}  // namespace tutti::test
