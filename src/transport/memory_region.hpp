// The owner's side of the regions in which it looks at each access from afar: the one that
// RemoteAddress::kMemory names, and the keyed ones.
#pragma once

#include <span>

#include "transport/ballot.hpp"
#include "transport/channel.hpp"

namespace tutti {

/// Null unless `memory` has all of these bytes.
inline std::byte* within(std::span<std::byte> memory, uint64_t offset, uint64_t bytes) {
  return offset <= memory.size() && bytes <= memory.size() - offset ? memory.data() + offset
                                                                    : nullptr;
}

/// Throws unless all of the range is mapped in this process.
void check_allocated(void* address, size_t bytes);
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
  /// Afterwards serve() refuses these ranks.
  void revoke(const RankSet& ranks);

  /// Adds a keyed region. Once close() has returned, serve() does not touch it.
  void open(uint64_t region, std::span<std::byte> memory, std::span<std::byte> signals);
  void close(uint64_t region);

  /// Does an operation for `peer`. For a word, `data` brings the operand and gets what
  /// change_word() returns. False if the bytes are not open to that rank.
  static bool serve(uint64_t key, int peer, Verb verb, RemoteAddress at, std::span<std::byte> data);

 private:
  uint64_t key_;
};

}  // namespace tutti
