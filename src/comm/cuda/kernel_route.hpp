#pragma once

#include <map>

#include "comm/cuda/quantisation.hpp"
#include "comm/cuda/watcher.hpp"

namespace tutti::cuda {

/// Turns calls into kernels, for the ranks of a host that reach each other's windows.
class KernelRoute {
 public:
  struct DevicePlan {
    ProgramLaunch launch;
    unsigned blocks;
  };

  /// Puts every built-in program on the device, so that no call need allocate.
  KernelRoute(Communicator& communicator, const GpuTopology& gpu_topology, Resources& resources,
              Watcher& watcher);

  /// Throws if the call cannot run here. It queues nothing.
  DevicePlan plan(const Call& call);
  /// One that only compares the ranks' calls.
  DevicePlan plan_agreement(const Call& call);
  /// One that tells the peers why this rank's call was refused.
  DevicePlan plan_refusal(std::string_view reason);

  void launch(Stream stream, DevicePlan plan) const;
  void launch_messages(const Queue& queue, const std::vector<const Call*>& calls);
  void launch_conversion(Stream stream, const ConvertLaunch& conversion) const;
  void launch_quantised(Stream stream, const Call& call, const DeviceQuantisation& quantisation);

  /// In this rank's window. A collective may use it while it runs.
  std::span<std::byte> scratch() const;

 private:
  /// For the messages of a batch that a kernel's arguments cannot hold.
  struct MessageTable {
    Pinned memory;
    Event last_use;  ///< null once a graph has it
  };
  struct Builtin {
    Image image;
    std::shared_ptr<const program::Program> all_parts;  // once its rounds have been counted
  };

  bool fits_packets(const Call& call) const;
  DevicePlan outline(const Call& call) const;
  DevicePlan plan_builtin(const Call& call);
  DevicePlan plan_builtin(const Call& call, Algorithm algorithm);
  DevicePlan plan_user_program(const Call& call);
  Image image_of(const UserProgram& user);
  void cut_at_waits(DevicePlan& plan, const program::Program& program);
  Pinned take_pinned(size_t bytes);
  MessageTable& free_table(size_t messages);
  void meet_at_gates(Stream stream, unsigned row) const;

  Communicator& communicator_;
  const GpuTopology& gpu_topology_;
  const Team& team_;
  Resources& resources_;
  Watcher& watcher_;
  std::array<std::array<Builtin, kAlgorithmNames.size()>, kKindNames.size()> builtins_{};
  // What is left of the pinned memory for users' programs and message tables. To pin more may wait
  // for the device, and so for a peer, which is why there is some from the start.
  Pinned spare_;
  std::map<const UserProgram*, Image> user_images_;
  std::vector<MessageTable> message_tables_;
  std::map<std::tuple<const program::Program*, uint64_t, uint64_t, uint64_t>, uint32_t> rounds_;
};

}  // namespace tutti::cuda
