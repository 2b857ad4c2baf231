#pragma once

#include <memory>

#include "base/arena_view.hpp"
#include "base/descriptor.hpp"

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

  ArenaHead& arena_head();
  /// The whole buffer at this offset of its arena, until that is freed or this object ends. Only
  /// the first look at an extent takes a lock.
  std::byte* map_arena(size_t offset);
  /// Likewise by its own address. Null if that is the ordinary memory of another process.
  std::byte* map_address(uint64_t address, size_t bytes);

 private:
  Descriptor lifeline_;
  Descriptor arena_;
  bool is_self_;
  ArenaView view_{arena_};
};

}  // namespace tutti
