#include <algorithm>
#include <tutti/program.hpp>
#include <utility>

#include "base/error.hpp"
#include "program/recording.hpp"

namespace tutti::program {
namespace {

uint8_t checked_counter(unsigned counter) {
  if (counter >= kCounters) fail_argument("counters are numbered 0 to {}.", kCounters - 1);
  return static_cast<uint8_t>(counter);
}

Instruction with_arithmetic(Opcode opcode, const std::optional<Arithmetic>& arithmetic) {
  if (!arithmetic) return {opcode};
  if (!is_known(arithmetic->dtype) || !is_known(arithmetic->op)) {
    fail_argument("the arithmetic has an unknown type or operation.");
  }
  return {opcode, kTyped, 0, Instruction::types_of(arithmetic->dtype, arithmetic->op)};
}

void emit_access(Recording& recording, Instruction instruction, const std::vector<Place>& places,
                 Value amount, const Site& site) {
  recording.at(site);
  instruction.a = recording.add_operands(places);
  instruction.c = recording.register_of(amount);
  recording.emit(instruction);
}

Instruction retyping(uint8_t selector, tutti_dtype to_type, tutti_dtype from_type) {
  if (!is_known(to_type) || !is_known(from_type)) fail_argument("a type is unknown.");
  return {Opcode::widen, selector, static_cast<uint8_t>(from_type), Instruction::types_of(to_type)};
}

uint8_t checked_precision(Precision precision) {
  const auto index = static_cast<uint8_t>(precision);
  if (index >= kPrecisionCount) fail_argument("{} is not a precision.", index);
  return index;
}

void emit_combine(Recording& recording, uint8_t selector, const Partial& to,
                  const std::vector<Partial>& from, Value bytes, const Site& site) {
  std::vector<Partial> partials = {to};
  partials.insert(partials.end(), from.begin(), from.end());
  std::vector<Place> places;
  places.reserve(partials.size());
  for (const Partial& partial : partials) places.push_back(partial.place);
  const Instruction instruction{.opcode = Opcode::reduce,
                                .selector = selector,
                                .outputs = 1,
                                .b = static_cast<uint32_t>(from.size())};
  emit_access(recording, instruction, places, bytes, site);
  Part& part = recording.part();
  for (size_t index = part.code.back().a; const Partial& partial : partials) {
    part.operands[index++].precision = Precision{checked_precision(partial.precision)};
  }
}

void emit_bits(Recording& recording, Instruction instruction, const Bits& bits, const Site& site) {
  if (bits.external) instruction.selector |= kExternal;
  emit_access(recording, instruction, {bits.word}, bits.mask, site);
}

void emit_fault(Recording& recording, const Condition& unless, uint8_t flags,
                const std::string& message, const Site& site) {
  recording.at(site);
  const uint32_t skip = recording.branch(unless, true);
  recording.emit({.opcode = Opcode::fault, .selector = flags, .a = recording.text_index(message)});
  recording.land(skip);
}

void count_up(Builder& p, Recording& recording, Value end, Value step,
              const std::function<void(Value)>& body, const Site& site) {
  recording.at(site);
  const Register index = recording.new_register();
  const Value current = recording.value_in(index);
  recording.move(index, 0);
  p.repeat_while(
      [&] { return current < end; },
      [&] {
        body(current);
        recording.emit(
            {.opcode = Opcode::add, .a = index, .b = index, .c = recording.register_of(step)});
      },
      site);
}

}  // namespace

Value operator+(Value a, Value b) { return Recording::calculate(Opcode::add, a, b); }
Value operator-(Value a, Value b) { return Recording::calculate(Opcode::subtract, a, b); }
Value operator*(Value a, Value b) { return Recording::calculate(Opcode::multiply, a, b); }
Value operator/(Value a, Value b) { return Recording::calculate(Opcode::divide, a, b); }
Value operator%(Value a, Value b) { return Recording::calculate(Opcode::remainder, a, b); }
Value operator&(Value a, Value b) { return Recording::calculate(Opcode::bit_and, a, b); }
Value operator|(Value a, Value b) { return Recording::calculate(Opcode::bit_or, a, b); }
Value operator^(Value a, Value b) { return Recording::calculate(Opcode::bit_xor, a, b); }
Value operator<<(Value a, Value b) { return Recording::calculate(Opcode::shift_left, a, b); }
Value operator>>(Value a, Value b) { return Recording::calculate(Opcode::shift_right, a, b); }
Value min(Value a, Value b) { return Recording::calculate(Opcode::min, a, b); }
Value max(Value a, Value b) { return Recording::calculate(Opcode::max, a, b); }

Variable::operator Value() const {
  Recording::check_alive(recording_);
  const Register snapshot = recording_->new_register();
  recording_->move(snapshot, storage_);
  return recording_->value_in(snapshot);
}

int Builder::rank() const { return recording_.rank(); }
int Builder::size() const { return recording_.spec().ranks; }

const std::vector<int>& Builder::hosts() const { return recording_.spec().hosts; }

std::vector<int> Builder::peers() const {
  std::vector<int> ranks;
  for (int step = 1; step < size(); ++step) ranks.push_back((rank() + step) % size());
  return ranks;
}

Value Builder::bytes() { return recording_.value_in(kBytes); }
Value Builder::root() { return recording_.value_in(kRoot); }
Value Builder::slot_bytes() { return recording_.value_in(kSlotBytes); }

Value Builder::lookup(Table table, Value rank) {
  const Register result = recording_.new_register();
  recording_.emit({.opcode = Opcode::lookup,
                   .selector = static_cast<uint8_t>(table),
                   .a = result,
                   .b = recording_.register_of(rank)});
  return recording_.value_in(result);
}

Value Builder::growth(Precision precision) {
  if (precision == Precision::element) return 1;
  const Register result = recording_.new_register();
  recording_.emit({.opcode = Opcode::lookup,
                   .selector = static_cast<uint8_t>(kGrowth | checked_precision(precision)),
                   .a = result});
  return recording_.value_in(result);
}

Value Builder::argument(unsigned index) {
  if (index >= recording_.spec().arguments) {
    fail_argument("there is no argument {}: the spec has {}.", index, recording_.spec().arguments);
  }
  return recording_.value_in(kFirstKernelArgument + index);
}

Variable Builder::variable() {
  return {&recording_, recording_.value_in(recording_.new_register())};
}

void Builder::set(const Variable& variable, Value value, Site site) {
  recording_.at(site);
  recording_.move(recording_.register_of(variable.storage_), value);
}

Place Builder::scratch(size_t bytes) {
  uint64_t& used = recording_.part().scratch_bytes;
  if (bytes > kMostScratchBytes - used)
    fail_argument("scratch is limited to {} bytes.", kMostScratchBytes);
  return {Space::scratch, rank(), std::exchange(used, used + round_up(bytes, kCacheLine))};
}

Place Builder::flags(size_t words) {
  uint64_t& used = recording_.part().flag_words;
  if (words > kMostFlagWords - used)
    fail_argument("flags are limited to {} words.", kMostFlagWords);
  return {Space::flags, rank(), std::exchange(used, used + words) * sizeof(uint64_t)};
}

void Builder::name(const Name& name) { recording_.part().names.push_back(name); }

void Builder::copy(const Place& to, const Place& from, Value bytes, Site site) {
  emit_access(recording_, {Opcode::copy}, {to, from}, bytes, site);
}

void Builder::reduce(const std::vector<Place>& to, const std::vector<Place>& from, Value bytes,
                     std::optional<Arithmetic> arithmetic, Site site) {
  if (std::max(to.size(), from.size()) > kMostOperands) {
    fail_argument("a reduction has at most {} inputs and outputs.", kMostOperands);
  }
  Instruction instruction = with_arithmetic(Opcode::reduce, arithmetic);
  instruction.outputs = static_cast<uint8_t>(to.size());
  instruction.b = static_cast<uint32_t>(from.size());
  std::vector<Place> places = to;
  places.insert(places.end(), from.begin(), from.end());
  emit_access(recording_, instruction, places, bytes, site);
}

void Builder::combine(const Partial& to, const std::vector<Partial>& from, Value bytes, Site site) {
  emit_combine(recording_, kCombines, to, from, bytes, site);
}

void Builder::combine_tree(const Partial& to, const std::vector<Partial>& from, Value bytes,
                           Site site) {
  emit_combine(recording_, kCombines | kByTree, to, from, bytes, site);
}

void Builder::accumulate(const Place& to, const Place& from, Value bytes,
                         std::optional<Arithmetic> arithmetic, Site site) {
  emit_access(recording_, with_arithmetic(Opcode::accumulate, arithmetic), {to, from}, bytes, site);
}

void Builder::widen(const Place& to, tutti_dtype to_type, const Place& from, tutti_dtype from_type,
                    Value count, Site site) {
  emit_access(recording_, retyping(0, to_type, from_type), {to, from}, count, site);
}

void Builder::convert(const Place& to, tutti_dtype to_type, const Place& from,
                      tutti_dtype from_type, Value count, Value weight, Site site) {
  Instruction instruction = retyping(kConverts, to_type, from_type);
  instruction.b = recording_.register_of(weight);
  emit_access(recording_, instruction, {to, from}, count, site);
}

void Builder::convert_add(const Place& to, const Place& from, tutti_dtype from_type, Value count,
                          Value weight, Site site) {
  Instruction instruction = retyping(kConverts | kAdds, TUTTI_FLOAT32, from_type);
  instruction.b = recording_.register_of(weight);
  emit_access(recording_, instruction, {to, from}, count, site);
}

Value Builder::load(const Place& from, Site site) {
  const Value result = recording_.value_in(recording_.new_register());
  emit_access(recording_, {Opcode::load}, {from}, result, site);
  return result;
}

void Builder::store(const Place& to, Value value, Site site) {
  emit_access(recording_, {Opcode::store}, {to}, value, site);
}

void Builder::signal(unsigned counter, Site site) {
  recording_.at(site);
  recording_.emit({Opcode::signal, checked_counter(counter)});
}

void Builder::wait(Value rank, unsigned counter, Value count, Site site) {
  recording_.at(site);
  recording_.emit({.opcode = Opcode::wait,
                   .selector = checked_counter(counter),
                   .b = recording_.register_of(rank),
                   .c = recording_.register_of(count)});
}

void Builder::wait_all(unsigned counter, Value count, Site site) {
  recording_.at(site);
  recording_.emit({.opcode = Opcode::wait_all,
                   .selector = checked_counter(counter),
                   .c = recording_.register_of(count)});
}

void Builder::agree(Site site) {
  recording_.at(site);
  recording_.emit({Opcode::agree});
}

void Builder::send(Value to, const Place& from, Value bytes, Site site) {
  emit_access(recording_, {.opcode = Opcode::send, .b = recording_.register_of(to)}, {from}, bytes,
              site);
}

void Builder::receive(const Place& to, Value from, Value bytes, Site site) {
  emit_access(recording_, {.opcode = Opcode::receive, .b = recording_.register_of(from)}, {to},
              bytes, site);
}

void Builder::flush(Value lag, Site site) {
  recording_.at(site);
  recording_.emit({.opcode = Opcode::flush, .c = recording_.register_of(lag)});
}

void Builder::set_bits(const Bits& bits, Site site) {
  emit_bits(recording_, {Opcode::set_bits}, bits, site);
}

void Builder::wait_bits(const Bits& bits, std::optional<int> sender, Site site) {
  const Register from = recording_.register_of(sender ? static_cast<uint64_t>(*sender) : kNoRank);
  emit_bits(recording_, {.opcode = Opcode::wait_bits, .b = from}, bits, site);
}

// The bits' address may have been computed since the transfer, which then moves down to meet it.
void Builder::on_completion(const Bits& bits, Site site) {
  Part& part = recording_.part();
  for (size_t at = recording_.next(); at > recording_.block_start(); --at) {
    const Opcode opcode = part.code[at - 1].opcode;
    if (is_transfer(opcode)) {
      std::rotate(part.code.begin() + at - 1, part.code.begin() + at, part.code.end());
      std::rotate(part.sources.begin() + at - 1, part.sources.begin() + at, part.sources.end());
      return emit_bits(recording_, {Opcode::set_bits, kCompletes}, bits, site);
    }
    if (opcode > Opcode::max) break;
  }
  fail_argument("on_completion must follow a copy, reduce, accumulate or widen.");
}

void Builder::when(const Condition& condition, const Body& body, const Body& otherwise, Site site) {
  recording_.at(site);
  uint32_t skip = recording_.branch(condition, false);
  body();
  if (otherwise) {
    const uint32_t skip_otherwise = recording_.emit({Opcode::jump});
    recording_.land(std::exchange(skip, skip_otherwise));
    otherwise();
  }
  recording_.land(skip);
}

void Builder::repeat_while(const std::function<Condition()>& condition, const Body& body,
                           Site site) {
  recording_.at(site);
  const uint32_t top = recording_.next();
  const uint32_t leave = recording_.branch(condition(), false);
  body();
  recording_.emit({.opcode = Opcode::jump, .a = top});
  recording_.land(leave);
}

void Builder::repeat(Value times, const std::function<void(Value)>& body, Site site) {
  count_up(*this, recording_, times, 1, body, site);
}

void Builder::for_chunks(Value total, Value chunk, const std::function<void(Value, Value)>& body,
                         Site site) {
  count_up(
      *this, recording_, total, chunk, [&](Value at) { body(at, min(chunk, total - at)); }, site);
}

void Builder::lanes(int count, const std::function<void(int)>& body, Site site) {
  if (count < 0 || count > static_cast<int>(kMostLanes)) {
    fail_argument("there can be 0 to {} lanes, not {}.", kMostLanes, count);
  }
  for (int lane = 0; lane < count; ++lane) {
    recording_.at(site);
    const uint32_t fork = recording_.emit({Opcode::fork});
    body(lane);
    recording_.emit({Opcode::end_lane});
    recording_.land(fork);
  }
  recording_.at(site);
  recording_.emit({Opcode::join});
}

void Builder::require(const Condition& condition, const std::string& message, Site site) {
  emit_fault(recording_, condition, kFatal, message, site);
}

void Builder::expect(const Condition& condition, const std::string& message, Site site) {
  emit_fault(recording_, condition, 0, message, site);
}

}  // namespace tutti::program
