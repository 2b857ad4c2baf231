// One-sided access to a peer's ordinary memory. Containers often forbid process_vm_readv, so the
// owner does the copying, on a thread that sleeps until it is asked.
#pragma once

#include <functional>
#include <span>

#include "base/arena_head.hpp"

namespace tutti {

/// Lets peers reach the range, and starts this process's thread if it is the first to need it.
void register_memory(void* address, size_t bytes);
/// Returns once no request is touching the range.
void unregister_memory(void* address, size_t bytes);

/// The owner's side: copies to or from its `address`. False if the range is not registered.
bool copy_registered(uint64_t address, std::span<std::byte> data, bool writes);

/// Has the owner of `head` copy between its `address` and our `data`. False if it refused, because
/// the range is not registered. `each_tick` throws to give up.
bool copy_by_owner(ArenaHead& head, uint64_t address, std::byte* data, size_t bytes, bool writes,
                   const std::function<void()>& each_tick);

}  // namespace tutti
