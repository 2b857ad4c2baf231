#pragma once

#include "comm/calls/request.hpp"
#include "comm/recorder/history.hpp"
#include "comm/recorder/trace_file.hpp"

namespace tutti {

/// Turns what the driver does into a trace's events. A traced call takes the slow path, where the
/// engine returns whenever it is blocked: so every wait shows, and the engine needs no hook.
class Tracer {
 public:
  Tracer(const Fabric& fabric, const History& history, const Settings& settings,
         std::string_view name);

  /// For the call that the history has just recorded.
  void begin(Operation& operation);
  /// Brackets one run of the engine. What a run brings about gets the time at which the run began.
  void before_step() { step_began_ = nanoseconds_of(now()); }
  void after_step(const Engine& engine, bool finished);
  void end(Operation& operation, tutti_status status);

  TraceFile& file() { return file_; }
  const TraceFile& file() const { return file_; }

 private:
  void append(TraceEvent event, tutti_trace_type type, uint64_t time);

  const Fabric& fabric_;
  const History& history_;
  TraceFile file_;
  uint64_t step_began_ = 0;
  uint64_t last_time_ = 0;

  // Of the collective under way.
  TraceEvent collective_{};
  bool agreed_ = false;
  std::optional<int> awaited_;
  uint64_t progress_ = 0;
};

}  // namespace tutti
