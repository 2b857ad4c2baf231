// HCCL's calls about a communicator's memory.

#include "hccl/registrations.hpp"

#include <hccl/hccl_comm.h>

#include <algorithm>

#include "hccl/communicator.hpp"

namespace tutti::cann {
namespace {

struct RegisteredBuffers {
  struct Buffer {
    char* end;
    const Registrations* owner;
  };
  using Map = std::multimap<char*, Buffer>;

  // A handle is the address of its entry.
  Map::iterator find(const Registrations* owner, void* handle) {
    const auto found = std::ranges::find_if(by_start, [&](const auto& entry) {
      return &entry == handle && entry.second.owner == owner;
    });
    if (found == by_start.end()) {
      fail_argument(
          "the handle is not one that HcclCommRegister gave for this communicator, or has been "
          "deregistered.");
    }
    return found;
  }

  // Tutti does not count registrations, so only the bytes that no other buffer has are closed.
  Map::iterator erase(Map::iterator entry) {
    char* from = entry->first;
    char* const end = entry->second.end;
    const auto next = by_start.erase(entry);
    for (const auto& [start, other] : by_start) {
      if (start >= end) break;
      if (start > from) tutti_unregister(from, start - from);
      from = std::max(from, other.end);
    }
    if (from < end) tutti_unregister(from, end - from);
    return next;
  }

  std::mutex mutex;
  Map by_start;
};

HcclResult take_hint(HcclComm comm, const void* address) {
  return hccl([&] {
    Communicator::of(comm);
    if (address == nullptr) fail_null("the address");
  });
}

}  // namespace

Registrations::~Registrations() {
  auto& all = per_process<RegisteredBuffers>();
  const std::lock_guard lock(all.mutex);
  for (auto entry = all.by_start.begin(); entry != all.by_start.end();) {
    entry = entry->second.owner == this ? all.erase(entry) : std::next(entry);
  }
}

void* Registrations::add(void* address, uint64_t bytes) {
  auto& all = per_process<RegisteredBuffers>();
  const std::lock_guard lock(all.mutex);
  check(tutti_register(address, bytes));
  char* const start = static_cast<char*>(address);
  return &*all.by_start.insert({start, {start + bytes, this}});
}

void Registrations::remove(void* handle) {
  auto& all = per_process<RegisteredBuffers>();
  const std::lock_guard lock(all.mutex);
  all.erase(all.find(this, handle));
}

void Registrations::check_handle(void* handle) const {
  auto& all = per_process<RegisteredBuffers>();
  const std::lock_guard lock(all.mutex);
  all.find(this, handle);
}

}  // namespace tutti::cann

using namespace tutti::cann;

HcclResult HcclCommRegister(HcclComm comm, void* addr, uint64_t size, void** handle,
                            uint32_t /*flag*/) {
  return hccl([&] {
    required(handle, "the place for the handle") = nullptr;
    if (addr == nullptr) fail_null("the buffer");
    *handle = Communicator::of(comm)->registrations().add(addr, size);
  });
}

HcclResult HcclCommDeregister(HcclComm comm, void* handle) {
  return hccl([&] { Communicator::of(comm)->registrations().remove(handle); });
}

HcclResult HcclCommExchangeMem(HcclComm comm, void* handle, uint32_t* peerRanks,
                               uint32_t peerRankNum) {
  return hccl([&] {
    const std::shared_ptr<Communicator> communicator = Communicator::of(comm);
    communicator->registrations().check_handle(handle);
    if (peerRankNum == 0) return;
    for (const uint32_t peer : std::span(&required(peerRanks, "peerRanks"), peerRankNum)) {
      if (peer >= static_cast<uint32_t>(communicator->size())) {
        fail_argument("there is no rank {} of {}. Ranks count from 0.", peer, communicator->size());
      }
    }
  });
}

HcclResult HcclCommSetMemoryRange(HcclComm comm, void* baseVirPtr, size_t /*size*/,
                                  size_t /*alignment*/, uint64_t /*flags*/) {
  return take_hint(comm, baseVirPtr);
}

HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void* baseVirPtr) {
  return take_hint(comm, baseVirPtr);
}

HcclResult HcclCommActivateCommMemory(HcclComm comm, void* virPtr, size_t /*size*/,
                                      size_t /*offset*/, void* /*handle*/, uint64_t /*flags*/) {
  return take_hint(comm, virPtr);
}

HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void* virPtr) {
  return take_hint(comm, virPtr);
}
