#include "bench/sweep.hpp"

#include "base/error.hpp"
#include "bench/check.hpp"
#include "bench/report.hpp"
#include "kernels/reduce.hpp"

namespace tutti::bench {
namespace {

constexpr int kWarmUpCalls = 3;
constexpr double kBudgetMicroseconds = 30e3;

/// The distinct sizes of the sweep, in elements.
std::vector<size_t> sizes_of(const SweepOptions& options, int ranks) {
  std::vector<size_t> sizes;
  for (size_t bytes = options.min_bytes; bytes <= options.max_bytes; bytes *= options.factor)
    sizes.push_back(
        Workload(options.kind, bytes / tutti_dtype_size(options.dtype), 0, ranks).total);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

Measurement measure(tutti_comm* comm, int calls, Case timed) {
  const auto over_ranks = [comm](double value, tutti_op op) {
    check(tutti_all_reduce(comm, &value, &value, 1, TUTTI_FLOAT64, op, nullptr));
    return value;
  };
  timed.time(kWarmUpCalls);
  if (calls == 0) {
    const double each = over_ranks(timed.time(kWarmUpCalls), TUTTI_MAX) / kWarmUpCalls;
    calls = static_cast<int>(std::clamp(kBudgetMicroseconds / each, 3.0, 100e3));
  }
  const double microseconds = over_ranks(timed.time(calls), TUTTI_MAX) / calls;
  timed.spoil_output();
  timed.time(1);
  const double wrong = over_ranks(static_cast<double>(timed.count_wrong()), TUTTI_SUM);
  return {microseconds, calls, static_cast<size_t>(wrong)};
}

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
  check_memory(sizes_of(options, ranks).back() * tutti_dtype_size(options.dtype), ranks);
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
  auto* const in = first.get();
  auto* const out = second.get();
  const Pattern pattern(options.kind, options.dtype, options.op, ranks);

  Report report(options, ranks, sizes.size(), rank == 0);
  for (const size_t elements : sizes) {
    const Workload workload(options.kind, elements, rank, ranks);
    report.begin_row(elements * element_bytes);
    const auto measure_between = [&](std::byte* from, std::byte* to) {
      return measure(
          comm, options.iterations,
          Case(comm, {options.dtype, options.op, options.root}, pattern, workload, from, to));
    };
    Row row{elements * element_bytes, workload.count, measure_between(in, out)};
    if (has_in_place_form(options.kind)) {
      std::byte* own_block = out + workload.offsets[rank] * element_bytes;
      row.in_place = measure_between(workload.gathers() ? own_block : out,
                                     workload.scatters() ? own_block : out);
    }
    report.add_row(row);
  }
  return report.finish();
}

}  // namespace tutti::bench
