#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "check/check.hpp"
#include "comm/communicator.hpp"

namespace tutti {

/// TUTTI_CHECK: puts users' programs through the checker before they run. Every rank checks the
/// same calls, and so comes to the same verdict. A fault throws its report; a doubt is logged.
class FirstLaunch {
 public:
  FirstLaunch(Fabric& fabric, const CommOptions& options);

  /// Local, since the program holds every rank's part. So it is repeated for new arguments.
  void check_collective(const Call& call);
  /// Waits until every rank has a kernel that it has not launched before, and checks them together.
  void check_kernel(const Call& call, double timeout);
  /// Ends that wait.
  void give_up() { given_up_ = true; }

 private:
  using Arguments = std::tuple<const UserProgram*, uint64_t, tutti_dtype, tutti_op, int, bool>;

  bool is_checked(const Arguments& arguments);
  std::vector<std::string> gather(const std::string& mine, double timeout);
  /// The doubt of a kernel's only check is always printed, and in strict mode it is a failure.
  void deliver(const check::Report& report, bool is_only_check = false) const;

  Fabric& fabric_;
  Host& host_;
  const CommOptions& options_;
  Selection selection_;
  std::atomic<bool> given_up_{false};

  std::mutex mutex_;
  std::set<Arguments> checked_;
  std::map<uint64_t, check::Call> board_users_;  // by digest, which all ranks order alike

  std::mutex gathering_;  // guards the rest
  /// Kernels take no turn among the collectives, so their checks need an order of their own.
  std::shared_ptr<Communicator> aside_;
  std::deque<std::shared_ptr<const program::Program>> kernels_;
  std::vector<check::Call> kernel_calls_;  // of those: the last that passed
};

}  // namespace tutti
