#pragma once

#include "fused/scratch.hpp"
#include "fused/sequence.hpp"
#include "fused/tiling.hpp"

namespace tutti::fused {

/// A value that all ranks find together, in the first call that needs it. Calls use it only in
/// their turns, so one at a time.
template <class T>
class Once {
 public:
  template <class Find>
  const T& get(Find find) {
    return get(find, [](const T&) { return true; });
  }

  /// A value that is not `worth_keeping` serves only the call that found it.
  template <class Find, class Judge>
  const T& get(Find find, Judge worth_keeping) {
    if (!known_) {
      value_ = find();
      known_ = worth_keeping(value_);
    }
    return value_;
  }

 private:
  T value_{};
  bool known_ = false;
};

/// What a communicator's ranks have measured. All but cores() are the same on every rank.
class MeasuredCosts {
 public:
  /// This rank's share of the cores that it may run on.
  int cores(Sequence& sequence);
  const LinkCosts& link(Sequence& sequence, Scratch& scratch);
  /// The slowest rank's seconds for a multiply-add. `sample` makes some, and returns how many.
  double pace(Sequence& sequence, tutti_dtype dtype, bool few_rows,
              const std::function<double()>& sample);

 private:
  struct Pace {
    double seconds;
    double multiply_adds;  // of the largest sample
  };

  Once<int> cores_;
  Once<LinkCosts> link_;
  std::array<std::array<Once<Pace>, 2>, kDtypes.size()> paces_;
};

/// The greatest of the ranks' values.
double greatest(Sequence& sequence, double mine);

/// What fused calls keep for one communicator.
struct Workspace {
  Scratch scratch;
  MeasuredCosts measured_costs;
};

}  // namespace tutti::fused
