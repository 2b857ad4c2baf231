// The engine's instructions beyond plain copies and reductions between mapped memories: words,
// bits, own arithmetic, and memory that is named by its address.

#include <cstring>

#include "engine/engine.hpp"
#include "kernels/convert.hpp"
#include "kernels/float_environment.hpp"
#include "kernels/widen.hpp"
#include "transport/shm/owner_copy.hpp"

namespace tutti {

using program::Opcode;
using program::Space;

namespace {

constexpr size_t kAccumulatorLock = offsetof(Window, accumulator);
// Whoever has the lock shows its rank + 1 above the count of tries, so that it can be blamed.
constexpr int kLockHolderShift = 48;
// A put up to this size sends a copy, so that the program is free to reuse its source.
constexpr size_t kMostCopiedPut = 4 * kKiB;

}  // namespace

void Engine::fail_at(const Instruction& at, const std::string& what) const {
  const program::Part& part = executable_->part;
  throw Error(TUTTI_ERROR_PROGRAM,
              fmt::format("program \"{}\" failed on rank {} at {}: {}", executable_->name, rank_,
                          part.source_of(&at - part.code.data()), what),
              rank_);
}

// Null means memory that is within reach, but only through a channel.
std::byte* Engine::locate(const Instruction& i, const Operand& operand, const uint64_t* registers,
                          uint64_t bytes, bool writes) {
  constexpr uint64_t kLowestAddress = 4096;
  constexpr std::array kNames = {"input", "output", "packet", "stage", "board", "scratch", "flags"};
  if (std::byte* pointer = resolve(operand, registers, bytes)) return pointer;
  const uint64_t rank = registers[operand.rank];
  const uint64_t offset = registers[operand.offset];
  if (rank >= static_cast<uint64_t>(size_)) {
    fail_at(i, fmt::format("it names rank {}, but there are only {}.", rank, size_));
  }
  const bool is_far = !host_.has(static_cast<int>(rank));
  if (is_far && !remote_access_)
    fail_at(i, fmt::format("it is placed, but reaches for rank {} on another host.", rank));
  if (operand.space != Space::memory) {
    // All windows are laid out alike.
    const bool in_window = operand.space >= Space::packet && operand.space <= Space::board;
    const size_t room = memory_of(operand.space, is_far && in_window ? rank_ : rank).size();
    if (offset < room && bytes <= room - offset) return nullptr;
    fail_at(i, fmt::format(
                   "it reaches for {} bytes at {} of rank {}'s {}, of which {} are within reach.",
                   bytes, offset, rank, kNames[static_cast<size_t>(operand.space)], room));
  }
  if (rank == static_cast<uint64_t>(rank_)) {
    if (offset >= kLowestAddress && offset + bytes > offset)
      return reinterpret_cast<std::byte*>(offset);
    fail_at(i, fmt::format("it reaches for {} bytes at the address {:#x}.", bytes, offset));
  }
  Channel& channel = fabric_.channel(static_cast<int>(rank));
  if (!channel.may_reach(offset, bytes)) {
    fail_access({&i, static_cast<int>(rank), RemoteAddress::in_memory(offset), {}, false},
                Channel::Status::refused);
  }
  written_.reserve(written_.size() + 1);
  std::byte* pointer = channel.map(offset, bytes, writes);
  if (pointer != nullptr && writes) written_.push_back(static_cast<int>(rank));
  return pointer;
}

void Engine::unmap_written() {
  for (; !written_.empty(); written_.pop_back()) fabric_.channel(written_.back()).unmap();
}

void Engine::fail_access(const RemoteAccesses::Access& access, Channel::Status status) const {
  if (status == Channel::Status::peer_left) {
    throw Error(
        TUTTI_ERROR_PEER_LOST,
        fmt::format("rank {} ended while rank {} was using its memory.", access.peer, rank_),
        access.peer);
  }
  fail_at(*access.instruction,
          fmt::format("the bytes at {:#x} are not in rank {}'s registered memory, or that rank has "
                      "destroyed the communicator or gone on without this one.",
                      access.at.offset, access.peer));
}

size_t Engine::window_offset(const Operand& operand, const uint64_t* registers) const {
  return memory_of(operand.space, rank_).data() - host_.window_bytes(rank_) +
         registers[operand.offset];
}

RemoteAccesses::Access Engine::remote(const Instruction& i, const Operand& operand,
                                      const uint64_t* registers, std::span<std::byte> local,
                                      bool fills_local) const {
  return {&i, static_cast<int>(registers[operand.rank]),
          operand.space == Space::memory
              ? RemoteAddress::in_memory(registers[operand.offset])
              : RemoteAddress::in_window(window_offset(operand, registers)),
          local, fills_local};
}

// Whether the instruction gives the same result before the accesses under way have ended.
bool Engine::may_overtake(const Instruction& i) {
  if (accesses_.empty() || i.opcode <= Opcode::fault) return true;
  const uint64_t* registers = lane_.registers;
  const Operand* operands = lane_.operands + i.a;
  if (i.opcode == Opcode::set_bits) {
    // Only this engine sees its flags, and whatever follows their wait comes here again.
    return operands[0].space == Space::flags ||
           accesses_.precede_signal_to(static_cast<int>(registers[operands[0].rank]));
  }
  if (i.opcode == Opcode::wait_bits && operands[0].space == Space::flags) {
    // Lanes that wait only for their own transfers keep each other's in flight.
    const size_t word = registers[operands[0].offset] / sizeof(uint64_t);
    return stage_ == Stage::agreed && word < flags_.size() &&
           (flags_[word] & registers[i.c]) == registers[i.c] && !accesses_.hold_back_flag(word);
  }
  if (i.opcode > Opcode::store || i.opcode == Opcode::accumulate || accesses_.is_full()) {
    return false;
  }
  if (!accesses_.borrow_memory()) return true;
  const bool copies = i.opcode == Opcode::copy;
  if (!copies && (i.opcode != Opcode::reduce || program::has_precision(i))) return false;
  const size_t outputs = copies ? 1 : i.outputs;
  const size_t count = outputs + (copies ? 1 : i.b);
  const uint64_t bytes = registers[i.c];
  for (size_t k = 0; k < count && bytes != 0; ++k) {
    const bool may_be_ordinary_input =
        operands[k].space == Space::input && resolve(operands[k], registers, bytes) == nullptr;
    if (may_be_ordinary_input) return false;
    const std::byte* pointer = locate(i, operands[k], registers, bytes, false);
    if (pointer != nullptr && accesses_.conflict_with({pointer, bytes}, k < outputs)) return false;
  }
  return true;
}

bool Engine::await_accesses(const Instruction& i) {
  if (!rest_ && !accesses_.empty() && may_overtake(i)) return true;
  for (bool asks_again = false;; asks_again = awaits_lock_) {
    // Asking for a lock is no progress, or one that is never released would not time out.
    if (accesses_.advance() && !awaits_lock_) ++progress_;
    if (!rest_ || !accesses_.empty() || asks_again) break;
    std::exchange(rest_, nullptr)();
  }
  has_accesses_ = rest_ || !accesses_.empty();
  if (!has_accesses_) unmap_written();
  if (!rest_ && may_overtake(i)) return true;
  serve_owner_copies();
  awaited_ = awaits_lock_ && lock_before_ != 0 ? lock_holder() : accesses_.first_peer();
  return false;
}

// Calls `use` with a pointer per operand, outputs first. What cannot be mapped goes through a copy,
// and if that is an input, `use` is called when it has come.
template <class Use>
void Engine::access(const Instruction& i, const Operand* operands, const uint64_t* registers,
                    const Shape& shape, Use use) {
  const size_t count = shape.outputs + shape.inputs;
  const auto bytes_of = [&](size_t k) {
    return (k < shape.outputs ? shape.output_bytes : shape.input_bytes) *
           combiner_.growth(operands[k].precision);
  };
  for (size_t k = 0; k < count; ++k) {
    pointers_[k] = locate(i, operands[k], registers, bytes_of(k), k < shape.outputs);
  }

  std::vector<RemoteAccesses::Access> puts;
  std::vector<RemoteAccesses::Buffer> inputs;
  for (size_t k = 0; k < count; ++k) {
    if (pointers_[k] != nullptr) continue;
    const RemoteAccesses::Buffer copy(new std::byte[bytes_of(k)]);
    pointers_[k] = copy.get();
    RemoteAccesses::Access access =
        remote(i, operands[k], registers, {copy.get(), bytes_of(k)}, false);
    access.copy = copy;
    if (k < shape.outputs) puts.push_back(access);
    if (k < shape.outputs && !shape.accumulates) continue;
    has_accesses_ = access.fills_local = true;
    inputs.push_back(copy);
    accesses_.get(std::move(access));
  }
  const bool waits = !inputs.empty();
  const int locked = shape.accumulates ? static_cast<int>(registers[operands[0].rank]) : -1;
  auto rest = [this, &i, use, locked, puts = std::move(puts), kept = std::move(inputs)] {
    use(pointers_.data());
    has_accesses_ |= !puts.empty();
    for (const RemoteAccesses::Access& put : puts) accesses_.put(put);
    if (locked >= 0) unlock(i, locked);
    if (!accesses_.borrow_memory()) unmap_written();
    ++progress_;
  };
  if (!waits) return rest();
  rest_ = std::move(rest);
}

bool Engine::read_ordinary_input(const Instruction& i, const Operand* operands,
                                 const uint64_t* registers) {
  const uint64_t rank = registers[operands[1].rank];
  const uint64_t offset = registers[operands[1].offset];
  const uint64_t bytes = registers[i.c];
  if (operands[1].space != Space::input || rank >= ordinary_inputs_.size()) return false;
  const OrdinaryInput input = ordinary_inputs_[rank];
  std::byte* to = resolve(operands[0], registers, bytes);
  if (to == nullptr || offset >= input.bytes || bytes > input.bytes - offset) return false;
  if (input.address == 0 ||
      !host_.reader(static_cast<int>(rank)).read(input.address + offset, to, bytes)) {
    extended_header(rank_).refused_read.store(sequence_,
                                              std::memory_order_relaxed);  // a signal follows
  }
  ++progress_;
  return true;
}

void Engine::copy_anywhere(const Instruction& i, const Operand* operands,
                           const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  if (read_ordinary_input(i, operands, registers)) return;
  std::byte* to = locate(i, operands[0], registers, bytes, true);
  std::byte* from = locate(i, operands[1], registers, bytes, false);
  if (to != nullptr && from != nullptr) {
    copy_long(operands, registers, to, from, bytes);
    if (!has_accesses_) unmap_written();
    ++progress_;
  } else if (to != nullptr) {
    has_accesses_ = true;
    accesses_.get(remote(i, operands[1], registers, {to, bytes}, true));
  } else if (from != nullptr && bytes > kMostCopiedPut) {
    has_accesses_ = true;
    accesses_.put(remote(i, operands[0], registers, {from, bytes}, false));
  } else {
    access(i, operands, registers, {1, 1, bytes, bytes},
           [bytes](std::byte* const* at) { std::memcpy(at[0], at[1], bytes); });
  }
}

ReduceKernel Engine::kernel_of(const Instruction& i, uint64_t bytes) const {
  if (i.selector != program::kTyped) return kernel_;
  if (bytes % kDtypes[i.dtype()].size != 0) {
    fail_at(i, fmt::format("{} bytes are no whole number of {}.", bytes, name_of(i.dtype())));
  }
  return find_reduce_kernel(i.dtype(), i.op());
}

void Engine::reduce_anywhere(const Instruction& i, const Operand* operands,
                             const uint64_t* registers) {
  if (program::has_precision(i)) return combine(i, operands, registers);
  const uint64_t bytes = registers[i.c];
  const ReduceKernel kernel = kernel_of(i, bytes);
  access(i, operands, registers, {i.outputs, i.b, bytes, bytes}, [=, this](std::byte* const* at) {
    const ReduceJob job{at, i.outputs, at + i.outputs, i.b, bytes, scales_.data()};
    reduce_long(operands, registers, kernel, job);
  });
}

void Engine::combine(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  if (bytes > UINT64_MAX / sizeof(float) || bytes % combiner_.element_bytes() != 0) {
    fail_at(i, fmt::format("it combines {} bytes of {}-byte elements.", bytes,
                           combiner_.element_bytes()));
  }
  const size_t count = 1 + i.b;
  precisions_.resize(count);
  for (size_t k = 0; k < count; ++k) precisions_[k] = operands[k].precision;
  access(i, operands, registers, {1, i.b, bytes, bytes}, [=, this](std::byte* const* at) {
    const Combiner::Job job{{at, count}, precisions_, bytes, (i.selector & program::kByTree) != 0};
    if (i.b > program::kMostOperands || !combiner_.is_ordinary(job)) return combiner_.run(job);
    const ReduceJob ordinary{at, 1, at + 1, i.b, bytes, nullptr};
    reduce_long(operands, registers, kernel_, ordinary);
  });
}

// One lock per rank serves all of its memory. Whoever adds to it and finds 0 has it, until it
// stores 0 again. After a failure it stays taken, which harms nothing: the communicator has ended.
bool Engine::accumulate(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  kernel_of(i, registers[i.c]);  // a faulty instruction fails before it takes the lock
  locate(i, operands[0], registers, registers[i.c], false);
  Channel& owner = fabric_.channel(static_cast<int>(registers[operands[0].rank]));
  if (!host_.has(static_cast<int>(registers[operands[0].rank])) || !owner.idle()) {
    lock_before_ = 0;
    ask_for_lock(i, operands);
    return true;
  }
  owner.fetch_add(kAccumulatorLock, 1, lock_before_);
  if (lock_before_ != 0) {
    serve_owner_copies();  // the holder may be waiting for one
    awaited_ = lock_holder();
    return false;
  }
  accumulate_locked(i, operands);
  return true;
}

void Engine::ask_for_lock(const Instruction& i, const Operand* operands) {
  const auto owner = static_cast<int>(lane_.registers[operands[0].rank]);
  has_accesses_ = awaits_lock_ = true;
  fabric_.channel(owner).fetch_add(kAccumulatorLock, 1, lock_answer_);
  accesses_.add({&i, owner, RemoteAddress::in_window(kAccumulatorLock), {}, true});
  rest_ = [this, &i, operands] {
    lock_before_ = lock_answer_;
    awaits_lock_ = false;
    lock_before_ == 0 ? accumulate_locked(i, operands) : ask_for_lock(i, operands);
  };
}

int Engine::lock_holder() const {
  const uint64_t holder = (lock_before_ >> kLockHolderShift) - 1;
  return holder < static_cast<uint64_t>(size_) ? static_cast<int>(holder) : Host::kAnyone;
}

void Engine::accumulate_locked(const Instruction& i, const Operand* operands) {
  fabric_.channel(static_cast<int>(lane_.registers[operands[0].rank]))
      .signal(kAccumulatorLock, Channel::Signal::set_bits,
              static_cast<uint64_t>(rank_ + 1) << kLockHolderShift);
  const uint64_t bytes = lane_.registers[i.c];
  access(i, operands, lane_.registers, {1, 1, bytes, bytes, true},
         [this, bytes, kernel = kernel_of(i, bytes)](std::byte* const* at) {
           run_kernel(kernel, {at, 1, at, 2, bytes, scales_.data()});
         });
}

void Engine::unlock(const Instruction& i, int owner) {
  Channel& channel = fabric_.channel(owner);
  channel.signal(kAccumulatorLock, Channel::Signal::store, 0);
  if (host_.has(owner) && channel.idle()) return;
  has_accesses_ = true;
  accesses_.add({&i, owner, RemoteAddress::in_window(kAccumulatorLock), {}, false});
}

void Engine::widen(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t count = registers[i.c];
  if (count > UINT64_MAX / sizeof(float)) fail_at(i, fmt::format("it widens {} elements.", count));
  if (program::is_conversion(i)) return convert(i, operands, registers);
  const Shape shape{1, 1, count * kDtypes[i.dtype()].size, count * kDtypes[i.narrow_dtype()].size};
  access(i, operands, registers, shape, [=](std::byte* const* at) {
    tutti::widen(at[0], i.dtype(), at[1], i.narrow_dtype(), count);
  });
}

void Engine::convert(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t count = registers[i.c];
  const auto weight = std::bit_cast<float>(static_cast<uint32_t>(registers[i.b]));
  const Into into = (i.selector & program::kAdds) != 0 ? Into::add : Into::replace;
  const Shape shape{1, 1, row_bytes(i.dtype(), count), row_bytes(i.narrow_dtype(), count)};
  if (into == Into::add &&
      locate(i, operands[0], registers, shape.output_bytes, false) == nullptr) {
    fail_at(i, "it adds to memory that is not mapped here.");
  }
  access(i, operands, registers, shape, [=](std::byte* const* at) {
    convert_row(at[0], i.dtype(), at[1], i.narrow_dtype(), count, weight, into);
  });
}

uint64_t Engine::load(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  uint64_t& word = lane_.registers[i.c];  // a peer's word gets there later
  access(i, &operand, registers, {0, 1, 0, sizeof word},
         [&word](std::byte* const* at) { std::memcpy(&word, at[0], sizeof word); });
  return word;
}

void Engine::store(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  access(i, &operand, registers, {1, 0, sizeof(uint64_t), 0},
         [word = registers[i.c]](std::byte* const* at) { std::memcpy(at[0], &word, sizeof word); });
}

// Null for another host's.
std::atomic<uint64_t>* Engine::word_of(const Instruction& i, const Operand& operand,
                                       const uint64_t* registers) {
  if (registers[operand.offset] % sizeof(uint64_t) != 0) fail_at(i, "its word is not aligned.");
  return reinterpret_cast<std::atomic<uint64_t>*>(
      locate(i, operand, registers, sizeof(uint64_t), false));
}

void Engine::set_bits(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  std::atomic<uint64_t>* word = word_of(i, operand, registers);
  const auto rank = static_cast<int>(registers[operand.rank]);
  ++progress_;
  if (operand.space != Space::board) {
    word->fetch_or(registers[i.c], std::memory_order_relaxed);  // only this thread sees flags
    if (has_accesses_) accesses_.note_flag(registers[operand.offset] / sizeof(uint64_t), i);
    return;
  }
  Channel& channel = fabric_.channel(rank);
  channel.signal(window_offset(operand, registers), Channel::Signal::set_bits, registers[i.c]);
  if (word == nullptr) {
    if (std::ranges::count(unsettled_, rank) == 0) unsettled_.push_back(rank);
  } else if (!channel.idle()) {
    // It waits behind a copy by the owner, and only this rank's flushes carry it out.
    has_accesses_ = true;
    accesses_.add(remote(i, operand, registers, {}, false));
  }
}

bool Engine::wait_bits(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  if (registers[operand.rank] != static_cast<uint64_t>(rank_)) {
    fail_at(i, "it waits for another rank's bits.");
  }
  std::atomic<uint64_t>& word = *word_of(i, operand, registers);
  const uint64_t mask = registers[i.c];
  const auto are_set = [&] {
    // Acquire, paired with the release of whoever sets the bits: its earlier writes are there to
    // read.
    if ((word.load(std::memory_order_acquire) & mask) == mask) return true;
    serve_owner_copies();
    return false;
  };
  if (!spin_until(are_set)) {
    const uint64_t sender = operand.space == Space::flags ? rank_ : registers[i.b];
    awaited_ = sender < static_cast<uint64_t>(size_) ? static_cast<int>(sender) : Host::kAnyone;
    return false;
  }
  word.fetch_and(~mask, std::memory_order_relaxed);
  ++progress_;
  return true;
}

void Engine::fault(const Instruction& i) const {
  if (i.selector == program::kFatal) fail_at(i, executable_->part.texts[i.a]);
}

}  // namespace tutti
