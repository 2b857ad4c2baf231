// What all ranks do in one call, for drawing it and for modelling its time.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "check/scenario.hpp"

namespace tutti::check {

using StepId = uint32_t;

/// One instruction that moves data, signals or waits. Posting the header counts as an `agree`,
/// and each rank that ends has a `halt`.
struct Step {
  uint16_t rank = 0;
  uint16_t lane = 0;  ///< 0 outside any lanes
  uint16_t peer = 0;  ///< of a send or a receive
  program::Opcode opcode{};
  uint32_t instruction = 0;
  uint64_t bytes = 0;
};

/// Input and output are given as Space::memory, since they may be the same bytes.
struct Access {
  program::Space space;
  bool written;
  int rank;
  uint64_t address;
  uint64_t bytes;
  bool operator==(const Access&) const = default;
};

/// The steps in an order in which they can run. After a deadlock, those that could.
class Trace {
 public:
  enum Ending : uint8_t { finished, stuck, too_long };

  struct Options {
    size_t most_steps = 12'000'000;
    bool own_accesses = false;  ///< keep those to a rank's own memory too
  };

  StepId size() const { return static_cast<StepId>(entries_.size()); }
  const Step& operator[](StepId id) const { return entries_[id].step; }
  /// The earlier steps that it had to wait for, apart from the one before it in its own lane. A
  /// send among them is a transfer, to this rank or from it, that had to finish.
  std::span<const StepId> after(StepId id) const;
  std::span<const Access> accesses(StepId id) const;

  StepId add(const Step& step, std::span<const StepId> after = {});
  /// To the last step.
  void add(const Access& access);

  Ending ending = finished;

 private:
  // A large job has millions of steps, so their lists lie end to end.
  struct Entry {
    Step step;
    uint32_t after_end;
    uint32_t accesses_end;
  };

  std::deque<Entry> entries_;
  std::vector<StepId> after_;
  std::vector<Access> accesses_;
};

/// Runs past races and other faults in data, and reports none. A lane stops where its path is
/// unknown, as at a branch on payload. Throws if the scenario does not suit the program.
Trace trace(const program::Program& program, const Scenario& scenario,
            const Trace::Options& options);

}  // namespace tutti::check
