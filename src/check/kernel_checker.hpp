// Checks a rank's kernels as they are launched.
//
// Every launch goes into the rank's journal. One that is new is held back while the machine runs it
// together with the launches around it. If those do not suffice for a verdict, and waiting for more
// might hold up a peer, it runs, and a watching thread goes on with the check.
#pragma once

#include <mutex>

#include "base/deadline.hpp"
#include "check/budget.hpp"
#include "check/excerpt.hpp"
#include "check/waiter.hpp"

namespace tutti::check {

class KernelChecker : public std::enable_shared_from_this<KernelChecker> {
 public:
  using ProgramPtr = std::shared_ptr<const program::Program>;
  /// Runs a program with the launch's arguments, to its end.
  using Execute = std::function<void(const ProgramPtr&)>;

  struct Options {
    tutti_check_level level;
    Spares spares;
    /// The communicator has all ranks check a kernel together at its first launch, as well.
    bool is_gathered;
  };

  KernelChecker(const std::shared_ptr<const Fabric>& fabric, Options options);

  size_t add_kernel(const Fabric& fabric, const ProgramPtr& kernel, const ProgramPtr& model);
  void add_stream();
  size_t count_arguments(size_t kernel);
  /// A launch is held for at most `timeout` seconds.
  void run(const Fabric& fabric, size_t kernel, std::span<const uint64_t> model_arguments,
           double timeout, const Execute& execute);

 private:
  struct Kernel {
    ProgramPtr program;
    std::vector<uint64_t> board_words = {};
    bool loads_memory = false;
    bool is_self_contained = false;  // all ranks' check can follow it: it has no Load, and no tag
    Budget budget = Budget();
    bool has_run = false;
    bool has_warned = false;
  };

  /// A launch of this rank that has not ended.
  struct Case {
    Kernel* kernel = nullptr;
    const StreamScope* scope = StreamScope::current();
    uint64_t number = 0;
    bool is_first = false;
    bool is_new = false;
    bool is_released = false;
    unsigned ticks = 0;
    std::atomic<bool> has_ended = false;

    // Its check's progress.
    bool is_closed = false;
    bool may_run = false;
    bool has_told_of_stall = false;
    std::optional<uint64_t> version = {};
    std::unique_ptr<Excerpt> excerpt = {};
    Outcome outcome = {};
    StallClock waiting = {};
    StallClock stalled = {};
  };
  using CasePtr = std::shared_ptr<Case>;

  CasePtr begin(const Fabric& fabric, size_t index, std::span<const uint64_t> arguments);
  void end(const Fabric& fabric, const CasePtr& launch);
  void hold(const Fabric& fabric, Case& launch, double seconds);
  void await_refused_peers(const Fabric& fabric);

  // Those that return a finding return one that stands.
  std::optional<Finding> examine(const Fabric& fabric, Case& launch);
  std::optional<Finding> look(const Fabric& fabric, Case& launch, bool has_run);
  /// Throws if the launch fails.
  void advance(const Fabric& fabric, Case& launch, bool has_run = false);
  void deliver(Kernel& kernel, const Finding& finding);
  /// False once the communicator has gone.
  bool watch();

  std::weak_ptr<const Fabric> fabric_;
  const Options options_;
  const int rank_;
  const bool is_strict_;
  const size_t neighbours_;  // the ranks of its host, with itself

  std::mutex checking_;  // taken first; it guards `journals_`, and the progress of cases
  Journals journals_;

  std::mutex mutex_;  // guards the rest, and what kernels remember
  std::optional<Journal> journal_;
  std::deque<Kernel> kernels_;
  std::vector<CasePtr> cases_;
  std::shared_ptr<Waiter> maker_;  // the thread that last added a kernel or a stream
  bool is_off_ = false;
  bool is_watched_ = false;
};

}  // namespace tutti::check
