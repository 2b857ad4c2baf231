// One-sided access to a peer's ordinary memory. Containers often forbid process_vm_readv, so the
// owner does the copying, on a thread that sleeps until it is asked.
#pragma once

#include <span>

#include "base/arena_head.hpp"

namespace tutti {

/// Starts this process's thread, unless it runs already.
void start_owner_copies();

/// The asker's side. It has one request under way at a time.
class OwnerCopy {
 public:
  enum class Outcome : uint8_t { pending, done, refused };

  /// `grant` is the key of the owner's MemoryGrant, and `rank` is the asker's.
  OwnerCopy(uint64_t grant, int rank) : grant_(grant), rank_(rank) {}

  /// Copies between the owner's `address` and `data`. Call it with the same arguments until it is
  /// not pending, or cancel it.
  Outcome advance(ArenaHead& owner, uint64_t address, std::span<std::byte> data, bool writes);
  void cancel();
  /// Of the copy under way.
  size_t bytes_copied() const { return copied_; }

 private:
  uint64_t grant_;
  int rank_;
  CopyRequest* request_ = nullptr;
  size_t copied_ = 0;
};

}  // namespace tutti
