#include "cuda/gpu.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/settings.hpp"

namespace tutti::test {
namespace {

using cuda::runtime;

// The test program itself never loads a module, since CUDA does not survive a fork.
class GpuEnvironment : public ::testing::Environment {
  void SetUp() override {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (on_real_gpu()) return;
    const auto bin = std::filesystem::canonical("/proc/self/exe").parent_path();
    setenv("TUTTI_CUDA_MODULE", (bin / "../lib/libtutti_cuda_simulator.so").c_str(), 1);
    // Processes take turns on a card, so a kernel that waits for another process's times out.
    setenv("TUTTI_SIMULATOR_LOCK", std::to_string(memfd_create("turns", 0)).c_str(), 1);
  }
};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const auto* const kGpuEnvironment = ::testing::AddGlobalTestEnvironment(new GpuEnvironment);

int device_of(const GpuJob& job, int rank) {
  if (!job.devices.empty()) return job.devices[rank];
  const bool share_a_card = job.layout == Layout::threads || job.layout == Layout::processes ||
                            job.layout == Layout::hosts;
  return share_a_card ? 0 : rank;
}

int host_of(const GpuJob& job, int rank) {
  if (!job.hosts.empty()) return job.hosts[rank];
  return job.size == 2 ? rank : rank / 2;
}

/// Sets variables while it lives. Ranks are forked, and so inherit them.
class ScopedSettings {
 public:
  explicit ScopedSettings(const GpuJob& job) {
    for (const auto& [name, value] : job.settings) {
      before_.emplace_back(name, environment(name));
      setenv(name, value, 1);
    }
  }
  ScopedSettings(const ScopedSettings&) = delete;
  ~ScopedSettings() {
    for (const auto& [name, value] : before_) setenv(name, value.c_str(), 1);
  }

 private:
  std::vector<std::pair<const char*, std::string>> before_;
};

}  // namespace

bool on_real_gpu() { return environment("TUTTI_TEST_GPU") == "1"; }

std::ostream& operator<<(std::ostream& stream, Layout layout) {
  constexpr std::array kNames = {
      "threads", "processes", "threads_on_cards", "processes_on_cards", "hosts", "cards_on_hosts"};
  return stream << kNames.at(static_cast<size_t>(layout));
}

INSTANTIATE_TEST_SUITE_P(Cuda, EveryLayout,
                         ::testing::Values(Layout::threads, Layout::processes,
                                           Layout::threads_on_cards, Layout::processes_on_cards,
                                           Layout::hosts, Layout::cards_on_hosts),
                         ::testing::PrintToStringParamName());

Gpu::Gpu(tutti_comm*& its_comm, int device)
    : comm(its_comm), rank(tutti_comm_rank(comm)), size(tutti_comm_size(comm)) {
  runtime().set_device(device);
  cuda_stream = runtime().create_stream();
  memory_ = runtime().allocate(kBytes);
  EXPECT_OK(tutti_stream_from_cuda(cuda_stream, &stream));
}

Gpu::~Gpu() {
  EXPECT_OK(tutti_stream_destroy(stream));
  runtime().destroy(cuda_stream);
}

std::byte* Gpu::allocate(size_t bytes) {
  const size_t at = std::exchange(used_, used_ + round_up(bytes + 1, 256));
  if (used_ > kBytes) throw std::bad_alloc();
  return memory_ + at;
}

// A copy of pageable memory holds the calling thread inside CUDA, so nothing may be ahead of it.
void Gpu::write(void* to, const void* from, size_t bytes) const {
  runtime().synchronize(cuda_stream);
  EXPECT_OK(tutti_stream_copy(stream, to, from, bytes));
  runtime().synchronize(cuda_stream);
}

tutti_status Gpu::submit(std::vector<tutti_call> batch) const {
  for (tutti_call& call : batch) call.struct_size = sizeof call;
  return tutti_submit(comm, batch.data(), batch.size(), stream);
}

::testing::AssertionResult Gpu::gives_right_result(const Case& c, const tutti_program* program) {
  reset();
  const Trial trial(comm, c);
  const std::span<std::byte> in = trial.input().with_guards();
  const std::span<std::byte> out = trial.output().with_guards();
  std::byte* device_in = allocate(in.size());
  std::byte* device_out = in.data() == out.data() ? device_in : allocate(out.size());
  write(device_in, in.data(), in.size());
  write(device_out, out.data(), out.size());

  tutti_call call = trial.call();
  call.program = program;
  if (call.in != nullptr)
    call.in = device_in + (static_cast<const std::byte*>(call.in) - in.data());
  if (call.out != nullptr) call.out = device_out + (static_cast<std::byte*>(call.out) - out.data());
  if (auto result = succeeded(finish(submit({call}))); !result) return result << "\nin " << c;
  write(in.data(), device_in, in.size());
  write(out.data(), device_out, out.size());
  return trial.verify();
}

bool has_cards_for(const GpuJob& job) {
  static const int cards = [] {
    const Shared<int> count;
    expect_all_passed(run_forked(1, [&](int) {
      ASSERT_OK(tutti_cuda_check());
      *count = runtime().device_count();
    }));
    return *count;
  }();
  EXPECT_GT(cards, 0) << "there is no device";
  for (int rank = 0; rank < job.size; ++rank) {
    if (device_of(job, rank) >= cards) return false;
  }
  return true;
}

std::vector<Exit> run_on_gpus(const GpuJob& job, const GpuBody& body) {
  const bool threads = job.layout == Layout::threads || job.layout == Layout::threads_on_cards;
  const auto prepare = [&](tutti_comm_options& options) {
    static constexpr std::array kHosts = {"a", "b", "c", "d"};
    options.max_staging_bytes = job.staging_bytes;
    if (job.layout >= Layout::hosts) options.host = kHosts.at(host_of(job, options.rank));
  };
  const ScopedSettings settings(job);
  return run_ranks(
      {.size = job.size, .mode = threads ? Mode::threads : Mode::processes, .prepare = prepare},
      [&](tutti_comm*& comm) {
        Gpu gpu(comm, device_of(job, tutti_comm_rank(comm)));
        body(gpu);
        // Before the stream goes, since only this ends calls that are still waiting.
        EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
      });
}

void expect_gpus_pass(const GpuJob& job, const GpuBody& body) {
  if (!has_cards_for(job)) GTEST_SKIP() << "it needs more GPUs";
  expect_all_passed(run_on_gpus(job, body));
}

}  // namespace tutti::test
