// One collective on one rank: its buffers, its arguments and the bytes that it must leave.
#pragma once

#include <gtest/gtest.h>
#include <tutti/tutti.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <vector>

namespace tutti::test {

/// All but the barrier, which has no data.
inline constexpr std::array kCollectives{
    TUTTI_ALL_REDUCE,        TUTTI_REDUCE,       TUTTI_BROADCAST,
    TUTTI_ALL_GATHER,        TUTTI_ALL_GATHER_V, TUTTI_REDUCE_SCATTER_V,
    TUTTI_REDUCE_SCATTER,    TUTTI_ALL_TO_ALL,   TUTTI_ALL_TO_ALL_V,
    TUTTI_ALL_TO_ALL_MATRIX, TUTTI_GATHER,       TUTTI_SCATTER};
inline constexpr std::array kAlgorithms{"auto",          "packets",  "one_shot", "two_shot",
                                        "zero_copy",     "doubling", "direct",   "tree",
                                        "direct_mapped", "halving",  "bruck"};
inline constexpr int kDtypeCount = TUTTI_FLOAT8_E5M2 + 1;
inline constexpr int kOpCount = TUTTI_SCALED_SUM + 1;

enum class Memory : uint8_t {
  ordinary,
  shared,  ///< from tutti_alloc
  mixed,   ///< differs between ranks, and between a rank's two buffers
};

/// What all ranks agree on.
struct Case {
  tutti_call_kind kind = TUTTI_ALL_REDUCE;
  size_t count = 0;  ///< of a block; of the largest, where they are uneven
  tutti_dtype dtype = TUTTI_FLOAT32;
  tutti_op op = TUTTI_SUM;
  Memory memory = Memory::ordinary;
  bool in_place = false;  ///< where the collective has such a form
  bool gaps = false;      ///< uneven blocks lie apart and out of order
  size_t offset = 0;      ///< bytes off alignment; if not 0, each buffer gets another multiple
  uint32_t seed = 0;      ///< picks the root, the values and the uneven counts
};

std::ostream& operator<<(std::ostream& stream, const Case& c);

/// Memory between guard bytes, beside a picture of what it should hold.
class GuardedBuffer {
 public:
  GuardedBuffer(size_t bytes, bool shared, size_t offset);

  [[nodiscard]] std::byte* data() const { return memory_.get() + start_; }
  [[nodiscard]] std::span<std::byte> with_guards() const {
    return {memory_.get(), expected_.size()};
  }
  [[nodiscard]] std::byte* expected() { return expected_.data() + start_; }
  [[nodiscard]] ::testing::AssertionResult is_as_expected() const;

 private:
  size_t start_;
  std::vector<std::byte> expected_;
  std::unique_ptr<std::byte, void (*)(void*)> memory_;
};

class Trial {
 public:
  Trial(tutti_comm* comm, const Case& c);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  [[nodiscard]] const tutti_call& call() const { return call_; }
  /// Where `in` and `out` lie. They are the same if the call is in place.
  [[nodiscard]] const GuardedBuffer& input() const { return *in_; }
  [[nodiscard]] const GuardedBuffer& output() const { return *out_; }
  /// Through the collective's own function, where that can express the call.
  [[nodiscard]] tutti_status run() const;
  /// The result matches the reference bit for bit, and no other byte has changed.
  [[nodiscard]] ::testing::AssertionResult verify() const;

 private:
  struct Layout {
    std::vector<size_t> counts;
    std::vector<size_t> offsets;
    size_t extent = 0;
  };

  [[nodiscard]] size_t count_between(int from, int to) const;
  [[nodiscard]] Layout lay_out(std::vector<size_t> counts) const;
  void allocate();
  void fill();
  void describe_counts();

  tutti_comm* comm_;
  Case case_;
  int rank_;
  int size_;
  size_t width_;
  tutti_call call_;
  Layout sent_;
  Layout received_;
  std::vector<size_t> matrix_;
  std::shared_ptr<GuardedBuffer> in_;  // the same as out_ when in place
  std::shared_ptr<GuardedBuffer> out_;
  size_t in_start_ = 0;  // bytes
  size_t out_start_ = 0;
};

/// Runs the case and verifies it.
::testing::AssertionResult gives_right_result(tutti_comm* comm, const Case& c);

}  // namespace tutti::test
