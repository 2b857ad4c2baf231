// All-reduces between two hosts, plain and encrypted in turn. Start it on both hosts, with sizes in
// bytes. For each it prints the size and the two times in microseconds.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>

#include "cli/bench/check.hpp"
#include "contestant.hpp"

namespace tutti::bench {
namespace {

std::shared_ptr<tutti_comm> join(const char* encryption) {
  setenv("TUTTI_ENCRYPT", encryption, 1);
  tutti_comm* comm = nullptr;
  check(tutti_comm_init(&comm));
  return {comm, tutti_comm_destroy};
}

void run(std::span<char*> sizes) {
  constexpr int kManyRounds = 15;
  const auto plain = join("0");
  const auto encrypted = join("1");
  const int rank = tutti_comm_rank(plain.get());
  const int ranks = tutti_comm_size(plain.get());
  if (tutti_comm_host(plain.get(), ranks - 1) != 1)
    throw std::runtime_error("start it on two hosts");

  const Field field{
      ranks, [&](double time) {
        check(tutti_all_reduce(plain.get(), &time, &time, 1, TUTTI_FLOAT64, TUTTI_MAX, nullptr));
        return time;
      }};
  const Contestant in_clear = tutti_contestant("tutti", plain.get());
  const Contestant by_tls = tutti_contestant("tutti", encrypted.get());
  for (const char* size : sizes) {
    const size_t bytes = std::stoull(size);
    const Workload sum(TUTTI_ALL_REDUCE, bytes / sizeof(float), rank, ranks);
    const std::vector<double> times =
        race({make_trial(in_clear, sum), make_trial(by_tls, sum)}, bytes, field, kManyRounds);
    if (rank == 0) std::printf("%zu %.2f %.2f\n", bytes, times[0], times[1]);
  }
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  try {
    tutti::bench::run(std::span(argv, argc).subspan(1));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "encryption_race: %s\n", error.what());
    return 1;
  }
}
