#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "program/instruction.hpp"
#include "transport/fabric.hpp"

namespace tutti {

/// The puts and gets that a program has under way. It goes on meanwhile, as far as it cannot tell.
class RemoteAccesses {
 public:
  using Buffer = std::shared_ptr<std::byte[]>;

  struct Access {
    const program::Instruction* instruction;
    int peer;
    RemoteAddress at;
    std::span<std::byte> local;
    bool fills_local;
    Buffer copy = nullptr;  ///< holds `local`, unless that is the program's own memory
    uint64_t count = 0;     ///< it is over when so many of its channel's operations are
    uint64_t progress = 0;  ///< the channel's, at the last look
    uint64_t number = 0;    ///< in the order of listing, from 1
  };

  /// It is told of an access that cannot be done, and throws.
  using OnFailure = std::function<void(const Access&, Channel::Status)>;

  RemoteAccesses(Fabric& fabric, OnFailure on_failure)
      : fabric_(fabric), on_failure_(std::move(on_failure)) {}

  void put(Access access);
  void get(Access access);
  /// Waits for the operation that was last issued on the peer's channel too.
  void add(Access access);

  /// Drops those that are over. Says whether any has got further.
  bool advance();

  bool empty() const { return accesses_.empty(); }
  int first_peer() const { return accesses_.front().peer; }
  bool is_full() const;
  /// Whether any of them uses the program's own memory.
  bool borrow_memory() const { return borrowers_ != 0; }
  /// Whether the program must wait before it reads these bytes, or writes them.
  bool conflict_with(std::span<const std::byte> bytes, bool writes) const;
  /// Whether a signal to the peer would arrive after all of them have taken effect.
  bool precede_signal_to(int peer) const;

  /// Bits of the program's own flags are set at once, but a wait for them must come after the
  /// accesses that `set_bits` follows: those of its transfer if it reports one, and otherwise all.
  void note_flag(size_t word, const program::Instruction& set_bits);
  bool hold_back_flag(size_t word) const;

 private:
  Fabric& fabric_;
  OnFailure on_failure_;
  std::deque<Access> accesses_;
  uint64_t listed_ = 0;
  std::vector<uint64_t> flags_follow_;  // by word: the number of the last access that it follows
  size_t borrowers_ = 0;
  size_t copied_bytes_ = 0;
};

}  // namespace tutti
