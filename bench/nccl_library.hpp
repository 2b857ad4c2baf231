// NCCL, if this machine has it. It is loaded at run time, so
// that the race needs neither its header nor its library to be built or started.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace tutti::bench {

class Nccl {
 public:
  using Comm = void*;

  /// Throws the reason why NCCL cannot take part. Unless `blocks` is 0 the ranks share a card,
  /// and each may use so many thread blocks.
  explicit Nccl(int blocks) {
    if (blocks != 0) {
      setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
      setenv("NCCL_MAX_CTAS", std::to_string(blocks).c_str(), 0);  // all ranks must be resident
      setenv("NCCL_NVLS_ENABLE", "0", 0);                          // it needs a card for each rank
    }
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    const char* const named = std::getenv("NCCL_LIBRARY");
    library_ = dlopen(named != nullptr ? named : "libnccl.so.2", RTLD_NOW);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    call("ncclGetVersion", &version_);
    if (blocks != 0 && version_ < kOldest) {
      throw std::runtime_error(
          fmt::format("it is {}, but ranks share a card only from 2.30", version()));
    }
    call("ncclGetUniqueId", &id_);
  }

  std::string version() const {
    return fmt::format("{}.{}.{}", version_ / 10000, version_ / 100 % 100, version_ % 100);
  }

  Comm join(int rank, int ranks) const {
    Comm comm = nullptr;
    call("ncclCommInitRank", &comm, ranks, id_, rank);
    return comm;
  }

  void sum(Comm comm, const float* in, float* out, size_t count, cudaStream_t stream) const {
    call("ncclAllReduce", in, out, count, kFloat32, kSum, comm, stream);
  }

  void leave(Comm comm) const { call("ncclCommDestroy", comm); }

 private:
  static constexpr int kOldest = 23000;
  static constexpr int kFloat32 = 7;
  static constexpr int kSum = 0;

  struct Id {
    std::array<char, 128> bytes;
  };

  template <class Function>
  Function* find(const char* name) const {
    void* const found = dlsym(library_, name);
    if (found == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<Function*>(found);
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (const int result = find<int(Arguments...)>(name)(arguments...); result != 0) {
      throw std::runtime_error(
          fmt::format("{}: {}", name, find<const char*(int)>("ncclGetErrorString")(result)));
    }
  }

  void* library_ = nullptr;
  int version_ = 0;
  Id id_{};
};

}  // namespace tutti::bench
