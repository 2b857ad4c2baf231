// Finds ranks that wait for each other in tutti_comm_subgroup with different lists.
//
// Lists that differ are no mistake in themselves: a rank may make one subgroup with a peer, and
// then another with us. They are one if the waits form a cycle. A list's first rank waits for all
// the others, and they wait for it.
#pragma once

#include <mutex>
#include <span>

#include "base/deadline.hpp"
#include "transport/fabric.hpp"

namespace tutti {

/// Lives as long as one call of tutti_comm_subgroup.
class SubgroupCheck {
 public:
  /// What the calls on one parent share.
  struct Calls {
    std::mutex mutex;
    int count = 0;
  };

  SubgroupCheck(const Fabric& parent, Calls& calls, std::span<const int> ranks);
  SubgroupCheck(const SubgroupCheck&) = delete;
  ~SubgroupCheck();

  /// Call it every tick of the wait. It fails the parent once a cycle is certain.
  void look();

 private:
  bool show_list();
  std::optional<Error> find_cycle() const;

  const Fabric& parent_;
  Calls& calls_;
  std::vector<int> ranks_;
  Time next_look_;
  bool has_shown_ = false;
  std::optional<Deadline> cycle_is_certain_;
};

}  // namespace tutti
