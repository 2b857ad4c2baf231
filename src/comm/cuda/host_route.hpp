#pragma once

#include <map>

#include "comm/cuda/proxy.hpp"
#include "comm/cuda/quantisation.hpp"

namespace tutti::cuda {

/// Collectives are one flow of calls. So are the sends to each rank, and the receives from it.
inline constexpr size_t kCollectiveFlow = 0;
inline size_t flow_of(const Call& call) {
  return call.is_unordered() ? 1 + 2 * call.peer + (call.kind == TUTTI_RECV ? 1 : 0)
                             : kCollectiveFlow;
}

/// Takes calls through pinned memory and the host's own collectives, a chunk at a time. The stream
/// does the copies, and meanwhile the proxy moves the chunk between them. No kernel runs.
class HostRoute {
 public:
  HostRoute(Communicator& communicator, std::shared_ptr<Communicator> side, Resources& resources,
            size_t chunk_bytes);

  /// Pinning memory may wait for the device, and so for a peer. After this, only calls that cannot
  /// be cut into chunks need more.
  void reserve_for_collectives();

  /// Throws if the call cannot run here.
  void check(const Call& call) const;

  /// `quantisation` may be null.
  void enqueue(const Queue& queue, const Call& call, const DeviceQuantisation* quantisation);
  void enqueue_refusal(const Queue& queue, const std::string& reason);
  void enqueue_messages(const Queue& queue, const std::vector<const Call*>& calls);

  /// A collective as the stream and the proxy see it. While the proxy has one slot of pinned
  /// memory, the stream empties and fills the other.
  struct Chunks {
    size_t count;
    size_t slot_bytes;
    /// If there is one, the proxy runs it first.
    std::function<void()> agreement;
    /// Queues what fills a chunk's slot, and returns what the proxy is then to do.
    std::function<std::function<void()>(size_t index, std::byte* slot)> begin;
    /// Queues what empties the slot after that.
    std::function<void(size_t index, std::byte* slot)> end;
  };
  void enqueue_chunks(const Queue& queue, const Chunks& chunks);
  /// Fails on every rank unless all have made the same call.
  std::function<void()> agreement(const Call& call, const DeviceQuantisation* quantisation) const;
  size_t chunk_bytes() const { return chunk_bytes_; }

 private:
  struct Chunk;

  const UserProgram* program_of(const Call& call) const;
  size_t step_bytes(const Call& call, const DeviceQuantisation* quantisation) const;
  Chunk cut(const Call& call, uint64_t at, uint64_t bytes) const;
  std::function<void()> host_call(const Call& call, const Chunk& chunk, std::byte* memory,
                                  const DeviceQuantisation* quantisation) const;

  /// The flow's own. Its calls run in order, so each finds it free.
  std::byte* memory_of(size_t flow, size_t bytes);
  uint32_t* word_of(size_t flow) const {
    return reinterpret_cast<uint32_t*>(words_.on_host) + flow;
  }
  void apply(const Queue& queue, WordStep::Kind kind, size_t flow, uint32_t value) const;

  Communicator& communicator_;
  std::shared_ptr<Communicator> side_;
  Resources& resources_;
  size_t chunk_bytes_;
  Pinned words_;  // by flow: how many steps of its current call are done
  std::map<size_t, Pinned> memories_;
  Proxy proxy_;
};

}  // namespace tutti::cuda
