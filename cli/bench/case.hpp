#pragma once

#include <memory>

#include "bench/pattern.hpp"

namespace tutti::bench {

inline constexpr int kRotatingRoot = -1;

using Buffer = std::unique_ptr<std::byte, void (*)(void*)>;
/// `shared`: from tutti_alloc.
Buffer allocate(size_t bytes, bool shared);
/// Throws unless this host has the memory for two buffers on each of its `ranks`.
void check_memory(size_t buffer_bytes, int ranks);

/// Calls of one size, in one pair of buffers.
class Case {
 public:
  struct Arguments {
    tutti_dtype dtype;
    tutti_op op;
    int root;
  };

  Case(tutti_comm* comm, const Arguments& arguments, const Pattern& pattern,
       const Workload& workload, std::byte* in, std::byte* out);

  /// Microseconds for them all, on this rank.
  double time(int calls);
  void spoil_output();
  /// Elements of the last call's result, on this rank.
  size_t count_wrong() const;

 private:
  void call();

  tutti_comm* comm_;
  bool rotates_;
  const Pattern& pattern_;
  const Workload& workload_;
  std::byte* in_;
  std::byte* out_;
  size_t element_bytes_;
  std::vector<tutti_call> calls_;
};

}  // namespace tutti::bench
