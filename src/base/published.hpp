#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace tutti {

/// A plain struct as atomic words, so that it may be read while it is written. Such a read is torn.
template <class T>
class AtomicWords {
  static_assert(std::has_unique_object_representations_v<T>);
  using Words = std::array<uint64_t, sizeof(T) / sizeof(uint64_t)>;

 public:
  void store(const T& value) {
    const auto words = std::bit_cast<Words>(value);
    for (size_t i = 0; i < words.size(); ++i) words_[i].store(words[i], std::memory_order_relaxed);
  }
  T load() const {
    Words words;
    for (size_t i = 0; i < words.size(); ++i) words[i] = words_[i].load(std::memory_order_relaxed);
    return std::bit_cast<T>(words);
  }

 private:
  std::array<std::atomic<uint64_t>, std::tuple_size_v<Words>> words_;
};

/// A value in shared memory that one thread writes and anyone reads. It starts as zeros. There are
/// two copies, so a writer that is stopped or killed half-way holds no reader up.
template <class T>
class Published {
 public:
  void store(const T& value) {
    const uint64_t next = version_.load(std::memory_order_relaxed) + 1;
    // Paired with the fence in load(): whoever sees these words also sees the last version.
    std::atomic_thread_fence(std::memory_order_release);
    copies_[next % 2].store(value);
    version_.store(next, std::memory_order_release);
  }

  T load() const {
    for (;;) {
      const uint64_t version = version_.load(std::memory_order_acquire);
      const T value = copies_[version % 2].load();
      std::atomic_thread_fence(std::memory_order_acquire);
      if (version_.load(std::memory_order_relaxed) == version) return value;
    }
  }

  /// 0 until the first store. It is the first word, for those who copy the object as bytes.
  uint64_t version() const { return version_.load(std::memory_order_acquire); }

 private:
  std::atomic<uint64_t> version_;
  std::array<AtomicWords<T>, 2> copies_;
};

}  // namespace tutti
