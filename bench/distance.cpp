#include "distance.hpp"

#include <stdexcept>

#include "cli/bench/check.hpp"
#include "kernels/copy.hpp"

namespace tutti::bench {
namespace {

constexpr size_t kProbeBytes = 256 << 10;
// Far apart, the factor is above 2. A busy neighbour can tip the balance between near cores too.
constexpr double kFarFactor = 1.5;

}  // namespace

DistanceProbe::DistanceProbe(tutti_comm* world) : world_(world), data_(kProbeBytes) {
  if (tutti_comm_size(world) != 2) throw std::runtime_error("a distance lies between 2 ranks");
  void* memory = nullptr;
  check(tutti_alloc(kProbeBytes, &memory));
  mine_ = {memory, tutti_free};
  std::array<void*, 2> addresses{};
  check(tutti_comm_share(world, memory, kProbeBytes, addresses.data()));
  theirs_ = static_cast<const std::byte*>(addresses[1 - tutti_comm_rank(world)]);
  if (theirs_ == nullptr) throw std::runtime_error("a distance lies between ranks of one host");
}

double DistanceProbe::time_exchange(bool streaming) {
  const CopyMethod method = streaming ? CopyMethod::streaming : CopyMethod::prefetching;
  std::array<double, 5> times{};
  for (double& time : times) {
    const double start = now_us();
    copy_bytes(method, static_cast<std::byte*>(mine_.get()), data_.data(), kProbeBytes);
    check(tutti_barrier(world_, nullptr));
    copy_bytes(CopyMethod::prefetching, data_.data(), theirs_, kProbeBytes);
    check(tutti_barrier(world_, nullptr));
    time = now_us() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Distance DistanceProbe::measure() {
  std::array times{time_exchange(false), time_exchange(true)};
  check(tutti_all_reduce(world_, times.data(), times.data(), times.size(), TUTTI_FLOAT64, TUTTI_MAX,
                         nullptr));
  if (times[0] < times[1]) return Distance::near;
  return times[0] > kFarFactor * times[1] ? Distance::far : Distance::any;
}

}  // namespace tutti::bench
