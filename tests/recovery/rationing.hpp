// Makes `new` and pthread_create fail on demand. No system limit counts them finely enough.
#pragma once

#include <atomic>
#include <cstdint>

namespace tutti::test {

/// How many more are granted; negative for no limit.
inline std::atomic<int64_t> allocations_left{-1};
inline std::atomic<int64_t> threads_left{-1};
inline std::atomic<bool> has_refused{false};

inline std::atomic<bool> heap_comes_back{false};  ///< after one refusal

}  // namespace tutti::test
