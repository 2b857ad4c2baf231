#pragma once

#include "comm/calls/agreement.hpp"
#include "comm/health/health.hpp"

namespace tutti {

struct PeerState;

/// The health check of a collective that spans hosts, whose headers cannot all be seen.
///
/// A rank that is kept waiting asks only the next rank, and one that it waits for, what they are
/// doing: if any two ranks disagree, so do two neighbours. It calls the roll once there is a
/// failure to explain, and well before a timeout, so that answers have time to cross a congested
/// link.
class HangDiagnosis {
 public:
  HangDiagnosis(const HealthCheck& health, Operation& operation, const Engine& engine);
  ~HangDiagnosis();

  /// Throws the reason why the collective never will finish.
  void check();

 private:
  void check_lengths() const;
  std::vector<CallSignature> call_signatures() const;
  void ask_neighbours() const;
  void call_roll();
  bool answers_have_stopped();
  void check_timeout(bool is_over) const;

  bool has_answered(int rank) const;
  bool has_begun(int rank) const;
  bool is_behind(int rank) const;
  bool is_attending(int rank) const;
  bool has_finished(int rank) const;
  bool vanished(int rank) const;
  std::vector<int> lost() const;
  std::vector<int> suspects_where(const std::function<bool(int)>& is) const;
  std::vector<int> ranks_where(const std::function<bool(int)>& is) const;

  const HealthCheck& health_;
  const Fabric& fabric_;
  Operation& operation_;
  const Engine& engine_;
  std::vector<PeerState> peers_;  // by rank
};

}  // namespace tutti
