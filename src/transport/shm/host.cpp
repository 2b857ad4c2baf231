#include "transport/shm/host.hpp"

#include <cstring>
#include <thread>

#include "base/arena.hpp"
#include "base/futex.hpp"

namespace tutti {
namespace {

// Values of sleeps_on; otherwise it holds the awaited rank's index + 1.
constexpr uint8_t kAwake = 0;
constexpr uint8_t kOnAnyone = 255;
static_assert(kMaxHostRanks < kOnAnyone);

// How long a revoked rank has to finish the write that it has begun.
constexpr std::chrono::milliseconds kWriteEndsWithin{50};

// Ranks that share a bit wake each other in vain, and sleep again.
uint32_t futex_bit(int index) { return 1U << index % 32; }

}  // namespace

size_t Host::segment_bytes(int ranks, const WindowLayout& layout) {
  return WindowLayout::kAlignment + ranks * (layout.bytes() + sizeof(Notices));
}

Host::Host(LocalGroup local_group, const PeerTable& peer_table, const WindowLayout& layout)
    : local_group_(std::move(local_group)),
      layout_(layout),
      rank_(peer_table.rank),
      tag_(JobKey::from_name(peer_table.session.hex()).words[0]),
      ranks_(peer_table.hosts.ranks(peer_table.hosts.of(rank_))),
      index_of_(peer_table.size(), -1),
      common_(reinterpret_cast<Common*>(local_group_.segment->data())),
      windows_(local_group_.segment->data() + WindowLayout::kAlignment) {
  for (int index = 0; const int rank : ranks_) index_of_[rank] = index++;
  write_segment_header(peer_table);
  window(rank_).proof.store(ProcessProof::mine());
  for (const int rank : ranks_) readers_.emplace_back(window(rank).proof);
}

void Host::write_segment_header(const PeerTable& peer_table) {
  static_assert(offsetof(Common, segment_header) == 0 &&
                sizeof(Common) <= WindowLayout::kAlignment);
  SegmentHeader::Facts facts{
      .version = SegmentHeader::kVersion,
      .communicator = communicator_tag(),
      .size = static_cast<uint32_t>(peer_table.size()),
      .host = static_cast<uint32_t>(peer_table.hosts.of(rank_)),
      .first_to_fail_at = offsetof(Common, first_to_fail),
      .recorder_state_at = WindowLayout::kAlignment + offsetof(Window, recorder_state),
      .gossip_at = WindowLayout::kAlignment + offsetof(Window, gossip),
      .failure_at = WindowLayout::kAlignment + offsetof(Window, failure),
      .window_bytes = layout_.bytes()};
  std::ranges::copy(peer_table.hosts.by_rank(), facts.host_of.begin());
  common_->segment_header.facts.store(facts);
  // Release: an outsider who sees the magic finds the facts whole.
  common_->segment_header.magic.store(SegmentHeader::kMagic, std::memory_order_release);
}

void Host::begin_sleep(int awaited, uint64_t doorbell) {
  const int index = index_of_[rank_];
  const bool on_anyone = awaited == kAnyone || !has(awaited);
  wake_ups_seen_ = wake_ups();
  common_->doorbells[index].store(doorbell, std::memory_order_relaxed);
  // Release, paired with the exchange in rouse(): the waker sees which doorbell to ring.
  common_->sleeps_on[index].store(on_anyone ? kOnAnyone : index_of_[awaited] + 1,
                                  std::memory_order_release);
  // Release, paired with the load in wake_awaiting(): whoever counts us also sees whom we await.
  common_->sleepers.fetch_add(1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Host::wait_for_wake_up(Time deadline) {
  futex_wait(common_->wake_ups, wake_ups_seen_, deadline, futex_bit(index_of_[rank_]));
}

bool Host::was_woken() const { return common_->sleeps_on[index_of_[rank_]].load() == kAwake; }

void Host::end_sleep() {
  common_->sleeps_on[index_of_[rank_]].store(kAwake, std::memory_order_relaxed);
  common_->sleepers.fetch_sub(1, std::memory_order_relaxed);
}

// Rings a sleeper that has a doorbell. For one that has none, it returns the bit to wake.
uint32_t Host::rouse(int index) {
  std::atomic<uint8_t>& state = common_->sleeps_on[index];
  // The exchange lets one waker through per sleep.
  if (state.load(std::memory_order_relaxed) == kAwake || state.exchange(kAwake) == kAwake) return 0;
  const uint64_t doorbell = common_->doorbells[index].load(std::memory_order_relaxed);
  if (doorbell == 0) return futex_bit(index);
  context_->ring(doorbell);
  return 0;
}

void Host::wake_futex(uint32_t bits) {
  if (bits == 0) return;
  common_->wake_ups.fetch_add(1);
  futex_wake(common_->wake_ups, bits);
}

void Host::wake_sleepers(bool all) {
  const int me = index_of_[rank_];
  uint32_t bits = 0;
  for (int index = 0; index < std::ssize(ranks_); ++index) {
    const uint8_t awaited = common_->sleeps_on[index].load(std::memory_order_relaxed);
    if (all || (index != me && (awaited == me + 1 || awaited == kOnAnyone))) bits |= rouse(index);
  }
  wake_futex(bits);
}

void Host::wake(int rank) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  wake_futex(rouse(index_of_[rank]));
}

void Host::revoke(const RankSet& ranks) {
  grant_.revoke(ranks);
  for (int index = 0; index < std::ssize(ranks_); ++index) {
    if (ranks[ranks_[index]]) window(rank_).revoked[index / 64] |= uint64_t{1} << index % 64;
  }
  const Time deadline = now() + kWriteEndsWithin;
  for (const int rank : ranks_) {
    if (!ranks[rank] || rank == rank_) continue;
    const WrittenRange& range = window(rank).writes[index_of_[rank_]];
    uint64_t end = 0;
    if (!outwait(rank, deadline, [&] { return (end = range.end.load()) != 0; })) {
      Arena::mine().quarantine(range.start.load(), end);
    }
  }
  for (size_t slot = 0; slot < RegionSlot::kCount; ++slot) {
    if (window(rank_).regions[slot].key > RegionSlot::kTaken) await_visitors(slot, ranks);
  }
}

// False if the rank lives, and is still writing at the deadline.
bool Host::outwait(int rank, Time deadline, const std::function<bool()>& is_writing) const {
  while (is_writing() && process(rank).fate() == Process::Fate::running) {
    if (now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

bool Host::await_visitors(size_t slot, const RankSet& ranks) {
  const Time deadline = now() + kWriteEndsWithin;
  bool have_left = true;
  for (const int rank : ranks_) {
    if (!ranks[rank]) continue;
    const std::atomic<uint16_t>& visitors = window(rank).visitors[index_of_[rank_]][slot];
    // A thread of this process cannot be stopped apart from us, and it also reaches ordinary
    // memory, for which there is no quarantine.
    have_left &= outwait(rank, process(rank).is_self() ? Time::max() : deadline,
                         [&] { return visitors.load() != 0; });
  }
  if (have_left) return true;
  const RegionSlot& region = window(rank_).regions[slot];
  Arena::mine().quarantine(region.signals, region.signals + 1);
  if (region.is_in_arena) Arena::mine().quarantine(region.memory, region.memory + region.bytes);
  return false;
}

bool Host::is_present(int rank) const {
  return !common_->has_left[index_of_[rank]].load(std::memory_order_relaxed) &&
         process(rank).fate() == Process::Fate::running;
}

void Host::check_liveness(std::vector<Liveness>& liveness) const {
  std::vector<pollfd> fds;
  fds.reserve(ranks_.size());
  for (const int rank : ranks_) fds.push_back({.fd = process(rank).lifeline()});
  poll(fds.data(), fds.size(), 0);
  for (const int rank : ranks_) {
    // Acquire, paired with leave(): all that the rank ever signalled is visible from here on.
    if (common_->has_left[index_of_[rank]].load(std::memory_order_acquire)) {
      liveness[rank] = Liveness::left;
    } else if (fds[index_of_[rank]].revents == 0) {
      liveness[rank] = Liveness::present;
    } else {
      liveness[rank] =
          process(rank).fate() == Process::Fate::exited ? Liveness::exited : Liveness::died;
    }
  }
}

void Host::leave() { common_->has_left[index_of_[rank_]].store(true, std::memory_order_release); }

std::optional<Error> Host::failure() const {
  // Acquire, paired with the exchange in fail(): the note is whole.
  const uint32_t first = common_->first_to_fail.load(std::memory_order_acquire);
  if (first == 0) return std::nullopt;
  const FailureNote& note = window(static_cast<int>(first) - 1).failure;
  Error error = out_of_memory();
  if_memory_allows([&] { error = {note.status, note.text.data(), note.culprit}; });
  return error;
}

void Host::fail(const Error& error) {
  const std::lock_guard lock(failure_mutex_);
  if (failed()) return;
  // The note is written first and in our own window, so dying half-way blocks nobody.
  FailureNote& note = window(rank_).failure;
  note.status = error.status();
  note.culprit = error.culprit();
  std::string_view(error.what()).copy(note.text.data(), note.text.size() - 1);
  uint32_t nobody = 0;
  common_->first_to_fail.compare_exchange_strong(nobody, rank_ + 1);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  wake_sleepers(true);
}

}  // namespace tutti
