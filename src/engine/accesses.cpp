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

// Null means a peer's registered memory that cannot be mapped.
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
  if (operand.space != Space::memory) {
    fail_at(i, fmt::format(
                   "it reaches for {} bytes at {} of rank {}'s {}, of which {} are within reach.",
                   bytes, offset, rank, kNames[static_cast<size_t>(operand.space)],
                   region(operand.space, rank).size()));
  }
  if (rank == static_cast<uint64_t>(rank_)) {
    if (offset >= kLowestAddress && offset + bytes > offset)
      return reinterpret_cast<std::byte*>(offset);
    fail_at(i, fmt::format("it reaches for {} bytes at the address {:#x}.", bytes, offset));
  }
  if (!channels_[rank]->is_registered(offset, bytes)) {
    fail_at(i, fmt::format("the {} bytes at {:#x} are not in rank {}'s registered memory.", bytes,
                           offset, rank));
  }
  return channels_[rank]->direct_memory(offset, bytes);
}

// Calls `use` with a pointer per operand, outputs first. What cannot be mapped goes through a copy.
template <class Use>
void Engine::access(const Instruction& i, const Operand* operands, const uint64_t* registers,
                    const Shape& shape, Use use) {
  const size_t count = shape.outputs + shape.inputs;
  const auto bytes_of = [&](size_t k) {
    return k < shape.outputs ? shape.output_bytes : shape.input_bytes;
  };
  for (size_t k = 0; k < count; ++k) pointers_[k] = locate(i, operands[k], registers, bytes_of(k));

  std::vector<std::pair<size_t, std::unique_ptr<std::byte[]>>> copies;
  for (size_t k = 0; k < count; ++k) {
    if (pointers_[k] != nullptr) continue;
    auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes_of(k));
    pointers_[k] = copies.emplace_back(k, std::move(copy)).second.get();
    if (k < shape.outputs && !shape.reads_outputs) continue;
    channels_[registers[operands[k].rank]]->read_memory(registers[operands[k].offset], pointers_[k],
                                                        bytes_of(k), timeout_);
  }
  use(pointers_.data());
  for (const auto& [k, copy] : copies) {
    if (k >= shape.outputs) break;
    channels_[registers[operands[k].rank]]->write_memory(registers[operands[k].offset], copy.get(),
                                                         bytes_of(k), timeout_);
  }
  ++progress_;
}

void Engine::copy_anywhere(const Instruction& i, const Operand* operands,
                           const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  access(i, operands, registers, {1, 1, bytes, bytes},
         [&](std::byte* const* at) { std::memmove(at[0], at[1], bytes); });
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
  const uint64_t bytes = registers[i.c];
  const ReduceKernel kernel = kernel_of(i, bytes);
  access(i, operands, registers, {i.outputs, i.b, bytes, bytes}, [&](std::byte* const* at) {
    run_kernel(kernel, {at, i.outputs, at + i.outputs, i.b, bytes, scales_.data()});
  });
}

// One lock per rank serves all of its memory. A lane that finds it taken blocks like any other.
bool Engine::accumulate(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  const ReduceKernel kernel = kernel_of(i, bytes);
  locate(i, operands[0], registers, bytes);
  std::atomic<uint32_t>& lock =
      host_.window(static_cast<int>(registers[operands[0].rank])).accumulator;
  uint32_t holder = 0;
  // Acquire, paired with the release below: we add to what the last holder left.
  if (!lock.compare_exchange_strong(holder, rank_ + 1, std::memory_order_acquire)) {
    awaited_ = static_cast<int>(holder) - 1;
    return false;
  }
  // After a failure it stays taken, which harms nothing: the communicator has ended.
  access(i, operands, registers, {1, 1, bytes, bytes, true}, [&](std::byte* const* at) {
    run_kernel(kernel, {at, 1, at, 2, bytes, scales_.data()});
  });
  lock.store(0, std::memory_order_release);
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

std::atomic<uint64_t>& Engine::word_of(const Instruction& i, const Operand& operand,
                                       const uint64_t* registers) {
  if (registers[operand.offset] % sizeof(uint64_t) != 0) fail_at(i, "its word is not aligned.");
  return *reinterpret_cast<std::atomic<uint64_t>*>(locate(i, operand, registers, sizeof(uint64_t)));
}

void Engine::set_bits(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  // Release, paired with the acquire in wait_bits(): all our earlier accesses come first.
  word_of(i, operand, registers).fetch_or(registers[i.c], std::memory_order_release);
  ++progress_;
  if (operand.space == Space::board) host_.wake(static_cast<int>(registers[operand.rank]));
}

bool Engine::wait_bits(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  if (registers[operand.rank] != static_cast<uint64_t>(rank_)) {
    fail_at(i, "it waits for another rank's bits.");
  }
  std::atomic<uint64_t>& word = word_of(i, operand, registers);
  const uint64_t mask = registers[i.c];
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
