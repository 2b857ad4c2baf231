#include "engine/remote_accesses.hpp"

#include <algorithm>

namespace tutti {
namespace {

// These bound the search for conflicts, and the memory for copies.
constexpr size_t kMostAccesses = 256;
constexpr size_t kMostCopiedBytes = 4 * kMiB;

}  // namespace

// Each is listed first, so that a buffer which the channel uses is never freed by an exception.

void RemoteAccesses::put(Access access) {
  add(std::move(access));
  Access& listed = accesses_.back();
  Channel& channel = fabric_.channel(listed.peer);
  channel.put(listed.at, listed.local);
  listed.count = channel.issued();
}

void RemoteAccesses::get(Access access) {
  add(std::move(access));
  Access& listed = accesses_.back();
  Channel& channel = fabric_.channel(listed.peer);
  channel.get(listed.at, listed.local);
  listed.count = channel.issued();
}

void RemoteAccesses::add(Access access) {
  access.count = fabric_.channel(access.peer).issued();
  access.progress = fabric_.channel(access.peer).progress();
  access.number = ++listed_;
  const Access& listed = accesses_.emplace_back(std::move(access));
  if (listed.copy) {
    copied_bytes_ += listed.local.size();
  } else if (!listed.local.empty()) {
    ++borrowers_;
  }
}

bool RemoteAccesses::advance() {
  RankSet behind;  // a channel's operations end in order, so each is asked until one has not
  bool moved = false;
  for (auto access = accesses_.begin(); access != accesses_.end();) {
    Channel& channel = fabric_.channel(access->peer);
    const Channel::Status status =
        behind[access->peer] ? Channel::Status::pending : channel.flush(access->count);
    if (status == Channel::Status::pending) {
      const uint64_t progress = channel.progress();
      moved |= std::exchange(access->progress, progress) != progress;
      behind[access++->peer] = true;
      continue;
    }
    moved = true;
    if (status != Channel::Status::done) on_failure_(*access, status);
    if (access->copy) {
      copied_bytes_ -= access->local.size();
    } else if (!access->local.empty()) {
      --borrowers_;
    }
    access = accesses_.erase(access);
  }
  return moved;
}

bool RemoteAccesses::is_full() const {
  return accesses_.size() >= kMostAccesses || copied_bytes_ >= kMostCopiedBytes;
}

bool RemoteAccesses::conflict_with(std::span<const std::byte> bytes, bool writes) const {
  return borrow_memory() && std::ranges::any_of(accesses_, [&](const Access& access) {
           const std::less<> below;
           return (writes || access.fills_local) &&
                  below(bytes.data(), access.local.data() + access.local.size()) &&
                  below(access.local.data(), bytes.data() + bytes.size());
         });
}

bool RemoteAccesses::precede_signal_to(int peer) const {
  return !borrow_memory() && std::ranges::all_of(accesses_, [&](const Access& access) {
    return access.peer == peer && !access.fills_local;
  });
}

void RemoteAccesses::note_flag(size_t word, const program::Instruction& set_bits) {
  const auto last = std::find_if(accesses_.rbegin(), accesses_.rend(), [&](const Access& access) {
    return (set_bits.selector & program::kCompletes) == 0 || access.instruction + 1 == &set_bits;
  });
  if (last == accesses_.rend()) return;
  if (flags_follow_.size() <= word) flags_follow_.resize(word + 1);
  flags_follow_[word] = std::max(flags_follow_[word], last->number);
}

bool RemoteAccesses::hold_back_flag(size_t word) const {
  return word < flags_follow_.size() && !empty() && accesses_.front().number <= flags_follow_[word];
}

}  // namespace tutti
