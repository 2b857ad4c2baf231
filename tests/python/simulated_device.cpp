// A PyTorch device on the library's simulation of CUDA, so that tensors take the whole way that
// CUDA's take: through the backend, the device calls and the kernels' own source.
//
// Its allocator overwrites freed memory on the stream that allocated it, as the next tensor would.
// The library loads it as its CUDA module, which makes the two share one simulator.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <dlfcn.h>
#include <torch/library.h>
#include <tutti/cuda.h>

#include <atomic>
#include <thread>

#include "cuda/runtime.hpp"

namespace {

namespace cuda = tutti::cuda;

const c10::Device kDevice(c10::kPrivateUse1, 0);
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

thread_local cuda::Stream current = nullptr;
std::atomic<bool> capturing = false;
cuda::Runtime* opened = nullptr;

cuda::Runtime& simulator() {
  TORCH_CHECK(tutti_cuda_check() == TUTTI_OK, tutti_last_error());
  return *opened;
}

void check_not_capturing() { TORCH_CHECK(!capturing, "this would invalidate the capture"); }

// The kernel is never freed, because a graph may replay it.
void launch(cuda::Stream stream, std::function<void()> kernel) {
  using Kernel = std::function<void()>;
  const auto run = [](void* context) { (*static_cast<Kernel*>(context))(); };
  simulator().call(stream, run, new Kernel(std::move(kernel)));
}

// Nor is this, so that a late access is no crash.
std::byte* reachable_memory(size_t bytes) {
  return simulator().pin(new std::byte[bytes + 1](), bytes + 1);
}

struct Allocation {
  std::span<std::byte> bytes;
  cuda::Stream stream;
  std::atomic<bool> used_elsewhere = false;
};

struct Allocator final : c10::Allocator {
  static void free(void* context) {
    const std::unique_ptr<Allocation> freed(static_cast<Allocation*>(context));
    if (freed->used_elsewhere) return;
    launch(freed->stream, [bytes = freed->bytes] { std::ranges::fill(bytes, std::byte{0x5a}); });
  }
  c10::DataPtr allocate(size_t size) override {
    auto* made = new Allocation{{reachable_memory(size), size}, current};
    return {made->bytes.data(), made, free, kDevice};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Stream = c10::Stream;
  static Stream of(cuda::Stream stream) {
    return Stream(Stream::UNSAFE, kDevice, reinterpret_cast<c10::StreamId>(stream));
  }
  static cuda::Stream native(Stream stream) { return reinterpret_cast<cuda::Stream>(stream.id()); }
  static cuda::Event native(void* event) { return static_cast<cuda::Event>(event); }

  c10::DeviceType type() const override { return kDevice.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return kDevice; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}

  Stream getStream(c10::Device /*device*/) const override { return of(current); }
  Stream exchangeStream(Stream next) const override {
    return of(std::exchange(current, native(next)));
  }
  Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    return of(simulator().create_stream());
  }
  Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  void* getStreamNativeHandle(const Stream stream) const override { return native(stream); }
  bool isStreamCapturing(const Stream& stream) const override {
    return simulator().capture_of(native(stream)) != 0;
  }
  void synchronizeStream(const Stream& stream) const override {
    check_not_capturing();
    simulator().synchronize(native(stream));
  }

  void record(void** event, const Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = simulator().create_event();
    simulator().record(native(stream), native(*event));
  }
  void block(void* event, const Stream& stream) const override {
    simulator().wait(native(stream), native(event));
  }
  bool queryEvent(void* event) const override {
    check_not_capturing();
    return simulator().is_reached(native(event));
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    opened->destroy(native(event));
  }

  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    auto* allocation = data.cast_context<Allocation>(Allocator::free);
    if (allocation->stream != native(stream)) allocation->used_elsewhere = true;
  }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks final : at::PrivateUse1HooksInterface {
  Hooks() { at::RegisterPrivateUse1HooksInterface(this); }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
} hooks;

using Type = std::optional<at::ScalarType>;

at::Tensor empty(at::IntArrayRef sizes, Type type, std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, Type type,
                         std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                         std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys,
                                           c10::dtype_or_default(type));
}

at::Tensor copy(const at::Tensor& from, const at::Tensor& to, bool /*non_blocking*/) {
  // Like a kernel, it has addresses and keeps no tensor alive.
  const auto bare = [](const at::Tensor& tensor) {
    return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
  };
  launch(current, [source = bare(from), target = bare(to)] { target.copy_(source); });
  if (from.is_cpu() || to.is_cpu()) Guard().synchronizeStream(Guard::of(current));
  return to;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_copy_from", copy);
}

}  // namespace

extern "C" {

cuda::Runtime* tutti_cuda_open(uint64_t version, cuda::Thrower thrower) {
  void* const module = dlopen(std::getenv("CUDA_SIMULATOR"), RTLD_NOW);
  if (module == nullptr) thrower(TUTTI_ERROR_UNSUPPORTED, dlerror());
  const auto open = reinterpret_cast<decltype(&tutti_cuda_open)>(dlsym(module, "tutti_cuda_open"));
  return opened = open(version, thrower);
}

// A kernel that slept would hold up those of other streams, which share one thread with it.
void simulated_delay(int milliseconds) {
  auto* const elapsed = reinterpret_cast<uint32_t*>(reachable_memory(sizeof(uint32_t)));
  const auto timer = [=] {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    std::atomic_ref(*elapsed).store(1);
  };
  launch(current, [=] { std::thread(timer).detach(); });
  simulator().apply(current, {{{cuda::WordStep::wait_at_least, elapsed, 1}}});
}

void simulated_begin_capture() {
  capturing = true;
  simulator().begin_capture(current);
}

cuda::Graph simulated_end_capture() {
  capturing = false;
  return simulator().end_capture(current);
}

void simulated_replay(cuda::Graph graph) { simulator().replay(current, graph); }
}
