// An HCCL program with one thread for each rank. It sums a vector across them.
//
//   c++ hccl_threads.cpp $(pkg-config --cflags --libs tutti-cann) -pthread -o hccl_threads
//   ./hccl_threads 4
#include <hccl/hccl.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr int kCount = 10000;
constexpr size_t kBytes = kCount * sizeof(float);

void check(int code) {
  if (code == 0) return;
  std::fprintf(stderr, "error %d: %s\n", code, aclGetRecentErrMsg());
  std::_Exit(EXIT_FAILURE);
}

/// Returns how many sums are right.
int run_rank(int rank, int size, const HcclRootInfo& root) {
  check(aclrtSetDevice(rank));
  HcclComm comm = nullptr;
  check(HcclCommInitRootInfo(size, &root, rank, &comm));
  aclrtStream stream = nullptr;
  check(aclrtCreateStream(&stream));
  void* device = nullptr;
  check(aclrtMalloc(&device, kBytes, ACL_MEM_MALLOC_HUGE_FIRST));

  std::vector<float> host(kCount);
  for (int i = 0; i < kCount; ++i) host[i] = static_cast<float>(i + rank);
  check(aclrtMemcpyAsync(device, kBytes, host.data(), kBytes, ACL_MEMCPY_HOST_TO_DEVICE, stream));
  check(HcclAllReduce(device, device, kCount, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, comm, stream));
  check(aclrtMemcpyAsync(host.data(), kBytes, device, kBytes, ACL_MEMCPY_DEVICE_TO_HOST, stream));
  check(aclrtSynchronizeStream(stream));

  check(aclrtFree(device));
  check(aclrtDestroyStream(stream));
  check(HcclCommDestroy(comm));
  check(aclrtResetDevice(rank));

  const int sum_of_ranks = size * (size - 1) / 2;
  int right = 0;
  for (int i = 0; i < kCount; ++i) right += host[i] == static_cast<float>(i * size + sum_of_ranks);
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  const int size = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 4;
  if (size < 1) {
    std::fprintf(stderr, "usage: %s [RANKS]\n", argv[0]);
    return EXIT_FAILURE;
  }
  check(aclInit(nullptr));
  HcclRootInfo root;
  check(HcclGetRootInfo(&root));

  std::vector<int> right(size);
  std::vector<std::thread> threads(size);
  for (int rank = 0; rank < size; ++rank) {
    threads[rank] = std::thread([&, rank] { right[rank] = run_rank(rank, size, root); });
  }
  bool all_right = true;
  for (int rank = 0; rank < size; ++rank) {
    threads[rank].join();
    std::printf("rank %d of %d: %d of %d sums are right\n", rank, size, right[rank], kCount);
    all_right = all_right && right[rank] == kCount;
  }
  check(aclFinalize());
  return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
