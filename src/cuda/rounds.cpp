#include "cuda/rounds.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "cuda/layout.hpp"
#include "program/interpreter.hpp"

namespace tutti::cuda {
namespace {

using program::Instruction;
using program::Opcode;
using program::Operand;

constexpr uint32_t kMostRounds = (1 << Note::kRoundBits) - 1;
constexpr uint64_t kMostLoopRounds = 1 << 22;

/// What ranks show each other. Whatever one does in a round, the others see in the next.
struct Shown {
  using Word = std::tuple<program::Space, uint64_t, uint64_t>;  // with its rank and its offset

  uint32_t round = 0;
  std::vector<std::array<uint32_t, kCounters>> signals;
  std::map<Word, uint64_t> bits;
  std::vector<std::pair<Word, uint64_t>> bits_under_way;
  bool faulted = false;
};

/// The interpreter's machine for one rank. It knows which registers depend on data.
class DryRun {
 public:
  DryRun(const program::Program& program, uint64_t rank, Shown& shown)
      : name_(program.spec().name),
        part_(program.parts()[rank]),
        rank_(rank),
        shown_(shown),
        registers_(part_.fresh_registers()),
        from_data_(registers_.size()) {}

  uint64_t& argument(program::Argument index) { return registers_[index]; }
  bool finished() const { return lanes_.empty(); }
  const std::array<uint32_t, kCounters>& signals() const { return signals_; }

  /// Says whether it got any further.
  bool run_round() {
    const uint64_t before = steps_;
    for (uint64_t last = ~steps_; last != steps_ && !shown_.faulted;) {
      last = steps_;
      for (size_t index = 0; index < lanes_.size() && (index == 0 || agree());) {
        program::Lane lane{part_.code.data(), part_.operands.data(), registers_.data(),
                           lanes_[index]};
        if (program::interpret(lane, *this) == program::Stop::finished) {
          lanes_.erase(lanes_.begin() + static_cast<ptrdiff_t>(index));
          ++steps_;
        } else {
          lanes_[index++] = lane.pc;
        }
      }
    }
    return steps_ != before;
  }

  bool enter(const Instruction& i) {
    const auto known = [&](std::initializer_list<program::Register> registers) {
      if (std::ranges::none_of(registers, [&](auto index) { return from_data_[index]; })) return;
      fail(TUTTI_ERROR_UNSUPPORTED,
           "program \"{}\" cannot run between processes that share a GPU: at {}, its waits may "
           "depend on data. Make the ranks threads of one process, or give each its own GPU.",
           name_, part_.source_of(&i - part_.code.data()));
    };
    if (i.opcode <= Opcode::max) {
      from_data_[i.a] = from_data_[i.b] || from_data_[i.c];
    } else if (i.opcode == Opcode::lookup) {
      from_data_[i.a] = true;
    } else if (i.opcode == Opcode::load) {
      from_data_[i.c] = true;
    } else if (i.opcode == Opcode::set_bits || i.opcode == Opcode::wait_bits) {
      known({i.c, part_.operands[i.a].rank, part_.operands[i.a].offset});
    } else if (i.opcode <= Opcode::branch_less_equal || i.opcode == Opcode::wait) {
      known({i.b, i.c});
    } else if (i.opcode == Opcode::wait_all) {
      known({i.c});
    }
    return !shown_.faulted;
  }

  void set_bits(const Instruction& i, const Operand& operand, const uint64_t* r) {
    const Shown::Word word{operand.space, r[operand.rank], r[operand.offset]};
    if (r[operand.rank] == rank_) {
      shown_.bits[word] |= r[i.c];
    } else {
      shown_.bits_under_way.emplace_back(word, r[i.c]);
    }
    ++steps_;
  }

  bool wait_bits(const Instruction& i, const Operand& operand, const uint64_t* r) {
    uint64_t& word = shown_.bits[{operand.space, r[operand.rank], r[operand.offset]}];
    if ((word & r[i.c]) != r[i.c]) return false;
    word &= ~r[i.c];
    return ++steps_ != 0;
  }

  void signal(unsigned counter) {
    ++signals_[counter];
    ++steps_;
  }

  bool wait(uint64_t rank, unsigned counter, uint64_t count) {
    shown_.faulted |= rank >= shown_.signals.size();
    return !shown_.faulted && has_signalled(rank, counter, count) && ++steps_ != 0;
  }

  bool wait_all(unsigned counter, uint64_t count) {
    for (uint64_t rank = 0; rank < shown_.signals.size(); ++rank) {
      if (rank != rank_ && !has_signalled(rank, counter, count)) return false;
    }
    return ++steps_ != 0;
  }

  bool wants_pause() {
    if (++loop_rounds_ < kMostLoopRounds) return false;
    fail(TUTTI_ERROR_UNSUPPORTED,
         "program \"{}\" loops over {} times, which is too long to plan for processes that share a "
         "GPU.",
         name_, kMostLoopRounds);
  }

  /// Every rank posts its header in the first round.
  bool agree() const { return shown_.round != 0; }
  void fork(uint32_t pc) { lanes_.push_back(pc); }
  bool join() const { return lanes_.size() == 1; }
  /// The kernel will get as far, and report it.
  void fault(const Instruction& i) { shown_.faulted |= i.selector == program::kFatal; }

  static uint64_t lookup(program::Table, uint64_t) { return 0; }
  static uint64_t load(const Instruction&, const Operand&, const uint64_t*) { return 0; }
  static void store(const Instruction&, const Operand&, const uint64_t*) {}
  static void copy(const Instruction&, const Operand*, const uint64_t*) {}
  static void reduce(const Instruction&, const Operand*, const uint64_t*) {}
  static void widen(const Instruction&, const Operand*, const uint64_t*) {}
  static bool accumulate(const Instruction&, const Operand*, const uint64_t*) { return true; }
  static void transfer(const Instruction&, const Operand&, const uint64_t*) {}
  static bool flush(uint64_t) { return true; }
  static bool drain() { return true; }

 private:
  bool has_signalled(uint64_t rank, unsigned counter, uint64_t count) const {
    return program::has_reached((rank == rank_ ? signals_ : shown_.signals[rank])[counter], count);
  }

  const std::string& name_;
  const program::Part& part_;
  uint64_t rank_;
  Shown& shown_;
  std::vector<uint64_t> registers_;
  std::vector<bool> from_data_;
  std::vector<uint32_t> lanes_{0};  // their program counters
  std::array<uint32_t, kCounters> signals_{};
  uint64_t steps_ = 0;
  uint64_t loop_rounds_ = 0;
};

}  // namespace

uint32_t count_rounds(const program::Program& program, uint64_t bytes, uint64_t root,
                      uint64_t slot_bytes) {
  const size_t size = program.parts().size();
  Shown shown;
  shown.signals.resize(size);
  std::vector<DryRun> ranks;
  ranks.reserve(size);
  for (size_t rank = 0; rank < size; ++rank) {
    DryRun& added = ranks.emplace_back(program, rank, shown);
    added.argument(program::kBytes) = bytes;
    added.argument(program::kRoot) = root;
    added.argument(program::kSlotBytes) = slot_bytes;
  }
  while (shown.round < kMostRounds) {
    bool moved = shown.round == 0;
    for (DryRun& rank : ranks) moved |= rank.run_round();
    ++shown.round;
    if (shown.faulted || std::ranges::all_of(ranks, &DryRun::finished)) {
      return std::max(shown.round, 2U);  // even a fault must not hide a mismatch
    }
    if (!moved) {
      fail(TUTTI_ERROR_PROGRAM,
           "program \"{}\" waits for something that no rank does in the same call. Check it with "
           "tutti_program_check.",
           program.spec().name);
    }
    for (size_t rank = 0; rank < size; ++rank) shown.signals[rank] = ranks[rank].signals();
    for (const auto& [word, mask] : shown.bits_under_way) shown.bits[word] |= mask;
    shown.bits_under_way.clear();
  }
  fail(TUTTI_ERROR_UNSUPPORTED,
       "program \"{}\" waits over {} times, which is too many for processes that share a GPU. Make "
       "several shorter calls.",
       program.spec().name, kMostRounds);
}

}  // namespace tutti::cuda
