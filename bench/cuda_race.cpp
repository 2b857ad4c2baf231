// Float32 all-reduce between ranks that are threads.
//
// usage: cuda_race WAY RANKS [MOST_MIB], or cuda_race --card, which only names the first card
//
//   one_card  all ranks on the first card: Tutti, a plain copy, and NCCL
//   peer      the same for Tutti alone, on the route that separate cards take
//   cards     a card for each rank, if there are so many: Tutti on that route, and NCCL
//
// It prints "contestant ranks bytes microseconds" for each figure, and notes after a "#".
// scripts/gpu-check makes a table of them, and docs/cuda.md gives the method.
#include <tutti/cuda.h>

#include <barrier>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <thread>

#include "bench/method.hpp"
#include "bench/nccl_library.hpp"

namespace tutti::bench {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr std::array<size_t, 6> kDeviceSizes{8, 1 << 10, 32 << 10, kMiB, 64 * kMiB, 256 * kMiB};
constexpr size_t kCallsInGraph = 100;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

void check(tutti_status status) {
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
}

// Whole numbers, whose sum is exact in any order. The period is prime, so a shift shows.
float input_of(int rank, size_t index) {
  return static_cast<float>((index + 1) % 251 * (rank + 1));
}

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              decltype([](Handle handle) { kDestroy(handle); })>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

using AllReduce = std::function<void(const float* in, float* out, size_t count)>;

/// The ranks' buffers, streams and threads. All memory is allocated first and lasts as long as the
/// process, because an allocation may wait for a kernel that waits for the allocating rank.
class Course {
 public:
  Course(int ranks, bool has_card_each, size_t capacity)
      : ranks_(ranks),
        has_card_each_(has_card_each),
        capacity_(capacity),
        seats_(ranks),
        times_(ranks),
        together_(ranks) {
    const size_t each = capacity / sizeof(float);
    for (int rank = 0; rank < ranks; ++rank) {
      check(cudaSetDevice(device_of(rank)));
      Seat& seat = seats_[rank];
      // On one card the buffers lie in a row, for the copy.
      const bool follows = !has_card_each && rank != 0;
      const size_t bytes = has_card_each ? capacity : ranks * capacity;
      seat.in = follows ? seats_[rank - 1].in + each : allocate(bytes);
      seat.out = follows ? seats_[rank - 1].out + each : allocate(bytes);
      seat.spare = allocate(sizeof(float));
      seat.seen.resize(each);
      for (size_t i = 0; i < seat.seen.size(); ++i) seat.seen[i] = input_of(rank, i);
      check(cudaMemcpy(seat.in, seat.seen.data(), capacity, cudaMemcpyHostToDevice));
      check(cudaStreamCreateWithFlags(&seat.stream, cudaStreamNonBlocking));
      check(cudaEventCreate(&seat.start));
      check(cudaEventCreate(&seat.end));
      check(cudaDeviceSynchronize());
    }
  }

  bool has_card_each() const { return has_card_each_; }
  int ranks() const { return ranks_; }
  cudaStream_t stream(int rank) const { return seats_[rank].stream; }
  void meet() { together_.arrive_and_wait(); }

  /// A rank that fails ends the process, since the others would wait for it for ever.
  void on_every_rank(const char* name, const std::function<void(int)>& body) const {
    std::vector<std::jthread> threads;
    threads.reserve(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      threads.emplace_back([&, rank] {
        try {
          check(cudaSetDevice(device_of(rank)));
          body(rank);
        } catch (const std::exception& error) {
          fmt::print("# {} failed on rank {} of {}: {}\n", name, rank, ranks_, error.what());
          std::fflush(stdout);
          std::_Exit(1);
        }
      });
    }
  }

  /// Every rank calls. Microseconds a call, on the slowest rank. `finish` waits for the stream.
  double time_all_reduce(int rank, size_t bytes, const AllReduce& sum,
                         const std::function<void()>& finish) {
    Seat& seat = seats_[rank];
    const size_t count = bytes / sizeof(float);
    const size_t calls = calls_for(bytes);
    // Outside a capture, so that whatever is set up on first use is.
    sum(seat.in, seat.spare, 1);
    sum(seat.in, seat.out, count);
    finish();
    meet();
    // It lines the ranks up on the device, and keeps them busy while the host launches the next.
    const Graph line_up =
        capture(seat, kCallsInGraph, [&](size_t) { sum(seat.in, seat.spare, 1); });
    const Graph timed =
        capture(seat, calls, [&](size_t call) { sum(seat.in, seat.out + call * count, count); });

    std::vector<double> rounds;
    for (int round = 0; round < kRounds; ++round) {
      spoil(seat, calls * bytes);
      meet();
      times_[rank] = time_graph(seat, line_up, timed) / static_cast<double>(calls);
      finish();
      meet();
      rounds.push_back(std::ranges::max(times_));
      const float factor = static_cast<float>(ranks_ * (ranks_ + 1)) / 2;
      verify(seat, seat.out, calls * count,
             [&](size_t i) { return factor * input_of(0, i % count); });
    }
    meet();
    return median(rounds);
  }

  /// One copy of ranks x `bytes`, which reads and writes as much as the all-reduce must.
  double time_copy(size_t bytes) {
    Seat& seat = seats_[0];
    const size_t calls = calls_for(bytes);
    const Graph timed = capture(seat, calls, [&](size_t) {
      check(cudaMemcpyAsync(seat.out, seat.in, ranks_ * bytes, cudaMemcpyDeviceToDevice,
                            seat.stream));
    });
    std::vector<double> rounds;
    for (int round = 0; round < kRounds; ++round) {
      spoil(seat, ranks_ * bytes);
      rounds.push_back(time_graph(seat, timed, timed) / static_cast<double>(calls));
    }
    const size_t each = capacity_ / sizeof(float);
    const size_t count = bytes / sizeof(float);
    const size_t last = (ranks_ - 1) * count;
    verify(seat, seat.out + last, count, [&](size_t i) {
      return input_of(static_cast<int>((last + i) / each), (last + i) % each);
    });
    return median(rounds);
  }

 private:
  struct Seat {
    float* in;
    float* out;
    float* spare;
    std::vector<float> seen;
    cudaStream_t stream;
    cudaEvent_t start;
    cudaEvent_t end;
  };

  int device_of(int rank) const { return has_card_each_ ? rank : 0; }

  /// Each call of a graph has its own output, so that every one is verified.
  size_t calls_for(size_t bytes) const { return std::min(kCallsInGraph, capacity_ / bytes); }

  static float* allocate(size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    return static_cast<float*>(memory);
  }

  static double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  static Graph capture(const Seat& seat, size_t calls, const std::function<void(size_t)>& call) {
    check(cudaStreamBeginCapture(seat.stream, cudaStreamCaptureModeThreadLocal));
    for (size_t i = 0; i < calls; ++i) call(i);
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(seat.stream, &graph));
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    check(cudaGraphDestroy(graph));
    check(cudaGraphUpload(ready, seat.stream));
    return Graph(ready);
  }

  static void spoil(const Seat& seat, size_t bytes) {
    check(cudaMemsetAsync(seat.out, 0xff, bytes, seat.stream));
    check(cudaStreamSynchronize(seat.stream));
  }

  static double time_graph(const Seat& seat, const Graph& first, const Graph& timed) {
    check(cudaGraphLaunch(first.get(), seat.stream));
    check(cudaEventRecord(seat.start, seat.stream));
    check(cudaGraphLaunch(timed.get(), seat.stream));
    check(cudaEventRecord(seat.end, seat.stream));
    check(cudaStreamSynchronize(seat.stream));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, seat.start, seat.end));
    return milliseconds * 1e3;
  }

  template <class Expected>
  static void verify(Seat& seat, const float* result, size_t count, Expected expected) {
    check(cudaMemcpyAsync(seat.seen.data(), result, count * sizeof(float), cudaMemcpyDeviceToHost,
                          seat.stream));
    check(cudaStreamSynchronize(seat.stream));
    for (size_t i = 0; i < count; ++i) {
      if (seat.seen[i] == expected(i)) continue;
      throw std::runtime_error(
          fmt::format("element {} is {}, not {}", i, seat.seen[i], expected(i)));
    }
  }

  int ranks_;
  bool has_card_each_;
  size_t capacity_;  // bytes of each rank's input, and of its output
  std::vector<Seat> seats_;
  std::vector<double> times_;
  std::barrier<> together_;
};

void report(const std::string& name, int ranks, size_t bytes, double microseconds) {
  fmt::print("{} {} {} {:.2f}\n", name, ranks, bytes, microseconds);
  std::fflush(stdout);  // a later contestant may hang
}

void race_tutti(Course& course, const std::string& way, const std::vector<size_t>& sizes) {
  tutti_unique_id id{};
  check(tutti_unique_id_create(&id));
  course.on_every_rank("tutti", [&](int rank) {
    const tutti_comm_options options{.struct_size = sizeof options,
                                     .id = &id,
                                     .rank = rank,
                                     .size = course.ranks(),
                                     .timeout = 20,
                                     .local_size = course.ranks()};
    tutti_comm* comm = nullptr;
    tutti_stream* stream = nullptr;
    check(tutti_comm_init_with(&options, &comm));
    check(tutti_comm_attach_cuda(comm));
    check(tutti_stream_from_cuda(course.stream(rank), &stream));
    const auto sum = [&](const float* in, float* out, size_t count) {
      check(tutti_all_reduce(comm, in, out, count, TUTTI_FLOAT32, TUTTI_SUM, stream));
    };
    const auto finish = [&] { check(tutti_stream_synchronize(stream)); };
    for (const size_t bytes : sizes) {
      const double time = course.time_all_reduce(rank, bytes, sum, finish);
      if (rank == 0) {
        report("tutti-" + way, course.ranks(), bytes, time);
        if (way == "one_card") report("copy", course.ranks(), bytes, course.time_copy(bytes));
      }
      course.meet();
    }
    check(tutti_stream_destroy(stream));
    check(tutti_comm_destroy(comm));
  });
}

void race_nccl(Course& course, const std::string& way, const std::vector<size_t>& sizes) {
  int processors = 0;
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
  std::optional<Nccl> nccl;
  try {
    nccl.emplace(course.has_card_each() ? 0 : std::clamp(processors / course.ranks(), 1, 64));
  } catch (const std::exception& error) {
    return fmt::print("# nccl is absent: {}\n", error.what());
  }
  fmt::print("# nccl is {}\n", nccl->version());
  course.on_every_rank("nccl", [&](int rank) {
    const Nccl::Comm comm = nccl->join(rank, course.ranks());
    const auto sum = [&](const float* in, float* out, size_t count) {
      nccl->sum(comm, in, out, count, course.stream(rank));
    };
    const auto finish = [&] { check(cudaStreamSynchronize(course.stream(rank))); };
    for (const size_t bytes : sizes) {
      const double time = course.time_all_reduce(rank, bytes, sum, finish);
      if (rank == 0) report("nccl-" + way, course.ranks(), bytes, time);
    }
    course.meet();
    nccl->leave(comm);
  });
}

void name_card() {
  check(tutti_cuda_check());
  cudaDeviceProp card{};
  int driver = 0;
  check(cudaGetDeviceProperties(&card, 0));
  check(cudaDriverGetVersion(&driver));
  fmt::print("{}, sm_{}{}, driver for CUDA {}.{}; Tutti {}\n", card.name, card.major, card.minor,
             driver / 1000, driver / 10 % 100, tutti_version());
}

int number_in(const char* text, int most) {
  int number = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), number);
  return error == std::errc() && *end == 0 && number <= most ? number : 0;
}

}  // namespace
}  // namespace tutti::bench

int main(int count, char** words) try {
  using namespace tutti::bench;
  if (count == 2 && std::strcmp(words[1], "--card") == 0) return name_card(), 0;
  const std::string way = count > 1 ? words[1] : "";
  const int ranks = count == 3 || count == 4 ? number_in(words[2], 16) : 0;
  const int most_mib = count == 4 ? number_in(words[3], 256) : 256;
  if ((way != "one_card" && way != "peer" && way != "cards") || ranks < 1 || most_mib < 1) {
    fmt::print(stderr,
               "usage: cuda_race one_card|peer|cards RANKS [MOST_MIB], with 1 to 16 ranks and 1 to "
               "256 MiB\n");
    return 2;
  }
  // Streams that share a connection to the card run in turn, and ranks would wait for each other.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("TUTTI_CUDA_ROUTE", way == "one_card" ? "auto" : "peer", 1);
  check(tutti_cuda_check());
  int cards = 0;
  check(cudaGetDeviceCount(&cards));
  if (way == "cards" && cards < ranks) {
    return fmt::print("# there are too few cards for {} ranks to have one each\n", ranks), 0;
  }
  std::vector<size_t> sizes(kDeviceSizes.begin(), kDeviceSizes.end());
  std::erase_if(sizes, [&](size_t bytes) { return bytes > most_mib * kMiB; });
  Course course(ranks, way == "cards",
                std::max(sizes.back(), 4 * kMiB));  // room for 100 calls of 32 KiB
  race_tutti(course, way, sizes);
  if (way != "peer") race_nccl(course, way, sizes);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_race: %s\n", error.what());
  return 1;
}
