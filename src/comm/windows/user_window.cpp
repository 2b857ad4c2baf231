#include "comm/windows/user_window.hpp"

#include <ctime>

#include "base/digest.hpp"

namespace tutti {
namespace {

// A put to another host copies data up to this size, and returns before it has landed.
constexpr size_t kMostCopiedBytes = 16 * kKiB;
// Every so many of those, one is waited for. That bounds the memory of their copies.
constexpr unsigned kMostPutsUnderWay = 256;

// It moves every few milliseconds, and costs no more than a few loads.
int64_t coarse_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec << 30 | time.tv_nsec;
}

std::span<std::byte> only_to_be_read(std::span<const std::byte> data) {
  return {const_cast<std::byte*>(data.data()), data.size()};
}

}  // namespace

UserWindow::UserWindow(std::shared_ptr<Communicator> communicator, std::shared_ptr<KeyedRegion> own,
                       std::span<std::byte> memory)
    : communicator_(std::move(communicator)),
      host_(communicator_->fabric().host()),
      own_(std::move(own)),
      memory_(reinterpret_cast<uintptr_t>(memory.data())),
      targets_(communicator_->size()) {
  const Offer mine{own_->key(), memory.size(), memory_ % sizeof(uint64_t),
                   own_->is_in_arena() ? 1U : 0U};
  std::vector<Offer> offers(targets_.size());
  Call call = communicator_->check(
      EvenCall{TUTTI_ALL_GATHER, TUTTI_UINT8, {}, 0, &mine, offers.data(), sizeof mine});
  call.digest = Digest("window").value();  // no all-gather of the user's may pass for this one
  communicator_->run(call);
  for (int peer = 0; peer < communicator_->size(); ++peer) {
    static_cast<Offer&>(targets_[peer]) = offers[peer];
    if (host_.has(peer)) targets_[peer].region.emplace(host_, peer, offers[peer].key);
  }
}

void UserWindow::fail_target(int peer, const char* call) const {
  if (own_->is_closed()) throw communicator_->explain(window_was_freed(host_.rank()), call);
  throw communicator_->explain(
      {TUTTI_ERROR_INVALID_ARGUMENT,
       fmt::format("the peer is {}, but must lie between 0 and {}.", peer, targets_.size() - 1)},
      call);
}

void UserWindow::fail_range(int peer, const char* call, size_t offset, size_t bytes,
                            const void* buffer) const {
  throw communicator_->explain(
      {TUTTI_ERROR_INVALID_ARGUMENT,
       buffer == nullptr && bytes != 0
           ? "the buffer is null."
           : fmt::format("{} bytes at offset {} are out of bounds: the window of rank {} has {} "
                         "bytes. Check the offset and the length.",
                         bytes, offset, peer, targets_[peer].bytes)},
      call);
}

// To ask whether a peer lives takes a system call, so the answer is kept for a clock tick.
inline bool UserWindow::is_at_hand(Target& target, int peer) {
  // A rank that has destroyed the communicator has revoked all ranks, itself included.
  if (!target.region || host_.failed() || host_.is_revoked_by(host_.rank())) return false;
  const int64_t time = coarse_time();
  if (time == target.seen_at.load(std::memory_order_relaxed)) [[likely]] {
    return true;
  }
  if (!host_.is_present(peer)) return false;
  target.seen_at.store(time, std::memory_order_relaxed);
  return true;
}

std::byte* UserWindow::pointer(int peer) {
  const Target& found = target(peer, "window");
  if (!found.region) return nullptr;
  if (!found.region->is_open()) throw communicator_->explain(window_was_freed(peer), "window");
  // Ranks that are threads could share ordinary memory too, but they behave as processes do.
  return found.is_in_arena != 0 || peer == host_.rank() ? found.region->memory() : nullptr;
}

std::shared_ptr<Request> UserWindow::queue(tutti_call_kind kind, int peer, WindowAccess access,
                                           bool is_awaited) {
  Operation operation{.call = Call(kind)};
  operation.call.peer = peer;
  operation.call.dtype = TUTTI_UINT8;
  operation.call.launch.bytes = operation.call.count = access.data.size();
  operation.access = std::make_shared<WindowAccess>(std::move(access));
  return communicator_->start_access(std::move(operation), is_awaited);
}

void UserWindow::run(tutti_call_kind kind, int peer, WindowAccess access) {
  communicator_->wait(*queue(kind, peer, std::move(access), true));
}

inline bool UserWindow::try_write(Target& target, int peer, size_t offset,
                                  std::span<const std::byte> data, bool signals) {
  if (!is_at_hand(target, peer) || !target.region) return false;
  const MappedRegion& region = *target.region;
  if (!data.empty() && !region.is_mapped()) return false;
  if (data.size() > MappedRegion::kMostPerVisit) {
    if (!region.copy(Verb::put, offset, only_to_be_read(data))) return false;
    data = {};
  }
  {
    const MappedRegion::Visit visit(region);
    if (!visit) return false;
    if (!data.empty()) std::memmove(region.memory() + offset, data.data(), data.size());
    if (signals && !data.empty()) {
      region.counter()->last_offset.store(offset, std::memory_order_relaxed);
    }
    // It releases, paired with the waiter's acquire: the puts before it have landed.
    if (signals) region.counter()->count.fetch_add(1);
  }
  if (signals) host_.wake(peer);
  return true;
}

void UserWindow::put(int peer, size_t offset, std::span<const std::byte> data, bool signals) {
  Target& to = target(peer, "put", offset, data.size(), data.data());
  if (!try_write(to, peer, offset, data, signals)) queue_put(to, peer, offset, data, signals);
}

// On this host a put is always waited for, since a later signal would not queue behind it.
void UserWindow::queue_put(Target& target, int peer, size_t offset, std::span<const std::byte> data,
                           bool signals) {
  WindowAccess access{
      .at = {target.key, offset}, .data = only_to_be_read(data), .signals = signals};
  if (!target.region && !signals && data.size() <= kMostCopiedBytes && !host_.failed()) {
    const std::lock_guard lock(target.mutex);
    const Request* last = target.last_put.get();
    const bool has_failed = last != nullptr && last->done && last->error;
    if (!has_failed && ++target.puts % kMostPutsUnderWay != 0) {
      access.copy.assign(data.begin(), data.end());
      access.data = access.copy;
      target.last_put = queue(TUTTI_PUT, peer, std::move(access), false);
      // It has failed already if the communicator was destroyed.
      communicator_->wait(*target.last_put, 0);
      return;
    }
  }
  run(TUTTI_PUT, peer, std::move(access));
}

void UserWindow::get(int peer, size_t offset, std::span<std::byte> data) {
  Target& from = target(peer, "get", offset, data.size(), data.data());
  const bool is_done = is_at_hand(from, peer) && from.region && from.region->is_mapped() &&
                       !data.empty() && from.region->copy(Verb::get, offset, data);
  if (!is_done) run(TUTTI_GET, peer, {.at = {from.key, offset}, .data = data});
}

void UserWindow::signal(int peer) {
  Target& to = target(peer, "signal");
  if (!try_write(to, peer, 0, {}, true)) {
    run(TUTTI_SIGNAL, peer, {.at = {to.key, 0}, .signals = true});
  }
}

void UserWindow::wait(int peer) {
  Target& from = target(peer, "wait");
  const uint64_t wanted = from.waits.fetch_add(1, std::memory_order_relaxed) + 1;
  const SignalCounter& counter = own_->counter(peer);
  const uintptr_t likely_data = memory_ + counter.last_offset.load(std::memory_order_relaxed);
  for (unsigned spins = from.region && !host_.oversubscribed() ? kShortWaitSpins : 0;; --spins) {
    __builtin_prefetch(reinterpret_cast<const void*>(likely_data));
    // Acquire, paired with the signal: the puts before it have landed.
    if (counter.count.load(std::memory_order_acquire) >= wanted) return;
    if (spins == 0) break;
    relax();
  }
  run(TUTTI_WAIT, peer, {.at = {from.key, 0}, .value = wanted, .own = own_});
}

std::shared_ptr<Request> UserWindow::start_wait(int peer) {
  Target& from = target(peer, "wait");
  return queue(TUTTI_WAIT, peer, {.at = {from.key, 0}, .value = ++from.waits, .own = own_}, false);
}

uint64_t UserWindow::fetch_add(int peer, size_t offset, uint64_t value) {
  Target& at = target(peer, "fetch_add", offset, sizeof value, &value);
  if ((at.misalignment + offset) % sizeof value != 0) {
    throw communicator_->explain(
        {TUTTI_ERROR_INVALID_ARGUMENT,
         fmt::format("the word at offset {} in the window of rank {} is not aligned. Its address "
                     "must be a multiple of 8.",
                     offset, peer)},
        "fetch_add");
  }
  if (is_at_hand(at, peer) && at.region && at.region->is_mapped()) {
    const MappedRegion::Visit visit(*at.region);
    if (visit) return change_word(Verb::add, at.region->memory() + offset, value);
  }
  const auto request = queue(TUTTI_FETCH_ADD, peer, {.at = {at.key, offset}, .value = value}, true);
  communicator_->wait(*request);
  return request->operations.front().access->before;
}

void UserWindow::flush(int peer) {
  if (peer == -1) {
    for (int each = 0; each < communicator_->size(); ++each) flush(each);
    return;
  }
  Target& to = target(peer, "flush");
  if (to.region) {
    // Puts have landed. But the last may have gone to a rank that had died within the clock tick.
    const bool has_died = to.seen_at != 0 && !host_.is_present(peer) &&
                          communicator_->fabric().check_liveness()[peer] == Liveness::died;
    if (has_died) run(TUTTI_PUT, peer, {.at = {to.key, 0}});
    return;
  }
  std::unique_lock lock(to.mutex);
  const std::shared_ptr<Request> last = to.last_put;
  lock.unlock();
  if (last) communicator_->wait(*last);
}

}  // namespace tutti
