#pragma once

#include <atomic>
#include <forward_list>
#include <map>
#include <mutex>

#include "base/hosts.hpp"
#include "engine/executable.hpp"

namespace tutti {

struct UserProgram {
  std::shared_ptr<const program::Program> program;
  Executable executable;  ///< this rank's part; the driver's to run
  uint64_t digest;
  bool maps_buffers;
};

/// The users' programs that one rank of a communicator has met. They stay until it ends, so that
/// a call needs no more than a pointer. Any thread may use this.
class ProgramCache {
 public:
  ProgramCache(int rank, const Hosts& hosts) : rank_(rank), hosts_(hosts) {}

  const Hosts& hosts() const { return hosts_; }
  /// Whether it was recorded for so many ranks, and if it is placed, for these hosts.
  bool suits(const program::Spec& spec) const {
    return spec.hosts.empty() ? spec.ranks == std::ssize(hosts_.by_rank())
                              : spec.hosts == hosts_.by_rank();
  }

  /// Throws if this rank cannot run the program.
  UserProgram& adopt(const std::shared_ptr<const program::Program>& program) {
    UserProgram* last = last_.load(std::memory_order_acquire);
    return last != nullptr && last->program == program ? *last : find_or_add(program);
  }

  void register_for(const std::shared_ptr<const program::Program>& program, size_t least_bytes,
                    size_t most_bytes);

  /// The program that serves such a call, if any. Takes no lock.
  UserProgram* registered(tutti_call_kind kind, size_t bytes) const {
    for (const Rule* rule = latest_[kind].load(std::memory_order_acquire); rule != nullptr;
         rule = rule->earlier) {
      if (bytes >= rule->least_bytes && bytes <= rule->most_bytes) return rule->program;
    }
    return nullptr;
  }

 private:
  struct Rule {
    size_t least_bytes;
    size_t most_bytes;
    UserProgram* program;
    const Rule* earlier;
  };

  UserProgram& find_or_add(const std::shared_ptr<const program::Program>& program);

  int rank_;
  const Hosts& hosts_;
  // Their releases and acquires hand over what they point to, which then never changes.
  std::array<std::atomic<const Rule*>, kKindNames.size()> latest_{};
  std::atomic<UserProgram*> last_{nullptr};
  std::mutex mutex_;
  std::map<const program::Program*, UserProgram> programs_;
  std::forward_list<Rule> rules_;
};

}  // namespace tutti
