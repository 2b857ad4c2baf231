// Decides, on the slow path, whether a waiting call can still finish.
#pragma once

#include "comm/calls/request.hpp"

namespace tutti {

/// One look at the peers and the clock. Take it, then let the calls advance once more, and only
/// then ask: a peer may have done its part just before it left.
class HealthCheck {
 public:
  /// `timeout` is the communicator's. An operation's own may be longer.
  HealthCheck(const Fabric& fabric, double timeout);

  /// Each throws the reason why the operation never will finish.
  void check_collective(Operation& operation, const Engine& engine);
  /// A kernel too is checked as a receive, from the rank that it waits for. A send is `held_back`
  /// if its peer has no room for it.
  void check_message(Operation& operation, bool held_back);
  /// For a collective that waits for an earlier turn of this same rank.
  void check_queued(Operation& operation, uint64_t served);

  const Fabric& fabric() const { return fabric_; }
  /// Of the operation that is being checked.
  double timeout() const { return timeout_; }
  Liveness liveness(int rank) const { return liveness_[rank]; }
  double seconds_stalled(Operation& operation, uint64_t progress) const {
    return operation.stall.seconds_at(progress, time_);
  }
  /// Throws if any of them has gone.
  void check_present(const std::vector<int>& needed) const;
  [[noreturn]] void fail_timeout(const Operation& operation, const std::vector<int>& awaited) const;
  /// Timeouts that blame no rank, since that cannot be known.
  [[noreturn]] void fail_for_silence(const Operation& operation,
                                     const std::vector<int>& silent) const;
  [[noreturn]] void fail_without_culprit(const Operation& operation) const;
  /// Whether the driver of a rank of this host is waiting in a collective too.
  bool is_attending(int rank, const Operation& operation) const;

 private:
  void turn_to(Operation& operation);
  std::string whereabouts(int rank, const Operation& operation) const;

  const Fabric& fabric_;
  const Host& host_;
  double least_timeout_;
  double timeout_ = least_timeout_;
  Time time_ = now();
  std::vector<Liveness> liveness_;
  bool all_present_ = std::ranges::count(liveness_, Liveness::present) == std::ssize(liveness_);
};

/// "all_reduce #17", or "recv".
std::string name_of(const Operation& operation);

}  // namespace tutti
