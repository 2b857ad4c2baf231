// The owner's side of the region that RemoteAddress::kMemory names.
#pragma once

#include <span>

#include "transport/ballot.hpp"

namespace tutti {

/// Adds a range of ordinary memory to the region. That from tutti_alloc is in it anyway.
void register_memory(void* address, size_t bytes);
/// Returns once no peer is touching the range.
void unregister_memory(void* address, size_t bytes);

/// Opens this process's region to the ranks of one communicator, while it lives.
class MemoryGrant {
 public:
  /// Peers name the grant by `key`.
  explicit MemoryGrant(uint64_t key);
  MemoryGrant(const MemoryGrant&) = delete;
  ~MemoryGrant();

  uint64_t key() const { return key_; }
  /// Afterwards copy() refuses these ranks.
  void revoke(const RankSet& ranks);

  /// Copies between `address` and `data` for `peer`. False if the bytes are not open to that rank.
  static bool copy(uint64_t key, int peer, uint64_t address, std::span<std::byte> data,
                   bool writes);

 private:
  uint64_t key_;
};

}  // namespace tutti
