// What can be refused before a program runs. The engine relies on all of it, and itself checks only
// what depends on registers: ranks, offsets and lengths.

#include <algorithm>

#include "base/error.hpp"
#include "kernels/convert.hpp"
#include "kernels/reduce.hpp"
#include "kernels/widen.hpp"
#include "program/program.hpp"

namespace tutti::program {
namespace {

template <class... Args>
void demand(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail_argument(format, std::forward<Args>(args)...);
}

class Validator {
 public:
  Validator(const Spec& spec, const Part& part)
      : spec_(spec), part_(part), is_kernel_(spec.kind == TUTTI_KERNEL) {}

  void run() {
    check_sizes();
    find_lanes();
    for (pc_ = 0; pc_ < part_.code.size(); ++pc_) {
      try {
        check(part_.code[pc_]);
      } catch (const Error& error) {
        throw error.within(fmt::format("{} (instruction {})", part_.source_of(pc_), pc_));
      }
    }
  }

 private:
  void check_sizes() {
    const size_t arguments = kFirstKernelArgument + spec_.arguments;
    demand(!part_.code.empty() && part_.code.back().opcode == Opcode::halt,
           "the code must end with halt.");
    demand(part_.code.size() <= kMostInstructions, "there are over {} instructions.",
           kMostInstructions);
    demand(part_.register_count >= arguments && part_.register_count <= kMostRegisters,
           "there must be {} to {} registers.", arguments, kMostRegisters);
    demand(part_.scratch_bytes <= kMostScratchBytes, "scratch is limited to {} bytes.",
           kMostScratchBytes);
    demand(part_.flag_words <= kMostFlagWords, "flags are limited to {} words.", kMostFlagWords);
    demand(part_.sources.size() == part_.code.size(), "each instruction needs its source.");
    for (const Source& source : part_.sources) {
      demand(source.file < part_.texts.size(), "there is no text {}.", source.file);
    }
    for (const std::string& text : part_.texts) {
      demand(text.size() <= kMostTextBytes, "a text is over {} bytes long.", kMostTextBytes);
    }
    demand(part_.names.size() <= kMostNames, "there are over {} names.", kMostNames);
    for (const Name& name : part_.names) {
      demand(name.space >= Space::board && name.space <= Space::flags && name.rank >= 0 &&
                 name.rank < spec_.ranks && name.bytes != 0,
             "a name must be for some bytes of a rank's board, scratch or flags.");
      demand(name.text.size() <= kMostTextBytes, "a text is over {} bytes long.", kMostTextBytes);
    }
    fixed_.resize(part_.register_count);
    std::fill_n(fixed_.begin(), arguments, true);
    for (const auto& [index, value] : part_.constants) {
      demand(index < fixed_.size() && !fixed_[index], "register {} cannot be a constant.", index);
      fixed_[index] = true;
    }
  }

  // A lane is the code from after a fork to the fork's target. Forks come in a row, then a join.
  void find_lanes() {
    const auto& code = part_.code;
    lane_of_.resize(code.size());
    unsigned in_a_row = 0;
    for (size_t pc = 0; pc < code.size();) {
      if (code[pc].opcode != Opcode::fork) {
        in_a_row = 0;
        ++pc;
        continue;
      }
      const size_t end = code[pc].a;
      demand(end > pc + 1 && end < code.size() && code[end - 1].opcode == Opcode::end_lane &&
                 (code[end].opcode == Opcode::fork || code[end].opcode == Opcode::join),
             "the lane at instruction {} must close with end_lane, then fork or join.", pc);
      demand(++in_a_row <= kMostLanes, "there are over {} lanes at once.", kMostLanes);
      std::fill_n(&lane_of_[pc + 1], end - pc - 1, pc + 1);
      pc = end;
    }
  }

  void reads(Register index) const {
    demand(index < part_.register_count, "there is no register {}.", index);
  }
  void writes(Register index) const {
    reads(index);
    demand(!fixed_[index], "register {} is an argument or a constant.", index);
  }

  void goes_to(uint32_t target) const {
    demand(target < part_.code.size() && lane_of_[target] == lane_of_[pc_],
           "it cannot go to instruction {}.", target);
    const Instruction& there = part_.code[target];
    demand(there.opcode != Opcode::set_bits || (there.selector & kCompletes) == 0,
           "it goes between a transfer and its completion.");
  }

  void touches(size_t first, size_t outputs, size_t inputs) const {
    demand(first + outputs + inputs <= part_.operands.size(), "its operands are missing.");
    for (size_t i = 0; i < outputs + inputs; ++i) {
      const Operand& operand = part_.operands[first + i];
      reads(operand.rank);
      reads(operand.offset);
      demand(static_cast<unsigned>(operand.space) < kSpaceCount, "there is no such memory.");
      demand(i >= outputs || operand.space != Space::input, "the input cannot be written.");
      demand(!is_kernel_ || operand.space > Space::stage,
             "a kernel has no input, output, packet or stage.");
      demand(!spec_.maps_buffers || operand.space != Space::packet,
             "in a program that maps buffers, the packet carries their addresses.");
    }
  }

  void check_arithmetic(const Instruction& i) const {
    demand(i.selector <= kTyped, "it has unknown flags.");
    if (i.selector == kTyped) {
      demand(is_known(i.dtype()) && is_known(i.op()) && i.op() != TUTTI_SCALED_SUM &&
                 find_reduce_kernel(i.dtype(), i.op()) != nullptr,
             "a program cannot take the {} of {}.", name_of(i.op()), name_of(i.dtype()));
    } else {
      demand(kCollectives[spec_.kind].reduces(), "a {} has no operation. Give the arithmetic.",
             name_of(spec_.kind));
    }
  }

  void check_partials(const Instruction& i) const {
    demand(kCollectives[spec_.kind].reduces() && std::ranges::count(spec_.hosts, 1) != 0,
           "only a reduction that is placed on several hosts has partial results.");
    if (i.opcode == Opcode::lookup) {
      demand(i.selector < kGrowth + kPrecisionCount, "there is no such precision.");
      return writes(i.a);
    }
    demand((i.selector & ~kByTree) == kCombines, "it has unknown flags.");
    demand(i.outputs == 1 && i.b >= 1 && i.b <= kMostRanks, "it combines 1 to {} inputs into one.",
           kMostRanks);
    touches(i.a, 1, i.b);
  }

  void check_conversion(const Instruction& i) const {
    demand(can_convert(i.narrow_dtype()) && can_convert(i.dtype()), "{} does not convert to {}.",
           name_of(i.narrow_dtype()), name_of(i.dtype()));
    demand(i.selector == kConverts ||
               (i.selector == (kConverts | kAdds) && i.dtype() == TUTTI_FLOAT32),
           "a conversion adds only to float32.");
    touches(i.a, 1, 1);
  }

  void check_bits(const Instruction& i) const {
    touches(i.a, 1, 0);
    const Space space = part_.operands[i.a].space;
    demand(space == Space::board || space == Space::flags, "bits lie on a board or in the flags.");
    demand(i.selector <= (i.opcode == Opcode::set_bits ? kExternal | kCompletes : kExternal),
           "it has unknown flags.");
    demand((i.selector & kCompletes) == 0 || (pc_ > 0 && is_transfer(part_.code[pc_ - 1].opcode)),
           "a completion must follow a copy, reduce, accumulate or widen.");
  }

  void check(const Instruction& i) const {
    const bool in_lane = lane_of_[pc_] != 0;
    reads(i.c);
    if (i.opcode != Opcode::reduce) reads(i.b);
    if (has_precision(i)) return check_partials(i);
    if (is_conversion(i)) return check_conversion(i);
    switch (i.opcode) {
      case Opcode::lookup:
        demand(i.selector == static_cast<uint8_t>(Table::moves)
                   ? is_routed(spec_.kind)
                   : kCollectives[spec_.kind].uneven && i.selector < kTableCount,
               "there is no such table.");
        return writes(i.a);
      case Opcode::branch_equal:
      case Opcode::branch_not_equal:
      case Opcode::branch_less:
      case Opcode::branch_less_equal:
        demand(i.a > pc_, "a branch must go forward.");
        return goes_to(i.a);
      case Opcode::jump:
        return goes_to(i.a);
      case Opcode::fork:
      case Opcode::join:
      case Opcode::halt:
        return demand(!in_lane, "a lane cannot start lanes, or end the program.");
      case Opcode::end_lane:
        return demand(in_lane, "there is no lane to end.");
      case Opcode::fault:
        return demand(i.a < part_.texts.size() && i.selector <= kFatal, "its message is missing.");
      case Opcode::copy:
        return touches(i.a, 1, 1);
      case Opcode::reduce:
        demand(i.outputs >= 1 && i.b >= 1 && i.b <= kMostOperands,
               "a reduction has 1 to {} inputs and outputs.", kMostOperands);
        check_arithmetic(i);
        return touches(i.a, i.outputs, i.b);
      case Opcode::accumulate:
        check_arithmetic(i);
        return touches(i.a, 1, 1);
      case Opcode::widen:
        demand(can_widen(i.narrow_dtype(), i.dtype()), "{} does not widen to {}.",
               name_of(i.narrow_dtype()), name_of(i.dtype()));
        return touches(i.a, 1, 1);
      case Opcode::load:
        writes(i.c);
        return touches(i.a, 0, 1);
      case Opcode::store:
        return touches(i.a, 1, 0);
      case Opcode::set_bits:
      case Opcode::wait_bits:
        return check_bits(i);
      case Opcode::send:
      case Opcode::receive:
      case Opcode::flush:
        demand(!spec_.hosts.empty(), "only a program that is placed on hosts has transfers.");
        demand(!in_lane, "a lane cannot start transfers, or wait for them.");
        if (i.opcode == Opcode::send) touches(i.a, 0, 1);
        if (i.opcode == Opcode::receive) touches(i.a, 1, 0);
        return;
      case Opcode::signal:
      case Opcode::wait:
      case Opcode::wait_all:
        demand(i.selector < kCounters, "counters are numbered 0 to {}.", kCounters - 1);
        [[fallthrough]];
      case Opcode::agree:
        return demand(!is_kernel_, "a kernel has no counters and no agreement. Use bits.");
      default:
        demand(i.opcode <= Opcode::max, "there is no such instruction.");
        return writes(i.a);
    }
  }

  const Spec& spec_;
  const Part& part_;
  bool is_kernel_;
  std::vector<bool> fixed_;
  std::vector<size_t> lane_of_;  // its first instruction; 0 outside any lane
  size_t pc_ = 0;
};

void validate_hosts(const Spec& spec) {
  demand(spec.kind != TUTTI_KERNEL, "only a collective is placed on hosts.");
  demand(std::ssize(spec.hosts) == spec.ranks, "there are {} ranks, but hosts for {}.", spec.ranks,
         spec.hosts.size());
  int known = 0;
  for (int rank = 0; rank < spec.ranks; ++rank) {
    const int host = spec.hosts[rank];
    demand(
        host >= 0 && host <= known,
        "rank {} is on host {}, but hosts are numbered from 0, in the order of their lowest ranks.",
        rank, host);
    if (host == known) ++known;
  }
}

}  // namespace

void validate(const Spec& spec) {
  const bool is_kernel = spec.kind == TUTTI_KERNEL;
  demand(is_known(spec.kind) && (is_kernel || !is_unordered(spec.kind)),
         "a program is a collective or a kernel.");
  demand(spec.ranks >= 1 && spec.ranks <= kMostRanks, "a program is for 1 to {} ranks, not {}.",
         kMostRanks, spec.ranks);
  demand(spec.name.size() <= kMostTextBytes, "the name is over {} bytes long.", kMostTextBytes);
  demand(spec.least_bytes <= spec.most_bytes, "least_bytes is above most_bytes.");
  demand(spec.arguments <= kMostArguments, "a kernel takes at most {} arguments.", kMostArguments);
  demand(is_kernel || (spec.arguments == 0 && !spec.only_rank),
         "only a kernel takes arguments, or is recorded for one rank.");
  demand(!is_kernel || !spec.maps_buffers, "a kernel has no buffers to map.");
  demand(!spec.only_rank || (*spec.only_rank >= 0 && *spec.only_rank < spec.ranks),
         "only_rank is not among the {} ranks.", spec.ranks);
  if (!spec.hosts.empty()) validate_hosts(spec);
}

void validate(const Spec& spec, const Part& part) { Validator(spec, part).run(); }

}  // namespace tutti::program
