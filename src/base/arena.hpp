#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "base/descriptor.hpp"
#include "base/directory.hpp"

namespace tutti {

/// The memory behind tutti_alloc: one sparse file per process, which peers map as they need it.
/// A buffer is known to them by its offset in the file.
class Arena {
 public:
  Arena();
  static Arena& mine() { return per_process<Arena>(); }

  void* allocate(size_t bytes);
  void release(void* pointer);
  /// A stopped peer may still write to `buffer`, so its allocation is never reused.
  void quarantine(std::span<const std::byte> buffer);
  /// Makes ordinary memory of the quarantined pages, with the same addresses and contents, so that
  /// such a peer's writes go nowhere. Nothing may use them meanwhile.
  void detach_quarantined();
  /// As offset_of(), for a range whose address peers will keep. It is never detached.
  std::optional<size_t> pin(const void* pointer, size_t bytes);

  const Descriptor& file() const { return file_; }
  ArenaHead& head();
  /// The directory has one writer at a time.
  template <class Edit>
  void edit_directory(Edit edit) {
    Directory& directory = head().directory;
    const std::lock_guard lock(mutex_);
    edit(directory);
  }

  /// All addresses that the arena can ever hand out; empty before its first use.
  std::span<std::byte> range() const {
    const size_t bytes = reserved_.load(std::memory_order_acquire);
    return bytes == 0 ? std::span<std::byte>() : std::span(base_, bytes);
  }

  /// Where a buffer lies in the file, if it does. Takes no lock.
  std::optional<size_t> offset_of(const void* pointer, size_t bytes) const {
    const std::span<std::byte> all = range();
    const size_t offset =
        reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(all.data());
    if (offset >= all.size() || bytes > all.size() - offset) return std::nullopt;
    return offset;
  }

  /// Whether peers that map the file see this buffer.
  bool is_shared(const void* pointer, size_t bytes) const {
    const std::optional<size_t> offset = offset_of(pointer, bytes);
    return offset && !(has_detached_.load(std::memory_order_relaxed) && is_detached(*offset));
  }

 private:
  struct Block {
    size_t bytes;
    size_t exposed_start = SIZE_MAX;  // the pages that a stopped peer may write, as offsets
    size_t exposed_end = 0;
    bool quarantined = false;
    bool detached = false;
    bool pinned = false;
  };

  bool is_detached(size_t offset) const;

  void reserve();
  ArenaHead& reserved_head() const { return *reinterpret_cast<ArenaHead*>(base_); }
  void add_gap(size_t offset, size_t bytes);

  Descriptor file_;
  std::byte* base_ = nullptr;
  std::atomic<size_t> reserved_{0};  // publishes base_
  std::atomic<bool> has_detached_{false};
  mutable std::mutex mutex_;
  size_t file_bytes_;
  std::map<size_t, Block> blocks_;  // by offset
  std::map<size_t, size_t> gaps_;   // offset to bytes
};

}  // namespace tutti
