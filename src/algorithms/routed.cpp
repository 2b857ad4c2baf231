// Dispatch and combine. A token's row is staged once on each host that wants it, and the ranks
// there copy it straight to its places. On the way back each rank stages one sum of its own rows
// for the token, and on another host than the token's a relay adds those up, so that one row
// crosses.
//
// Cost: a signal for each chunk, and a transfer for each other host that the chunk concerns.

#include "algorithms/routed.hpp"

#include "base/types.hpp"

namespace tutti {
namespace {

class RoutedWriter {
  using Builder = program::Builder;
  using Place = program::Place;
  using Value = program::Value;

 public:
  RoutedWriter(Builder& p, const RoutedForm& form) : p_(p), form_(form) {}

  void write() {
    const bool spans_hosts = !p_.hosts().empty();
    const bool dispatches = form_.kind == TUTTI_DISPATCH;
    write_zeros();
    p_.repeat(next(), [&](Value step) {
      each([&] { stage(); });
      if (spans_hosts && dispatches) exchange();
      p_.signal(kSteps);
      p_.wait_all(kSteps, step);
      if (spans_hosts && !dispatches) {
        each([&] { sum_staged_rows(next_in_stage(), form_.types.sent); });
        exchange();
      }
      each([&] { deliver(); });
    });
  }

 private:
  static constexpr unsigned kSteps = 0;
  static constexpr size_t kZeroWords = 512;

  /// Takes a row of some type, and its weight, into a sum.
  using AddRow = std::function<void(const Place&, tutti_dtype, Value weight)>;

  program::Variable start_cursor() {
    program::Variable cursor = p_.variable();
    p_.set(cursor, p_.lookup(program::Table::moves, 0));
    return cursor;
  }

  // Each call records an instruction, so two must never be arguments of one function.
  Value next() {
    const Value word = p_.lookup(program::Table::moves, cursor_);
    p_.set(cursor_, cursor_ + 1);
    return word;
  }
  Place next_in_stage() { return Builder::stage(p_.rank()) + next(); }

  void each(const Builder::Body& entry) {
    p_.repeat(next(), [&](Value) { entry(); });
  }

  void write_zeros() {
    const Place zeros = p_.flags(kZeroWords);
    each([&] {
      const Place to = p_.output() + next();
      p_.for_chunks(next(), kZeroWords * sizeof(uint64_t),
                    [&](Value at, Value bytes) { p_.copy(to + at, zeros, bytes); });
    });
  }

  void stage() {
    const auto [element, staged, sent] = form_.types;
    const Place to = next_in_stage();
    if (!form_.sums_rows) return move(to, staged, p_.input() + next(), element);
    sum(to, staged, [&, type = element](const AddRow& add) {
      const Place row = p_.input() + next();
      const Value weight_at = next();
      add(row, type, p_.lookup(program::Table::moves, weight_at >> 1) >> ((weight_at & 1) << 5));
    });
  }

  // The last chunk's transfers end here, while this one's go on.
  void exchange() {
    for (const bool sends : {true, false}) {
      each([&] {
        const Value peer = next();
        const Place box = next_in_stage();
        sends ? p_.send(peer, box, next()) : p_.receive(box, peer, next());
      });
    }
    p_.flush(1);
  }

  void deliver() {
    const Place to = p_.output() + next();
    if (form_.kind == TUTTI_COMBINE) return sum_staged_rows(to, form_.types.element);
    const Value rank = next();
    move(to, form_.types.element, Builder::stage(rank) + next(), form_.types.staged);
  }

  void sum_staged_rows(const Place& to, tutti_dtype type) {
    sum(to, type, [&](const AddRow& add) {
      const Value rank = next();
      const Value at = next();
      p_.when(
          rank == kReceived,
          [&] { add(Builder::stage(p_.rank()) + at, form_.types.sent, program::kWeightOfOne); },
          [&] { add(Builder::stage(rank) + at, form_.types.staged, program::kWeightOfOne); });
    });
  }

  void move(const Place& to, tutti_dtype to_type, const Place& from, tutti_dtype from_type) {
    if (to_type == from_type) return p_.copy(to, from, hidden_ * kDtypes[to_type].size);
    p_.convert(to, to_type, from, from_type, hidden_);
  }

  // Sums a list of rows, which is not empty. `take_row` reads one entry.
  void sum(const Place& to, tutti_dtype type, const std::function<void(const AddRow&)>& take_row) {
    const Place total = type == TUTTI_FLOAT32 ? to : accumulator_;
    p_.repeat(next(), [&](Value index) {
      take_row([&](const Place& row, tutti_dtype row_type, Value weight) {
        p_.when(
            index == 0, [&] { p_.convert(total, TUTTI_FLOAT32, row, row_type, hidden_, weight); },
            [&] { p_.convert_add(total, row, row_type, hidden_, weight); });
      });
    });
    if (type != TUTTI_FLOAT32) p_.convert(to, type, total, TUTTI_FLOAT32, hidden_);
  }

  Builder& p_;
  const RoutedForm& form_;
  const program::Variable cursor_ = start_cursor();
  const Value hidden_ = next();
  const Place accumulator_ = next_in_stage();
};

}  // namespace

std::shared_ptr<const program::Program> record_routed(const RoutedForm& form, const Hosts& hosts) {
  const program::Spec spec{.name = name_of(form.kind),
                           .kind = form.kind,
                           .ranks = static_cast<int>(hosts.by_rank().size()),
                           .hosts = hosts.count() > 1 ? hosts.by_rank() : std::vector<int>()};
  return program::record_program(spec, [&](program::Builder& p) { RoutedWriter(p, form).write(); });
}

}  // namespace tutti
