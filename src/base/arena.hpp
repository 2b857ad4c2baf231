#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>

#include "base/arena_head.hpp"
#include "base/descriptor.hpp"
#include "base/mapping.hpp"

namespace tutti {

/// The memory behind tutti_alloc: one sparse file per process, which peers map as they need it.
/// A buffer is known to them by its offset in the file. The file grows by extents, and only those
/// take addresses.
///
/// A forked child gets its own copy of the buffers, as ordinary memory.
class Arena {
 public:
  static Arena& mine() { return per_process<Arena>(); }
  /// For mine() alone.
  Arena();

  /// A forked child gets no copy of scratch memory.
  enum class Use : uint8_t { lasting, scratch };
  void* allocate(size_t bytes, Use use = Use::lasting);
  void release(void* pointer);
  /// A stopped peer may still write to `buffer`, so its allocation is never reused.
  void quarantine(std::span<const std::byte> buffer);
  /// Likewise for all buffers that lie between two addresses.
  void quarantine(uintptr_t start, uintptr_t end);
  /// Makes ordinary memory of the quarantined pages, with the same addresses and contents, so that
  /// such a peer's writes go nowhere. Nothing may use them meanwhile.
  void detach_quarantined();
  /// As offset_of(), for a range of one buffer whose address peers will keep. It is never detached.
  std::optional<size_t> pin(const void* pointer, size_t bytes);
  /// The buffer at `offset`, for a rank that is another thread of this process. Such a rank may be
  /// late to let go of it, so the address stays mapped for good. Takes no lock.
  std::byte* lend(size_t offset);

  const Descriptor& file() const { return file_; }
  ArenaHead& head();
  /// Calls `use` with the directory. Meanwhile nobody else changes it, or frees a buffer.
  template <class Function>
  auto with_directory(Function use) {
    Directory& directory = head().directory;
    const std::lock_guard lock(mutex_);
    return use(directory);
  }

  /// Where a buffer lies in the file, if it does. Takes no lock.
  std::optional<size_t> offset_of(const void* pointer, size_t bytes) const {
    return extents_.offset_of(reinterpret_cast<uintptr_t>(pointer), bytes);
  }

  /// Whether peers that map the file see this buffer.
  bool is_shared(const void* pointer, size_t bytes) const {
    const std::optional<size_t> offset = offset_of(pointer, bytes);
    return offset && !(has_detached_.load(std::memory_order_relaxed) && is_detached(*offset));
  }

 private:
  friend class ArenaFork;

  /// The blocks of a mapped extent fill it without holes.
  struct Block {
    enum State : uint8_t { vacant, allocated, lost };  // lost: freed, but in quarantine
    size_t bytes;
    State state = vacant;
    Use use = Use::lasting;
    bool quarantined = false;
    bool detached = false;
    bool pinned = false;
    size_t exposed_start = SIZE_MAX;  // the pages that a stopped peer may write, as offsets
    size_t exposed_end = 0;
  };
  using Blocks = std::map<size_t, Block>;  // by offset

  std::byte* address_of(size_t offset) const;
  bool is_detached(size_t offset) const;
  static void expose(size_t offset, Block& block, size_t start, size_t end);
  Blocks::iterator allocation_at(const void* pointer);
  bool release_inherited(void* pointer);

  void add_extent(size_t least);
  bool map_extent(size_t bytes);
  void set_address(size_t extent, void* address);
  void vacate(Blocks::iterator block);
  bool retire(Blocks::iterator block);

  Descriptor file_;
  size_t file_bytes_;
  Arena* parent_;  // that of the process that forked this one, as it was then
  mutable std::mutex mutex_;
  std::optional<Mapping> head_mapping_;
  std::atomic<ArenaHead*> head_{nullptr};
  Extents extents_{};  // as in the head, which a forked child does not get
  std::array<std::atomic<bool>, Extents::kMost> lent_{};
  std::atomic<bool> has_detached_{false};
  Blocks blocks_;
  std::set<std::pair<size_t, size_t>> vacancies_;  // bytes and offset
};

}  // namespace tutti
