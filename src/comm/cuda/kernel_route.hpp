#pragma once

#include <map>

#include "comm/cuda/quantisation.hpp"
#include "comm/cuda/watcher.hpp"

namespace tutti::cuda {

/// Turns calls into kernels, for ranks that reach each other's windows.
class KernelRoute {
 public:
  struct Plan {
    ProgramLaunch launch;
    unsigned blocks;
  };

  /// Puts every built-in program on the device, so that no call need allocate.
  KernelRoute(Communicator& communicator, const Site& site, Resources& resources, Watcher& watcher);

  /// Throws if the call cannot run here. It queues nothing.
  Plan plan(const Call& call);
  /// One that only compares the ranks' calls.
  Plan plan_agreement(const Call& call);
  /// One that tells the peers why this rank's call was refused.
  Plan plan_refusal(std::string_view reason);

  void launch(Stream stream, Plan plan) const;
  void launch_messages(Stream stream, const std::vector<const Call*>& calls) const;
  void launch_quantised(Stream stream, const Call& call, const DeviceQuantisation& quantisation);

 private:
  struct Builtin {
    Image image;
    std::shared_ptr<const program::Program> all_parts;  // once its rounds have been counted
  };

  bool fits_packets(const Call& call) const;
  Plan outline(const Call& call) const;
  Plan plan_builtin(const Call& call, Algorithm algorithm);
  Plan plan_user_program(const Call& call);
  Image image_of(const UserProgram& user);
  void cut_at_waits(Plan& plan, const program::Program& program);
  void meet_at_gates(Stream stream, unsigned row) const;

  Communicator& communicator_;
  const Site& site_;
  const Team& team_;
  Resources& resources_;
  Watcher& watcher_;
  std::array<std::array<Builtin, kAlgorithmNames.size()>, kKindNames.size()> builtins_{};
  // Users' programs stay in pinned memory, so that their first launch can be captured too.
  Pinned shelf_;
  size_t shelved_ = 0;
  std::map<const UserProgram*, Image> user_images_;
  std::map<std::tuple<const program::Program*, uint64_t, uint64_t, uint64_t>, uint32_t> rounds_;
};

}  // namespace tutti::cuda
