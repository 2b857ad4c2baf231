#include "bench/case.hpp"

#include <unistd.h>

#include <cstring>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "bench/check.hpp"

namespace tutti::bench {

Buffer allocate(size_t bytes, bool shared) {
  bytes = round_up(std::max<size_t>(bytes, 1), 4096);
  void* memory = nullptr;
  if (shared) {
    check(tutti_alloc(bytes, &memory));
    return {static_cast<std::byte*>(memory), [](void* block) { tutti_free(block); }};
  }
  memory = std::aligned_alloc(4096, bytes);
  if (memory == nullptr) fail_errno("allocate the buffers");
  return {static_cast<std::byte*>(memory), std::free};
}

void check_memory(size_t buffer_bytes, int ranks) {
  const size_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (buffer_bytes <= memory / 2 / ranks) return;
  fail_argument("the buffers of {} ranks take {} MiB, but this host has {} MiB. Lower --max-bytes",
                ranks, buffer_bytes / kKiB * 2 * ranks / kKiB, memory / kMiB);
}

Case::Case(tutti_comm* comm, const Arguments& arguments, const Pattern& pattern,
           const Workload& workload, std::byte* in, std::byte* out)
    : comm_(comm),
      rotates_(arguments.root == kRotatingRoot),
      pattern_(pattern),
      workload_(workload),
      in_(in),
      out_(out),
      element_bytes_(tutti_dtype_size(arguments.dtype)),
      calls_(calls_of(workload, arguments.dtype, in, out)) {
  calls_[0].op = arguments.op;
  calls_[0].scale = kScale;
  calls_[0].root = std::max(arguments.root, 0);
}

inline void Case::call() {
  int& root = calls_[0].root;
  if (rotates_ && ++root == workload_.ranks) root = 0;
  check(tutti_submit(comm_, calls_.data(), calls_.size(), nullptr));
}

// Small calls run back to back. A larger one finds its input freshly written, as a real one does;
// otherwise it would be read from the peers' caches.
double Case::time(int calls) {
  constexpr size_t kBackToBackBytes = 1024;
  const int burst = workload_.total * element_bytes_ <= kBackToBackBytes ? calls : 1;
  double seconds = 0;
  for (int done = 0; done < calls; done += burst) {
    pattern_.fill(in_, workload_.in_count, workload_.rank);
    check(tutti_barrier(comm_, nullptr));
    const Time start = now();
    for (int i = 0; i < burst; ++i) call();
    seconds += seconds_between(start, now());
  }
  return 1e6 * seconds;
}

void Case::spoil_output() { std::memset(out_, 0xa5, workload_.out_count * element_bytes_); }

size_t Case::count_wrong() const {
  size_t wrong = 0;
  for (const Segment& segment : workload_.expected(calls_[0].root))
    wrong += pattern_.count_wrong(out_, segment);
  return wrong;
}

}  // namespace tutti::bench
