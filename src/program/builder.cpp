#include "program/builder.hpp"

#include <bit>
#include <utility>

namespace tutti::program {

Value calculate(Opcode opcode, Value left, Value right) {
  Builder* builder = left.builder_ != nullptr ? left.builder_ : right.builder_;
  if (builder == nullptr) return calculate(opcode, left.payload_, right.payload_);

  // Algorithms are written for the general case; these keep the small case from paying for it.
  if (opcode == Opcode::add && left.is(0)) return right;
  if ((opcode == Opcode::add || opcode == Opcode::subtract) && right.is(0)) return left;
  if ((opcode == Opcode::multiply || opcode == Opcode::min) && (left.is(0) || right.is(0)))
    return 0;
  if (opcode == Opcode::multiply && left.is(1)) return right;
  if ((opcode == Opcode::multiply || opcode == Opcode::divide) && right.is(1)) return left;
  if (right.builder_ == nullptr && std::has_single_bit(right.payload_)) {
    if (opcode == Opcode::divide) return left >> std::countr_zero(right.payload_);
    if (opcode == Opcode::remainder) return left & (right.payload_ - 1);
  }

  const Register result = builder->new_register();
  builder->emit({opcode, 0, 0, result, builder->register_of(left), builder->register_of(right)});
  return {builder, result};
}

Builder::Builder(int rank, int size) : rank_(rank), size_(size) {
  program_.registers.resize(kArgumentCount);
}

std::vector<int> Builder::peers() const {
  std::vector<int> ranks;
  for (int step = 1; step < size_; ++step) ranks.push_back((rank_ + step) % size_);
  return ranks;
}

Register Builder::new_register(uint64_t first_value) {
  program_.registers.push_back(first_value);
  return static_cast<Register>(program_.registers.size() - 1);
}

Register Builder::register_of(Value value) {
  if (value.builder_ != nullptr) return static_cast<Register>(value.payload_);
  const auto [constant, is_new] = constants_.try_emplace(value.payload_);
  if (is_new) constant->second = new_register(value.payload_);
  return constant->second;
}

uint32_t Builder::emit(const Instruction& instruction) {
  program_.code.push_back(instruction);
  return static_cast<uint32_t>(program_.code.size() - 1);
}

uint32_t Builder::add_operands(const std::vector<Place>& places) {
  const auto first = static_cast<uint32_t>(program_.operands.size());
  for (const Place& place : places) {
    program_.operands.push_back({place.space, register_of(place.rank), register_of(place.offset)});
  }
  return first;
}

void Builder::land(uint32_t branch) {
  program_.code[branch].a = static_cast<uint32_t>(program_.code.size());
}

Value Builder::lookup(Table table, Value rank) {
  const Register result = new_register();
  emit({Opcode::lookup, static_cast<uint8_t>(table), 0, result, register_of(rank), 0});
  return {this, result};
}

void Builder::copy(const Place& to, const Place& from, Value bytes) {
  if (!bytes.is(0)) emit({Opcode::copy, 0, 0, add_operands({to, from}), 0, register_of(bytes)});
}

void Builder::reduce(const std::vector<Place>& to, const std::vector<Place>& from, Value bytes) {
  const uint32_t first = add_operands(to);
  add_operands(from);
  emit({Opcode::reduce, 0, static_cast<uint16_t>(to.size()), first,
        static_cast<uint32_t>(from.size()), register_of(bytes)});
}

void Builder::signal(unsigned counter) { emit({Opcode::signal, static_cast<uint8_t>(counter)}); }

void Builder::wait(Value rank, unsigned counter, Value count) {
  emit({Opcode::wait, static_cast<uint8_t>(counter), 0, 0, register_of(rank), register_of(count)});
}

void Builder::wait_all(unsigned counter, Value count) {
  emit({Opcode::wait_all, static_cast<uint8_t>(counter), 0, 0, 0, register_of(count)});
}

void Builder::agree() { emit({Opcode::agree}); }

void Builder::when(const Condition& condition, const Body& body, const Body& otherwise) {
  uint32_t skip =
      emit({condition.skip, 0, 0, 0, register_of(condition.left), register_of(condition.right)});
  body();
  if (otherwise) {
    const uint32_t skip_otherwise = emit({Opcode::jump});
    land(std::exchange(skip, skip_otherwise));
    otherwise();
  }
  land(skip);
}

void Builder::count_up(Value end, Value step, const std::function<void(Value)>& body) {
  const Register index = new_register();
  emit({Opcode::add, 0, 0, index, register_of(0), register_of(0)});
  const auto top = static_cast<uint32_t>(program_.code.size());
  when(Value(this, index) < end, [&] {
    body({this, index});
    emit({Opcode::add, 0, 0, index, index, register_of(step)});
    emit({Opcode::jump, 0, 0, top});
  });
}

void Builder::repeat(Value times, const std::function<void(Value)>& body) {
  count_up(times, 1, body);
}

void Builder::for_chunks(Value total, Value chunk, const std::function<void(Value, Value)>& body) {
  count_up(total, chunk, [&](Value at) { body(at, min(chunk, total - at)); });
}

Program Builder::finish() {
  emit({Opcode::halt});
  for (Instruction& instruction : program_.code) {
    if (instruction.opcode == Opcode::jump && program_.code[instruction.a].opcode == Opcode::halt) {
      instruction = {Opcode::halt};
    }
  }
  return std::move(program_);
}

}  // namespace tutti::program
