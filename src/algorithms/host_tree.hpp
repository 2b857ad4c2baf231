// How the algorithms that span hosts do their arithmetic.
#pragma once

#include "algorithms/placement.hpp"

namespace tutti {

using program::Partial;
using program::Precision;

/// A reduction over hosts: each host's ranks in rank order, and then the hosts' results by the
/// tree. A partial result of narrow floats is longer than its elements, by a factor that the launch
/// gives. Make this before the program branches, since it records the reading of that factor.
class HostTree {
 public:
  HostTree(Builder& p, const Placement& placement, const Collective& collective);

  /// In which the result of these hosts is kept. A rank that is alone sends its input as it is.
  Precision precision(HostRange hosts) const;
  Precision precision(int host) const { return precision({host, host + 1}); }
  /// Of this host's result.
  Value own_growth() const { return placement_.alone() ? 1 : host_growth_; }
  /// Of the longest of the hosts' results. It is 1 for a collective that reduces nothing.
  Value host_growth() const { return host_growth_; }

  /// Visits Placement::counterparts(), each with the growth of its host's result.
  void for_counterparts(
      int index, const std::function<void(Value host, Value rank, Value growth)>& visit) const;

  /// Makes this host's result from an `offer` of each of its several ranks.
  void combine_ranks(const Place& to, const std::function<Place(int rank)>& offer,
                     Value bytes) const;
  /// Makes the final result. This host's is `ours`, and each other's is `theirs`.
  void combine_hosts(const Place& to, const Place& ours,
                     const std::function<Place(int host)>& theirs, Value bytes) const;

 private:
  Builder& p_;
  const Placement& placement_;
  Value host_growth_;
};

}  // namespace tutti
