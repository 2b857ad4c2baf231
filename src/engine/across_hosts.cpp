// What the engine does only in a communicator of several hosts: a placed program's transfers, and
// the signals of one that is not placed, and so may wait for any rank.

#include "engine/engine.hpp"
#include "transport/net/transfers.hpp"

namespace tutti {
namespace {

size_t counter_offset(int sender, unsigned counter) {
  return mailbox_offset(sender) + offsetof(Mailbox, counters) + counter * sizeof(uint64_t);
}

}  // namespace

void Engine::allow_remote_access(bool remote_access) {
  remote_access_ = remote_access;
  far_signals_ = {};
  posted_remotely_ = false;
  if (remote_access) stage_ = Stage::meets;
}

void Engine::transfer(const Instruction& i, const Operand& operand, const uint64_t* registers) {
  const uint64_t peer = registers[i.b];
  const uint64_t bytes = registers[i.c];
  if (peer >= static_cast<uint64_t>(size_) || host_.has(static_cast<int>(peer))) {
    fail_at(i, fmt::format("it transfers with rank {}, which is not on another host.", peer));
  }
  std::byte* data = bytes != 0 ? locate(i, operand, registers, bytes, false) : nullptr;
  if (data == nullptr && bytes != 0) fail_at(i, "it transfers memory that is not mapped here.");
  if (i.opcode == program::Opcode::send) {
    fabric_.transfers()->send(static_cast<int>(peer), data, bytes);
  } else {
    fabric_.transfers()->receive(static_cast<int>(peer), data, bytes);
  }
  ++progress_;
}

void Engine::advance_transfers() {
  if (!is_kernel() && fabric_.transfers()->advance()) ++progress_;
}

// It yields between polls: beside a system call that costs little, and several hosts may really be
// one machine, whose cores none of them has counted.
template <class Done>
bool Engine::poll_transfers(Done done) {
  while (!done()) {
    const uint64_t before = progress_;
    advance_transfers();
    if (done()) break;
    if (polls_left_ == 0 || host_.failed()) {
      awaited_ = Host::kAnyone;
      return false;
    }
    --polls_left_;
    if (progress_ == before) sched_yield();
  }
  return true;
}

bool Engine::flush(uint64_t lag) {
  if (!spans_hosts_) return true;
  Transfers& transfers = *fabric_.transfers();
  if (!std::exchange(flushing_, true)) transfers.end_batch();
  flushing_ = !poll_transfers([&] { return transfers.finished(lag); });
  return !flushing_;
}

bool Engine::drain_network() {
  // Our process may end with the program, and must not take these bits with it.
  for (; !unsettled_.empty(); unsettled_.pop_back()) {
    awaited_ = unsettled_.back();
    if (!fabric_.channel(awaited_).idle()) return false;
  }
  return is_kernel() || poll_transfers([&] { return fabric_.transfers()->idle(); });
}

// No rank's word is overwritten too early: such a call begins and ends with a barrier.
void Engine::publish_remotely(unsigned counter) {
  const uint64_t word = program::stamped(sequence_, far_signals_[counter]);
  for (int rank = 0; rank < size_; ++rank) {
    fabric_.channel(rank).signal(counter_offset(rank_, counter), Channel::Signal::store, word);
  }
}

// The stamp on counter 0 stands for the header, so the usual first signal posts at no cost.
void Engine::signal_remotely(unsigned counter) {
  if (!std::exchange(posted_remotely_, true) && counter != 0) publish_remotely(0);
  ++far_signals_[counter];
  publish_remotely(counter);
}

bool Engine::meet_remotely() {
  if (!std::exchange(posted_remotely_, true)) publish_remotely(0);
  for (int rank = 0; rank < size_; ++rank) {
    const std::atomic<uint64_t>& theirs = host_.window(rank_).mailboxes[rank].counters[0];
    awaited_ = rank;
    // Acquire, paired with the channel's signal: what the rank did before it posted is there.
    const auto posted = [&] {
      return program::is_stamped(theirs.load(std::memory_order_acquire), sequence_);
    };
    if (rank != rank_ && !spin_until(posted)) return false;
  }
  ++progress_;
  stage_ = Stage::agreed;
  return true;
}

bool Engine::reached_remotely(int rank, unsigned counter, uint64_t count) {
  const std::atomic<uint64_t>& theirs = host_.window(rank_).mailboxes[rank].counters[counter];
  awaited_ = rank;
  return spin_until([&] {
    // Acquire, paired with the channel's signal.
    return program::has_reached(theirs.load(std::memory_order_acquire), sequence_, count);
  });
}

bool Engine::wait_all_remotely(unsigned counter, uint64_t count) {
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != rank_ && !reached_remotely(rank, counter, count)) return false;
  }
  ++progress_;
  return true;
}

}  // namespace tutti
