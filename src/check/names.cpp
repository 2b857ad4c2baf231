// What reports call instructions, bytes and bits.

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "check/machine.hpp"
#include "program/syntax.hpp"

namespace tutti::check {

std::string Machine::name(int rank, uint32_t call, uint32_t instruction) const {
  const program::Program& program = *calls_[call];
  std::string text =
      fmt::format("rank {} at {}", rank, program.parts()[rank].source_of(instruction));
  if (std::ranges::count(launches_, rank, &Launch::rank) > 1) {
    return fmt::format("{} (its launch {}, of \"{}\")", text, launches_[call].number + 1,
                       program.spec().name);
  }
  if (!launches_.empty() || call + 1 == calls_.size()) return text;
  return fmt::format("{} in call {} (\"{}\")", text, call + 1, program.spec().name);
}

std::string Machine::here() const { return name(rank_->number, rank_->call, pc_); }

std::string Machine::name(EventId event) const {
  const Event& e = history_.events[event];
  return name(e.rank, e.call, e.instruction);
}

// A board may be named by any program that uses it, and private memory only by its own.
std::optional<Machine::Named> Machine::given_name(const Rank& user, int rank, Space space,
                                                  uint64_t offset) const {
  std::vector<const program::Part*> parts;
  if (user.part != nullptr) parts.push_back(user.part);
  for (size_t call = 0; space == Space::board && call < calls_.size(); ++call) {
    for (const program::Part& part : calls_[call]->parts()) parts.push_back(&part);
  }
  for (const program::Part* part : parts) {
    for (const program::Name& given : part->names) {
      if (given.space != space || given.rank != rank || offset < given.offset) continue;
      const uint64_t index = (offset - given.offset) / given.bytes;
      if (index >= std::max<uint64_t>(given.count, 1)) continue;
      return Named{fmt::format("rank {}'s {}{}", rank, given.text,
                               given.count != 0 ? fmt::format(" {}", index) : ""),
                   (offset - given.offset) % given.bytes};
    }
  }
  return {};
}

std::string Machine::name(const Span& span) const {
  if (const auto given = given_name(*rank_, span.rank, span.space, span.address)) {
    return fmt::format("{} bytes at {} of {}", span.bytes, given->offset, given->text);
  }
  const Buffers& buffers = ranks_[span.rank].buffers;
  Space space = span.space;
  if (space == Space::memory) {
    if (span.address - buffers.input < buffers.input_bytes) space = Space::input;
    if (span.address - buffers.output < buffers.output_bytes) space = Space::output;
  }
  if (space == Space::memory) {
    return fmt::format("{} bytes at {:#x} of rank {}'s memory", span.bytes, span.address,
                       span.rank);
  }
  uint64_t at = span.address;
  if (space <= Space::output) at -= space == Space::input ? buffers.input : buffers.output;
  return fmt::format("{} bytes at {} of rank {}'s {}", span.bytes, at, span.rank,
                     program::syntax::kSpaceNames[static_cast<size_t>(space)]);
}

std::string Machine::name_bit(const Rank& user, int rank, Space space, uint64_t key) const {
  if (const auto given = given_name(user, rank, space, key / 64 * 8)) {
    return fmt::format("bit {} of {}", key % 64, given->text);
  }
  return fmt::format("bit {} of the word at {} of rank {}'s {}", key % 64, key / 64 * 8, rank,
                     space == Space::board ? "board" : "flags");
}

uint64_t Machine::missing_bit(const Rank& rank, const Thread& thread) const {
  const Instruction& i = thread.lane.code[thread.lane.pc];
  const uint64_t* r = thread.lane.registers;
  const Operand& word = thread.lane.operands[i.a];
  const BitMap& bits = word.space == Space::board ? ranks_[rank.number].board_bits : rank.flag_bits;
  uint64_t key = 0;
  for (uint64_t mask = r[i.c]; mask != 0; mask &= mask - 1) {
    key = r[word.offset] * 8 + std::countr_zero(mask);
    if (const auto bit = bits.find(key); bit == bits.end() || !bit->second.clock) break;
  }
  return key;
}

std::string Machine::say_wait(const Rank& rank, const Thread& thread) const {
  const Space space = thread.lane.operands[thread.lane.code[thread.lane.pc].a].space;
  return fmt::format("{} waits for {}", name(rank.number, rank.call, thread.lane.pc),
                     name_bit(rank, rank.number, space, missing_bit(rank, thread)));
}

std::string Machine::say_untaken(const Rank& rank, Space space, uint64_t key) const {
  const EventId set = (space == Space::board ? rank.board_bits : rank.flag_bits).at(key).set;
  const bool completes = history_.events[set].kind == Event::asynchronous;
  return fmt::format("{} sets {}, and nothing waits for it.{}", name(set),
                     name_bit(rank, rank.number, space, key),
                     completes ? " So the transfer may outlast the program." : "");
}

}  // namespace tutti::check
