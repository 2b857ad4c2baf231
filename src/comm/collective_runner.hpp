#pragma once

#include <atomic>
#include <string_view>

#include "base/arena.hpp"
#include "comm/builtin_programs.hpp"
#include "comm/call.hpp"
#include "comm/network_runner.hpp"

namespace tutti {

/// Takes one collective at a time through the engine: chooses its program, posts its header, and
/// acts on what the peers' headers say. Only the driver uses it.
class CollectiveRunner {
 public:
  CollectiveRunner(Fabric& fabric, History& history, const std::atomic<double>& timeout);

  /// Between calls. `pool` may be null.
  void tune(const Tuning& tuning, LanePool* pool);

  /// Records the program if this is its first use; after that it allocates nothing.
  [[gnu::always_inline]] void start(const Call& call, Algorithm forced) {
    if (network_) [[unlikely]] {
      return network_->start(call, forced);
    }
    // Ranks differ in their longest block, so an uneven call starts as a large one.
    const bool uneven = call.launch.tables != nullptr;
    const size_t bytes = uneven ? SIZE_MAX : call.launch.bytes;
    if (call.program != nullptr && (call.names_program || forced == Algorithm::automatic)) {
      return start_user_program(call, selection_.untuned(call.kind, bytes, forced));
    }
    const Choice staged = selection_.staged(call.kind, bytes, forced);
    const bool offered =
        selection_.offers_zero_copy(call.kind, bytes, forced) && call.can_be_mapped(arena_);
    const uint64_t signature =
        Signature{call.kind, call.dtype, call.op, call.peer, staged, offered}.word();
    const bool has_terms = offered || uneven || call.op == TUTTI_SCALED_SUM;
    staged_ = staged;
    offered_ = offered;
    engine_.begin(signature, call.count, has_terms);
    if (call.digest != 0) [[unlikely]] {
      engine_.state_digests({.arguments = call.digest});
    }
    history_.record(engine_.sequence(), signature,
                    uneven ? call.launch.bytes / kDtypes[call.dtype].size : call.count);
    if (has_terms) {
      forced_ = forced;
      state_terms(call);
    }
    load(call, offered ? selection_.zero_copy(call.kind, bytes, forced) : staged);
  }

  /// Starts a call that does nothing but tell the peers why this rank's was refused.
  void start_refusal(const Call& call, std::string_view reason);

  /// Runs the started call as far as it goes, and says whether it has finished.
  [[gnu::always_inline]] bool advance(Call& call, bool patient) {
    if (network_) [[unlikely]] {
      return network_->advance(call, patient) && finish();
    }
    if (!offered_) {
      if (patient && engine_.run_fused()) return finish();
      const Engine::State state = engine_.run(patient);
      if (state != Engine::State::headers_arrived)
        return state == Engine::State::finished && finish();
    }
    return advance_with_terms(call, patient);
  }

  /// Gives the started call up, after the communicator has failed.
  void abandon(const Call& call);

  const Engine& engine() const { return engine_; }
  const Selection& selection() const { return selection_; }

 private:
  [[gnu::always_inline]] void load(const Call& call, Choice choice) {
    engine_.load(programs_.get(call.kind, choice.algorithm), call.launch, choice.slot_bytes);
  }

  bool finish() {
    // Release, paired with the loads in abandon(): we are done with the peers' buffers.
    finished_.store(engine_.sequence(), std::memory_order_release);
    return true;
  }

  void start_user_program(const Call& call, Choice staged);
  void state_terms(const Call& call);
  bool advance_with_terms(Call& call, bool patient);
  void read_headers(Call& call);
  void map_peers_buffers();

  Fabric& fabric_;
  Host& host_;
  History& history_;
  Arena& arena_ = Arena::mine();
  std::atomic<uint64_t>& finished_;
  Engine engine_;
  Selection selection_;
  std::unique_ptr<NetworkRunner> network_;  // null on one host
  Choice staged_{};
  Algorithm forced_{};    // of a call that has terms
  bool offered_ = false;  // peers may reach this rank's buffers
  BuiltinPrograms programs_;
};

}  // namespace tutti
