#pragma once

#include <atomic>
#include <string_view>

#include "base/arena.hpp"
#include "comm/builtin_programs.hpp"
#include "comm/call.hpp"
#include "comm/network_runner.hpp"
#include "comm/single_copy.hpp"

namespace tutti {

/// Takes one collective at a time through the engine: chooses its program, posts its header, and
/// acts on what the peers' headers say. Only the driver uses it.
class CollectiveRunner {
 public:
  CollectiveRunner(Fabric& fabric, const Settings& settings, History& history);

  /// Between calls. `pool` may be null.
  void tune(const Tuning& tuning, LanePool* pool);

  /// Records the program if this is its first use; after that it allocates nothing.
  [[gnu::always_inline]] void start(const Call& call, Algorithm forced) {
    if (network_) [[unlikely]] {
      return network_->start(call, forced);
    }
    if (call.launch.tables != nullptr) return start_uneven(call, forced);
    const size_t bytes = call.launch.bytes;
    if (call.program != nullptr && (call.names_program || forced == Algorithm::automatic)) {
      return start_user_program(call, selection_.untuned(call.kind, bytes, forced));
    }
    const Choice staged = selection_.staged(call.kind, bytes, forced);
    if (selection_.offers_zero_copy(call.kind, bytes, forced) || bytes >= kLeastSingleCopyBytes ||
        call.op == TUTTI_SCALED_SUM) {
      return start_with_offer(call, staged, bytes, forced);
    }
    has_terms_ = false;
    begin(call, staged, false, call.count);
    load(call, staged);
  }

  /// Starts a call that does nothing but tell the peers why this rank's was refused.
  void start_refusal(const Call& call, std::string_view reason);

  /// Runs the started call as far as it goes, and says whether it has finished.
  [[gnu::always_inline]] bool advance(Call& call, bool patient) {
    if (network_) [[unlikely]] {
      return network_->advance(call, patient) && finish();
    }
    if (!has_terms_) {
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
  [[gnu::always_inline]] void begin(const Call& call, Choice staged, bool offered,
                                    uint64_t recorded_count) {
    const uint64_t signature =
        Signature{call.kind, call.dtype, call.op, call.peer, staged, offered}.word();
    staged_ = staged;
    offered_ = offered;
    engine_.begin(signature, call.count, has_terms_);
    if (call.digest != 0) [[unlikely]] {
      engine_.state_digests({.arguments = call.digest});
    }
    history_.record(engine_.sequence(), signature, recorded_count);
  }

  [[gnu::always_inline]] void load(const Call& call, Choice choice) {
    loaded_ = choice.algorithm;
    engine_.load(programs_.get(call.kind, choice.algorithm), call.launch, choice.slot_bytes);
  }

  bool finish() {
    // Release, paired with the loads in abandon(): we are done with the peers' buffers.
    finished_.store(engine_.sequence(), std::memory_order_release);
    return true;
  }

  std::optional<Choice> offer_for(const Call& call, size_t bytes, Algorithm forced);
  void start_with_offer(const Call& call, Choice staged, size_t bytes, Algorithm forced);
  void start_uneven(const Call& call, Algorithm forced);
  void start_user_program(const Call& call, Choice staged);
  Locations& locations_of(int rank, const Call& call) const;
  void state_terms(const Call& call);
  bool advance_with_terms(Call& call, bool patient);
  void read_headers(Call& call);
  void settle_uneven(Call& call, bool all_offer);
  void fall_back_on_staging(const Call& call);
  void reach_peers_buffers(const Call& call);
  bool any_read_was_refused() const;

  Fabric& fabric_;
  Host& host_;
  History& history_;
  Arena& arena_ = Arena::mine();
  std::atomic<uint64_t>& finished_;
  Engine engine_;
  Selection selection_;
  std::unique_ptr<NetworkRunner> network_;  // null on one host
  SingleCopyPolicy single_copy_;

  // Of the call under way.
  Choice staged_{};              // what it falls back on
  Algorithm loaded_{};           // automatic for a user's program
  bool has_terms_ = false;       // the runner must see the headers before the program goes on
  bool offered_ = false;         // peers may reach this rank's buffers
  bool only_reads_ = false;      // so it can start again by staging if a rank cannot read
  bool reads_ordinary_ = false;  // some rank's input is read through the system
  Algorithm forced_{};           // if it is uneven
  uint64_t longest_block_ = 0;   // likewise

  BuiltinPrograms programs_;
};

}  // namespace tutti
