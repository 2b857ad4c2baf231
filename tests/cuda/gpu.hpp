// Ranks with a device each. It is simulated on host threads, unless TUTTI_TEST_GPU=1.
#pragma once

#include <tutti/cuda.h>

#include <span>
#include <vector>

#include "cuda/runtime.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {

bool on_real_gpu();

// Of the simulator. NVLink joins its first eight cards.
inline constexpr int kCardOnAnotherSocket = 8;
inline constexpr int kCardWithNoLink = 9;

/// Where the ranks are, which decides how their calls travel.
enum class Layout : uint8_t {
  threads,             ///< on one card: kernels wait for each other, and reach the buffers
  processes,           ///< on one card: programs are cut at their waits
  threads_on_cards,    ///< a card each, with peer access
  processes_on_cards,  ///< a card each, with IPC
  hosts,               ///< two ranks on each, on one card: through pinned memory
  cards_on_hosts,      ///< two ranks on each, with a card each: reductions start on the cards
};
std::ostream& operator<<(std::ostream& stream, Layout layout);

/// One rank's stream and device memory.
class Gpu {
 public:
  Gpu(tutti_comm*& its_comm, int device);
  Gpu(const Gpu&) = delete;
  ~Gpu();

  /// It starts on a multiple of 256 bytes, and lasts until reset().
  std::byte* allocate(size_t bytes);
  void reset() { used_ = 0; }

  /// These wait for the stream, and ignore the communicator's failure.
  void write(void* to, const void* from, size_t bytes) const;
  template <class T>
  T* upload(const std::vector<T>& values) {
    std::byte* memory = allocate(values.size() * sizeof(T));
    write(memory, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(memory);
  }
  template <class T>
  std::vector<T> download(const T* from, size_t count) const {
    std::vector<T> values(count);
    write(values.data(), from, count * sizeof(T));
    return values;
  }

  [[nodiscard]] tutti_status sum(int32_t* data, size_t count) const {
    return tutti_all_reduce(comm, data, data, count, TUTTI_INT32, TUTTI_SUM, stream);
  }
  [[nodiscard]] tutti_status submit(std::vector<tutti_call> batch) const;
  [[nodiscard]] tutti_status synchronize() const { return tutti_stream_synchronize(stream); }
  /// What a call returned, or else what became of it.
  [[nodiscard]] tutti_status finish(tutti_status queued) const {
    return queued != TUTTI_OK ? queued : synchronize();
  }
  /// Runs the case on copies of its buffers, guards and all.
  [[nodiscard]] ::testing::AssertionResult gives_right_result(
      const Case& c, const tutti_program* program = nullptr);

  tutti_comm*& comm;
  const int rank;
  const int size;
  cuda::Stream cuda_stream;
  tutti_stream* stream = nullptr;

 private:
  static constexpr size_t kBytes = 32 << 20;

  std::byte* memory_;  // never freed, since that would wait for the kernels of other threads
  size_t used_ = 0;
};

struct GpuJob {
  Layout layout = Layout::threads;
  int size = 3;
  /// With the least, calls of moderate length already take several chunks.
  size_t staging_bytes = 1 << 20;
  /// By rank, in place of the layout's.
  std::vector<int> devices = {};
  std::vector<int> hosts = {};
  /// The ranks' environment gets these.
  std::vector<std::pair<const char*, const char*>> settings = {};
};

using GpuBody = std::function<void(Gpu&)>;

bool has_cards_for(const GpuJob& job);
[[nodiscard]] std::vector<Exit> run_on_gpus(const GpuJob& job, const GpuBody& body);
/// Skips the test if there are too few cards.
void expect_gpus_pass(const GpuJob& job, const GpuBody& body);

class EveryLayout : public ::testing::TestWithParam<Layout> {};

}  // namespace tutti::test
