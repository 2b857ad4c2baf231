// What a communicator costs. Start it with `tutti run`.
//   footprint setup    milliseconds from the first rank's tutti_comm_init to the last one's return
//   footprint memory   MiB of window (PSS) after heavy traffic: the mean of the ranks, and the most
//   footprint shrink   milliseconds from rank 0's SIGKILL until the last survivor has noticed, has
//                      shrunk, and has finished a call. It needs `tutti run --keep-going`.
//   footprint grow     milliseconds from the last process's tutti_comm_join, its first call of the
//                      library, until all have finished a call with it
#include <tutti/recovery.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <thread>

#include "cli/bench/check.hpp"
#include "cli/bench/workload.hpp"
#include "method.hpp"

namespace tutti::bench {
namespace {

double combine(tutti_comm* comm, double value, tutti_op op) {
  check(tutti_all_reduce(comm, &value, &value, 1, TUTTI_FLOAT64, op, nullptr));
  return value;
}

double window_pss_mib() {
  std::ifstream maps("/proc/self/smaps");
  bool in_window = false;
  double kib = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:tutti-window") != std::string::npos) in_window = true;
    if (!in_window || !line.starts_with("Pss:")) continue;
    kib += std::stod(line.substr(4));
    in_window = false;
  }
  if (kib == 0) throw std::runtime_error("/proc/self/smaps shows no window");
  return kib / 1024;
}

/// Every collective with messages larger than a window may be, then messages between all pairs.
void make_traffic(tutti_comm* comm) {
  constexpr size_t kElements = 8 * kMiB / sizeof(float);
  const int rank = tutti_comm_rank(comm);
  const int ranks = tutti_comm_size(comm);
  const std::vector<float> in(kElements, 1);
  std::vector<float> out(kElements);
  const auto submit = [&](const Workload& workload, int distance) {
    auto calls = calls_of(workload, TUTTI_FLOAT32, in.data(), out.data());
    calls.front().peer = (rank + distance) % ranks;
    calls.back().peer = (rank + ranks - distance) % ranks;
    std::fill_n(out.begin(), workload.out_count, 0);
    check(tutti_submit(comm, calls.data(), calls.size(), nullptr));
    const float wanted = reduces(workload.kind) ? ranks : 1;
    for (const Segment& segment : workload.expected(0)) {
      const auto first = out.begin() + segment.out_offset;
      if (!std::all_of(first, first + segment.count, [=](float got) { return got == wanted; }))
        throw std::runtime_error(pattern_name(workload.kind) + " gave a wrong result");
    }
  };
  for (const size_t elements : {size_t{256}, size_t{16384}, kElements})
    for (const auto& [name, kind] : patterns_by_name()) submit({kind, elements, rank, ranks}, 1);
  for (int distance = 1; distance < ranks; ++distance)
    for (const size_t elements : {size_t{256}, kElements / ranks})
      submit({kSendRecv, elements, rank, ranks}, distance);
}

void time_shrink(tutti_comm* comm) {
  const double death = combine(comm, now_us() + 50'000, TUTTI_MAX);
  if (tutti_comm_rank(comm) == 0) {
    std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(death - now_us()));
    std::raise(SIGKILL);
  }
  if (tutti_barrier(comm, nullptr) != TUTTI_ERROR_PEER_LOST)
    throw std::runtime_error("no rank died");
  tutti_comm* child = nullptr;
  check(tutti_comm_shrink(comm, nullptr, &child));
  const std::shared_ptr<tutti_comm> owner(child, tutti_comm_destroy);
  const double survivors = combine(child, 1, TUTTI_SUM);
  const double last = combine(child, now_us(), TUTTI_MAX);
  if (survivors != tutti_comm_size(comm) - 1) throw std::runtime_error("a survivor is missing");
  if (tutti_comm_rank(child) == 0) std::printf("%.2f\n", (last - death) / 1000);
}

int launchers_number(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) throw std::runtime_error("start it with `tutti run`");
  return std::stoi(text);
}

void time_grow() {
  const int rank = launchers_number("RANK");
  const int members = launchers_number("WORLD_SIZE") - 1;
  if (rank == members) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  const double start = now_us();
  tutti_unique_id id;
  check(tutti_unique_id_in_job("growth", &id));
  tutti_comm_options options{.struct_size = sizeof options, .id = &id};
  tutti_comm* grown = nullptr;
  if (rank == members) {
    check(tutti_comm_join(&options, &grown));
  } else {
    tutti_unique_id first;
    check(tutti_unique_id_in_job("members", &first));
    options = {.struct_size = sizeof options, .id = &first, .rank = rank, .size = members};
    tutti_comm* parent = nullptr;
    check(tutti_comm_init_with(&options, &parent));
    const std::shared_ptr<tutti_comm> owner(parent, tutti_comm_destroy);
    check(tutti_comm_grow(parent, &id, nullptr, &grown));
  }
  const std::shared_ptr<tutti_comm> owner(grown, tutti_comm_destroy);
  if (combine(grown, 1, TUTTI_SUM) != members + 1) throw std::runtime_error("a rank is missing");
  const double last = combine(grown, now_us(), TUTTI_MAX);
  if (rank == members) std::printf("%.2f\n", (last - start) / 1000);
}

void run(const std::string& what) {
  if (what == "grow") return time_grow();
  const double start = now_us();
  tutti_comm* comm = nullptr;
  check(tutti_comm_init(&comm));
  const double end = now_us();
  const std::shared_ptr<tutti_comm> owner(comm, tutti_comm_destroy);
  const bool prints = tutti_comm_rank(comm) == 0;

  if (what == "shrink") return time_shrink(comm);
  if (what == "setup") {
    const double first = combine(comm, start, TUTTI_MIN);
    const double last = combine(comm, end, TUTTI_MAX);
    if (prints) std::printf("%.2f\n", (last - first) / 1000);
    return;
  }
  make_traffic(comm);
  check(tutti_barrier(comm, nullptr));
  const double own = window_pss_mib();
  const double mean = combine(comm, own, TUTTI_AVERAGE);
  const double most = combine(comm, own, TUTTI_MAX);
  if (prints) std::printf("%.3f %.3f\n", mean, most);
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  try {
    const std::string what = argc == 2 ? argv[1] : "";
    if (what != "setup" && what != "memory" && what != "shrink" && what != "grow")
      throw std::runtime_error("pass setup, memory, shrink or grow");
    tutti::bench::run(what);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "footprint: %s\n", error.what());
    return 1;
  }
}
