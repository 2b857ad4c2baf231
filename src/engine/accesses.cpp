// The engine's instructions beyond plain copies and reductions between mapped memories: words,
// bits, own arithmetic, and memory that is named by its address.

#include <cstring>

#include "engine/engine.hpp"
#include "kernels/float_environment.hpp"
#include "kernels/widen.hpp"

namespace tutti {

using program::Space;

void Engine::fail_at(const Instruction& at, const std::string& what) const {
  const program::Part& part = executable_->part;
  throw Error(TUTTI_ERROR_PROGRAM,
              fmt::format("program \"{}\" failed on rank {} at {}: {}", executable_->name, rank_,
                          part.source_of(&at - part.code.data()), what),
              rank_);
}

// Null means memory that is within reach, but only through a channel.
std::byte* Engine::locate(const Instruction& i, const Operand& operand, const uint64_t* registers,
                          uint64_t bytes) {
  constexpr uint64_t kLowestAddress = 4096;
  constexpr std::array kNames = {"input", "output", "packet", "stage", "board", "scratch", "flags"};
  if (std::byte* pointer = resolve(operand, registers, bytes)) return pointer;
  const uint64_t rank = registers[operand.rank];
  const uint64_t offset = registers[operand.offset];
  if (rank >= static_cast<uint64_t>(size_)) {
    fail_at(i, fmt::format("it names rank {}, but there are only {}.", rank, size_));
  }
  const bool is_far = !host_.has(static_cast<int>(rank));
  if (is_far && !everywhere_)
    fail_at(i, fmt::format("it is placed, but reaches for rank {} on another host.", rank));
  if (operand.space != Space::memory) {
    // All windows are laid out alike.
    const bool in_window = operand.space >= Space::packet && operand.space <= Space::board;
    const size_t room = region(operand.space, is_far && in_window ? rank_ : rank).size();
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
  if (!channel.may_be_registered(offset, bytes)) {
    fail_at(i, fmt::format("the {} bytes at {:#x} are not in rank {}'s registered memory.", bytes,
                           offset, rank));
  }
  return channel.direct_memory(offset, bytes);
}

size_t Engine::window_offset(const Operand& operand, const uint64_t* registers) const {
  return region(operand.space, rank_).data() - host_.window_bytes(rank_) +
         registers[operand.offset];
}

void Engine::carry(const Instruction& i, const Operand& operand, const uint64_t* registers,
                   std::span<std::byte> data, bool writes) {
  Channel& channel = fabric_.channel(static_cast<int>(registers[operand.rank]));
  if (operand.space != Space::memory) {
    const size_t offset = window_offset(operand, registers);
    writes ? channel.write(offset, data.data(), data.size())
           : channel.read(offset, data.data(), data.size());
    return channel.finish(timeout_);
  }
  try {
    const uint64_t address = registers[operand.offset];
    writes ? channel.write_memory(address, data.data(), data.size(), timeout_)
           : channel.read_memory(address, data.data(), data.size(), timeout_);
  } catch (const Error& error) {
    if (error.status() == TUTTI_ERROR_PROGRAM) fail_at(i, error.what());
    throw;
  }
}

// Calls `use` with a pointer per operand, outputs first. What cannot be mapped goes through a copy.
template <class Use>
void Engine::access(const Instruction& i, const Operand* operands, const uint64_t* registers,
                    const Shape& shape, Use use) {
  const size_t count = shape.outputs + shape.inputs;
  const auto bytes_of = [&](size_t k) {
    return (k < shape.outputs ? shape.output_bytes : shape.input_bytes) *
           combiner_.growth(operands[k].precision);
  };
  for (size_t k = 0; k < count; ++k) pointers_[k] = locate(i, operands[k], registers, bytes_of(k));

  std::vector<std::pair<size_t, std::unique_ptr<std::byte[]>>> copies;
  for (size_t k = 0; k < count; ++k) {
    if (pointers_[k] != nullptr) continue;
    auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes_of(k));
    pointers_[k] = copies.emplace_back(k, std::move(copy)).second.get();
    if (k < shape.outputs && !shape.reads_outputs) continue;
    carry(i, operands[k], registers, {pointers_[k], bytes_of(k)}, false);
  }
  use(pointers_.data());
  for (const auto& [k, copy] : copies) {
    if (k >= shape.outputs) break;
    carry(i, operands[k], registers, {copy.get(), bytes_of(k)}, true);
  }
  ++progress_;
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
    terms(rank_).refused_read.store(sequence_, std::memory_order_relaxed);  // a signal follows
  }
  ++progress_;
  return true;
}

void Engine::copy_anywhere(const Instruction& i, const Operand* operands,
                           const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  if (read_ordinary_input(i, operands, registers)) return;
  access(i, operands, registers, {1, 1, bytes, bytes},
         [&](std::byte* const* at) { copy_long(operands, registers, at[0], at[1], bytes); });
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
  access(i, operands, registers, {i.outputs, i.b, bytes, bytes}, [&](std::byte* const* at) {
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
  access(i, operands, registers, {1, i.b, bytes, bytes}, [&](std::byte* const* at) {
    const Combiner::Job job{{at, count}, precisions_, bytes, (i.selector & program::kByTree) != 0};
    if (i.b > program::kMostOperands || !combiner_.is_ordinary(job)) return combiner_.run(job);
    const ReduceJob ordinary{at, 1, at + 1, i.b, bytes, nullptr};
    reduce_long(operands, registers, kernel_, ordinary);
  });
}

// One lock per rank serves all of its memory. A lane that finds it taken blocks like any other.
bool Engine::accumulate(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  const ReduceKernel kernel = kernel_of(i, bytes);
  locate(i, operands[0], registers, bytes);
  constexpr size_t kLock = offsetof(Window, accumulator);
  Channel& owner = fabric_.channel(static_cast<int>(registers[operands[0].rank]));
  if (const uint64_t holder = owner.compare_exchange(kLock, 0, rank_ + 1, timeout_); holder != 0) {
    awaited_ = static_cast<int>(holder) - 1;
    return false;
  }
  // After a failure it stays taken, which harms nothing: the communicator has ended.
  access(i, operands, registers, {1, 1, bytes, bytes, true}, [&](std::byte* const* at) {
    run_kernel(kernel, {at, 1, at, 2, bytes, scales_.data()});
  });
  owner.compare_exchange(kLock, rank_ + 1, 0, timeout_);
  return true;
}

void Engine::widen(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t count = registers[i.c];
  if (count > UINT64_MAX / sizeof(float)) fail_at(i, fmt::format("it widens {} elements.", count));
  const Shape shape{1, 1, count * kDtypes[i.dtype()].size, count * kDtypes[i.narrow_dtype()].size};
  access(i, operands, registers, shape, [&](std::byte* const* at) {
    tutti::widen(at[0], i.dtype(), at[1], i.narrow_dtype(), count);
  });
}

uint64_t Engine::load(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  uint64_t word = 0;
  access(i, &operand, registers, {0, 1, 0, sizeof word},
         [&](std::byte* const* at) { std::memcpy(&word, at[0], sizeof word); });
  return word;
}

void Engine::store(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  access(i, &operand, registers, {1, 0, sizeof(uint64_t), 0},
         [&](std::byte* const* at) { std::memcpy(at[0], &registers[i.c], sizeof(uint64_t)); });
}

// Null for another host's.
std::atomic<uint64_t>* Engine::word_of(const Instruction& i, const Operand& operand,
                                       const uint64_t* registers) {
  if (registers[operand.offset] % sizeof(uint64_t) != 0) fail_at(i, "its word is not aligned.");
  return reinterpret_cast<std::atomic<uint64_t>*>(locate(i, operand, registers, sizeof(uint64_t)));
}

void Engine::set_bits(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  std::atomic<uint64_t>* word = word_of(i, operand, registers);
  const auto rank = static_cast<int>(registers[operand.rank]);
  ++progress_;
  if (operand.space != Space::board) {
    word->fetch_or(registers[i.c], std::memory_order_relaxed);  // only this thread sees flags
    return;
  }
  fabric_.channel(rank).set_bits(window_offset(operand, registers), registers[i.c]);
  if (word == nullptr && std::ranges::count(unsettled_, rank) == 0) unsettled_.push_back(rank);
}

bool Engine::wait_bits(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  if (registers[operand.rank] != static_cast<uint64_t>(rank_)) {
    fail_at(i, "it waits for another rank's bits.");
  }
  std::atomic<uint64_t>& word = *word_of(i, operand, registers);
  const uint64_t mask = registers[i.c];
  // Acquire, paired with the release of whoever sets the bits: its earlier writes are there to
  // read.
  if (!spin_until([&] { return (word.load(std::memory_order_acquire) & mask) == mask; })) {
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
