#include "fused/measured_costs.hpp"

#include <cmath>
#include <thread>

#include "base/cores.hpp"

namespace tutti::fused {
namespace {

// A byte is copied into a socket and out of one, and reduced.
constexpr double kCoreSecondsPerByte = 1.2e-9;

double seconds_of(const std::function<void()>& body) {
  const Time start = now();
  body();
  return seconds_between(start, now());
}

// The first run meets the other ranks, and uses up whatever burst a shaped link allows. Each of
// the others follows a rest.
double time_all_reduce(Sequence& sequence, Scratch& scratch, size_t bytes, double rest = 0) {
  const Scratch::Lease data(scratch, bytes);
  const auto all_reduce = [&](size_t length) {
    sequence.run({TUTTI_ALL_REDUCE, TUTTI_UINT8, TUTTI_OR, 0, data.data(), data.data(), length});
  };
  all_reduce(rest == 0 ? bytes : 1);
  double least = INFINITY;
  for (int run = 0; run < 2; ++run) {
    std::this_thread::sleep_for(std::chrono::duration<double>(rest));
    least = std::min(least, seconds_of([&] { all_reduce(bytes); }));
  }
  return greatest(sequence, least);
}

}  // namespace

double greatest(Sequence& sequence, double mine) {
  sequence.run({TUTTI_ALL_REDUCE, TUTTI_FLOAT64, TUTTI_MAX, 0, &mine, &mine, 1});
  return mine;
}

int MeasuredCosts::cores(Sequence& sequence) {
  return cores_.get([&] {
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

const LinkCosts& MeasuredCosts::link(Sequence& sequence, Scratch& scratch) {
  return link_.get([&] {
    constexpr double kLongEnough = 5e-3;
    constexpr size_t kMostBytes = 16 * kMiB;
    const double latency = time_all_reduce(sequence, scratch, 1);
    size_t bytes = kLeastTiledBytes;
    double seconds = 0;
    for (;; bytes *= 4) {
      seconds = time_all_reduce(sequence, scratch, bytes);
      if (bytes >= kMostBytes || seconds >= std::max(kLongEnough, 4 * latency)) break;
    }
    const double per_byte = std::max(seconds - latency, seconds / 2) / static_cast<double>(bytes);
    const double cpu = greatest(sequence, kCoreSecondsPerByte / cores(sequence));
    const double rested = time_all_reduce(sequence, scratch, bytes, std::min(seconds, kLongEnough));
    return LinkCosts{latency, per_byte, std::min(cpu, per_byte), std::max(seconds - rested, 0.0)};
  });
}

double MeasuredCosts::pace(Sequence& sequence, tutti_dtype dtype, bool few_rows,
                           const std::function<double()>& sample) {
  const auto measure = [&] {
    double count = 0;
    double seconds = INFINITY;
    for (int run = 0; run < 3; ++run)
      seconds = std::min(seconds, seconds_of([&] { count = sample(); }));
    return Pace{greatest(sequence, count != 0 ? seconds / count : 0), greatest(sequence, count)};
  };
  // A tiny product times the library's overhead, which says nothing of later ones.
  const auto is_telling = [](const Pace& pace) { return pace.multiply_adds >= 1e6; };
  return paces_[dtype][few_rows ? 1 : 0].get(measure, is_telling).seconds;
}

}  // namespace tutti::fused
