// Checks programs: consecutive calls on all ranks, and a report.
#pragma once

#include <span>

#include "check/finding.hpp"
#include "check/scenario.hpp"

namespace tutti::check {

struct Call {
  const program::Program* program;
  Scenario scenario;
};

struct Report {
  std::optional<Finding> finding;  ///< the first; none for a pass
  Order order;
  size_t calls = 0;  ///< how many were run
  std::string text;

  /// TUTTI_OK, TUTTI_ERROR_PROGRAM or TUTTI_ERROR_UNDECIDED.
  tutti_status status() const;
};

/// The halves alternate, so the third call is the first to reuse one.
inline constexpr size_t kRepeats = 3;

/// Runs the calls one after another on one new communicator.
Report check_calls(std::span<const Call> calls);

/// Checks `program` in each scenario, `repeats` times in a row, and in turns with each of `others`.
Report check_program(const program::Program& program, std::span<const Scenario> scenarios,
                     std::span<const Call> others = {}, size_t repeats = kRepeats);

/// A call of `program` to run between another's: like `base`, at a size that it is written for.
Call call_like(const program::Program& program, const Scenario& base);

/// What a sweep leaves as `base` has it.
struct Fixed {
  bool bytes = false;
  bool root = false;
  bool in_place = false;
};

/// Sizes on both sides of the limits that programs tend to have, as far as the program is written
/// for them; the first and the last root; in place and not. For a kernel, just `base`.
std::vector<Scenario> sweep(const program::Spec& spec, const Scenario& base, Fixed fixed = {});

}  // namespace tutti::check
