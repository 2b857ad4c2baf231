#pragma once

#include "base/clock.hpp"
#include "base/wire.hpp"

namespace tutti {

/// How the ranks of a new communicator get the lines on which they set it up. The lines form a
/// tree with rank 0 at its root. No method blocks.
class BootstrapRoute {
 public:
  virtual ~BootstrapRoute() = default;

  /// `rank` is not 0.
  virtual int parent_of(int rank) const = 0;
  /// Null until this rank's parent has let it in.
  virtual std::unique_ptr<Wire> reach_parent() = 0;
  /// New lines from callers who belong to the job.
  virtual std::vector<std::unique_ptr<Wire>> admit() = 0;
  /// Neither of those two will be called again.
  virtual void close() = 0;

  /// Adds what to poll until they, or a line with no descriptor of its own, may get further. It may
  /// bring `until` forward.
  virtual void watch(std::vector<pollfd>& fds, Time& until) = 0;
  /// What to check if ranks do not arrive.
  virtual std::string hint() const = 0;

  /// The two ends of this rank's line, if that crosses machines. Otherwise they are "any".
  virtual IpAddress own_address() const { return {}; }
  virtual IpAddress rank_zero_address() const { return {}; }
};

}  // namespace tutti
