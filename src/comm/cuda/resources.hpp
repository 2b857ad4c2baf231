// What one rank holds of CUDA's, and when it may let go.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cuda/runtime.hpp"

namespace tutti::cuda {

/// Makes a device the calling thread's while it lives. It restores the context and not the device,
/// since choosing a new thread's device 0 would make a context on that card.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    const DeviceContext context = runtime().current_context();
    if (context != nullptr && runtime().current_device() == device) return;
    runtime().set_device(device);
    previous_ = context;
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_) runtime().restore(*previous_);
  }

 private:
  std::optional<DeviceContext> previous_;
};

struct Pinned {
  std::byte* on_host = nullptr;
  std::byte* on_device = nullptr;
  size_t bytes = 0;

  template <class T>
  T* seen_by_device(T* address) const {
    return reinterpret_cast<T*>(on_device + (reinterpret_cast<std::byte*>(address) - on_host));
  }
};

/// Nothing is given back before the end, for two reasons. Freeing waits for every kernel of the
/// process, and one of those may be another rank's that waits for this one. And a window must
/// outlast each peer's mapping of it.
class Resources {
 public:
  struct Retire {
    void operator()(Resources* resources) const;
  };
  /// Retired ones are released as soon as both reasons allow, which each later retirement checks.
  using Owner = std::unique_ptr<Resources, Retire>;

  /// On the current device. `among_threads`: other ranks live in this process.
  static Owner make(bool among_threads);

  int device() const { return device_; }

  std::byte* allocate(size_t bytes);
  /// Null if it is out of reach.
  std::byte* import(const MemoryHandle& handle);
  Pinned allocate_pinned(size_t bytes);
  Event create_event();

  /// For the host's first rank. Returns their offset in its arena.
  size_t allocate_notes(int ranks);
  Pinned map_notes(int arena_file, size_t offset, int rank, int ranks);
  /// Waits for these ranks no longer.
  void write_off(uint32_t ranks) { written_off_ = ranks; }
  /// Unmaps the peers' windows, unless that must wait. Says whether to expect the same of them.
  bool detach();
  bool peers_have_detached() const { return peers_have_reached(kDetached); }

 private:
  // The values of Note::detached.
  static constexpr uint64_t kDetached = 1;
  static constexpr uint64_t kReleased = 2;

  explicit Resources(bool among_threads) : among_threads_(among_threads) {}

  Pinned pin(void* mapped, size_t bytes);
  void release_imports();
  /// Says whether nothing is left.
  bool release();
  void announce(uint64_t stage);
  bool peers_have_reached(uint64_t stage) const;

  int device_ = runtime().current_device();
  bool among_threads_;
  std::vector<std::byte*> allocations_;
  std::vector<std::byte*> imports_;
  std::vector<Pinned> pinned_;
  std::vector<Event> events_;

  void* allocated_notes_ = nullptr;
  std::span<Note> notes_;
  int rank_ = 0;
  uint32_t written_off_ = 0;
};

/// Where a call is queued.
struct Queue {
  Stream stream;
  uint64_t capture;  ///< 0 unless the stream is being captured
};

/// Keeps calls in their order of issue, whatever their streams. The calls of a graph are issued
/// whenever it is launched: its first waits for the last call before it, and each counts as the
/// last for those that follow.
class Order {
 public:
  explicit Order(Resources& resources) : resources_(resources), last_(resources.create_event()) {}

  void enter(const Queue& queue) const;
  void leave(const Queue& queue);
  bool is_idle() const { return runtime().is_reached(last_); }

 private:
  Resources& resources_;
  Event last_;
  /// By capture, since several may be open at once. These become edges within their graphs.
  std::map<uint64_t, Event> last_captured_;
};

}  // namespace tutti::cuda
