#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "comm/cuda/gpu_topology.hpp"

namespace tutti::cuda {

/// Carries failures between a communicator and its device work, which cannot call the host. It
/// makes no CUDA call, so no stuck stream can hold it up.
class Watcher {
 public:
  /// `helpers` make its host calls. They fail when `communicator` does, and have its timeout.
  Watcher(Communicator& communicator, const GpuTopology& gpu_topology,
          std::vector<Communicator*> helpers);
  Watcher(const Watcher&) = delete;
  ~Watcher();

  /// Ends the communicator if any rank's kernel has given up, and the device work if the
  /// communicator has ended. Its thread does so every tick. Any other may too.
  void poll();
  /// So that a report can name the program's lines.
  void remember(const std::shared_ptr<const program::Program>& program);
  /// Device work reads one timeout for all of its calls. So the communicator's is kept from now on,
  /// even if it is lowered, until `is_idle` says that the calls which were given it have finished.
  void keep_timeout(const std::function<bool()>& is_idle);
  /// A bit for each member that has died or exited.
  uint32_t ended_processes() const;

 private:
  double timeout() const { return std::max(communicator_.timeout(), kept_timeout_.load()); }
  void watch();
  /// Returns the members that the stream stands waiting for.
  uint32_t watch_gates(uint32_t gone);
  /// Tells the flight recorder what the device waits for.
  void show_wait(uint32_t awaited_at_gates) const;
  uint32_t members_where(const std::vector<Liveness>& liveness, bool (*holds)(Liveness)) const;
  const program::Program* program_of(const CallSignature& call_signature);
  /// Ends the communicator with what `member` has reported.
  void pass_on(int member, const Report& report);

  Communicator& communicator_;
  const GpuTopology& gpu_topology_;
  std::vector<Communicator*> helpers_;
  StallClock stall_;
  std::atomic<double> kept_timeout_{0};

  std::mutex mutex_;
  std::condition_variable woken_;
  bool closing_ = false;
  std::map<uint64_t, std::shared_ptr<const program::Program>> programs_;  // by digest
  std::thread thread_;
};

/// The failure that `member`'s kernel has reported. `program` is the user's that it ran, if known.
Error explain_report(const Communicator& communicator, const GpuTopology& gpu_topology, int member,
                     const Report& report, const program::Program* program);

}  // namespace tutti::cuda
