#include "transport/shm/host.hpp"

#include <cstring>

namespace tutti {
namespace {

// Values of sleeps_on; otherwise it holds the awaited rank's index + 1.
constexpr uint8_t kAwake = 0;
constexpr uint8_t kOnAnyone = 255;
static_assert(kMaxHostRanks < kOnAnyone);

}  // namespace

size_t Host::segment_bytes(int ranks, const WindowLayout& layout) {
  return WindowLayout::kAlignment + ranks * (layout.bytes() + sizeof(Notices));
}

Host::Host(Meeting meeting, const Roster& roster, const WindowLayout& layout)
    : meeting_(std::move(meeting)),
      layout_(layout),
      rank_(roster.rank),
      session_(roster.session),
      ranks_(roster.hosts.ranks(roster.hosts.of(rank_))),
      index_of_(roster.size(), -1),
      common_(reinterpret_cast<Common*>(meeting_.segment->data())),
      windows_(meeting_.segment->data() + WindowLayout::kAlignment),
      doorbell_(doorbell_name(rank_)) {
  for (int index = 0; const int rank : ranks_) index_of_[rank] = index++;
  write_nameplate(roster);
  window(rank_).proof.store(ProcessProof::mine());
  for (const int rank : ranks_) readers_.emplace_back(window(rank).proof);
  watched_.push_back({.fd = doorbell_.fd(), .events = POLLIN});
  for (const auto& process : meeting_.processes) {
    const auto is_its = [&](const pollfd& line) { return line.fd == process->lifeline(); };
    if (std::ranges::none_of(watched_, is_its)) watched_.push_back({.fd = process->lifeline()});
  }
}

uint64_t Host::communicator_tag() const { return JobKey::from_name(session_.hex()).words[0]; }

void Host::write_nameplate(const Roster& roster) {
  static_assert(offsetof(Common, nameplate) == 0 && sizeof(Common) <= WindowLayout::kAlignment);
  Nameplate::Facts facts{.version = Nameplate::kVersion,
                         .communicator = communicator_tag(),
                         .size = static_cast<uint32_t>(roster.size()),
                         .host = static_cast<uint32_t>(roster.hosts.of(rank_)),
                         .first_to_fail_at = offsetof(Common, first_to_fail),
                         .journal_at = WindowLayout::kAlignment + offsetof(Window, journal),
                         .rumours_at = WindowLayout::kAlignment + offsetof(Window, rumours),
                         .failure_at = WindowLayout::kAlignment + offsetof(Window, failure),
                         .window_bytes = layout_.bytes()};
  std::ranges::copy(roster.hosts.by_rank(), facts.host_of.begin());
  common_->nameplate.facts.store(facts);
  // Release: an outsider who sees the magic finds the facts whole.
  common_->nameplate.magic.store(Nameplate::kMagic, std::memory_order_release);
}

std::string Host::doorbell_name(int rank) const {
  return fmt::format("tutti/{}/{}", JobKey::from_name(session_.hex()).hex(), rank);
}

void Host::sleep(int awaited, Time deadline,
                 const std::function<bool(std::vector<pollfd>&)>& last_look) {
  struct Asleep {
    Common& common;
    int index;
    ~Asleep() {
      common.sleeps_on[index].store(kAwake, std::memory_order_relaxed);
      common.sleepers.fetch_sub(1, std::memory_order_relaxed);
    }
  } const asleep{*common_, index_of_[rank_]};
  const bool on_anyone = awaited == kAnyone || !has(awaited);
  common_->sleeps_on[asleep.index].store(on_anyone ? kOnAnyone : index_of_[awaited] + 1,
                                         std::memory_order_relaxed);
  // Release, paired with the load in wake_awaiting(): whoever counts us also sees whom we await.
  common_->sleepers.fetch_add(1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::vector<pollfd> lines = watched_;
  if (last_look(lines) || failed() || !poll_until(lines, deadline)) return;
  doorbell_.silence();
  std::copy_n(lines.begin(), watched_.size(), watched_.begin());
  std::erase_if(watched_, [](const pollfd& line) { return (line.revents & POLLHUP) != 0; });
}

void Host::ring_awaiting() {
  for (const int rank : ranks_) {
    const uint8_t awaited = common_->sleeps_on[index_of_[rank]].load(std::memory_order_relaxed);
    if (rank != rank_ && (awaited == index_of_[rank_] + 1 || awaited == kOnAnyone)) wake(rank);
  }
}

void Host::wake(int rank) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::atomic<uint8_t>& state = common_->sleeps_on[index_of_[rank]];
  // The exchange lets one ringer through per sleep.
  if (state.load(std::memory_order_relaxed) != kAwake && state.exchange(kAwake) != kAwake) {
    if_memory_allows([&] { doorbell_.ring(doorbell_name(rank)); });  // or it wakes a tick later
  }
}

void Host::wake_all() {
  for (const int rank : ranks_) wake(rank);
}

void Host::roll_call(std::vector<Presence>& presence) const {
  std::vector<pollfd> lines;
  lines.reserve(ranks_.size());
  for (const int rank : ranks_) lines.push_back({.fd = process(rank).lifeline()});
  poll(lines.data(), lines.size(), 0);
  for (const int rank : ranks_) {
    // Acquire, paired with leave(): all that the rank ever signalled is visible from here on.
    if (common_->has_left[index_of_[rank]].load(std::memory_order_acquire)) {
      presence[rank] = Presence::left;
    } else if (lines[index_of_[rank]].revents == 0) {
      presence[rank] = Presence::present;
    } else {
      presence[rank] =
          process(rank).fate() == Process::Fate::exited ? Presence::exited : Presence::died;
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

void Host::check_long_wait() const {
  if (const std::optional<Error> error = failure()) throw Error(*error);
  if (long_wait_watch_) long_wait_watch_();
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
