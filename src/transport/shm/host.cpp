#include "transport/shm/host.hpp"

#include <cstring>

namespace tutti {
namespace {

// Values of sleeps_on; otherwise it holds the awaited rank + 1.
constexpr uint8_t kAwake = 0;
constexpr uint8_t kOnAnyone = 255;
static_assert(kMaxHostRanks < kOnAnyone);

}  // namespace

size_t Host::segment_bytes(int ranks, const WindowLayout& layout) {
  return WindowLayout::kAlignment + ranks * layout.bytes();
}

Host::Host(Meeting meeting, int rank, const WindowLayout& layout)
    : meeting_(std::move(meeting)),
      layout_(layout),
      rank_(rank),
      size_(static_cast<int>(meeting_.processes.size())),
      common_(reinterpret_cast<Common*>(meeting_.segment->data())),
      windows_(meeting_.segment->data() + WindowLayout::kAlignment),
      doorbell_(doorbell_name(rank)) {
  watched_.push_back({.fd = doorbell_.fd(), .events = POLLIN});
  for (const auto& process : meeting_.processes) {
    const auto is_its = [&](const pollfd& line) { return line.fd == process->lifeline(); };
    if (std::ranges::none_of(watched_, is_its)) watched_.push_back({.fd = process->lifeline()});
  }
}

std::string Host::doorbell_name(int rank) const {
  return fmt::format("tutti/{}/{}", meeting_.session.hex(), rank);
}

void Host::sleep(int awaited, Time deadline, const std::function<bool()>& last_look) {
  struct Asleep {
    Common& common;
    int rank;
    ~Asleep() {
      common.sleeps_on[rank].store(kAwake, std::memory_order_relaxed);
      common.sleepers.fetch_sub(1, std::memory_order_relaxed);
    }
  } const asleep{*common_, rank_};
  common_->sleeps_on[rank_].store(awaited == kAnyone ? kOnAnyone : awaited + 1,
                                  std::memory_order_relaxed);
  // Release, paired with the load in wake_awaiting(): whoever counts us also sees whom we await.
  common_->sleepers.fetch_add(1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (last_look() || failed() || !poll_until(watched_, deadline)) return;
  doorbell_.silence();
  std::erase_if(watched_, [](const pollfd& line) { return (line.revents & POLLHUP) != 0; });
}

void Host::ring_awaiting() {
  for (int rank = 0; rank < size_; ++rank) {
    const uint8_t awaited = common_->sleeps_on[rank].load(std::memory_order_relaxed);
    if (rank != rank_ && (awaited == rank_ + 1 || awaited == kOnAnyone)) wake(rank);
  }
}

void Host::wake(int rank) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::atomic<uint8_t>& state = common_->sleeps_on[rank];
  // The exchange lets one ringer through per sleep.
  if (state.load(std::memory_order_relaxed) != kAwake && state.exchange(kAwake) != kAwake) {
    doorbell_.ring(doorbell_name(rank));
  }
}

void Host::wake_all() {
  for (int rank = 0; rank < size_; ++rank) wake(rank);
}

std::vector<Host::Presence> Host::roll_call() const {
  std::vector<pollfd> lines(size_);
  for (int rank = 0; rank < size_; ++rank) lines[rank].fd = process(rank).lifeline();
  poll(lines.data(), lines.size(), 0);
  std::vector<Presence> presence(size_, Presence::present);
  for (int rank = 0; rank < size_; ++rank) {
    // Acquire, paired with leave(): all that the rank ever signalled is visible from here on.
    if (common_->has_left[rank].load(std::memory_order_acquire)) {
      presence[rank] = Presence::left;
    } else if (lines[rank].revents != 0) {
      presence[rank] =
          process(rank).fate() == Process::Fate::exited ? Presence::exited : Presence::died;
    }
  }
  return presence;
}

void Host::leave(const Meeting& meeting, int rank) {
  reinterpret_cast<Common*>(meeting.segment->data())
      ->has_left[rank]
      .store(true, std::memory_order_release);
}

std::optional<Error> Host::failure() const {
  // Acquire, paired with the exchange in fail(): the note is whole.
  const uint32_t first = common_->first_to_fail.load(std::memory_order_acquire);
  if (first == 0) return std::nullopt;
  const FailureNote& note = window(static_cast<int>(first) - 1).failure;
  return Error(note.status, note.text.data(), note.culprit);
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
  wake_all();
}

}  // namespace tutti
