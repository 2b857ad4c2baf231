#include "base/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>

#include "base/arena_fork.hpp"
#include "base/error.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

constexpr size_t kExtentStep = 2 * kMiB;
constexpr size_t kLeastExtent = 8 * kMiB;
constexpr size_t kHeadBytes = round_up(sizeof(ArenaHead), kExtentStep);

size_t machine_memory() {
  struct sysinfo info {};
  if (sysinfo(&info) != 0) fail_errno("read the size of memory");
  return (info.totalram + info.totalswap) * info.mem_unit;
}

bool addresses_are_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// The offset must be in a mapped extent.
auto& block_around(auto& blocks, size_t offset) { return *std::prev(blocks.upper_bound(offset)); }

}  // namespace

Arena::Arena()
    : file_(make_memory_file("tutti-arena")),
      file_bytes_(kHeadBytes),
      parent_(ArenaFork::inherited()) {
  resize_memory_file(file_, file_bytes_);
}

ArenaHead& Arena::head() {
  if (ArenaHead* head = head_.load()) return *head;
  // Not in the constructor: of two threads that race to make the arena, one discards its own.
  ArenaFork::watch(*this);
  const std::lock_guard lock(mutex_);
  if (!head_mapping_) {
    head_ = reinterpret_cast<ArenaHead*>(head_mapping_.emplace(file_, kHeadBytes).data());
  }
  return *head_;
}

std::byte* Arena::address_of(size_t offset) const {
  const Extents::Extent& extent = extents_[extents_.index_of(offset)];
  return reinterpret_cast<std::byte*>(extent.address + (offset - extent.offset));
}

void Arena::set_address(size_t extent, void* address) {
  for (Extents* table : {&extents_, &head().extents}) {
    table->set_address(extent, reinterpret_cast<uintptr_t>(address));
  }
}

// Adding a quarter of what there is keeps extents few. With four sizes to each power of two, a
// retired extent soon fits again.
void Arena::add_extent(size_t least) {
  size_t mapped = 0;
  for (size_t index = 0; index < extents_.size(); ++index) {
    if (extents_[index].address != 0) mapped += extents_[index].bytes;
  }
  const size_t roomy = std::max({least, mapped / 4, kLeastExtent});
  if (!map_extent(round_up(roomy, std::bit_floor(roomy) / 4)) &&
      !map_extent(round_up(least, kExtentStep))) {
    fail_errno("reserve addresses for shared buffers");
  }
}

bool Arena::map_extent(size_t bytes) {
  size_t index = 0;
  size_t offset = kHeadBytes;
  for (; index < extents_.size(); offset += extents_[index++].bytes) {
    if (extents_[index].address == 0 && extents_[index].bytes == bytes) break;
  }
  if (index == Extents::kMost) {
    fail(TUTTI_ERROR_RESOURCES, "all {} mappings for shared buffers are taken. Free some buffers.",
         Extents::kMost);
  }
  // The entries are made first, so that nothing can fail once the extent is mapped.
  Blocks block{{offset, Block{bytes}}};
  decltype(vacancies_) vacancy{{bytes, offset}};
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(),
                       static_cast<off_t>(offset));
  if (address == MAP_FAILED) return false;
  madvise(address, bytes, MADV_DONTDUMP);  // a core dump would commit every page
  if (index == extents_.size()) {
    for (Extents* table : {&extents_, &head().extents}) table->append(offset, bytes);
  }
  set_address(index, address);
  blocks_.merge(block);
  vacancies_.merge(vacancy);
  return true;
}

void* Arena::allocate(size_t bytes, Use use) {
  if (bytes > machine_memory()) {
    fail(TUTTI_ERROR_RESOURCES, "cannot allocate {} bytes: this machine has {}.", bytes,
         machine_memory());
  }
  const size_t size = round_up(std::max<size_t>(bytes, 1), page_size());
  Directory& directory = head().directory;
  const std::lock_guard lock(mutex_);
  const auto best_fit = [&] { return vacancies_.lower_bound({size, 0}); };
  if (best_fit() == vacancies_.end()) add_extent(size);
  const auto vacancy = best_fit();
  const auto [room, offset] = *vacancy;
  if (offset + size > file_bytes_) {
    resize_memory_file(file_, offset + size);
    file_bytes_ = offset + size;
  }
  Blocks rest;
  if (room > size) rest.emplace(offset + size, Block{room - size});
  std::byte* address = address_of(offset);
  directory.add(reinterpret_cast<uintptr_t>(address), bytes, false);

  // Nothing can fail from here on.
  blocks_.at(offset) = {.bytes = size, .state = Block::allocated, .use = use};
  blocks_.merge(rest);
  auto entry = vacancies_.extract(vacancy);
  entry.value() = {room - size, offset + size};
  if (room > size) vacancies_.insert(std::move(entry));
  return address;
}

Arena::Blocks::iterator Arena::allocation_at(const void* pointer) {
  const std::optional<size_t> offset = offset_of(pointer, 0);
  const auto found = offset ? blocks_.find(*offset) : blocks_.end();
  return found != blocks_.end() && found->second.state == Block::allocated ? found : blocks_.end();
}

// What a forked child has inherited is ordinary memory, whose addresses are not used again.
bool Arena::release_inherited(void* pointer) {
  for (Arena* ancestor = parent_; ancestor != nullptr; ancestor = ancestor->parent_) {
    const auto found = ancestor->allocation_at(pointer);
    if (found == ancestor->blocks_.end()) continue;
    found->second.state = Block::lost;
    madvise(pointer, found->second.bytes, MADV_DONTNEED);
    return true;
  }
  return false;
}

void Arena::release(void* pointer) {
  const std::lock_guard lock(mutex_);
  const auto found = allocation_at(pointer);
  if (found == blocks_.end()) {
    if (release_inherited(pointer)) return;
    fail_argument("{} did not come from tutti_alloc, or has been freed already.", pointer);
  }
  auto& [offset, block] = *found;
  head().directory.remove(reinterpret_cast<uintptr_t>(pointer), block.bytes);
  // An RDMA library keeps pages registered from one transfer to the next, and would go on sending
  // the old ones. It hears of madvise(), but not of fallocate().
  madvise(pointer, block.bytes, MADV_DONTNEED);
  // Returns the pages to the system, and leaves zeros for the next owner.
  if (fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                static_cast<off_t>(block.bytes)) != 0) {
    std::fill_n(static_cast<std::byte*>(pointer), block.bytes, std::byte{0});
  }
  block.state = Block::lost;
  if (!block.quarantined) vacate(found);
}

void Arena::vacate(Blocks::iterator block) {
  const size_t extent = extents_.index_of(block->first);
  const auto can_join = [&](Blocks::iterator other) {
    return other != blocks_.end() && other->second.state == Block::vacant &&
           extents_.index_of(other->first) == extent;
  };
  size_t bytes = block->second.bytes;
  if (const auto next = std::next(block); can_join(next)) {
    bytes += next->second.bytes;
    vacancies_.erase({next->second.bytes, next->first});
    blocks_.erase(next);
  }
  if (block != blocks_.begin() && can_join(std::prev(block))) {
    block = std::prev(blocks_.erase(block));
    bytes += block->second.bytes;
    vacancies_.erase({block->second.bytes, block->first});
  }
  block->second = {bytes};
  if (retire(block)) return;
  // Freeing must not fail. A block that cannot be listed is found when a neighbour is freed.
  if_memory_allows([&] { vacancies_.emplace(bytes, block->first); });
}

// Unmaps the extent of a vacant block that fills it. Only a limit makes that worth its cost.
bool Arena::retire(Blocks::iterator block) {
  const size_t extent = extents_.index_of(block->first);
  const size_t bytes = block->second.bytes;
  if (bytes < extents_[extent].bytes || lent_[extent] || !addresses_are_limited()) return false;
  std::byte* address = address_of(block->first);
  set_address(extent, nullptr);  // first, since anyone may get the addresses next
  munmap(address, bytes);
  blocks_.erase(block);
  return true;
}

std::byte* Arena::lend(size_t offset) {
  std::atomic<bool>& lent = lent_[extents_.index_of(offset)];
  if (!lent) lent = true;
  return address_of(offset);
}

void Arena::quarantine(std::span<const std::byte> buffer) {
  const std::lock_guard lock(mutex_);
  const std::optional<size_t> offset = offset_of(buffer.data(), buffer.size());
  if (!offset || buffer.empty()) return;
  auto& [start, block] = block_around(blocks_, *offset);
  expose(start, block, *offset, *offset + buffer.size());
}

void Arena::quarantine(uintptr_t start, uintptr_t end) {
  const std::lock_guard lock(mutex_);
  for (auto& [offset, block] : blocks_) {
    const auto address = reinterpret_cast<uintptr_t>(address_of(offset));
    if (address >= end || address + block.bytes <= start) continue;
    if (block.state == Block::vacant) {
      vacancies_.erase({block.bytes, offset});
      block.state = Block::lost;
    }
    expose(offset, block, offset + (std::max(start, address) - address),
           offset + std::min<size_t>(end - address, block.bytes));
  }
}

void Arena::expose(size_t offset, Block& block, size_t start, size_t end) {
  if (block.state != Block::allocated || block.detached) return;
  block.quarantined = true;
  block.exposed_start = std::min(block.exposed_start, round_down(start, page_size()));
  block.exposed_end =
      std::max(block.exposed_end, std::min(round_up(end, page_size()), offset + block.bytes));
}

void Arena::detach_quarantined() {
  const std::lock_guard lock(mutex_);
  for (auto& [offset, block] : blocks_) {
    if (block.state != Block::allocated || !block.quarantined || block.detached || block.pinned) {
      continue;
    }
    // The allocation as a whole stops being shared: peers would see only part of it.
    head().directory.remove(reinterpret_cast<uintptr_t>(address_of(offset)), block.bytes);
    const std::span pages(address_of(block.exposed_start), block.exposed_end - block.exposed_start);
    block.detached = make_private(pages);
    has_detached_ = true;
    if (!block.detached || !SparseReader(file_.get()).read(block.exposed_start, pages)) {
      fail_errno("move a buffer out of a stopped rank's reach");
    }
  }
}

std::optional<size_t> Arena::pin(const void* pointer, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::optional<size_t> offset = offset_of(pointer, bytes);
  if (!offset) return std::nullopt;
  auto& [start, block] = block_around(blocks_, *offset);
  if (bytes != 0 && (block.state != Block::allocated || *offset + bytes > start + block.bytes)) {
    return std::nullopt;
  }
  if (block.detached) return std::nullopt;
  block.pinned = true;
  lend(*offset);  // peers keep their mappings as long as the owner does
  return offset;
}

bool Arena::is_detached(size_t offset) const {
  const std::lock_guard lock(mutex_);
  return block_around(blocks_, offset).second.detached;
}

}  // namespace tutti
