// Addresses and storage that are obtained apart: an inaccessible reservation, a piece of the memory
// file behind tutti_alloc, and a fixed mapping of the one into the other.

#include <sys/mman.h>

#include <bit>
#include <condition_variable>
#include <utility>

#include "acl/codes.hpp"
#include "acl/device.hpp"

namespace tutti::cann {
namespace {

constexpr size_t kRecommendedGranularity = size_t{2} << 20;

void* map_nothing(void* address, size_t bytes, int flags) {
  return mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1,
              0);
}

/// Its mappings keep it, since queued work may use them after it has been released.
struct Reservation {
  Reservation(size_t length, size_t alignment, void* hint) : bytes(length) {
    const size_t padded = bytes + alignment;
    void* const got = padded > bytes ? map_nothing(hint, padded, 0) : (errno = ENOMEM, MAP_FAILED);
    if (got == MAP_FAILED) fail_system("reserve addresses");
    const size_t before = -reinterpret_cast<uintptr_t>(got) % alignment;
    start = static_cast<char*>(got) + before;
    if (before != 0) munmap(got, before);
    munmap(start + bytes, alignment - before);
  }
  Reservation(const Reservation&) = delete;
  ~Reservation() { munmap(start, bytes); }

  char* start;
  size_t bytes;
};

struct Physical {
  static constexpr const char* kNoun = "the physical memory";

  // A forked child would go on sharing the mappings, so a copy of their storage is of no use to it.
  Physical(int on_device, size_t length)
      : device(on_device),
        bytes(length),
        charge(device, bytes),
        storage(new_storage(bytes, tutti_alloc_scratch)) {}

  int device;
  size_t bytes;
  Charge charge;
  std::shared_ptr<void> storage;
};

struct AddressSpace {
  struct Mapping {
    size_t bytes;
    BlockPtr block;  ///< null once it is unmapped, while queued work may still use it
  };

  std::shared_ptr<Reservation> reservation_around(const char* address) const {
    const auto next = reservations.upper_bound(address);
    if (next == reservations.begin()) return nullptr;
    const std::shared_ptr<Reservation>& found = std::prev(next)->second;
    return address < found->start + found->bytes ? found : nullptr;
  }

  bool overlaps(const char* start, size_t bytes, bool live_only) const {
    for (auto at = mappings.lower_bound(start + bytes); at != mappings.begin();) {
      --at;
      if (at->first + at->second.bytes <= start) break;
      if (at->second.block || !live_only) return true;
    }
    return false;
  }

  std::mutex mutex;
  std::condition_variable vacated;
  std::map<const char*, std::shared_ptr<Reservation>> reservations;
  std::map<const char*, Mapping> mappings;
};

void check_pages(size_t number, const char* what, size_t least = 0) {
  if (number % page_size() == 0 && number >= least) return;
  fail_argument("{} is {}, but must be a {}multiple of the granularity, which is {}.", what, number,
                least != 0 ? "positive " : "", page_size());
}

int device_of(const aclrtPhysicalMemProp* given) {
  const aclrtPhysicalMemProp& prop = required(given, "prop");
  if (prop.handleType != ACL_MEM_HANDLE_TYPE_NONE ||
      prop.allocationType != ACL_MEM_ALLOCATION_TYPE_PINNED ||
      prop.location.type != ACL_MEM_LOCATION_TYPE_DEVICE) {
    fail_argument(
        "prop must have ACL_MEM_HANDLE_TYPE_NONE, ACL_MEM_ALLOCATION_TYPE_PINNED and "
        "ACL_MEM_LOCATION_TYPE_DEVICE.");
  }
  const auto device = static_cast<int>(prop.location.id);
  Device::check_id(device);
  return device;
}

void map_physical(char* start, size_t bytes, size_t offset,
                  const std::shared_ptr<Physical>& physical) {
  check_pages(reinterpret_cast<uintptr_t>(start), "the address");
  check_pages(bytes, "the size", 1);
  check_pages(offset, "the offset");
  if (offset > physical->bytes || bytes > physical->bytes - offset) {
    fail_argument("{} bytes from offset {} do not fit into physical memory of {}.", bytes, offset,
                  physical->bytes);
  }
  AddressSpace& space = per_process<AddressSpace>();
  BlockPtr block;  // Destroying it takes the lock.
  std::unique_lock lock(space.mutex);
  const double timeout = setting("TUTTI_TIMEOUT");
  const auto is_decided = [&] {
    return space.overlaps(start, bytes, true) || !space.overlaps(start, bytes, false);
  };
  if (!space.vacated.wait_for(lock, std::chrono::duration<double>(timeout == 0 ? 1e9 : timeout),
                              is_decided)) {
    throw logged(TUTTI_ERROR_TIMEOUT,
                 "queued work may still use what was mapped at these addresses. "
                 "Synchronise before aclrtUnmapMem.");
  }
  const std::shared_ptr<Reservation> reservation = space.reservation_around(start);
  if (!reservation || std::cmp_greater(bytes, reservation->start + reservation->bytes - start)) {
    fail_argument("the {} bytes at {} lie in no one range from aclrtReserveMemAddress.", bytes,
                  fmt::ptr(start));
  }
  if (space.overlaps(start, bytes, true)) {
    fail_argument("some of the {} bytes at {} are mapped already. Call aclrtUnmapMem first.", bytes,
                  fmt::ptr(start));
  }
  block = std::make_shared<Block>(Block::Kind::mapped, start, bytes, physical->device,
                                  [&space, start, bytes, reservation, physical] {
                                    const std::lock_guard vacating(space.mutex);
                                    map_nothing(start, bytes, MAP_FIXED);
                                    space.mappings.erase(start);
                                    space.vacated.notify_all();
                                  });
  block->storage = {physical->storage, static_cast<char*>(physical->storage.get()) + offset};
  int file = -1;
  size_t place = 0;
  check(tutti_alloc_file(block->storage.get(), bytes, &file, &place));
  if (mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
           static_cast<off_t>(place)) == MAP_FAILED) {
    fail_system("map physical memory");
  }
  add_block(block);
  space.mappings[start] = {bytes, block};
}

}  // namespace

bool is_reserved(const void* address) {
  AddressSpace& space = per_process<AddressSpace>();
  const std::lock_guard lock(space.mutex);
  return space.reservation_around(static_cast<const char*>(address)) != nullptr;
}

}  // namespace tutti::cann

using namespace tutti::cann;

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp* prop,
                                          aclrtMemGranularityOptions option, size_t* granularity) {
  return acl([&] {
    device_of(prop);
    if (option != ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM &&
        option != ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED) {
      fail_argument("{} is not one of aclrtMemGranularityOptions.", static_cast<int>(option));
    }
    required(granularity, "granularity") =
        option == ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM ? page_size() : kRecommendedGranularity;
  });
}

aclError aclrtReserveMemAddress(void** virPtr, size_t size, size_t alignment, void* expectPtr,
                                uint64_t /*flags*/) {
  return acl([&] {
    required(virPtr, "the place for the address") = nullptr;
    check_pages(size, "the size", 1);
    if (alignment != 0 && !std::has_single_bit(alignment)) {
      fail_argument("the alignment is {}, but must be 0 or a power of two.", alignment);
    }
    allocating_on_device([&] {
      const auto reservation = std::make_shared<Reservation>(
          size, std::max(alignment, kRecommendedGranularity), expectPtr);
      AddressSpace& space = per_process<AddressSpace>();
      const std::lock_guard lock(space.mutex);
      space.reservations[reservation->start] = reservation;
      *virPtr = reservation->start;
    });
  });
}

aclError aclrtReleaseMemAddress(void* virPtr) {
  return acl([&] {
    AddressSpace& space = per_process<AddressSpace>();
    const std::lock_guard lock(space.mutex);
    const auto found = space.reservations.find(static_cast<char*>(virPtr));
    if (found == space.reservations.end()) {
      fail_argument("{} did not come from aclrtReserveMemAddress, or has been released.", virPtr);
    }
    if (space.overlaps(found->first, found->second->bytes, true)) {
      fail_argument("the range at {} still has a mapping. Call aclrtUnmapMem first.", virPtr);
    }
    space.reservations.erase(found);
  });
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size,
                             const aclrtPhysicalMemProp* prop, uint64_t /*flags*/) {
  return acl([&] {
    required(handle, "the place for the handle") = nullptr;
    check_pages(size, "the size", 1);
    allocating_on_device([&] {
      *handle = Handles<Physical>::add(std::make_shared<Physical>(device_of(prop), size));
    });
  });
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  return acl([&] { Handles<Physical>::remove(handle); });
}

aclError aclrtMapMem(void* virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t /*flags*/) {
  return acl([&] {
    map_physical(static_cast<char*>(virPtr), size, offset, Handles<Physical>::find(handle));
  });
}

aclError aclrtUnmapMem(void* virPtr) {
  return acl([&] {
    AddressSpace& space = per_process<AddressSpace>();
    std::unique_lock lock(space.mutex);
    const auto found = space.mappings.find(static_cast<char*>(virPtr));
    if (found == space.mappings.end() || !found->second.block) {
      fail_argument("no mapping starts at {}. Pass the address that aclrtMapMem got.", virPtr);
    }
    const BlockPtr block = std::move(found->second.block);
    lock.unlock();
    free_block(block);
    collect_exports();
  });
}
