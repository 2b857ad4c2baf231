// Conversions, and the results of dispatch and combine, which are made of them. They are followed
// as whole rows: a term says which rows went into one, and with what weights.

#include <fmt/format.h>

#include "check/machine.hpp"
#include "check/result.hpp"
#include "kernels/convert.hpp"

namespace tutti::check {
namespace {

constexpr int kWeightShift = 32;  // a conversion's value holds its weight above its count

// What these bytes hold, if it is one run of one term.
Content whole_row(std::span<const Piece> pieces, uint64_t at, uint64_t bytes) {
  auto piece = std::ranges::upper_bound(pieces, at, {}, &Piece::end);
  const Content content = piece->content;
  while (piece->end < at + bytes) {
    if ((++piece)->content != content) return {kOpaque};
  }
  return content.shifted(at);
}

class RowReader {
 public:
  RowReader(const Machine& machine, uint32_t call, const Scenario& scenario)
      : machine_(machine),
        call_(call),
        dtype_(scenario.dtype),
        count_(scenario.bytes / kDtypes[dtype_].size) {}

  /// Null if it is anything but zeros, or a sum of whole rows of the inputs.
  std::optional<std::vector<RowOrigin>> origins_of(Content row) {
    origins_.clear();
    if (row.term != kZeros && !follow(row, dtype_, program::kWeightOfOne)) return {};
    return origins_;
  }

 private:
  bool follow(Content row, tutti_dtype type, uint64_t weight) {
    const Term& term = machine_.terms()[row.term];
    if (term.kind == Term::source) {
      origins_.push_back({term.rank, row.shift - machine_.buffers(term.rank).input, weight});
      return term.call == call_ && type == dtype_;
    }
    if (term.kind != Term::conversion || row.shift != 0 || term.dtype != type ||
        static_cast<uint32_t>(term.value) != count_ || weight != program::kWeightOfOne) {
      return false;
    }
    const bool adds = term.operands.size() == 2;
    return (!adds || follow(term.operands.front(), TUTTI_FLOAT32, weight)) &&
           follow(term.operands.back(), term.read_as, term.value >> kWeightShift);
  }

  const Machine& machine_;
  uint32_t call_;
  tutti_dtype dtype_;
  uint64_t count_;
  std::vector<RowOrigin> origins_;
};

std::string name_origins(const std::vector<RowOrigin>& origins) {
  std::string text = origins.empty() ? "zeros" : "";
  for (const auto& [rank, at, weight] : origins) {
    text +=
        fmt::format("{}the row at {} of rank {}'s input", text.empty() ? "" : " plus ", at, rank);
    if (weight != program::kWeightOfOne) text += fmt::format(" times the weight {:#x}", weight);
  }
  return text;
}

}  // namespace

void Machine::convert(const Instruction& i, const Operand* operands, const uint64_t* r) {
  if (rank_->values[i.b] == Value::undefined) reject(i.b, "a weight");
  const uint64_t count = std::min(r[i.c], ~uint64_t{0} / sizeof(uint64_t));
  begin_transfer(i, operands, 1, 1, row_bytes(i.dtype(), count),
                 row_bytes(i.narrow_dtype(), count));
  const EventId event = new_event();
  contents_.clear();
  for (const Span& span : std::span(spans_).last((i.selector & program::kAdds) != 0 ? 2 : 1)) {
    pieces_.clear();
    read(span, event);
    contents_.push_back(whole_row(pieces_, 0, span.bytes));
  }
  const Content row = is_routed(spec_->kind)
                          ? terms_.conversion(contents_, i.dtype(), i.narrow_dtype(),
                                              r[i.b] << kWeightShift | count)
                          : Content{kOpaque};
  write(spans_[0], event, std::array{Piece{spans_[0].bytes, row}});
}

std::optional<Finding> check_rows(const Machine& machine, int ranks, uint32_t call,
                                  const Scenario& scenario) {
  RowReader reader(machine, call, scenario);
  for (int rank = 0; rank < ranks; ++rank) {
    const auto& rows = machine.buffers(rank).rows;
    for (size_t row = 0; row < rows.size(); ++row) {
      const auto found =
          reader.origins_of(whole_row(machine.output(rank), row * scenario.bytes, scenario.bytes));
      if (found == rows[row]) continue;
      return Finding{Finding::wrong_result,
                     fmt::format("row {} of rank {}'s output should be {}, but is {}.", row, rank,
                                 name_origins(rows[row]),
                                 found ? name_origins(*found) : "not made of whole rows")};
    }
  }
  return {};
}

}  // namespace tutti::check
