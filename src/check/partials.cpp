// The machine's `combine` instructions, whose operands may hold narrow floats as float32.

#include "check/machine.hpp"
#include "kernels/combine.hpp"

namespace tutti::check {

uint64_t Machine::growth(program::Precision precision) const {
  return growth_of(precision, scenario_->dtype, scenario_->op);
}

// The pieces from `first` on were read as float32. They come to count in the call's own type.
void Machine::unwrap_partials(size_t first, uint64_t growth) {
  uint64_t start = 0;
  for (Piece& piece : std::span(pieces_).subspan(first)) {
    const bool whole = start % sizeof(float) == 0 && piece.end % sizeof(float) == 0;
    start = piece.end;
    piece.end = round_down(piece.end, sizeof(float)) / growth;
    piece.content = whole ? terms_.from_float32(piece.content, growth) : Content{kTorn};
  }
}

Content Machine::tree_of(HostRange inputs, bool unrounded) {
  if (inputs.size() == 1) return contents_[inputs.first];
  const bool widens = growth(program::Precision::node) != 1;
  const std::array halves{tree_of(inputs.left(), widens), tree_of(inputs.right(), widens)};
  return terms_.reduction(halves, {scenario_->dtype, scenario_->op}, {.unrounded = unrounded});
}

void Machine::combine(const Instruction& i, const Operand* operands, const uint64_t* r) {
  const uint64_t bytes = std::min(r[i.c], ~uint64_t{0} / sizeof(float));
  begin_transfer(i, operands, 1, i.b, bytes, bytes);
  if (!follows_data_) return;
  const program::Arithmetic arithmetic = arithmetic_of(i, bytes);
  const EventId event = new_event();
  for (size_t n = 1; n <= i.b; ++n) {
    read(spans_[n], event);
    const uint64_t factor = growth(operands[n].precision);
    if (factor != 1) unwrap_partials(cursors_.back(), factor);
  }
  const uint64_t factor = growth(operands[0].precision);
  sweep(bytes, arithmetic.dtype, [&] {
    return (i.selector & program::kByTree) != 0 && i.b > 1
               ? tree_of({0, static_cast<int>(i.b)}, factor != 1)
               : terms_.reduction(contents_, arithmetic, {.unrounded = factor != 1});
  });
  for (Piece& piece : combined_) {
    piece.end *= factor;
    if (factor != 1) piece.content = terms_.as_float32(piece.content, factor);
  }
  write(spans_[0], event, combined_);
}

}  // namespace tutti::check
