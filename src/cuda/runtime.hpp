// All that the library asks of CUDA. A module implements it: module/ with the CUDA runtime, and
// simulator/ with host threads. So libtutti links neither.
#pragma once

#include <array>
#include <cstdlib>
#include <span>

#include "cuda/launch.hpp"

namespace tutti::cuda {

// A CUcontext, a cudaStream_t, a cudaEvent_t and a cudaGraphExec_t.
using DeviceContext = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;

/// The same in all processes, unlike a device's number.
using CardId = std::array<char, 16>;
using MemoryHandle = std::array<char, 64>;

struct Card {
  CardId id;
  std::array<char, 256> name;
  unsigned queues;  ///< so many streams of a process never wait behind each other
};

/// From the best to the worst.
enum class CardLink : uint8_t { same_card, nvlink, pcie, unknown, across_sockets, none };

/// What CUDA makes of CUDA_DEVICE_MAX_CONNECTIONS.
inline unsigned queues_of_a_card() {
  const char* connections = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  const long queues = connections != nullptr ? std::strtol(connections, nullptr, 10) : 0;
  return queues >= 1 && queues <= 32 ? static_cast<unsigned>(queues) : 8;
}

/// A stream's operation on a word of pinned memory. A write follows a fence of system scope.
struct WordStep {
  enum Kind : uint8_t { write, wait_at_least };

  Kind kind;
  uint32_t* address;  ///< as the device sees it
  uint32_t value;
};

/// Methods act on the calling thread's current device, and throw if they fail. All of them may be
/// called while other streams are being captured.
class Runtime {
 public:
  virtual int device_count() = 0;
  virtual int current_device() = 0;
  /// This makes a context on the device, if it has none.
  virtual void set_device(int device) = 0;
  /// Null on a thread that has not used a device. Its current device is then 0.
  virtual DeviceContext current_context() = 0;
  /// It takes null too, and ignores failures.
  virtual void restore(DeviceContext context) = 0;
  /// These two make no context.
  virtual Card describe(int device) = 0;
  virtual CardLink link_between(const CardId& one, const CardId& other) = 0;
  /// Loads the kernels, since loading one at its first launch could wait for a peer's, which is
  /// waiting for it. Returns how many blocks of the largest can be resident, with the most shared
  /// memory.
  virtual unsigned prepare_device() = 0;
  /// Lets kernels reach another card's memory in this process, if they can.
  virtual bool enable_access(const CardId& card) = 0;
  virtual bool has_atomics_with(const CardId& card) = 0;

  // Those that release something ignore failures, and may wait for every kernel of the process.

  /// It is zeroed.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void release(std::byte* memory) = 0;
  /// From the host to the device, at once.
  virtual void upload(std::byte* to, const void* from, size_t bytes) = 0;
  /// Between processes. These return false or null where that cannot be done.
  virtual bool export_memory(std::byte* memory, MemoryHandle& handle) = 0;
  virtual std::byte* import_memory(const MemoryHandle& handle) = 0;
  virtual void release_import(std::byte* memory) = 0;
  /// Returns the address at which the device sees it.
  virtual std::byte* pin(std::byte* memory, size_t bytes) = 0;
  virtual void unpin(std::byte* memory) = 0;
  /// Whether a kernel may use that address.
  virtual bool can_reach(const void* address) = 0;

  virtual void launch(Stream stream, Kernel kernel, unsigned blocks, size_t shared_bytes,
                      const void* arguments) = 0;
  virtual void copy(Stream stream, void* to, const void* from, size_t bytes) = 0;
  /// Fewer than 256, in order.
  virtual void apply(Stream stream, std::span<const WordStep> steps) = 0;
  /// `function` must neither wait nor call CUDA: all streams may share one thread for it.
  virtual void call(Stream stream, void (*function)(void*), void* context) = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual bool is_idle(Stream stream) = 0;
  /// A number for the capture that it is in, or 0.
  virtual uint64_t capture_of(Stream stream) = 0;

  virtual Event create_event() = 0;
  virtual void destroy(Event event) = 0;
  virtual void record(Stream stream, Event event) = 0;
  virtual void wait(Stream stream, Event event) = 0;
  /// For a stream that is being captured. Each launch of the graph records the event anew, or waits
  /// for what it holds at that launch, as if record() or wait() had been called then.
  virtual void record_in_replays(Stream stream, Event event) = 0;
  virtual void wait_in_replays(Stream stream, Event event) = 0;
  virtual bool is_reached(Event event) = 0;

  // What a user does with CUDA itself. Through these, one test runs on either module.
  virtual Stream create_stream() = 0;
  virtual void destroy(Stream stream) = 0;
  virtual void begin_capture(Stream stream) = 0;
  virtual Graph end_capture(Stream stream) = 0;
  virtual void replay(Stream stream, Graph graph) = 0;
  virtual void destroy(Graph graph) = 0;

 protected:
  ~Runtime() = default;  // it lasts as long as the process
};

/// Throws the library's own exception, whose type a module does not share.
using Thrower = void (*)(tutti_status status, const char* message);

/// Changes with Runtime and with what the kernels read, or else a module from another build would
/// be misread.
inline constexpr uint64_t kModuleVersion =
    4 | sizeof(ProgramLaunch) << 8 | sizeof(MessageLaunch) << 20 | sizeof(Window) << 32;

/// The module's, which is loaded at first use. Throws if there is none, or no device.
Runtime& runtime();

}  // namespace tutti::cuda

/// A module's one symbol. It returns null for another version than its own.
extern "C" TUTTI_API tutti::cuda::Runtime* tutti_cuda_open(uint64_t version,
                                                           tutti::cuda::Thrower thrower);
