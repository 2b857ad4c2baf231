#include "cuda/image.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace tutti::cuda {

using program::Opcode;

Image append_image(std::vector<Piece>& pieces, const std::string& name, const program::Part& part) {
  Image image{.lanes = 1};
  for (const program::Instruction& i : part.code) {
    if (i.opcode == Opcode::fork) ++image.lanes;
    if (program::is_conversion(i)) {
      fail(TUTTI_ERROR_UNSUPPORTED, "program \"{}\" has a conversion, which only a CPU can do.",
           name);
    }
    if (i.opcode == Opcode::reduce && i.outputs + i.b > kMostOperands) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "program \"{}\" has a reduction of {} inputs and outputs, but a device takes {}.", name,
           i.outputs + i.b, kMostOperands);
    }
  }
  if (std::ranges::count(part.operands, program::Space::memory, &program::Operand::space) != 0) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "program \"{}\" names memory by its address, which only a CPU can do.", name);
  }

  const size_t first = pieces.size();
  const auto append = [&](const auto& items) {
    const size_t at = pieces.size();
    const size_t bytes = items.size() * sizeof items[0];
    pieces.resize(at + round_up(bytes, kPieceBytes) / kPieceBytes);
    if (bytes != 0) std::memcpy(&pieces[at], items.data(), bytes);
    return static_cast<uint32_t>((pieces.size() - first) * kPieceBytes);
  };
  image.operands_at = append(part.code);
  image.registers_at = append(part.operands);
  image.bytes = append(part.fresh_registers());
  if (image.shared_bytes() > kMostSharedBytes) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "program \"{}\" takes {} KiB of a block's shared memory, but may have {}. Record its "
         "loops with repeat(), which does not unroll them.",
         name, image.shared_bytes() / kKiB + 1, kMostSharedBytes / kKiB);
  }
  return image;
}

bool needs_atomics(const program::Part& part) {
  return std::ranges::any_of(part.code, [&](const program::Instruction& i) {
    return i.opcode == Opcode::accumulate ||
           (i.opcode == Opcode::set_bits && part.operands[i.a].space == program::Space::board);
  });
}

}  // namespace tutti::cuda
