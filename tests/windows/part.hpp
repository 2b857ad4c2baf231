// One rank's part of a window of 64-bit words, and the ways in which tests lay those out.
#pragma once

#include <tutti/window.h>

#include <algorithm>
#include <span>

#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

enum class Memory : uint8_t { shared, ordinary };
using Words = std::vector<int64_t>;
inline constexpr size_t kWord = sizeof(int64_t);

/// It starts as zeros.
class Part {
 public:
  Part(tutti_comm* comm, Memory memory, size_t count) {
    if (memory == Memory::shared && count != 0) EXPECT_OK(tutti_alloc(count * kWord, &shared_));
    if (shared_ == nullptr) ordinary_.resize(count);
    words = {shared_ != nullptr ? static_cast<int64_t*>(shared_) : ordinary_.data(), count};
    EXPECT_OK(tutti_window_create(comm, words.data(), words.size_bytes(), &window));
  }
  Part(const Part&) = delete;
  ~Part() {
    EXPECT_OK(tutti_window_destroy(window));
    EXPECT_OK(tutti_free(shared_));
  }

  tutti_status put(int peer, size_t index, const Words& data) const {
    return tutti_window_put(window, peer, index * kWord, data.data(), data.size() * kWord);
  }
  tutti_status get(int peer, size_t index, Words& data) const {
    return tutti_window_get(window, peer, index * kWord, data.data(), data.size() * kWord);
  }
  bool holds_only(int64_t value) const {
    return std::ranges::count(words, value) == std::ssize(words);
  }

  std::span<int64_t> words;
  tutti_window* window = nullptr;

 private:
  void* shared_ = nullptr;
  Words ordinary_;
};

/// Runs `body` on both kinds of memory, with ranks as processes and as threads. ThreadSanitizer
/// sees the orderings in the second.
inline void in_every_way(int size, const std::function<void(tutti_comm*, int, Memory)>& body) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    SCOPED_TRACE(mode);
    expect_ranks_pass({.size = size, .mode = mode}, [&](tutti_comm* comm) {
      for (const Memory memory : {Memory::shared, Memory::ordinary}) {
        SCOPED_TRACE(memory == Memory::shared ? "tutti_alloc" : "ordinary memory");
        body(comm, tutti_comm_rank(comm), memory);
      }
    });
  }
}

}  // namespace tutti::test
