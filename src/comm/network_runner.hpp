#pragma once

#include "comm/builtin_programs.hpp"
#include "comm/history.hpp"
#include "comm/plain_call.hpp"

namespace tutti {

struct Posting;

/// CollectiveRunner's work where the communicator has several hosts.
///
/// A placed program, as the built-in ones are, runs as it is. A user's program that is not placed
/// runs between two barriers: the first is its agreement, and the second keeps every rank's window
/// there for as long as another may reach for it.
class NetworkRunner {
 public:
  NetworkRunner(Fabric& fabric, Engine& engine, const Selection& selection,
                BuiltinPrograms& programs, History& history)
      : fabric_(fabric),
        engine_(engine),
        selection_(selection),
        programs_(programs),
        history_(history) {}

  void start(const Call& call, Algorithm forced);
  /// For the header that the engine has just begun.
  void start_refusal(uint64_t signature, uint64_t digest, std::string_view reason);
  /// Says whether the call has finished.
  bool advance(const Call& call, bool patient);

 private:
  enum class Phase { only, opening, body, closing };

  void announce(const Posting& call, std::string_view refusal);
  void load_barrier(unsigned counter) { engine_.load(programs_.network_barrier(counter), {}, 0); }
  void load_user_program(const Call& call);
  bool next_phase(const Call& call);

  Fabric& fabric_;
  Engine& engine_;
  const Selection& selection_;
  BuiltinPrograms& programs_;
  History& history_;
  Phase phase_ = Phase::only;
  Choice choice_{};
  std::optional<PlainCall> plain_;
};

}  // namespace tutti
