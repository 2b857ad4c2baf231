#pragma once

#include "comm/agreement.hpp"
#include "comm/health.hpp"

namespace tutti {

struct News;

/// The health check of a collective that spans hosts, whose headers cannot all be seen.
///
/// A rank that is kept waiting asks only the next rank, and one that it waits for, what they are
/// doing: if any two ranks disagree, so do two neighbours. It asks everybody once there is a
/// failure to explain.
class Census {
 public:
  Census(const HealthCheck& health, Operation& operation, const Engine& engine);
  ~Census();

  /// Throws the reason why the collective never will finish.
  void check();

 private:
  void check_lengths() const;
  std::vector<Claim> claims() const;
  void ask(int rank) const;
  bool has_answered(int rank) const;
  bool has_begun(int rank) const;
  bool is_behind(int rank) const;
  bool has_finished(int rank) const;
  bool vanished(int rank) const;
  std::vector<int> lost() const;
  std::vector<int> awaited() const;
  std::vector<int> stragglers() const;
  std::vector<int> ranks_where(const std::function<bool(int)>& is) const;

  const HealthCheck& health_;
  const Fabric& fabric_;
  Operation& operation_;
  const Engine& engine_;
  std::vector<News> news_;  // by rank
};

}  // namespace tutti
