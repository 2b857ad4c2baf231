// Whether launches that wait are in a deadlock. A launch that is yet to come might end any wait for
// a bit on a board, so that is judged by what would have to happen first.
#pragma once

#include "check/excerpt.hpp"

namespace tutti::check {

struct Stall {
  /// Of the waits. While it stays the same, nothing has helped them.
  uint64_t signature = 0;
  /// It is a deadlock after so many seconds, which may be infinite.
  double patience = 0;
  /// Otherwise the program may only be slow to make the launch that ends it.
  bool is_certain = true;
  std::string text;
};

/// For the excerpt's own launch, which has not finished.
Stall judge_stall(const Fabric& fabric, Journals& journals, const Excerpt& excerpt,
                  const Outcome& outcome);

}  // namespace tutti::check
