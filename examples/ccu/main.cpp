// Runs the three CCU kernels of this folder, with one thread for each rank.
//
//   c++ main.cpp $(pkg-config --cflags --libs tutti-cann) -pthread -o ccu_collectives
//   TUTTI_CHECK=1 ./ccu_collectives 4
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "all_gather.hpp"
#include "all_reduce.hpp"
#include "reduce_scatter.hpp"

namespace example {
namespace {

constexpr uint32_t kBlock = 10001;  // floats
constexpr uint64_t kBlockBytes = kBlock * sizeof(float);

float input(uint32_t rank, uint32_t i) { return static_cast<float>(i + 7 * rank); }

void run_rank(uint32_t rank, uint32_t size, const HcclRootInfo& root) {
  check(aclrtSetDevice(static_cast<int32_t>(rank)));
  HcclComm comm = nullptr;
  check(HcclCommInitRootInfo(size, &root, rank, &comm));
  aclrtStream stream = nullptr;
  check(aclrtCreateStream(&stream));
  const Mesh mesh(comm, stream);

  const uint32_t count = size * kBlock;
  const uint64_t bytes = size * kBlockBytes;
  void* in = nullptr;
  void* out = nullptr;
  check(aclrtMalloc(&in, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMalloc(&out, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  const Buffers buffers{address_of(in), address_of(out), token_for(in, bytes)};
  std::vector<float> host(count);
  for (uint32_t i = 0; i < count; ++i) host[i] = input(rank, i);
  check(aclrtMemcpy(in, bytes, host.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));

  const auto verify = [&](const std::string& name, uint32_t length, auto expected) {
    check(aclrtSynchronizeStream(stream));
    check(aclrtMemcpy(host.data(), bytes, out, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    for (uint32_t i = 0; i < length; ++i) {
      if (host[i] != expected(i))
        throw std::runtime_error(name + " is wrong at " + std::to_string(i));
    }
    std::printf("rank %u of %u: %s is right\n", rank, size, name.c_str());
  };
  const auto sum = [&](uint32_t i) {
    float total = 0;
    for (uint32_t from = 0; from < size; ++from) total += input(from, i);
    return total;
  };

  mesh.launch(mesh.add("all_gather", all_gather),
              {buffers.in, buffers.out, buffers.token, kBlockBytes});
  verify("all-gather", count, [](uint32_t i) { return input(i / kBlock, i % kBlock); });

  mesh.launch(mesh.add("reduce_scatter", reduce_scatter),
              {buffers.in, buffers.out, buffers.token, kBlockBytes});
  verify("reduce-scatter", kBlock, [&](uint32_t i) { return sum(rank * kBlock + i); });

  launch_all_reduce(mesh, mesh.add("all_reduce", all_reduce), buffers, count);
  verify("all-reduce", count, sum);

  check(aclrtFree(in));
  check(aclrtFree(out));
  check(aclrtDestroyStream(stream));
  check(HcclCommDestroy(comm));
  check(aclrtResetDevice(static_cast<int32_t>(rank)));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const int size = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 4;
  if (size < 2 || size > 8) {
    std::fprintf(stderr, "usage: %s [RANKS], with 2 to 8 ranks\n", argv[0]);
    return EXIT_FAILURE;
  }
  HcclRootInfo root;
  if (aclInit(nullptr) != ACL_SUCCESS || HcclGetRootInfo(&root) != HCCL_SUCCESS) {
    std::fprintf(stderr, "%s\n", aclGetRecentErrMsg());
    return EXIT_FAILURE;
  }
  std::vector<std::thread> threads(size);
  for (int rank = 0; rank < size; ++rank) {
    threads[rank] = std::thread([&, rank] {
      try {
        example::run_rank(rank, size, root);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
        std::_Exit(EXIT_FAILURE);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return aclFinalize() == ACL_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE;
}
