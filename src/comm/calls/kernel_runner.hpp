#pragma once

#include <functional>
#include <list>

#include "comm/calls/request.hpp"

namespace tutti {

/// Advances all of a rank's launched kernels together, each on an engine of its own. Only the
/// driver uses it.
class KernelRunner {
 public:
  using Finish = std::function<void(Operation&)>;

  KernelRunner(std::function<std::unique_ptr<Engine>()> make_engine, Finish finish)
      : make_engine_(std::move(make_engine)), finish_(std::move(finish)) {}

  void post(Operation& launch);
  /// Says whether anything happened.
  bool advance();

  bool idle() const { return running_.empty(); }
  std::vector<Operation*> pending() const;
  /// Drops them all, unfinished, and shows each to `note`.
  void clear(const auto& note) {
    for (const Slot& slot : running_) note(slot.launch);
    running_.clear();
  }

 private:
  struct Slot {
    Operation* launch = nullptr;
    std::unique_ptr<Engine> engine;
    const Executable* loaded = nullptr;
    std::vector<uint64_t> registers;  // its own, since one kernel may run twice at once
  };

  void start(Slot& slot);

  std::function<std::unique_ptr<Engine>()> make_engine_;
  Finish finish_;
  std::list<Slot> running_;
  std::list<Slot> idle_;
};

}  // namespace tutti
