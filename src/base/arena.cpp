#include "base/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

constexpr size_t kHeadBytes = round_up(sizeof(ArenaHead), 2 * kMiB);

size_t machine_memory() {
  struct sysinfo info {};
  if (sysinfo(&info) != 0) fail_errno("read the size of memory");
  return (info.totalram + info.totalswap) * info.mem_unit;
}

// The arenas of this process and its ancestors. A forked child may free what it inherited, which
// must not reach the pages that its parent still uses.
struct Lineage {
  std::span<std::byte> range;
  const Lineage* parent;
};
std::atomic<const Lineage*> lineage{nullptr};

bool in_an_ancestors_arena(const void* pointer) {
  for (const Lineage* at = lineage.load(); at != nullptr; at = at->parent) {
    if (pointer >= at->range.data() && pointer < at->range.data() + at->range.size()) return true;
  }
  return false;
}

auto* block_around(auto& blocks, size_t offset) {
  auto block = blocks.upper_bound(offset);
  if (block != blocks.begin()) --block;
  const bool found = block != blocks.end() && offset - block->first < block->second.bytes;
  return found ? &block->second : nullptr;
}

}  // namespace

Arena::Arena() : file_(make_memory_file("tutti-arena")), file_bytes_(kHeadBytes) {
  resize_memory_file(file_, file_bytes_);
}

ArenaHead& Arena::head() {
  if (range().empty()) {
    const std::lock_guard lock(mutex_);
    if (base_ == nullptr) reserve();
  }
  return reserved_head();
}

// One range for good, so that telling a shared buffer from an ordinary one is a subtraction.
void Arena::reserve() {
  for (size_t bytes = round_up(4 * machine_memory(), 64 * kMiB);; bytes /= 2) {
    void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
    if (address == MAP_FAILED) {
      if (bytes < 128 * kMiB) fail_errno("reserve addresses for shared buffers");
      continue;
    }
    madvise(address, bytes, MADV_DONTDUMP);
    base_ = static_cast<std::byte*>(address);
    gaps_[kHeadBytes] = bytes - kHeadBytes;
    reserved_head().bytes = bytes;
    reserved_head().base = reinterpret_cast<uintptr_t>(base_);
    lineage = new Lineage{{base_, bytes}, lineage.load()};
    // Release, paired with range(): base_ is set.
    reserved_.store(bytes, std::memory_order_release);
    return;
  }
}

void* Arena::allocate(size_t bytes) {
  if (bytes > machine_memory()) {
    fail(TUTTI_ERROR_RESOURCES, "cannot allocate {} bytes: this machine has {}.", bytes,
         machine_memory());
  }
  const size_t size = round_up(std::max<size_t>(bytes, 1), page_size());
  const std::lock_guard lock(mutex_);
  if (base_ == nullptr) reserve();
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& g) { return g.second >= size; });
  if (gap == gaps_.end()) {
    fail(TUTTI_ERROR_RESOURCES,
         "cannot allocate {} bytes: the {} bytes for shared buffers are taken. Free some.", bytes,
         range().size());
  }
  const auto [offset, room] = *gap;
  if (offset + size > file_bytes_) {
    resize_memory_file(file_, offset + size);
    file_bytes_ = offset + size;
  }
  reserved_head().directory.add(reinterpret_cast<uintptr_t>(base_ + offset), bytes, false);
  blocks_[offset] = {size};
  if (room > size) gaps_[offset + size] = room - size;
  gaps_.erase(gap);
  return base_ + offset;
}

void Arena::release(void* pointer) {
  const std::optional<size_t> offset = offset_of(pointer, 0);
  if (!offset && in_an_ancestors_arena(pointer)) return;
  const std::lock_guard lock(mutex_);
  const auto found = offset ? blocks_.find(*offset) : blocks_.end();
  if (found == blocks_.end()) {
    fail_argument("{} did not come from tutti_alloc, or has been freed already.", pointer);
  }
  const auto [start, block] = *found;
  reserved_head().directory.remove(reinterpret_cast<uintptr_t>(pointer), block.bytes);
  // Returns the pages to the system, and leaves zeros for the next owner.
  if (fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(start),
                static_cast<off_t>(block.bytes)) != 0) {
    std::fill_n(base_ + start, block.bytes, std::byte{0});
  }
  if (block.detached) madvise(pointer, block.bytes, MADV_DONTNEED);
  blocks_.erase(found);
  if (!block.quarantined) add_gap(start, block.bytes);
}

void Arena::add_gap(size_t offset, size_t bytes) {
  if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == offset) {
      before->second += bytes;
      return;
    }
  }
  gaps_[offset] = bytes;
}

void Arena::quarantine(std::span<const std::byte> buffer) {
  const std::optional<size_t> offset = offset_of(buffer.data(), buffer.size());
  const std::lock_guard lock(mutex_);
  Block* block = offset ? block_around(blocks_, *offset) : nullptr;
  if (block == nullptr || buffer.empty()) return;
  block->quarantined = true;
  block->exposed_start = std::min(block->exposed_start, round_down(*offset, page_size()));
  block->exposed_end = std::max(block->exposed_end, round_up(*offset + buffer.size(), page_size()));
}

void Arena::detach_quarantined() {
  const std::lock_guard lock(mutex_);
  for (auto& [offset, block] : blocks_) {
    if (!block.quarantined || block.detached || block.pinned) continue;
    std::byte* pages = base_ + block.exposed_start;
    const size_t bytes = block.exposed_end - block.exposed_start;
    void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) fail_errno("move a buffer out of a stopped rank's reach");
    // The allocation as a whole stops being shared: peers would see only part of it.
    reserved_head().directory.remove(reinterpret_cast<uintptr_t>(base_ + offset), block.bytes);
    block.detached = has_detached_ = true;
    std::copy_n(pages, bytes, static_cast<std::byte*>(copy));
    if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == MAP_FAILED) {
      munmap(copy, bytes);
      fail_errno("move a buffer out of a stopped rank's reach");
    }
  }
}

std::optional<size_t> Arena::pin(const void* pointer, size_t bytes) {
  const std::optional<size_t> offset = offset_of(pointer, bytes);
  const std::lock_guard lock(mutex_);
  Block* block = offset ? block_around(blocks_, *offset) : nullptr;
  if (block == nullptr) return offset;
  if (block->detached) return std::nullopt;
  block->pinned = true;
  return offset;
}

bool Arena::is_detached(size_t offset) const {
  const std::lock_guard lock(mutex_);
  const Block* block = block_around(blocks_, offset);
  return block != nullptr && block->detached;
}

}  // namespace tutti
