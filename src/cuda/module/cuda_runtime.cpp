// The runtime interface over CUDA's own. That is linked statically, and shares each device's
// primary context with whatever other copy the application has.

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "cuda/module/kernels.hpp"
#include "cuda/module/links.hpp"
#include "cuda/runtime.hpp"

namespace tutti::cuda {
namespace {

cudaStream_t native(Stream stream) { return reinterpret_cast<cudaStream_t>(stream); }
cudaEvent_t native(Event event) { return reinterpret_cast<cudaEvent_t>(event); }
cudaGraphExec_t native(Graph graph) { return reinterpret_cast<cudaGraphExec_t>(graph); }

/// While any thread captures, CUDA refuses to allocate or to wait, for fear that the graph was
/// meant to hold that call. None of ours is.
class BesideCaptures {
 public:
  BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(const BesideCaptures&) = delete;
  ~BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

class CudaRuntime final : public Runtime {
 public:
  explicit CudaRuntime(Thrower thrower) : throw_(thrower) {
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess || count == 0) {
      const std::string version = std::to_string(CUDART_VERSION / 1000);
      raise(TUTTI_ERROR_UNSUPPORTED,
            result == cudaErrorInsufficientDriver
                ? "there is no NVIDIA driver for CUDA " + version + " or later. Check nvidia-smi."
                : std::string("CUDA finds no device (") + cudaGetErrorString(result) +
                      "). Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
    }
    // The runtime has no stream memory operations of its own. 11.7 made them work by default.
    find(batch_, "cuStreamBatchMemOp");
    find(get_context_, "cuCtxGetCurrent");
    find(set_context_, "cuCtxSetCurrent");
  }

  int device_count() override {
    int count = 0;
    check(cudaGetDeviceCount(&count), "count devices");
    return count;
  }

  int current_device() override {
    int device = 0;
    check(cudaGetDevice(&device), "tell the current device");
    return device;
  }

  void set_device(int device) override { check(cudaSetDevice(device), "choose a device"); }

  DeviceContext current_context() override {
    CUcontext context = nullptr;
    check(static_cast<cudaError_t>(get_context_(&context)), "tell the current context");
    return reinterpret_cast<DeviceContext>(context);
  }

  void restore(DeviceContext context) override {
    set_context_(reinterpret_cast<CUcontext>(context));
  }

  Card describe(int device) override {
    const cudaDeviceProp properties = properties_of(device);
    return {std::bit_cast<CardId>(properties.uuid), std::to_array(properties.name),
            queues_of_a_card()};
  }

  CardLink link_between(const CardId& one, const CardId& other) override {
    return find_link(one, other);
  }

  unsigned prepare_device() override {
    const BesideCaptures beside;
    const cudaDeviceProp properties = properties_of(current_device());
    if (properties.major < 8) {
      raise(TUTTI_ERROR_UNSUPPORTED,
            std::string(properties.name) +
                " is too old: Tutti needs compute capability 8.0 or more.");
    }
    // Unasked, a multiprocessor could be set up with no room for a peer's larger program. What is
    // left over is the first cache, which holds the loads under way.
    const size_t wanted =
        kBlocksPerMultiprocessor * (kMostSharedBytes + properties.reservedSharedMemPerBlock);
    const auto percent = static_cast<int>(
        std::min<size_t>(100 * wanted / properties.sharedMemPerMultiprocessor + 1, 100));
    for (const Kernel kernel :
         {Kernel::program, Kernel::messages, Kernel::quantise, Kernel::convert}) {
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, entry_of(kernel)), "load Tutti's kernels");
      check(cudaFuncSetAttribute(entry_of(kernel), cudaFuncAttributePreferredSharedMemoryCarveout,
                                 percent),
            "set up Tutti's kernels");
    }
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, entry_of(Kernel::program),
                                                        kBlockThreads, kMostSharedBytes),
          "tell how many blocks fit");
    return blocks * properties.multiProcessorCount;
  }

  bool enable_access(const CardId& card) override {
    const BesideCaptures beside;
    const int peer = device_of(card);
    if (peer == current_device()) return true;
    const cudaError_t result = cudaDeviceEnablePeerAccess(peer, 0);
    return result == cudaSuccess || result == cudaErrorPeerAccessAlreadyEnabled;
  }

  bool has_atomics_with(const CardId& card) override {
    const int own = current_device();
    const int peer = device_of(card);
    int has = 0;
    return peer == own || (cudaDeviceGetP2PAttribute(&has, cudaDevP2PAttrNativeAtomicSupported, own,
                                                     peer) == cudaSuccess &&
                           has != 0);
  }

  std::byte* allocate(size_t bytes) override {
    const BesideCaptures beside;
    // A handle for another process stands for whole blocks of this size.
    bytes = round_up(bytes, 2 * kMiB);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "allocate device memory");
    const cudaError_t result =
        at_once([&](cudaStream_t stream) { return cudaMemsetAsync(memory, 0, bytes, stream); });
    if (result != cudaSuccess) cudaFree(memory);
    check(result, "clear device memory");
    return static_cast<std::byte*>(memory);
  }

  void release(std::byte* memory) override {
    const BesideCaptures beside;
    cudaFree(memory);
  }

  void upload(std::byte* to, const void* from, size_t bytes) override {
    const BesideCaptures beside;
    check(at_once([&](cudaStream_t stream) {
            return cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream);
          }),
          "copy to the device");
  }

  bool export_memory(std::byte* memory, MemoryHandle& handle) override {
    const BesideCaptures beside;
    cudaIpcMemHandle_t made{};
    if (cudaIpcGetMemHandle(&made, memory) != cudaSuccess) return false;
    handle = std::bit_cast<MemoryHandle>(made);
    return true;
  }

  std::byte* import_memory(const MemoryHandle& handle) override {
    const BesideCaptures beside;
    void* memory = nullptr;
    const cudaError_t result = cudaIpcOpenMemHandle(
        &memory, std::bit_cast<cudaIpcMemHandle_t>(handle), cudaIpcMemLazyEnablePeerAccess);
    return result == cudaSuccess ? static_cast<std::byte*>(memory) : nullptr;
  }

  void release_import(std::byte* memory) override {
    const BesideCaptures beside;
    cudaIpcCloseMemHandle(memory);
  }

  std::byte* pin(std::byte* memory, size_t bytes) override {
    const BesideCaptures beside;
    check(cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable),
          "pin host memory");
    void* seen = nullptr;
    const cudaError_t result = cudaHostGetDevicePointer(&seen, memory, 0);
    if (result != cudaSuccess) cudaHostUnregister(memory);
    check(result, "map host memory");
    return static_cast<std::byte*>(seen);
  }

  void unpin(std::byte* memory) override {
    const BesideCaptures beside;
    cudaHostUnregister(memory);
  }

  bool can_reach(const void* address) override {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address), "tell where a buffer is");
    return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == address;
  }

  void launch(Stream stream, Kernel kernel, unsigned blocks, size_t shared_bytes,
              const void* arguments) override {
    void* list[] = {const_cast<void*>(arguments)};
    check(cudaLaunchKernel(entry_of(kernel), dim3(blocks), dim3(kBlockThreads), list, shared_bytes,
                           native(stream)),
          "launch a kernel");
  }

  void copy(Stream stream, void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "queue a copy");
  }

  void apply(Stream stream, std::span<const WordStep> steps) override {
    std::vector<CUstreamBatchMemOpParams> batch;
    for (const WordStep& step : steps) {
      CUstreamBatchMemOpParams& next = batch.emplace_back();
      const auto fill = [&](auto& fields, CUstreamBatchMemOpType operation) {
        fields.operation = operation;
        fields.address = reinterpret_cast<CUdeviceptr>(step.address);
        fields.value = step.value;
        fields.flags = 0;  // a write with its fence, or a wait for at least the value
      };
      step.kind == WordStep::write ? fill(next.writeValue, CU_STREAM_MEM_OP_WRITE_VALUE_32)
                                   : fill(next.waitValue, CU_STREAM_MEM_OP_WAIT_VALUE_32);
    }
    const CUresult result = batch_ != nullptr
                                ? batch_(native(stream), batch.size(), batch.data(), 0)
                                : CUDA_ERROR_NOT_SUPPORTED;
    // The two APIs number their errors alike.
    check(static_cast<cudaError_t>(result), "queue a stream memory operation");
  }

  void call(Stream stream, void (*function)(void*), void* context) override {
    check(cudaLaunchHostFunc(native(stream), function, context), "queue a host function");
  }

  void synchronize(Stream stream) override {
    const BesideCaptures beside;
    check(cudaStreamSynchronize(native(stream)), "synchronise the stream");
  }

  bool is_idle(Stream stream) override {
    const BesideCaptures beside;
    return is_ready(cudaStreamQuery(native(stream)));
  }

  uint64_t capture_of(Stream stream) override {
    cudaStreamCaptureStatus status{};
    unsigned long long id = 0;
    check(cudaStreamGetCaptureInfo(native(stream), &status, &id), "use the stream");
    return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
  }

  Event create_event() override {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    return reinterpret_cast<Event>(event);
  }

  void destroy(Event event) override { cudaEventDestroy(native(event)); }

  void record(Stream stream, Event event) override {
    check(cudaEventRecord(native(event), native(stream)), "record an event");
  }

  void wait(Stream stream, Event event) override {
    check(cudaStreamWaitEvent(native(stream), native(event), cudaEventWaitDefault),
          "wait for an event");
  }

  void record_in_replays(Stream stream, Event event) override {
    check(cudaEventRecordWithFlags(native(event), native(stream), cudaEventRecordExternal),
          "capture the record of an event");
  }

  void wait_in_replays(Stream stream, Event event) override {
    check(cudaStreamWaitEvent(native(stream), native(event), cudaEventWaitExternal),
          "capture a wait for an event");
  }

  bool is_reached(Event event) override {
    const BesideCaptures beside;
    return is_ready(cudaEventQuery(native(event)));
  }

  Stream create_stream() override {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return reinterpret_cast<Stream>(stream);
  }

  void destroy(Stream stream) override { cudaStreamDestroy(native(stream)); }

  void begin_capture(Stream stream) override {
    check(cudaStreamBeginCapture(native(stream), cudaStreamCaptureModeThreadLocal), "capture");
  }

  Graph end_capture(Stream stream) override {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(native(stream), &graph), "end the capture");
    cudaGraphExec_t ready = nullptr;
    const cudaError_t result = cudaGraphInstantiate(&ready, graph, 0);
    cudaGraphDestroy(graph);
    check(result, "instantiate the graph");
    // Its first launch would do this, while a peer's kernels may be waiting for it.
    check(cudaGraphUpload(ready, native(stream)), "upload the graph");
    return reinterpret_cast<Graph>(ready);
  }

  void replay(Stream stream, Graph graph) override {
    check(cudaGraphLaunch(native(graph), native(stream)), "launch the graph");
  }

  void destroy(Graph graph) override { cudaGraphExecDestroy(native(graph)); }

 private:
  void raise(tutti_status status, const std::string& message) const {
    throw_(status, message.c_str());
  }

  void check(cudaError_t result, const char* action) const {
    if (result == cudaSuccess) return;
    raise(result == cudaErrorMemoryAllocation ? TUTTI_ERROR_RESOURCES : TUTTI_ERROR_SYSTEM,
          std::string("CUDA cannot ") + action + ": " + cudaGetErrorString(result) + ".");
  }

  /// As it was in CUDA 11.7.
  template <class Function>
  void find(Function& function, const char* name) const {
    void* address = nullptr;
    cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
    const cudaError_t result =
        cudaGetDriverEntryPointByVersion(name, &address, 11070, cudaEnableLegacyStream, &found);
#else  // This gives the runtime's own version, in which ours had not changed.
    const cudaError_t result =
        cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream, &found);
#endif
    check(result, "find the driver's functions");
    function = reinterpret_cast<Function>(address);
  }

  bool is_ready(cudaError_t result) const {
    if (result != cudaErrorNotReady) check(result, "tell how far a stream has got");
    return result == cudaSuccess;
  }

  cudaDeviceProp properties_of(int device) const {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "describe a device");
    return properties;
  }

  /// -1, which no call accepts, if it is hidden from this process.
  int device_of(const CardId& card) {
    for (int device = 0; device < device_count(); ++device) {
      if (std::bit_cast<CardId>(properties_of(device).uuid) == card) return device;
    }
    return -1;
  }

  /// On a stream of its own, since the default one waits for others.
  template <class Queue>
  static cudaError_t at_once(Queue queue) {
    cudaStream_t stream = nullptr;
    cudaError_t result = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (result != cudaSuccess) return result;
    result = queue(stream);
    if (result == cudaSuccess) result = cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
    return result;
  }

  Thrower throw_;
  PFN_cuStreamBatchMemOp_v11070 batch_ = nullptr;
  PFN_cuCtxGetCurrent_v4000 get_context_ = nullptr;
  PFN_cuCtxSetCurrent_v4000 set_context_ = nullptr;
};

}  // namespace
}  // namespace tutti::cuda

tutti::cuda::Runtime* tutti_cuda_open(uint64_t version, tutti::cuda::Thrower thrower) {
  return version == tutti::cuda::kModuleVersion ? new tutti::cuda::CudaRuntime(thrower) : nullptr;
}
