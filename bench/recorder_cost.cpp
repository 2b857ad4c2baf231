// What the flight recorder costs an all-reduce of 8 bytes. Start it with `tutti run`. Each line is
// a way to make the call, and its microseconds.
//
// `with` and `without` are one source, and take turns on one communicator, so they share its cache
// lines. `library` is the same code as `with` at another address, which shows the noise.
#include <tutti/recorder.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "cli/bench/check.hpp"
#include "method.hpp"

namespace tutti::bench {

using AllReduce = decltype(tutti_all_reduce);
AllReduce with_recorder;
AllReduce without_recorder;

namespace {

constexpr int kManyRounds = 501;

struct Way {
  const char* name;
  AllReduce* call;
  tutti_comm* comm;
};

uint64_t calls_recorded(tutti_comm* comm) {
  uint64_t calls = 0;
  check(tutti_comm_totals(comm, &calls, nullptr));
  return calls;
}

void run() {
  tutti_comm* plain = nullptr;
  tutti_comm* traced = nullptr;
  check(tutti_comm_init(&plain));
  setenv("TUTTI_TRACE", "1", 1);
  check(tutti_comm_init(&traced));
  if (tutti_comm_is_traced(plain) != 0) throw std::runtime_error("unset the trace's settings");
  const int ranks = tutti_comm_size(plain);

  std::array<float, 2> in{};
  std::array<float, 2> out{};
  uint64_t calls_before = 0;
  const auto trial_of = [&](const Way& way) {
    return Trial{
        .spoil = [&] { out.fill(-1), calls_before = calls_recorded(way.comm); },
        .fill =
            [&](int) {
              in = {1, 2};
            },
        .call =
            [&](int) {
              check(
                  way.call(way.comm, in.data(), out.data(), 2, TUTTI_FLOAT32, TUTTI_SUM, nullptr));
            },
        .verify =
            [&](int, int) {
              if (out != std::array{1.0F * ranks, 2.0F * ranks})
                throw std::runtime_error("a sum is wrong");
              if ((calls_recorded(way.comm) == calls_before) != (way.call == without_recorder))
                throw std::runtime_error("the wrong calls were recorded");
            }};
  };
  const Field field{
      ranks, [&](double time) {
        check(tutti_all_reduce(plain, &time, &time, 1, TUTTI_FLOAT64, TUTTI_MAX, nullptr));
        return time;
      }};
  const auto compare = [&](const std::vector<Way>& ways, int rounds) {
    std::vector<Trial> trials;
    trials.reserve(ways.size());
    for (const Way& way : ways) trials.push_back(trial_of(way));
    const std::vector<double> times = race(trials, sizeof in, field, rounds);
    for (size_t i = 0; i < ways.size() && tutti_comm_rank(plain) == 0; ++i)
      std::printf("%s %.5f\n", ways[i].name, times[i]);
  };
  compare({{"without", without_recorder, plain},
           {"with", with_recorder, plain},
           {"library", tutti_all_reduce, plain}},
          kManyRounds);
  compare({{"traced", tutti_all_reduce, traced}}, kManyRounds / 10);
  check(tutti_comm_destroy(traced));
  check(tutti_comm_destroy(plain));
}

}  // namespace
}  // namespace tutti::bench

int main() {
  try {
    tutti::bench::run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "recorder_cost: %s\n", error.what());
    return 1;
  }
}
