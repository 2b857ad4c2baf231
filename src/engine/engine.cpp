#include "engine/engine.hpp"

#include <cstring>
#include <map>
#include <utility>

#include "engine/copy_pool.hpp"
#include "kernels/float_environment.hpp"
#include "kernels/prefetch.hpp"

namespace tutti {

using program::Space;

namespace {

// With too few cores, enough for every rank to get its turn.
constexpr unsigned kYields = 16;
// About a round trip between hosts.
constexpr unsigned kPolls = 128;
// Loops give the driver a turn this often, for messages, interrupts and the peers' health.
constexpr uint64_t kRoundsBetweenPauses = 32;

// How much of each peer's operand to fetch ahead of a slow kernel.
constexpr size_t kPrefetchBytes = 8 * kKiB;

}  // namespace

Engine::Engine(Fabric& fabric, std::optional<CopyMethod> staging)
    : fabric_(fabric),
      host_(fabric.host()),
      rank_(fabric.rank()),
      size_(fabric.size()),
      oversubscribed_(host_.oversubscribed()),
      spans_hosts_(fabric.network() != nullptr),
      neighbours_(host_.ranks()),
      scales_(size_),
      pointers_(std::max<size_t>(2 * program::kMostOperands, 1 + program::kMostRanks)),
      ordinary_inputs_(size_),
      mover_(staging, host_.window(rank_).recorder_state.staging),
      accesses_(fabric, std::bind_front(&Engine::fail_access, this)) {
  std::erase(neighbours_, rank_);
  for (size_t index = 0; index < kHalves; ++index) {
    half_ = &halves_[index];
    half_->memories.resize(size_ * program::kSpaceCount);
    half_->headers.resize(size_);
    half_->packets.resize(size_);
    for (const int rank : host_.ranks()) {
      std::byte* window = host_.window_bytes(rank);
      half_->headers[rank] = &reinterpret_cast<Window*>(window)->headers[index];
      memory_of(Space::packet, rank) = header(rank).packet;
      half_->packets[rank] = header(rank).packet.data();
      memory_of(Space::board, rank) = reinterpret_cast<Window*>(window)->board;
      memory_of(Space::stage, rank) = {window + host_.layout().half_offset(index),
                                       host_.layout().half_bytes()};
    }
  }
}

void Engine::spread_over(CopyPool* pool) {
  pool_ = pool;
  has_extras_ = spans_hosts_ || pool != nullptr;
  mover_.spread_over(nullptr);
}

void Engine::map_buffers(int rank, Memory input, Memory output) {
  memory_of(Space::input, rank) = input;
  memory_of(Space::output, rank) = output;
}

void Engine::read_input_at(int rank, uint64_t address, uint64_t bytes) {
  ordinary_inputs_[rank] = {address, bytes};
}

void Engine::unmap_buffers() {
  for (int rank = 0; rank < size_; ++rank) {
    map_buffers(rank, {}, {});
    ordinary_inputs_[rank] = {};
  }
}

void Engine::provide_private_memory() {
  const program::Part& part = executable_->part;
  if (scratch_.size() < part.scratch_bytes) scratch_.resize(part.scratch_bytes);
  flags_.assign(part.flag_words, 0);
  memory_of(Space::scratch, rank_) = Memory(scratch_).first(part.scratch_bytes);
  memory_of(Space::flags, rank_) = std::as_writable_bytes(std::span(flags_));
}

void Engine::load_kernel(const Executable& executable, uint64_t* registers) {
  executable_ = &executable;
  lane_ = {executable.part.code.data(), executable.part.operands.data(), registers, 0};
  stage_ = Stage::agreed;
  remote_access_ = spans_hosts_;
  provide_private_memory();
}

inline uint64_t Engine::lookup(program::Table table, uint64_t rank) const {
  if (const auto precision = program::precision_in(static_cast<uint8_t>(table))) {
    return combiner_.growth(*precision);
  }
  if (table == program::Table::moves) return tables_[rank];
  return tables_[static_cast<size_t>(table) * size_ + rank];
}

inline void Engine::copy(const Instruction& i, const Operand* operands, const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  std::byte* to = resolve(operands[0], registers, bytes);
  const std::byte* from = resolve(operands[1], registers, bytes);
  if (to == nullptr || from == nullptr) [[unlikely]] {
    return copy_anywhere(i, operands, registers);
  }
  if (bytes >= Mover::kLeastBytes) {
    copy_long(operands, registers, to, from, bytes);
  } else if (to != from) {  // peers may be reading a block that is in place
    std::memmove(to, from, bytes);
  }
  ++progress_;
}

inline void Engine::reduce(const Instruction& i, const Operand* operands,
                           const uint64_t* registers) {
  const uint64_t bytes = registers[i.c];
  const size_t outputs = i.outputs;
  const size_t count = outputs + i.b;
  std::byte** pointers = pointers_.data();
  for (size_t k = 0; k < count; ++k) {
    pointers[k] = resolve(operands[k], registers, bytes);
    if (pointers[k] == nullptr || i.selector != 0) [[unlikely]] {
      return reduce_anywhere(i, operands, registers);
    }
  }
  if (slow_kernel_ && bytes > kCacheLine) {
    for (size_t k = outputs; k < count; ++k) {
      if (registers[operands[k].rank] == static_cast<uint64_t>(rank_)) continue;
      prefetch(pointers[k], std::min(bytes, kPrefetchBytes));
    }
  }
  const ReduceJob job{pointers, outputs, pointers + outputs, i.b, bytes, scales_.data()};
  bytes >= Mover::kLeastBytes ? reduce_long(operands, registers, kernel_, job)
                              : run_kernel(kernel_, job);
  ++progress_;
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
  if (remote_access_) [[unlikely]] {
    return signal_remotely(counter);
  }
  ++signals_[counter];
  if (stage_ == Stage::unposted) {
    post();
  } else {
    // Release, paired with the acquire in reached(): what we wrote is there to read, and what we
    // read may now be overwritten.
    header(rank_).counters[counter].store(signals_[counter], std::memory_order_release);
  }
  // This finds those who have slept for a while. One who is just dozing off is found by run(),
  // whose fence would here hold up our own first look at the peers.
  host_.wake_awaiting();
}

inline bool Engine::agree() {
  if (stage_ == Stage::agreed) return true;
  if (stage_ >= Stage::headers_arrived) return stage_ == Stage::meets && meet_remotely();
  if (stage_ == Stage::unposted) {
    post();
    host_.wake_awaiting();
  }
  for (; cursor_ < neighbours_.size(); ++cursor_) {
    const int rank = neighbours_[cursor_];
    const Header& theirs = header(rank);
    if (!spin_until([&] { return has_posted(rank); })) {
      awaited_ = rank;
      return false;
    }
    ++progress_;
    if (header_bytes_ > kCacheLine) prefetch(&theirs, header_bytes_);
    headers_alike_ &= theirs.signature == signature_ && theirs.count == count_;
    if ((count_ & Header::kHasDigests) != 0) [[unlikely]] {
      headers_alike_ &= extended_header(rank).digests == digests_;
    }
  }
  // Nobody reads our other header any more. Owning its lines now takes one crossing between cores
  // out of the next call, which is likely to be as long as this one.
  prefetch_for_write(halves_[(sequence_ + 1) % kHalves].headers[rank_], header_bytes_);
  stage_ = headers_alike_ && !inspect_headers_ ? Stage::agreed : Stage::headers_arrived;
  return stage_ == Stage::agreed;
}

inline bool Engine::reached(int rank, unsigned counter, uint64_t count) {
  const std::atomic<uint32_t>& theirs = header(rank).counters[counter];
  awaited_ = rank;
  // Acquire, paired with signal(). If relaxed, we could read a slot before it is filled, or refill
  // one that the peer is still reading.
  return spin_until(
      [&] { return program::has_reached(theirs.load(std::memory_order_acquire), count); });
}

// A header that differs blocks the call, and the health check then tells how.
bool Engine::has_posted_alike(int rank) {
  awaited_ = rank;
  if (!spin_until([&] { return has_posted(rank); })) return false;
  const Header& theirs = header(rank);
  return ((theirs.signature ^ signature_) & ~Header::kOffersZeroCopy) == 0 &&
         theirs.count == count_ &&
         ((count_ & Header::kHasDigests) == 0 || extended_header(rank).digests == digests_);
}

inline bool Engine::wait(uint64_t rank, unsigned counter, uint64_t count) {
  if (rank >= static_cast<uint64_t>(size_)) {
    fail(TUTTI_ERROR_PROGRAM, "program \"{}\" waits for rank {}, but there are only {}.",
         executable_->name, +rank, size_);
  }
  const auto peer = static_cast<int>(rank);
  if (!remote_access_ && half_->headers[rank] == nullptr) {
    fail(TUTTI_ERROR_PROGRAM, "program \"{}\" is placed, but waits for rank {} on another host.",
         executable_->name, +peer);
  }
  if (relays_agreement() && !has_posted_alike(peer)) return false;
  if (!(remote_access_ ? reached_remotely(peer, counter, count) : reached(peer, counter, count)))
    return false;
  ++progress_;
  return true;
}

inline bool Engine::wait_all(unsigned counter, uint64_t count) {
  if (remote_access_) [[unlikely]] {
    return wait_all_remotely(counter, count);
  }
  for (const int rank : neighbours_) {
    if (!reached(rank, counter, count)) return false;
  }
  ++progress_;
  return true;
}

// Going round a loop is not progress, or a loop that does nothing would never time out.
inline bool Engine::wants_pause() {
  return ++rounds_ % kRoundsBetweenPauses == 0 || host_.failed();
}

void Engine::fork(uint32_t pc) {
  lanes_.push_back({lane_.code, lane_.operands, lane_.registers, pc});
}

// Gives each lane one go, without waiting in any. If one got further, so may others: that is a
// pause.
program::Stop Engine::run_lanes() {
  spins_ = yields_left_ = 0;
  const uint64_t before = progress_;
  bool can_go_on = false;
  int first_awaited = rank_;
  size_t kept = 0;
  for (program::Lane& lane : lanes_) {
    const program::Stop stop = program::interpret(lane, *this);
    can_go_on |= stop != program::Stop::blocked;
    if (stop == program::Stop::blocked && first_awaited == rank_) first_awaited = awaited_;
    if (stop != program::Stop::finished) lanes_[kept++] = lane;
  }
  lanes_.resize(kept);
  awaited_ = first_awaited;
  return can_go_on || progress_ != before ? program::Stop::paused : program::Stop::blocked;
}

void Engine::prepare_extras(bool may_spin) {
  if (pool_ != nullptr) {
    const size_t bytes =
        std::max(memory_of(Space::input, rank_).size(), memory_of(Space::output, rank_).size());
    mover_.spread_over(bytes >= CopyPool::kLeastCallBytes ? pool_ : nullptr);
  }
  if (!spans_hosts_) return;
  polls_left_ = may_spin ? kPolls : 0;
  // A program that waits for its own host must keep the network busy all the same.
  if (!flushing_) advance_transfers();
}

inline void Engine::set_spinning(bool may_spin) {
  spins_ = may_spin && !oversubscribed_ ? kShortWaitSpins : 0;
  yields_left_ = may_spin ? kYields : 0;
}

// What can be done between posting and the peers' posts costs nothing, so all that can is.
[[gnu::flatten]] bool Engine::reduce_packets(uint64_t bytes) {
  const std::byte* input = memory_of(Space::input, rank_).data();
  std::memcpy(header(rank_).packet.data(), input, bytes);
  signals_[0] = 1;
  post();
  host_.wake_awaiting();

  set_spinning(true);
  lane_.pc = Executable::kFastPathWait;
  half_->packets[rank_] = input;
  std::byte* output = memory_of(Space::output, rank_).data();
  const ReduceJob job{&output,       1, half_->packets.data(), half_->packets.size(), bytes,
                      scales_.data()};
  const DefaultFloatModes modes;
  if (!agree() || !wait_all(0, 1)) return false;
  kernel_(job);
  return true;
}

Engine::State Engine::run(bool may_spin) {
  set_spinning(may_spin);
  if (relays_agreement()) cursor_ = neighbours_.size();
  if (has_extras_) [[unlikely]] {
    prepare_extras(may_spin);
  }
  program::Stop stop = program::interpret(lane_, *this);
  if (may_spin && stop == program::Stop::finished) return State::finished;
  if (stop == program::Stop::blocked && stage_ == Stage::agreed && !lanes_.empty())
    stop = run_lanes();
  // A channel sends its puts when it is flushed, and a loop may go on for long.
  if (has_accesses_ && stop == program::Stop::paused && !rest_ && accesses_.advance()) ++progress_;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  host_.wake_awaiting();
  paused_ = stop == program::Stop::paused;
  if (stop == program::Stop::finished) return State::finished;
  if (paused_) {
    awaited_ = rank_;
    return State::paused;
  }
  return stage_ == Stage::headers_arrived ? State::headers_arrived : State::blocked;
}

}  // namespace tutti
