#include "engine/executable.hpp"

#include <algorithm>
#include <optional>

namespace tutti {
namespace {

uint64_t fast_path_bytes_of(const program::Spec& spec, int me, const program::Part& part) {
  using namespace program;
  constexpr std::array kOpening = {Opcode::branch_less, Opcode::copy,   Opcode::signal,
                                   Opcode::wait_all,    Opcode::reduce, Opcode::halt};
  static_assert(kOpening[Executable::kFastPathWait] == Opcode::wait_all);
  if (spec.kind != TUTTI_ALL_REDUCE || part.code.size() < kOpening.size() ||
      !std::ranges::equal(kOpening, std::span(part.code).first(kOpening.size()), {}, {},
                          &Instruction::opcode)) {
    return 0;
  }
  const auto constant = [&](Register name) -> std::optional<uint64_t> {
    const auto found =
        std::ranges::find(part.constants, name, [](const auto& c) { return c.first; });
    return found == part.constants.end() ? std::nullopt : std::optional(found->second);
  };
  const auto starts = [&](size_t index, Space space, int rank) {
    const Operand& operand = part.operands[index];
    return operand.space == space && constant(operand.rank) == static_cast<uint64_t>(rank) &&
           constant(operand.offset) == 0U;
  };

  const Instruction& branch = part.code[0];
  const Instruction& copy = part.code[1];
  const Instruction& signal = part.code[2];
  const Instruction& wait = part.code[3];
  const Instruction& reduce = part.code[4];
  bool fits = branch.c == kBytes && copy.c == kBytes && starts(copy.a, Space::packet, me) &&
              starts(copy.a + 1, Space::input, me) && signal.selector == 0 && wait.selector == 0 &&
              constant(wait.c) == 1U && reduce.c == kBytes && reduce.selector == 0 &&
              reduce.outputs == 1 && std::cmp_equal(reduce.b, spec.ranks) &&
              starts(reduce.a, Space::output, me);
  for (int rank = 0; fits && rank < spec.ranks; ++rank) {
    fits = starts(reduce.a + 1 + rank, rank == me ? Space::input : Space::packet, rank);
  }
  return fits ? std::min<uint64_t>(constant(branch.b).value_or(0), kPacketBytes) : 0;
}

bool never_reads_outputs(const program::Part& part) {
  using namespace program;
  ptrdiff_t others = std::ranges::count(part.operands, Space::output, &Operand::space);
  for (const Instruction& i : part.code) {
    const size_t written = i.opcode == Opcode::copy     ? 1
                           : i.opcode == Opcode::reduce ? i.outputs
                                                        : 0;
    for (size_t k = 0; k < written; ++k)
      others -= part.operands[i.a + k].space == Space::output ? 1 : 0;
  }
  return others == 0;
}

}  // namespace

Executable::Executable(const program::Spec& spec, int rank, program::Part rank_part)
    : part(std::move(rank_part)),
      registers(part.fresh_registers()),
      uses_packet(
          std::ranges::count(part.operands, program::Space::packet, &program::Operand::space) != 0),
      only_writes_outputs(never_reads_outputs(part)),
      fast_path_bytes(fast_path_bytes_of(spec, rank, part)),
      name(spec.name) {}

}  // namespace tutti
