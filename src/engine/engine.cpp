#include "engine/engine.hpp"

#include <cstring>
#include <map>
#include <utility>

#include "base/backoff.hpp"

namespace tutti {

using program::Operand;
using program::Space;

namespace {

// A few microseconds: long enough for a peer that is on time.
constexpr unsigned kSpins = 128;
// With too few cores, enough for every rank to get its turn.
constexpr unsigned kYields = 16;
// Loops give the driver a turn this often, for messages, interrupts and the peers' health.
constexpr uint64_t kRoundsBetweenPauses = 32;

// How much of each peer's operand to fetch ahead of a slow kernel.
constexpr size_t kPrefetchBytes = 8 * kKiB;

void prefetch(const std::byte* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(data + at);
}

void prefetch_for_write(const void* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kCacheLine) {
    const char* line = static_cast<const char*>(data) + at;
#if defined(__x86_64__)
    asm("prefetchw %0" : : "m"(*line));  // the builtin needs a -march flag to mean this
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

}  // namespace

Engine::Engine(Host& host, const Channels& channels)
    : host_(host),
      rank_(host.rank()),
      size_(host.size()),
      crowded_(host.crowded()),

      scales_(size_),
      pointers_(2 * size_ + 2) {
  for (size_t index = 0; index < kHalves; ++index) {
    half_ = &halves_[index];
    half_->regions.resize(size_ * program::kSpaceCount);
    for (int rank = 0; rank < size_; ++rank) {
      std::byte* window = channels[rank]->direct_window();
      half_->headers.push_back(&reinterpret_cast<Window*>(window)->headers[index]);
      region(Space::packet, rank) = header(rank).packet;
      region(Space::stage, rank) = {window + host.layout().half_offset(index),
                                    host.layout().half_bytes()};
    }
    // The first to touch a page decides its NUMA node.
    header(rank_).signature = 0;
  }
}

void Engine::map_buffers(int rank, Region input, Region output) {
  region(Space::input, rank) = input;
  region(Space::output, rank) = output;
}

void Engine::unmap_buffers() {
  for (int rank = 0; rank < size_; ++rank) map_buffers(rank, {}, {});
}

void Engine::fail_out_of_bounds(Space space, uint64_t rank, uint64_t offset, uint64_t bytes) const {
  if (rank >= static_cast<uint64_t>(size_)) {
    fail(TUTTI_ERROR_INTERNAL, "the program names rank {}, but there are {}", rank, size_);
  }
  constexpr std::array kNames = {"input", "output", "packet", "stage"};
  fail(TUTTI_ERROR_INTERNAL, "the program reaches for {} bytes at {} of rank {}'s {}, which has {}",
       bytes, offset, rank, kNames[static_cast<size_t>(space)], region(space, rank).size());
}

inline std::byte* Engine::resolve(const Operand& operand, const uint64_t* registers,
                                  uint64_t bytes) {
  const uint64_t rank = registers[operand.rank];
  const uint64_t offset = registers[operand.offset];
  if (rank < static_cast<uint64_t>(size_)) [[likely]] {
    const Region& memory = region(operand.space, rank);
    if (offset <= memory.size() && bytes <= memory.size() - offset) [[likely]] {
      return memory.data() + offset;
    }
  }
  fail_out_of_bounds(operand.space, rank, offset, bytes);
}

inline uint64_t Engine::lookup(program::Table table, uint64_t rank) const {
  return tables_[static_cast<size_t>(table) * size_ + rank];
}

inline void Engine::copy(const Operand* operands, const uint64_t* registers, uint64_t bytes) {
  std::byte* to = resolve(operands[0], registers, bytes);
  const std::byte* from = resolve(operands[1], registers, bytes);
  if (to != from) std::memmove(to, from, bytes);
}

inline void Engine::reduce(const Operand* operands, size_t outputs, size_t inputs,
                           const uint64_t* registers, uint64_t bytes) {
  std::byte** pointers = pointers_.data();
  for (size_t i = 0; i < outputs + inputs; ++i)
    pointers[i] = resolve(operands[i], registers, bytes);
  if (slow_kernel_ && bytes > kCacheLine) {
    for (size_t i = outputs; i < outputs + inputs; ++i) {
      if (registers[operands[i].rank] != static_cast<uint64_t>(rank_))
        prefetch(pointers[i], std::min(bytes, kPrefetchBytes));
    }
  }
  kernel_({pointers, outputs, pointers + outputs, inputs, bytes, scales_.data()});
}

// The whole line is written in one burst, so that a polling peer takes it away only once.
inline void Engine::post() {
  Header& mine = header(rank_);
  mine.signature = signature_;
  mine.count = count_;
  for (size_t i = 0; i < kCounters; ++i) {
    mine.counters[i].store(signals_[i], std::memory_order_relaxed);
  }
  // Release, paired with has_posted(): the fields, the packet and anything staged come first.
  mine.sequence.store(static_cast<uint32_t>(sequence_), std::memory_order_release);
  stage_ = Stage::posted;
}

inline void Engine::signal(unsigned counter) {
  ++signals_[counter];
  if (stage_ == Stage::unposted) {
    post();
  } else {
    // Release, paired with the acquire in wait(): what we wrote is there to read, and what we
    // read may now be overwritten.
    header(rank_).counters[counter].store(signals_[counter], std::memory_order_release);
  }
  // This finds those who have slept for a while. One who is just dozing off is found by run(),
  // whose fence would here hold up our own first look at the peers.
  host_.wake_awaiting();
}

template <class Ready>
inline bool Engine::spin_until(Ready ready) {
  for (unsigned spun = 0; !ready(); ++spun) {
    if (spun < spins_) {
      relax();
    } else if (yields_left_ != 0 && !host_.failed()) {
      --yields_left_;
      sched_yield();
    } else {
      return false;
    }
  }
  ++progress_;
  return true;
}

inline bool Engine::agree() {
  if (stage_ >= Stage::headers_arrived) return stage_ == Stage::agreed;
  if (stage_ == Stage::unposted) {
    post();
    host_.wake_awaiting();
  }
  for (; cursor_ < size_; ++cursor_) {
    if (cursor_ == rank_) continue;
    const Header& theirs = header(cursor_);
    if (!spin_until([&] { return has_posted(cursor_); })) return false;
    if (header_bytes_ > kCacheLine)
      prefetch(reinterpret_cast<const std::byte*>(&theirs), header_bytes_);
    headers_alike_ &= theirs.signature == signature_ && theirs.count == count_;
  }
  // Nobody reads our other header any more. Owning its lines now takes one crossing between cores
  // out of the next call, which is likely to be as long as this one.
  prefetch_for_write(halves_[(sequence_ + 1) % kHalves].headers[rank_], header_bytes_);
  cursor_ = 0;
  stage_ = headers_alike_ && !inspect_headers_ ? Stage::agreed : Stage::headers_arrived;
  return stage_ == Stage::agreed;
}

inline bool Engine::wait(uint64_t rank, unsigned counter, uint64_t count) {
  if (rank >= static_cast<uint64_t>(size_)) fail_out_of_bounds(Space::stage, rank, 0, 0);
  const std::atomic<uint32_t>& theirs = header(static_cast<int>(rank)).counters[counter];
  const bool reached = spin_until([&] {
    // The signed difference stays right when a counter wraps.
    return static_cast<int32_t>(theirs.load(std::memory_order_acquire) - count) >= 0;
  });
  cursor_ = reached ? 0 : static_cast<int>(rank);
  return reached;
}

inline bool Engine::wait_all(unsigned counter, uint64_t count) {
  for (int rank = std::exchange(cursor_, 0); rank < size_; ++rank) {
    if (rank != rank_ && !wait(rank, counter, count)) return false;
  }
  return true;
}

inline bool Engine::wants_pause() {
  ++progress_;
  return ++rounds_ % kRoundsBetweenPauses == 0 || host_.failed();
}

Engine::State Engine::run(bool patient) {
  spins_ = patient && !crowded_ ? kSpins : 0;
  yields_left_ = patient ? kYields : 0;
  const program::Stop stop = program::interpret(lane_, *this);
  if (patient && stop == program::Stop::finished) return State::finished;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  host_.wake_awaiting();
  if (stop == program::Stop::finished) return State::finished;
  if (stop == program::Stop::paused) return State::paused;
  return stage_ == Stage::headers_arrived ? State::headers_arrived : State::blocked;
}

std::vector<int> Engine::stragglers() const {
  std::map<uint64_t, std::vector<int>> by_signals;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank == rank_ || host_.window(rank).journal.finished.load() >= sequence_) continue;
    uint64_t signals = 0;
    if (has_posted(rank)) {
      signals = 1;
      for (const auto& counter : header(rank).counters) signals += counter.load();
    }
    by_signals[signals].push_back(rank);
  }
  return by_signals.empty() ? std::vector{cursor_} : by_signals.begin()->second;
}

}  // namespace tutti
