// A PyTorch device that behaves like CUDA where ordering is concerned, and lives in host memory.
//
// Its streams, events and graphs are Tutti's own, so they really run behind the host's back. Its
// allocator overwrites freed memory on the stream that allocated it, as the next tensor would. It
// is loaded before the shim, and takes the place of the functions of tutti/cuda.h.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>
#include <tutti/cuda.h>

#include <atomic>
#include <cstring>
#include <thread>

namespace {

const c10::Device kDevice(c10::kPrivateUse1, 0);
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
constexpr int kStreams = 64;

thread_local c10::StreamId current = 0;
std::atomic<bool> capturing = false;
tutti_graph* graph = nullptr;

void check(tutti_status status) { TORCH_CHECK(status == TUTTI_OK, tutti_last_error()); }

void check_not_capturing() { TORCH_CHECK(!capturing, "this would invalidate the capture"); }

tutti_stream* const* streams() {
  static const auto all = [] {
    std::array<tutti_stream*, kStreams> made{};
    for (tutti_stream*& stream : made) check(tutti_stream_create("simulated", &stream));
    return made;
  }();
  return all.data();
}

void launch(c10::StreamId stream, std::function<void()> kernel) {
  using Kernel = std::function<void()>;
  const auto run = [](void* context) { return (*static_cast<Kernel*>(context))(), TUTTI_OK; };
  const auto release = [](void* context) { delete static_cast<Kernel*>(context); };
  check(tutti_stream_run(streams()[stream], run, new Kernel(std::move(kernel)), release));
}

struct Allocation {
  std::vector<std::byte>& bytes;  // never freed, so that a late access is no crash
  c10::StreamId stream;
  std::atomic<bool> used_elsewhere = false;
};

struct Allocator final : c10::Allocator {
  static void free(void* context) {
    const std::unique_ptr<Allocation> freed(static_cast<Allocation*>(context));
    if (freed->used_elsewhere) return;
    launch(freed->stream, [&bytes = freed->bytes] { std::ranges::fill(bytes, std::byte{0x5a}); });
  }
  c10::DataPtr allocate(size_t size) override {
    auto* made = new Allocation{*new std::vector<std::byte>(size), current};
    return {made->bytes.data(), made, free, kDevice};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Stream = c10::Stream;
  static Stream of(c10::StreamId id) { return Stream(Stream::UNSAFE, kDevice, id); }
  static tutti_event* as_event(void* event) { return static_cast<tutti_event*>(event); }

  c10::DeviceType type() const override { return kDevice.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return kDevice; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}

  Stream getStream(c10::Device /*device*/) const override { return of(current); }
  Stream exchangeStream(Stream next) const override {
    return of(std::exchange(current, next.id()));
  }
  Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    static std::atomic<int> taken = 0;
    return of(1 + taken++ % (kStreams - 1));
  }
  Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  void* getStreamNativeHandle(const Stream stream) const override { return streams()[stream.id()]; }
  bool isStreamCapturing(const Stream& /*stream*/) const override { return capturing; }
  void synchronizeStream(const Stream& stream) const override {
    check_not_capturing();
    tutti_stream_synchronize(streams()[stream.id()]);  // CUDA's knows nothing of Tutti's failures
  }

  void record(void** event, const Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) check(tutti_event_create("", 0, reinterpret_cast<tutti_event**>(event)));
    check(tutti_stream_record(streams()[stream.id()], as_event(*event)));
  }
  void block(void* event, const Stream& stream) const override {
    check(tutti_stream_wait(streams()[stream.id()], as_event(event), 0));
  }
  bool queryEvent(void* event) const override {
    check_not_capturing();
    tutti_event_state state{};
    check(tutti_event_query(as_event(event), &state));
    return state != TUTTI_EVENT_PENDING;
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    tutti_event_destroy(as_event(event));
  }

  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    auto* allocation = data.cast_context<Allocation>(Allocator::free);
    if (allocation->stream != stream.id()) allocation->used_elsewhere = true;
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

tutti_status tutti_cuda_check() { return TUTTI_OK; }
tutti_status tutti_comm_attach_cuda(tutti_comm* comm) { return tutti_barrier(comm, nullptr); }
tutti_status tutti_stream_from_cuda(void* cuda_stream, tutti_stream** stream) {
  *stream = static_cast<tutti_stream*>(cuda_stream);
  return TUTTI_OK;
}
tutti_status tutti_stream_destroy(tutti_stream* /*stream*/) { return TUTTI_OK; }

void simulated_delay(int milliseconds) {
  launch(current, [=] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
}

int simulated_begin_capture() {
  capturing = true;
  const tutti_status status = tutti_graph_create("simulated", &graph);
  return status != TUTTI_OK ? status : tutti_graph_begin_capture(graph, streams(), kStreams);
}

int simulated_end_capture() {
  capturing = false;
  return tutti_graph_end_capture(graph);
}

int simulated_replay() { return tutti_graph_launch(graph, nullptr, 0, streams()[current]); }
}
