// One-sided access to a peer's ordinary memory. Containers often forbid process_vm_readv, so the
// owner does the copying: its engine while that waits, and otherwise a thread that sleeps until it
// is woken. Waking costs ten times as much as a short copy, so an engine gets the first chance.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/arena_head.hpp"
#include "transport/channel.hpp"

namespace tutti {

/// Starts this process's thread, unless it runs already.
void start_owner_copies();
/// Does the copies that peers have asked for, in the thread's place. It is for a loop that polls.
void serve_owner_copies();

/// The asker's side. It has one request under way at a time, which may hold several copies.
class OwnerCopy {
 public:
  struct Answer {
    size_t bytes;  ///< of those that were added, so many have been copied
    bool refused;  ///< the piece that follows them was
  };

  /// `grant` is the key of the owner's MemoryGrant, and `rank` is the asker's.
  OwnerCopy(uint64_t grant, int rank) : grant_(grant), rank_(rank) {}

  /// Starts a request. False if the owner has too many; try again.
  bool begin(ArenaHead& owner);
  /// Adds as much of an operation as fits, with `data` as MemoryGrant::serve() takes it. False
  /// unless all did.
  bool add(Verb verb, RemoteAddress at, std::span<std::byte> data);
  /// It spins for some microseconds, to spare the owner's thread a wake-up.
  void ask();
  bool is_under_way() const { return request_ != nullptr; }
  /// Ends the request if it has been answered. Call it until then, or cancel.
  std::optional<Answer> collect();
  void cancel();

 private:
  struct Piece {
    std::span<std::byte> data;
    Verb verb;
  };

  bool engine_answers();

  uint64_t grant_;
  int rank_;
  ArenaHead* owner_ = nullptr;
  CopyRequest* request_ = nullptr;
  std::vector<Piece> pieces_;
  size_t bytes_ = 0;
  unsigned without_engine_ = 0;  // so many requests will go straight to the thread
  unsigned back_off_ = 0;        // as many, after the engine's next miss
};

}  // namespace tutti
