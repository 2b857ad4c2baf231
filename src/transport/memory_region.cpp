#include "transport/memory_region.hpp"

#include <sys/mman.h>

#include <cstring>

#include "base/arena.hpp"
#include "base/error.hpp"
#include "transport/shm/owner_copy.hpp"
#include "transport/unseen_accesses.hpp"

namespace tutti {
namespace {

bool apply(Verb verb, std::byte* place, std::span<std::byte> data) {
  [[maybe_unused]] const UnseenAccesses unseen;
  if (verb == Verb::put) std::memcpy(place, data.data(), data.size());
  if (verb == Verb::get) std::memcpy(data.data(), place, data.size());
  if (verb <= Verb::get) return true;
  uint64_t word = 0;
  if (data.size() != sizeof word || reinterpret_cast<uintptr_t>(place) % sizeof word != 0) {
    return false;
  }
  std::memcpy(&word, data.data(), sizeof word);
  word = change_word(verb, place, word);
  std::memcpy(data.data(), &word, sizeof word);
  return true;
}

struct Grant {
  struct Region {
    std::span<std::byte> memory;
    std::span<std::byte> signals;
  };

  std::byte* find(RemoteAddress at, size_t bytes) const {
    const auto found = keyed.find(at.region);
    if (found == keyed.end()) return nullptr;
    return at.offset < RemoteAddress::kSignals
               ? within(found->second.memory, at.offset, bytes)
               : within(found->second.signals, at.offset - RemoteAddress::kSignals, bytes);
  }

  RankSet revoked;
  std::map<uint64_t, Region> keyed;
};

struct Grants {
  std::mutex mutex;  // held during a copy, so that none outlasts its grant
  std::map<uint64_t, Grant> by_key;
};

}  // namespace

void check_allocated(void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const uintptr_t page = round_down(start, page_size());
  if (start + bytes < start ||
      msync(reinterpret_cast<void*>(page), start + bytes - page, MS_ASYNC) != 0) {
    fail_argument("the {} bytes at {} are not all allocated.", bytes, address);
  }
}

void register_memory(void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (address == nullptr || bytes == 0 || start + bytes < start) {
    fail_argument("the range to register is null, empty or too long.");
  }
  Arena& arena = Arena::mine();
  if (arena.head().directory.covers(start, bytes)) return;
  if (arena.offset_of(address, 0)) {
    fail_argument("the {} bytes at {} are not all allocated.", bytes, address);
  }
  check_allocated(address, bytes);
  start_owner_copies();
  arena.with_directory([&](Directory& directory) { directory.add(start, bytes, true); });
}

void unregister_memory(void* address, size_t bytes) {
  Arena& arena = Arena::mine();
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (!arena.head().directory.covers(start, bytes)) {
    fail_argument("the {} bytes at {} are not all registered.", bytes, address);
  }
  if (arena.offset_of(address, 0)) return;  // within reach until it is freed
  arena.with_directory([&](Directory& directory) { directory.remove(start, bytes); });
}

MemoryGrant::MemoryGrant(uint64_t key) : key_(key) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  grants.by_key.try_emplace(key);
}

MemoryGrant::~MemoryGrant() {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  grants.by_key.erase(key_);
}

void MemoryGrant::revoke(const RankSet& ranks) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  grants.by_key.at(key_).revoked |= ranks;
}

void MemoryGrant::open(uint64_t region, std::span<std::byte> memory, std::span<std::byte> signals) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  grants.by_key.at(key_).keyed[region] = {memory, signals};
}

void MemoryGrant::close(uint64_t region) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  const auto grant = grants.by_key.find(key_);
  if (grant != grants.by_key.end()) grant->second.keyed.erase(region);
}

bool MemoryGrant::serve(uint64_t key, int peer, Verb verb, RemoteAddress at,
                        std::span<std::byte> data) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  const auto grant = grants.by_key.find(key);
  if (grant == grants.by_key.end() || peer < 0 || peer >= kMaxRanks ||
      grant->second.revoked[peer]) {
    return false;
  }
  if (at.is_keyed()) {
    std::byte* place = grant->second.find(at, data.size());
    return place != nullptr && apply(verb, place, data);
  }
  // The range can be neither unregistered nor freed during the copy.
  return Arena::mine().with_directory([&](const Directory& directory) {
    return directory.covers(at.offset, data.size()) &&
           apply(verb, reinterpret_cast<std::byte*>(at.offset), data);
  });
}

}  // namespace tutti
