#include "transport/memory_region.hpp"

#include <sys/mman.h>

#include <cstring>

#include "base/arena.hpp"
#include "base/error.hpp"
#include "transport/shm/owner_copy.hpp"

#ifdef __SANITIZE_THREAD__
extern "C" {
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
}
#endif

namespace tutti {
namespace {

// These are another process's accesses, and what orders them passes through that process.
// ThreadSanitizer sees none of it, so it must not see them either.
void copy_for_peer(void* to, const void* from, size_t bytes) {
#ifdef __SANITIZE_THREAD__
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
#endif
  std::memcpy(to, from, bytes);
#ifdef __SANITIZE_THREAD__
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
#endif
}

struct Grants {
  std::mutex mutex;  // held during a copy, so that none outlasts its grant
  std::map<uint64_t, RankSet> revoked;
};

}  // namespace

void register_memory(void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (address == nullptr || bytes == 0 || start + bytes < start) {
    fail_argument("the range to register is null, empty or too long.");
  }
  Arena& arena = Arena::mine();
  if (arena.head().directory.covers(start, bytes)) return;
  const uintptr_t page = round_down(start, page_size());
  if (arena.offset_of(address, 0) ||
      msync(reinterpret_cast<void*>(page), start + bytes - page, MS_ASYNC) != 0) {
    fail_argument("the {} bytes at {} are not all allocated.", bytes, address);
  }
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
  grants.revoked.try_emplace(key);
}

MemoryGrant::~MemoryGrant() {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  grants.revoked.erase(key_);
}

void MemoryGrant::revoke(const RankSet& ranks) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  grants.revoked.at(key_) |= ranks;
}

bool MemoryGrant::copy(uint64_t key, int peer, uint64_t address, std::span<std::byte> data,
                       bool writes) {
  auto& grants = per_process<Grants>();
  const std::lock_guard lock(grants.mutex);
  const auto grant = grants.revoked.find(key);
  if (grant == grants.revoked.end() || peer < 0 || peer >= kMaxRanks || grant->second[peer]) {
    return false;
  }
  // The range can be neither unregistered nor freed during the copy.
  return Arena::mine().with_directory([&](const Directory& directory) {
    if (!directory.covers(address, data.size())) return false;
    auto* memory = reinterpret_cast<std::byte*>(address);
    copy_for_peer(writes ? memory : data.data(), writes ? data.data() : memory, data.size());
    return true;
  });
}

}  // namespace tutti
