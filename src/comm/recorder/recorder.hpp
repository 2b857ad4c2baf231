#pragma once

#include <list>

#include "comm/calls/request.hpp"
#include "comm/recorder/history.hpp"

namespace tutti {

class Tracer;

/// A rank's flight recorder. The ring of last calls and the totals are always kept, on the fast
/// path. What waits is shown from the slow path. A trace is kept only on request.
///
/// Only the driver calls what is not const.
class Recorder {
 public:
  Recorder(const Fabric& fabric, const Settings& settings, std::string_view name);
  ~Recorder();

  History& history() { return history_; }
  /// Null unless calls are traced. They must then all take the slow path.
  [[gnu::always_inline]] Tracer* tracer() const { return kRecordsCalls ? tracer_.get() : nullptr; }

  /// Counts a call's bytes. It is the runner that enters a collective in the history.
  [[gnu::always_inline]] void count(const Call& call) {
    history_.add_bytes(std::max(call.launch.input.size(), call.launch.output.size()));
  }
  /// Enters and counts a send, a receive or a kernel.
  void note_message(const Call& call) {
    history_.record(0, Signature{call.kind, call.dtype, call.op, call.peer}.word(), call.count);
    count(call);
  }
  /// On the slow path, which does the counting too.
  void begin(Operation& operation);
  void end(Operation& operation, tutti_status status);
  void fail(const Error& error);
  void close();

  /// Shows what is unfinished, once a tick. `collective` is the first in the queue, or null.
  void show_waits(Operation* collective, const Engine& engine,
                  const std::list<Operation*>& messages, const std::vector<Operation*>& others);

 private:
  const Fabric& fabric_;
  RecorderState& recorder_state_;
  History history_;
  std::unique_ptr<Tracer> tracer_;
  PendingCalls waits_{};
  std::array<const Operation*, std::tuple_size_v<decltype(PendingCalls::first)>> shown_{};
};

/// As the history has a message or a kernel.
CallWords words_of(const Operation& operation);
/// The first rank that a blocked collective waits for, on any host, or -1.
int awaited_by(const Engine& engine, const Fabric& fabric);

/// " Last calls here: ...", and those of the rank that it blames. Empty for a
/// failure that no call explains.
std::string quote_calls_behind(const Error& error, const Fabric& fabric);

}  // namespace tutti
