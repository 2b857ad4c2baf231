#include "bench/sweep.hpp"

#include <unistd.h>

#include <chrono>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "bench/check.hpp"
#include "bench/pattern.hpp"
#include "bench/report.hpp"
#include "kernels/reduce.hpp"

namespace tutti::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Buffer = std::unique_ptr<void, void (*)(void*)>;

constexpr size_t kBackToBackBytes = 1024;
constexpr int kWarmUpCalls = 3;
constexpr double kBudgetMicroseconds = 30e3;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

Buffer allocate(size_t bytes, bool shared) {
  bytes = round_up(std::max<size_t>(bytes, 1), 4096);
  void* memory = nullptr;
  if (shared) {
    check(tutti_alloc(bytes, &memory));
    return {memory, [](void* block) { tutti_free(block); }};
  }
  memory = std::aligned_alloc(4096, bytes);
  if (memory == nullptr) fail_errno("allocate the buffers");
  return {memory, std::free};
}

/// The distinct sizes of the sweep, in elements.
std::vector<size_t> sizes_of(const SweepOptions& options, int ranks) {
  std::vector<size_t> sizes;
  for (size_t bytes = options.min_bytes; bytes <= options.max_bytes; bytes *= options.factor)
    sizes.push_back(
        Workload(options.kind, bytes / tutti_dtype_size(options.dtype), 0, ranks).total);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

/// One size, in one pair of buffers.
class Case {
 public:
  Case(tutti_comm* comm, const SweepOptions& options, const Pattern& pattern,
       const Workload& workload, std::byte* in, std::byte* out)
      : comm_(comm),
        options_(options),
        pattern_(pattern),
        workload_(workload),
        in_(in),
        out_(out),
        element_bytes_(tutti_dtype_size(options.dtype)),
        calls_(calls_of(workload, options.dtype, in, out)) {
    calls_[0].op = options.op;
    calls_[0].scale = kScale;
    calls_[0].root = std::max(options.root, 0);
  }

  Measurement measure() {
    time(kWarmUpCalls);
    const int calls = options_.iterations != 0 ? options_.iterations : calls_in_budget();
    const double microseconds = over_ranks(time(calls), TUTTI_MAX) / calls;
    return {microseconds, calls, static_cast<size_t>(over_ranks(count_wrong(), TUTTI_SUM))};
  }

 private:
  void fill() { pattern_.fill(in_, workload_.in_count, workload_.rank); }

  void call() {
    int& root = calls_[0].root;
    if (options_.root == kRotatingRoot && ++root == workload_.ranks) root = 0;
    check(tutti_submit(comm_, calls_.data(), calls_.size(), nullptr));
  }

  /// Small calls run back to back. A larger one finds its input freshly written, as a real one
  /// does; otherwise it would be read from the peers' caches.
  double time(int calls) {
    const bool back_to_back = workload_.total * element_bytes_ <= kBackToBackBytes;
    const int burst = back_to_back ? calls : 1;
    double spent = 0;
    for (int done = 0; done < calls; done += burst) {
      fill();
      check(tutti_barrier(comm_, nullptr));
      const auto start = Clock::now();
      for (int i = 0; i < burst; ++i) call();
      spent += microseconds_since(start);
    }
    return spent;
  }

  int calls_in_budget() {
    const double each = over_ranks(time(kWarmUpCalls), TUTTI_MAX) / kWarmUpCalls;
    return static_cast<int>(std::clamp(kBudgetMicroseconds / each, 3.0, 100e3));
  }

  double count_wrong() {
    std::memset(out_, 0xa5, workload_.out_count * element_bytes_);
    fill();
    call();
    size_t wrong = 0;
    for (const Segment& segment : workload_.expected(calls_[0].root))
      wrong += pattern_.count_wrong(out_, segment);
    return static_cast<double>(wrong);
  }

  double over_ranks(double value, tutti_op op) {
    check(tutti_all_reduce(comm_, &value, &value, 1, TUTTI_FLOAT64, op, nullptr));
    return value;
  }

  tutti_comm* comm_;
  const SweepOptions& options_;
  const Pattern& pattern_;
  const Workload& workload_;
  std::byte* in_;
  std::byte* out_;
  size_t element_bytes_;
  std::vector<tutti_call> calls_;
};

bool has_in_place_form(tutti_call_kind kind) {
  return kind != kSendRecv && kind != TUTTI_BARRIER && kind != TUTTI_ALL_TO_ALL_MATRIX;
}

}  // namespace

void check_sweep(const SweepOptions& options, int ranks) {
  if (options.min_bytes > options.max_bytes)
    fail_argument("--min-bytes ({}) is above --max-bytes ({})", options.min_bytes,
                  options.max_bytes);
  if (options.root >= ranks)
    fail_argument("--root is {}, but the ranks are 0 to {}", options.root, ranks - 1);
  if (reduces(options.kind) && find_reduce_kernel(options.dtype, options.op) == nullptr)
    fail_argument("{} has no operation \"{}\"", name_of(options.dtype), name_of(options.op));
  const size_t largest = sizes_of(options, ranks).back() * tutti_dtype_size(options.dtype);
  const size_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (2 * largest * ranks > memory)
    fail_argument(
        "the buffers of {} ranks take {} MiB, but this host has {} MiB. Lower --max-bytes", ranks,
        2 * largest * ranks / kMiB, memory / kMiB);
}

bool run_sweep(const SweepOptions& options) {
  tutti_comm* comm = nullptr;
  check(tutti_comm_init(&comm));
  const std::shared_ptr<tutti_comm> owner(comm, tutti_comm_destroy);
  const int rank = tutti_comm_rank(comm);
  const int ranks = tutti_comm_size(comm);
  check_sweep(options, ranks);
  if (!options.algorithm.empty()) check(tutti_comm_set_algorithm(comm, options.algorithm.c_str()));

  const std::vector<size_t> sizes = sizes_of(options, ranks);
  const size_t element_bytes = tutti_dtype_size(options.dtype);
  const Buffer first = allocate(sizes.back() * element_bytes, options.shared);
  const Buffer second = allocate(sizes.back() * element_bytes, options.shared);
  auto* const in = static_cast<std::byte*>(first.get());
  auto* const out = static_cast<std::byte*>(second.get());
  const Pattern pattern(options.kind, options.dtype, options.op, ranks);

  Report report(options, ranks, sizes.size(), rank == 0);
  for (const size_t elements : sizes) {
    const Workload workload(options.kind, elements, rank, ranks);
    report.begin_row(elements * element_bytes);
    Row row{elements * element_bytes, workload.count,
            Case(comm, options, pattern, workload, in, out).measure()};
    if (has_in_place_form(options.kind)) {
      std::byte* own_block = out + workload.offsets[rank] * element_bytes;
      row.in_place = Case(comm, options, pattern, workload, workload.gathers() ? own_block : out,
                          workload.scatters() ? own_block : out)
                         .measure();
    }
    report.add_row(row);
  }
  return report.finish();
}

}  // namespace tutti::bench
