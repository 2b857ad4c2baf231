#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <span>

#include "base/descriptor.hpp"
#include "base/mapping.hpp"

namespace tutti {

/// A process on this host, as its peers hold it: a lifeline that tells when it has ended, and its
/// arena. All communicators and ranks of a process share one of these per peer.
///
/// The lifeline is a pipe whose writing end the process alone holds. Unlike a process id it means
/// the same in every PID namespace, and can tell an exit from a kill.
class Process {
 public:
  enum class Fate { running, exited, died };

  static std::shared_ptr<Process> self();
  static std::shared_ptr<Process> adopt(Descriptor lifeline, Descriptor arena);

  Process(Descriptor lifeline, Descriptor arena, bool is_self);

  /// Hangs up when the process has ended.
  int lifeline() const { return lifeline_.get(); }
  int arena() const { return arena_.get(); }
  Fate fate() const;
  bool is_self() const { return is_self_; }

  /// At least the first `bytes` of its arena. The addresses stay valid as long as this object.
  std::span<std::byte> map_arena(size_t bytes);

 private:
  Descriptor lifeline_;
  Descriptor arena_;
  bool is_self_;
  std::mutex mutex_;
  std::deque<Mapping> views_;  // ever longer ones: another thread may still use the shorter
};

}  // namespace tutti
