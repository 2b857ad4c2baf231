#include "fused/gauges.hpp"

#include <cmath>

#include "base/cores.hpp"

namespace tutti::fused {
namespace {

// A byte is copied into a socket and out of one, and reduced.
constexpr double kCoreSecondsPerByte = 0.8e-9;

template <class Body>
double least_seconds(int runs, Body body) {
  double least = INFINITY;
  for (int run = 0; run < runs; ++run) {
    const Time start = now();
    body();
    least = std::min(least, seconds_between(start, now()));
  }
  return least;
}

// The first run meets the other ranks, and uses up whatever burst a shaped link allows.
double time_all_reduce(Sequence& sequence, Scratch& scratch, size_t bytes) {
  const Scratch::Lease data(scratch, bytes);
  const auto all_reduce = [&] {
    sequence.run({TUTTI_ALL_REDUCE, TUTTI_INT32, TUTTI_OR, 0, data.data(), data.data(),
                  bytes / sizeof(int32_t)});
  };
  all_reduce();
  return greatest(sequence, least_seconds(2, all_reduce));
}

}  // namespace

double greatest(Sequence& sequence, double mine) {
  sequence.run({TUTTI_ALL_REDUCE, TUTTI_FLOAT64, TUTTI_MAX, 0, &mine, &mine, 1});
  return mine;
}

int Gauges::cores(Sequence& sequence) {
  return cores_.get(sequence, [&] {
    const Communicator& communicator = sequence.communicator();
    const cpu_set_t mine = allowed_cores();
    std::vector<cpu_set_t> all(communicator.size());
    sequence.run({TUTTI_ALL_GATHER, TUTTI_UINT8, {}, 0, &mine, all.data(), sizeof mine});
    const Hosts& hosts = communicator.hosts();
    const std::vector<int>& neighbours = hosts.ranks(hosts.of(communicator.rank()));
    cpu_set_t anyones = mine;
    for (const int rank : neighbours) CPU_OR(&anyones, &anyones, &all[rank]);
    const int share = usable_cores(anyones) / static_cast<int>(neighbours.size());
    return std::max(std::min(share, CPU_COUNT(&mine)), 1);
  });
}

const Link& Gauges::link(Sequence& sequence, Scratch& scratch) {
  return link_.get(sequence, [&] {
    constexpr double kLongEnough = 5e-3;
    constexpr size_t kMostBytes = 16 * kMiB;
    const double latency = time_all_reduce(sequence, scratch, sizeof(int32_t));
    size_t bytes = kLeastTiledBytes;
    double seconds = 0;
    for (;; bytes *= 4) {
      seconds = time_all_reduce(sequence, scratch, bytes);
      if (bytes >= kMostBytes || seconds >= std::max(kLongEnough, 4 * latency)) break;
    }
    const double per_byte = std::max(seconds - latency, seconds / 2) / static_cast<double>(bytes);
    const double cpu = greatest(sequence, kCoreSecondsPerByte / cores(sequence));
    return Link{latency, per_byte, std::min(cpu, per_byte)};
  });
}

double Gauges::pace(Sequence& sequence, tutti_dtype dtype, bool few_rows,
                    const std::function<double()>& sample) {
  return paces_[dtype][few_rows ? 1 : 0].get(sequence, [&] {
    double count = 0;
    const double seconds = least_seconds(3, [&] { count = sample(); });
    return greatest(sequence, count != 0 ? seconds / count : 0);
  });
}

}  // namespace tutti::fused
