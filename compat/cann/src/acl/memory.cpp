#include "acl/memory.hpp"

#include <unistd.h>

#include <map>
#include <system_error>

#include "acl/codes.hpp"
#include "acl/device.hpp"

namespace tutti::cann {
namespace {

std::atomic<uint64_t> blocks_made{0};

struct Blocks {
  std::mutex mutex;
  std::map<uintptr_t, std::weak_ptr<Block>> by_start;
};

struct Usage {
  std::mutex mutex;
  std::map<int, size_t> by_device;
};

/// What aclrtMalloc and aclrtMallocHost have handed out.
struct Allocations {
  struct Entry {
    BlockPtr block;
    std::unique_ptr<Charge> charge;
  };
  std::mutex mutex;
  std::unordered_map<void*, Entry> live;
};

const char* noun_of(Block::Kind kind) {
  constexpr std::array kNouns = {"aclrtMalloc block", "aclrtMallocHost block", "mapping",
                                 "imported range", "Lcal buffer"};
  return kNouns[static_cast<size_t>(kind)];
}

void check_side(std::string_view operation, const Access& access, Side side, const Block* block) {
  // Lcal gives one address as both the host's and the device's.
  if (block != nullptr && block->kind == Block::Kind::lent) return;
  const bool on_device = block != nullptr && block->kind != Block::Kind::host;
  const bool fits = side == Side::either || (side == Side::pinned && block != nullptr) ||
                    side == (on_device ? Side::device : Side::host);
  if (fits || !strict()) return;
  if (on_device) {
    fail_argument(
        "{}: {} is device memory, but the kind of copy says host. Correct the kind, or pass "
        "ACL_MEMCPY_DEFAULT.",
        operation, access.name);
  }
  fail_argument("{}: {} is host memory, where an NPU needs device memory. Get it from aclrtMalloc.",
                operation, access.name);
}

std::optional<size_t> memory_limit() {
  const auto megabytes = static_cast<size_t>(setting("TUTTI_DEVICE_MEMORY_MB"));
  if (megabytes == 0) return std::nullopt;
  return megabytes << 20;
}

void check_policy(aclrtMemMallocPolicy policy) {
  const int pages = policy & ~(ACL_MEM_TYPE_LOW_BAND_WIDTH | ACL_MEM_TYPE_HIGH_BAND_WIDTH);
  if (pages >= ACL_MEM_MALLOC_HUGE_FIRST && pages <= ACL_MEM_MALLOC_NORMAL_ONLY_P2P) return;
  fail_argument("{} is not an aclrtMemMallocPolicy.", static_cast<int>(policy));
}

void allocate(Block::Kind kind, size_t bytes, void** result) {
  required(result, "the place for the pointer") = nullptr;
  collect_exports();
  const int device = Device::id_for_memory();
  auto charge = kind == Block::Kind::device ? std::make_unique<Charge>(device, bytes) : nullptr;
  const std::shared_ptr<void> storage = new_storage(bytes);
  void* const address = storage.get();
  auto block = std::make_shared<Block>(kind, address, bytes, device);
  block->storage = storage;
  add_block(block);
  Allocations& all = per_process<Allocations>();
  const std::lock_guard lock(all.mutex);
  all.live[address] = {std::move(block), std::move(charge)};
  *result = address;
}

void deallocate(Block::Kind kind, void* address) {
  if (address == nullptr) return;
  Allocations& all = per_process<Allocations>();
  std::unique_lock lock(all.mutex);
  const auto found = all.live.find(address);
  if (found == all.live.end()) {
    // A forked child has its parent's blocks as plain copies, which no stream of its own knows.
    if (fork_generation() != 0 && !block_at(address) && tutti_free(address) == TUTTI_OK) return;
    fail_argument("{} did not come from aclrtMalloc or aclrtMallocHost, or has been freed already.",
                  address);
  }
  if (found->second.block->kind != kind && strict()) {
    fail_argument(
        "{} is an {}. Free device memory with aclrtFree, and host memory with "
        "aclrtFreeHost.",
        address, noun_of(found->second.block->kind));
  }
  const Allocations::Entry entry = std::move(all.live.extract(found).mapped());
  lock.unlock();
  free_block(entry.block);
  collect_exports();
}

}  // namespace

size_t page_size() {
  static const size_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

void fail_system(const char* action) {
  const std::string cause = std::generic_category().message(errno);
  throw logged(TUTTI_ERROR_RESOURCES, fmt::format("cannot {}: {}.", action, cause));
}

Block::Block(Kind of_kind, void* address, size_t length, int on_device,
             std::function<void()> release)
    : kind(of_kind),
      start(reinterpret_cast<uintptr_t>(address)),
      bytes(length),
      device(on_device),
      serial(++blocks_made),
      release_(std::move(release)) {}

Block::~Block() {
  Blocks& all = per_process<Blocks>();
  std::unique_lock lock(all.mutex);
  const auto found = all.by_start.find(start);
  if (found != all.by_start.end() && found->second.expired()) all.by_start.erase(found);
  lock.unlock();
  if (release_) release_();
}

uint64_t Block::newest_serial() { return blocks_made; }

// Only its own device reaches a mapping. Mapping its addresses again has to wait for its users, and
// must not wait for other ranks' work.
bool Block::may_be_used_by(uint64_t newest, int from_device) const {
  return serial <= newest && (kind != Kind::mapped || from_device < 0 || from_device == device);
}

std::shared_ptr<void> new_storage(size_t bytes, decltype(tutti_alloc)* allocator) {
  void* address = nullptr;
  check(allocator(bytes, &address));
  return {address, tutti_free};
}

BlockPtr block_at(const void* address) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  Blocks& all = per_process<Blocks>();
  std::unique_lock lock(all.mutex);
  const auto next = all.by_start.upper_bound(at);
  BlockPtr block = next != all.by_start.begin() ? std::prev(next)->second.lock() : nullptr;
  lock.unlock();
  // The rest of a block's last page is nobody else's, so a pointer there has run off this block.
  const bool inside = block && (at == block->start ||
                                at <= ((block->start + block->bytes - 1) | (page_size() - 1)));
  if (!inside || (block->kind == Block::Kind::lent && at >= block->start + block->bytes)) return {};
  return block;
}

void add_block(const BlockPtr& block) {
  Blocks& all = per_process<Blocks>();
  const std::lock_guard lock(all.mutex);
  all.by_start[block->start] = block;
}

void free_block(const BlockPtr& block) {
  block->freed = true;
  Races::of_process().forget(*block);
  Stream::keep_for_queued_work(block);
}

BlockPtr lend_block(void* address, size_t bytes) {
  // Ranks that are threads lend the same buffers, and must share one block for each.
  struct Lenders {
    std::mutex mutex;
  };
  const std::lock_guard lock(per_process<Lenders>().mutex);
  BlockPtr block = block_at(address);
  if (block && block->start == reinterpret_cast<uintptr_t>(address)) return block;
  block = std::make_shared<Block>(Block::Kind::lent, address, bytes, Device::id_for_memory());
  add_block(block);
  return block;
}

void check_access(std::string_view operation, const Access& access, Side side,
                  std::vector<BlockPtr>* blocks) {
  if (access.bytes == 0) return;
  if (access.data == nullptr) fail_null(fmt::format("{}: {}", operation, access.name).c_str());
  BlockPtr block = block_at(access.data);
  if (!block && is_reserved(access.data)) {
    fail_argument("{}: {} lies in reserved addresses that are not mapped. Call aclrtMapMem.",
                  operation, access.name);
  }
  check_side(operation, access, side, block.get());
  if (!block) return;
  const size_t offset = reinterpret_cast<uintptr_t>(access.data) - block->start;
  // Mappings that follow each other make one range.
  for (size_t room = block->bytes;; room += block->bytes) {
    if (block->freed) {
      fail_argument("{}: {} lies in a freed {}. Free memory only after its last use.", operation,
                    access.name, noun_of(block->kind));
    }
    if (blocks != nullptr) blocks->push_back(block);
    if (offset <= room && access.bytes <= room - offset) return;
    const Block::Kind kind = block->kind;
    block = block_at(reinterpret_cast<void*>(block->start + block->bytes));
    if (kind == Block::Kind::mapped && block && block->kind == kind) continue;
    fail_argument(
        "{}: {} overruns its {}: it takes {} bytes from offset {}, but there are {} in all. Check "
        "the count and the type, or allocate more.",
        operation, access.name, noun_of(kind), access.bytes, offset, room);
  }
}

Charge::Charge(int device, size_t bytes) : device_(device), bytes_(bytes) {
  const std::optional<size_t> limit = memory_limit();
  Usage& usage = per_process<Usage>();
  const std::lock_guard lock(usage.mutex);
  size_t& used = usage.by_device[device];
  if (limit && bytes > *limit - std::min(used, *limit)) {
    throw logged(TUTTI_ERROR_RESOURCES,
                 fmt::format("device {} has no room for {} bytes: {} of its {} are taken. Free "
                             "some, or raise TUTTI_DEVICE_MEMORY_MB.",
                             device, bytes, used, *limit));
  }
  used += bytes;
}

Charge::~Charge() {
  Usage& usage = per_process<Usage>();
  const std::lock_guard lock(usage.mutex);
  usage.by_device[device_] -= bytes_;
}

void allocating_on_device(const std::function<void()>& body) {
  try {
    body();
  } catch (Failure& failure) {
    if (failure.status == TUTTI_ERROR_RESOURCES) failure.code = ACL_ERROR_RT_MEMORY_ALLOCATION;
    throw;
  }
}

}  // namespace tutti::cann

using namespace tutti::cann;

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return acl([&] {
    check_policy(policy);
    allocating_on_device([&] { allocate(Block::Kind::device, size, devPtr); });
  });
}

aclError aclrtMallocAlign32(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(devPtr, std::max(size, (size + 31) / 32 * 32), policy);
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return acl([&] { allocate(Block::Kind::host, size, hostPtr); });
}

aclError aclrtFree(void* devPtr) {
  return acl([&] { deallocate(Block::Kind::device, devPtr); });
}

aclError aclrtFreeHost(void* hostPtr) {
  return acl([&] { deallocate(Block::Kind::host, hostPtr); });
}

// Clients fill what they are told is free, so by default the devices share the machine's memory.
aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
  return acl([&] {
    if (attr < ACL_DDR_MEM || attr > ACL_HBM_MEM_NORMAL) {
      fail_argument("{} is not an aclrtMemAttr.", static_cast<int>(attr));
    }
    required(free, "free");
    const int device = Device::current_id();
    required(total, "total") =
        memory_limit().value_or(sysconf(_SC_PHYS_PAGES) / Device::count() * page_size());
    Usage& usage = per_process<Usage>();
    const std::lock_guard lock(usage.mutex);
    *free = *total - std::min(*total, usage.by_device[device]);
  });
}

aclError aclrtPointerGetAttributes(const void* ptr, aclrtPtrAttributes* attributes) {
  return acl([&] {
    if (ptr == nullptr) fail_null("ptr");
    required(attributes, "attributes") = {.location = {0, ACL_MEM_LOCATION_TYPE_UNREGISTERED}};
    const BlockPtr block = block_at(ptr);
    if (!block || block->freed) return;
    attributes->pageSize = page_size();
    attributes->location.type = ACL_MEM_LOCATION_TYPE_HOST;
    if (block->kind == Block::Kind::host) return;
    attributes->location = {static_cast<uint32_t>(block->device), ACL_MEM_LOCATION_TYPE_DEVICE};
  });
}
