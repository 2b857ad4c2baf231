// The machine's memory: bounds, races, and what each transfer leaves behind.

#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "check/machine.hpp"

namespace tutti::check {
namespace {

using program::Opcode;

constexpr std::array kVerbs = {"reads", "writes", "accumulates into"};
constexpr uint64_t kWordBytes = sizeof(uint64_t);
constexpr uint64_t kSlotsPerStage = 5;

bool within(uint64_t at, uint64_t bytes, uint64_t start, uint64_t length) {
  return at >= start && at - start <= length && bytes <= length - (at - start);
}

bool overlap(uint64_t at, uint64_t bytes, uint64_t start, uint64_t length) {
  return std::max(at, start) < std::min(at + bytes, start + length);
}

}  // namespace

Machine::Span Machine::locate(const Operand& operand, uint64_t bytes) {
  const uint64_t* r = thread_->lane.registers;
  Rank& owner = owner_of(checked_rank(r[operand.rank]).number, operand.space);
  Span span{&owner.memory, operand.space, owner.number, r[operand.offset], bytes};
  uint64_t length = ~uint64_t{0};
  switch (operand.space) {
    case Space::input:
      span.address += owner.buffers.input;
      length = owner.buffers.input_bytes;
      break;
    case Space::output:
      span.address += owner.buffers.output;
      length = owner.buffers.output_bytes;
      break;
    case Space::packet:
      span.shadow = &owner.packets[half_];
      length = program::kPacketBytes;
      break;
    case Space::stage:
      span.shadow = &owner.stages[half_];
      length = scenario_->stage_bytes;
      if (length == 0) {
        length = std::max(program::kLeastStageBytes, kSlotsPerStage * scenario_->slot_bytes);
      }
      break;
    case Space::board:
      span.shadow = &owner.board;
      length = program::kBoardBytes;
      break;
    case Space::scratch:
      span.shadow = &owner.scratch;
      length = owner.part->scratch_bytes;
      break;
    case Space::flags:
      span.shadow = &owner.flags;
      length = owner.part->flag_words * kWordBytes;
      break;
    case Space::memory:
      break;
  }
  const auto refuse = [&](const std::string& why) {
    const std::string text = fmt::format("{} reaches for {}, {}.", here(), name(span), why);
    if (bytes > ~span.address) park(Finding::out_of_bounds, text);
    object(Finding::out_of_bounds, text);
  };
  if (owner.number != rank_->number) {
    if (surroundings_ != nullptr) demand_seen(owner.number);
    if (!is_neighbour(owner.number)) refuse("which is on another host");
    if (operand.space == Space::scratch || operand.space == Space::flags)
      refuse("which is private");
    if (operand.space <= Space::output) {
      if (!spec_->maps_buffers) refuse("but the program does not set maps_buffers");
      if (!thread_->agreed) refuse("which is out of reach before agreement. Call agree() first");
    }
  }
  if (!within(r[operand.offset], bytes, 0, length)) refuse(fmt::format("which has {}", length));
  if (operand.space != Space::memory || trace_ != nullptr) return span;
  surroundings_ != nullptr ? check_real_bounds(span) : check_registered(span);
  return span;
}

void Machine::check_registered(const Span& span) {
  const Rank& owner = ranks_[span.rank];
  const auto ends_before = [&](const MemoryRange& range) {
    return range.address + range.bytes <= span.address;
  };
  const auto range = std::ranges::partition_point(owner.registered, ends_before);
  const bool touches = range != owner.registered.end() &&
                       overlap(span.address, span.bytes, range->address, range->bytes);
  if (touches && within(span.address, span.bytes, range->address, range->bytes)) return;
  const std::string reach = fmt::format("{} reaches for {}", here(), name(span));
  if (touches) {
    park(Finding::out_of_bounds,
         fmt::format("{}, past the edge of a registered range of {} bytes.", reach, range->bytes));
  }
  if (&owner != rank_ && (spec_->kind == TUTTI_KERNEL || !scenario_->registered.empty())) {
    park(Finding::out_of_bounds, reach + ", which is not registered.");
  }
  // A rank may use any memory of its own, but nothing here says where that ends.
  keep(Finding::undecided, reach + ", whose bounds are unknown. Register the range.");
}

Machine::Span Machine::locate_data(const Operand& operand, uint64_t bytes) {
  const Span span = locate(operand, bytes);
  if (span.space == Space::board || span.space == Space::flags) {
    const Rank& owner = owner_of(span.rank, span.space);
    const BitMap& bits = span.space == Space::board ? owner.board_bits : owner.flag_bits;
    const auto bit = bits.lower_bound(round_down(span.address, kWordBytes) * 8);
    if (bit != bits.end() && bit->first < round_up(span.address + bytes, kWordBytes) * 8) {
      object(Finding::misuse, fmt::format("{} uses {} as data, where {} keeps bits.", here(),
                                          name(span), name(bit->second.set)));
    }
  }
  return span;
}

void Machine::begin_transfer(const Instruction& i, const Operand* operands, size_t outputs,
                             size_t inputs, uint64_t output_bytes, uint64_t input_bytes) {
  spans_.clear();
  pieces_.clear();
  cursors_.clear();
  for (size_t n = 0; n < outputs + inputs; ++n) {
    const uint64_t bytes = n < outputs ? output_bytes : input_bytes;
    spans_.push_back(locate_data(operands[n], bytes * growth(operands[n].precision)));
  }
  history_.work += outputs * spans_.size() / 4;
  for (size_t n = 0; n < outputs; ++n) {
    const Span& to = spans_[n];
    for (const Span& other : std::span(spans_).subspan(n + 1)) {
      if (to.shadow == other.shadow && overlap(to.address, to.bytes, other.address, other.bytes) &&
          (to.address != other.address || to.bytes > other.bytes)) {
        object(Finding::misuse, fmt::format("{} writes {}, which overlap its operand of {}.",
                                            here(), name(to), name(other)));
      }
    }
  }
  note_step(i.opcode, std::max(output_bytes, input_bytes));
  if (trace_ == nullptr) return;
  for (size_t n = 0; n < spans_.size(); ++n) {
    const auto& [shadow, space, rank, address, bytes] = spans_[n];
    if (rank == rank_->number && !trace_options_.own_accesses) continue;
    history_.work += 32;
    trace_->add(
        Access{space <= Space::output ? Space::memory : space, n < outputs, rank, address, bytes});
  }
}

void Machine::report_race(const Span& span, EventId event, Touch touch, const Conflict& conflict) {
  if (trace_ != nullptr) return;
  Span shared = span;
  shared.address = conflict.address;
  shared.bytes = conflict.bytes;
  const std::pair mine{event, touch};
  const std::pair theirs{conflict.event, conflict.touch};
  const auto kind_of = [&](const auto& access) { return history_.events[access.first].kind; };
  // The program's access comes first in the sentence.
  const bool swap = kind_of(mine) == Event::caller_after;
  const auto& [first, second] = swap ? std::tie(theirs, mine) : std::tie(mine, theirs);
  const auto verb = [](const auto& access) { return kVerbs[static_cast<size_t>(access.second)]; };

  std::string text = fmt::format("{} {} {}", name(first.first), verb(first), name(shared));
  if (kind_of(second) == Event::caller_before) {
    text += fmt::format(
        ", but rank {} may not have begun the call, so that they are still its caller's",
        span.rank);
  } else if (kind_of(second) == Event::caller_after) {
    text += fmt::format(", but rank {} may have ended the call, and given them up", span.rank);
  } else {
    text +=
        fmt::format(", {} {} them, and nothing orders the two", name(second.first), verb(second));
  }
  const std::array kinds = {kind_of(first), kind_of(second)};
  if (std::ranges::count(kinds, Event::network) != 0) {
    text += ". A send or a receive uses its bytes until a flush has waited for it.";
  } else if (std::ranges::count(kinds, Event::asynchronous) != 0) {
    text += ". A transfer is pending until its completion has been waited for.";
  } else {
    text += ". Signal after the one, and wait for that before the other.";
  }
  end_with(Finding::race, text);
}

void Machine::demand_defined(const Span& span, size_t first_piece) {
  uint64_t start = 0;
  for (const Piece& piece : std::span(pieces_).subspan(first_piece)) {
    if (piece.content.term == kUndefined && trace_ == nullptr) {
      const Span part{span.shadow, span.space, span.rank, span.address + start, piece.end - start};
      park(Finding::uninitialised,
           fmt::format("{} reads {}, which nothing has written in this call.", here(), name(part)));
    }
    start = piece.end;
  }
}

void Machine::read(const Span& span, EventId event) {
  if (const auto conflict = span.shadow->read(span.address, span.bytes, {event, actor_->clock})) {
    report_race(span, event, Touch::read, *conflict);
  }
  note_access(span, event);
  cursors_.push_back(pieces_.size());
  span.shadow->peek(span.address, span.bytes, pieces_);
  demand_defined(span, cursors_.back());
}

void Machine::write(const Span& span, EventId event, std::span<const Piece> pieces) {
  if (const auto conflict = span.shadow->write(span.address, span.bytes, {event, actor_->clock})) {
    report_race(span, event, Touch::write, *conflict);
  }
  note_access(span, event);
  span.shadow->fill(span.address, pieces);
}

program::Arithmetic Machine::arithmetic_of(const Instruction& i, uint64_t bytes) {
  const auto arithmetic = i.selector == program::kTyped
                              ? program::Arithmetic{i.dtype(), i.op()}
                              : program::Arithmetic{scenario_->dtype, scenario_->op};
  if (bytes % kDtypes[arithmetic.dtype].size != 0) {
    object(Finding::misuse,
           fmt::format("{} reduces {} bytes, which is no whole number of {} elements.", here(),
                       bytes, name_of(arithmetic.dtype)));
  }
  return arithmetic;
}

// Sweeps over the inputs' pieces, and starts a new one wherever any input does.
void Machine::sweep(uint64_t bytes, tutti_dtype dtype,
                    const std::function<Content()>& reduce_contents) {
  const uint64_t element = kDtypes[dtype].size;
  combined_.clear();
  for (uint64_t at = 0; at < bytes; at = combined_.back().end) {
    uint64_t end = bytes;
    contents_.clear();
    for (size_t& cursor : cursors_) {
      while (pieces_[cursor].end <= at) ++cursor;
      end = std::min(end, pieces_[cursor].end);
      contents_.push_back(pieces_[cursor].content);
    }
    history_.work += 64 + 16 * contents_.size();
    if (end - at < element) {
      combined_.push_back({std::min(at + element, bytes), {kTorn}});
    } else {
      combined_.push_back({round_down(end, element), reduce_contents()});
    }
  }
}

void Machine::copy(const Instruction& i, const Operand* operands, const uint64_t* r) {
  begin_transfer(i, operands, 1, 1, r[i.c], r[i.c]);
  const Span& to = spans_[0];
  const Span& from = spans_[1];
  // The engine skips a copy onto itself, which is how one program serves in place too.
  if (!follows_data_ || (to.shadow == from.shadow && to.address == from.address)) return;
  const EventId event = new_event();
  read(from, event);
  write(to, event, pieces_);
}

void Machine::reduce(const Instruction& i, const Operand* operands, const uint64_t* r) {
  if (program::has_precision(i)) return combine(i, operands, r);
  const uint64_t bytes = r[i.c];
  begin_transfer(i, operands, i.outputs, i.b, bytes, bytes);
  if (!follows_data_) return;
  const program::Arithmetic arithmetic = arithmetic_of(i, bytes);
  const EventId event = new_event();
  for (const Span& from : std::span(spans_).subspan(i.outputs)) read(from, event);
  sweep(bytes, arithmetic.dtype, [&] { return terms_.reduction(contents_, arithmetic, {}); });
  for (const Span& to : std::span(spans_).first(i.outputs)) write(to, event, combined_);
}

bool Machine::accumulate(const Instruction& i, const Operand* operands, const uint64_t* r) {
  const uint64_t bytes = r[i.c];
  begin_transfer(i, operands, 1, 1, bytes, bytes);
  const program::Arithmetic arithmetic = arithmetic_of(i, bytes);
  const Span& to = spans_[0];
  const EventId event =
      new_event(Event::plain, static_cast<uint8_t>(arithmetic.dtype << 4 | arithmetic.op));
  bool racing = false;
  if (const auto conflict =
          to.shadow->accumulate(to.address, bytes, {event, actor_->clock}, racing)) {
    report_race(to, event, Touch::accumulate, *conflict);
  }
  note_access(to, event);
  cursors_.push_back(0);
  to.shadow->peek(to.address, bytes, pieces_);
  demand_defined(to, 0);
  read(spans_[1], event);
  sweep(bytes, arithmetic.dtype,
        [&] { return terms_.reduction(contents_, arithmetic, {.racing = racing}); });
  to.shadow->fill(to.address, combined_);
  return true;
}

void Machine::widen(const Instruction& i, const Operand* operands, const uint64_t* r) {
  if (program::is_conversion(i)) return convert(i, operands, r);
  const auto bytes = [&](tutti_dtype dtype) {
    return std::min(r[i.c], ~uint64_t{0} / kWordBytes) * kDtypes[dtype].size;
  };
  begin_transfer(i, operands, 1, 1, bytes(i.dtype()), bytes(i.narrow_dtype()));
  const EventId event = new_event();
  read(spans_[1], event);
  write(spans_[0], event, std::array{Piece{spans_[0].bytes, {kOpaque}}});
}

uint64_t Machine::load(const Instruction& i, const Operand& operand, const uint64_t*) {
  begin_transfer(i, &operand, 0, 1, 0, kWordBytes);
  read(spans_[0], new_event());
  Value& value = rank_->values[i.c];
  value = Value::concrete;
  if (surroundings_ != nullptr) {
    if (const std::optional<uint64_t> real = load_real(spans_[0])) return *real;
  }
  std::array<uint8_t, kWordBytes> bytes{};
  uint64_t at = 0;
  for (const auto& [end, content, writer] : pieces_) {
    const Term& term = terms_[content.term];
    if (term.kind == Term::word) {
      const auto* stored = reinterpret_cast<const uint8_t*>(&term.value);
      std::memcpy(&bytes[at], stored + (at + content.shift), end - at);
    } else if (content.term != kZeros) {
      value = Value::payload;
    }
    at = end;
  }
  return std::bit_cast<uint64_t>(bytes);
}

void Machine::store(const Instruction& i, const Operand& operand, const uint64_t* r) {
  const Value value = rank_->values[i.c];
  if (value == Value::undefined) reject(i.c, "a word to store");
  begin_transfer(i, &operand, 1, 0, kWordBytes, 0);
  const Content content = value == Value::concrete ? terms_.word(r[i.c]) : Content{kOpaque};
  write(spans_[0], new_event(), std::array{Piece{kWordBytes, content}});
}

}  // namespace tutti::check
