// The calls that a thread makes between tutti_group_start and tutti_group_end.
#pragma once

#include <atomic>
#include <span>

#include "api/boundary.hpp"

namespace tutti {

inline std::atomic<int> threads_in_groups{0};
bool this_thread_is_in_group();

/// Most processes open no group, and are spared the look at thread-local storage.
inline bool is_in_group() {
  return threads_in_groups.load(std::memory_order_relaxed) != 0 && this_thread_is_in_group();
}

/// Keeps copies of the calls until the group ends.
void add_to_group(const tutti_comm& comm, std::span<const tutti_call> calls,
                  const tutti_stream* stream);

/// Runs a batch, or queues it on the stream, whether or not a group is open.
void submit_batch_now(const tutti_comm& comm, std::span<const tutti_call> batch,
                      tutti_stream* stream);

}  // namespace tutti
