// What the HCCL interface costs: HcclAllReduce and a synchronise, beside tutti_all_reduce on the
// same device memory. Start it with `tutti run`. Each line is bytes, and the two times in
// microseconds: native, then HCCL.
#include <hccl/hccl.h>

#include <cstdio>
#include <memory>

#include "cli/bench/check.hpp"
#include "method.hpp"

namespace tutti::bench {
namespace {

constexpr size_t kMostBytes = 64 << 20;

void check_cann(int code) {
  if (code != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

std::shared_ptr<float[]> device_buffer() {
  void* memory = nullptr;
  check_cann(aclrtMalloc(&memory, kMostBytes, ACL_MEM_MALLOC_HUGE_FIRST));
  return {static_cast<float*>(memory), aclrtFree};
}

float value(size_t index, int rank, int round) {
  return static_cast<float>(static_cast<int>(index % 1024) + rank + round);
}

void run() {
  tutti_comm* native = nullptr;
  check(tutti_comm_init(&native));
  const int rank = tutti_comm_rank(native);
  const int ranks = tutti_comm_size(native);

  HcclRootInfo root;
  HcclComm comm = nullptr;
  aclrtStream stream = nullptr;
  check_cann(aclrtSetDevice(rank));
  check_cann(HcclGetRootInfo(&root));
  check(tutti_broadcast(native, &root, sizeof root, TUTTI_UINT8, 0, nullptr));
  check_cann(HcclCommInitRootInfo(ranks, &root, rank, &comm));
  check_cann(aclrtCreateStream(&stream));

  using Sum = std::function<void(float* from, float* to, size_t count)>;
  const Sum by_tutti = [&](float* from, float* to, size_t count) {
    check(tutti_all_reduce(native, from, to, count, TUTTI_FLOAT32, TUTTI_SUM, nullptr));
  };
  const Sum by_hccl = [&](float* from, float* to, size_t count) {
    check_cann(HcclAllReduce(from, to, count, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, comm, stream));
    check_cann(aclrtSynchronizeStream(stream));
  };

  const auto in = device_buffer();
  const auto out = device_buffer();
  const auto trial = [&](const Sum& sum, size_t count) {
    return Trial{.spoil = [=] { std::fill_n(out.get(), count, -1); },
                 .fill =
                     [=, data = in.get()](int round) {
                       for (size_t i = 0; i < count; ++i) data[i] = value(i, rank, round);
                     },
                 .line_up =
                     [=] {
                       float one = 1;
                       sum(&one, &one, 1);
                     },
                 .call = [=](int) { sum(in.get(), out.get(), count); },
                 .verify =
                     [=](int round, int) {
                       for (size_t i = 0; i < count; ++i) {
                         float expected = 0;
                         for (int other = 0; other < ranks; ++other)
                           expected += value(i, other, round);
                         if (out.get()[i] != expected) throw std::runtime_error("a sum is wrong");
                       }
                     }};
  };
  const Field field{
      ranks, [&](double time) {
        check(tutti_all_reduce(native, &time, &time, 1, TUTTI_FLOAT64, TUTTI_MAX, nullptr));
        return time;
      }};
  for (const size_t bytes : {8, 32 << 10, 1 << 20, 2 << 20, 4 << 20, 16 << 20, 64 << 20}) {
    const size_t count = bytes / sizeof(float);
    const std::vector<double> times =
        race({trial(by_tutti, count), trial(by_hccl, count)}, bytes, field);
    if (rank == 0) std::printf("%10zu %12.2f %12.2f\n", bytes, times[0], times[1]);
  }
  check_cann(aclrtDestroyStream(stream));
  check_cann(HcclCommDestroy(comm));
  check(tutti_comm_destroy(native));
}

}  // namespace
}  // namespace tutti::bench

int main() {
  try {
    tutti::bench::run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hccl_cost: %s\n", error.what());
    return 1;
  }
}
