// What a CANN program does around the calls under test. Nothing here calls Tutti's own API.
#pragma once

#include <gmock/gmock.h>
#include <hccl/hccl.h>
#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "support/ranks.hpp"

#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0) << aclGetRecentErrMsg()
#define ASSERT_OK(call) ASSERT_EQ(static_cast<int>(call), 0) << aclGetRecentErrMsg()
#define EXPECT_REFUSED(call, code, words)                           \
  do {                                                              \
    EXPECT_EQ(call, code);                                          \
    EXPECT_THAT(aclGetRecentErrMsg(), ::testing::HasSubstr(words)); \
  } while (false)

namespace tutti::test {

using Ints = std::vector<int32_t>;

/// Device memory with a value.
template <class T = int32_t>
class OnDevice {
 public:
  explicit OnDevice(const std::vector<T>& values) : count_(values.size()) {
    EXPECT_OK(aclrtMalloc(&data_, bytes(), ACL_MEM_MALLOC_HUGE_FIRST));
    EXPECT_OK(aclrtMemcpy(data_, bytes(), values.data(), bytes(), ACL_MEMCPY_HOST_TO_DEVICE));
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { EXPECT_OK(aclrtFree(data_)); }

  operator void*() const { return data_; }
  T* data() const { return static_cast<T*>(data_); }
  size_t bytes() const { return count_ * sizeof(T); }

  /// Synchronises `stream` first.
  std::vector<T> read(aclrtStream stream = nullptr) const {
    EXPECT_OK(aclrtSynchronizeStream(stream));
    std::vector<T> values(count_);
    EXPECT_OK(aclrtMemcpy(values.data(), bytes(), data_, bytes(), ACL_MEMCPY_DEVICE_TO_HOST));
    return values;
  }

 private:
  size_t count_;
  void* data_ = nullptr;
};

/// 100 * rank, and up by one.
inline Ints ramp(int rank, size_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 100 * rank);
  return values;
}

inline Ints blank(size_t count) { return Ints(count, -1); }  // NOLINT(*-braced-init-list)

/// Runs `body` on each rank, with its device selected, in a job that no other test can join.
inline void on_ranks(int size, Mode mode, const std::function<void(int)>& body) {
  static int jobs = 0;
  const std::string job = std::to_string(getpid()) + "_" + std::to_string(jobs++);
  const auto be_rank = [&](int rank) {
    ASSERT_OK(aclrtSetDevice(rank));
    body(rank);
    EXPECT_OK(aclrtResetDevice(rank));
  };
  expect_all_passed(run_forked(mode == Mode::threads ? 1 : size, [&](int process) {
    setenv("ATB_SHARE_MEMORY_NAME_SUFFIX", job.c_str(), 1);
    ASSERT_OK(aclInit(nullptr));
    if (mode == Mode::threads) {
      std::vector<std::jthread> threads;
      threads.reserve(size);
      for (int rank = 0; rank < size; ++rank) threads.emplace_back(be_rank, rank);
    } else {
      be_rank(process);
    }
    EXPECT_OK(aclFinalize());
  }));
}

inline void alone(const std::function<void()>& body) {
  on_ranks(1, Mode::processes, [&](int) { body(); });
}

inline void on_hccl_ranks(int size, Mode mode, const std::function<void(int, HcclComm)>& body) {
  HcclRootInfo root;
  ASSERT_OK(HcclGetRootInfo(&root));
  on_ranks(size, mode, [&](int rank) {
    HcclComm comm = nullptr;
    ASSERT_OK(HcclCommInitRootInfo(size, &root, rank, &comm));
    body(rank, comm);
    EXPECT_OK(HcclCommDestroy(comm));
  });
}

inline aclrtStream new_stream() {
  aclrtStream stream = nullptr;
  EXPECT_OK(aclrtCreateStream(&stream));
  return stream;
}

inline aclrtEvent new_event(uint32_t flag) {
  aclrtEvent event = nullptr;
  EXPECT_OK(aclrtCreateEventWithFlag(&event, flag));
  return event;
}

}  // namespace tutti::test
