#include "program/program.hpp"

#include "base/digest.hpp"
#include "base/error.hpp"

namespace tutti::program {
namespace {

void add_part(Digest& digest, const Part& part) {
  digest.add(part.code.size(), part.operands.size(), part.constants.size());
  digest.add(part.register_count, part.scratch_bytes, part.flag_words);
  for (const Instruction& i : part.code) {
    digest.add(i.opcode, i.selector, i.outputs, i.types, i.opcode == Opcode::fault ? 0 : i.a, i.b,
               i.c);
  }
  for (const Operand& operand : part.operands)
    digest.add(operand.space, operand.precision, operand.rank, operand.offset);
  for (const auto& [index, value] : part.constants) digest.add(index, value);
}

}  // namespace

std::vector<uint64_t> Part::fresh_registers() const {
  std::vector<uint64_t> registers(register_count);
  for (const auto& [index, value] : constants) registers[index] = value;
  return registers;
}

std::string Part::source_of(size_t instruction) const {
  const Source& source = sources[instruction];
  return fmt::format("{}:{}", texts[source.file], source.line);
}

Program::Program(Spec spec, std::vector<Part> parts)
    : spec_(std::move(spec)), parts_(std::move(parts)) {
  validate(spec_);
  if (parts_.size() != static_cast<size_t>(spec_.ranks)) {
    fail_argument("the program is for {} ranks, but has {} parts.", spec_.ranks, parts_.size());
  }
  Digest digest("program");
  digest.add(spec_.kind, spec_.maps_buffers, spec_.own_result, spec_.least_bytes, spec_.most_bytes,
             spec_.arguments, spec_.ranks, spec_.hosts.size());
  for (const int host : spec_.hosts) digest.add(host);
  for (int rank = 0; rank < spec_.ranks; ++rank) {
    try {
      const bool absent = spec_.only_rank && spec_.only_rank != rank && parts_[rank].code.empty();
      if (!absent) validate(spec_, parts_[rank]);
    } catch (const Error& error) {
      throw error.within(fmt::format("program \"{}\", rank {}", spec_.name, rank));
    }
    add_part(digest, parts_[rank]);
  }
  digest_ = digest.value();
}

}  // namespace tutti::program
