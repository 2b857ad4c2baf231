#pragma once

#include <atomic>
#include <string_view>

#include "base/arena.hpp"
#include "comm/calls/builtin_programs.hpp"
#include "comm/calls/plain_call.hpp"
#include "comm/calls/planner.hpp"
#include "comm/recorder/history.hpp"

namespace tutti {

/// Carries out one collective's plan at a time on the CPU: it posts the header, runs the program,
/// and acts on what the peers' headers say. Only the driver uses it.
class CollectiveRunner {
 public:
  CollectiveRunner(Fabric& fabric, const Settings& settings, History& history);

  /// Between calls. `pool` may be null.
  void tune(const Tuning& tuning, CopyPool* pool);

  /// Records the program if this is its first use; after that it allocates nothing.
  [[gnu::always_inline]] void start(const Call& call, Algorithm forced) {
    if (!planner_.is_plain(call, forced)) return start_planned(call, forced);
    if (UserProgram* user = Planner::program_for(call, forced, false)) [[unlikely]] {
      const Choice staged = selection().untuned(call.kind, call.launch.bytes, forced);
      begin_plain(call, staged, user);
      return load(*user, call.launch, selection().user_slot_bytes(staged));
    }
    const Choice staged = selection().staged(call.kind, call.launch.bytes, forced);
    begin_plain(call, staged, nullptr);
    engine_.load(programs_.get(call.kind, staged.algorithm), call.launch, staged.slot_bytes);
  }

  /// Starts a call that does nothing but tell the peers why this rank's was refused.
  void start_refusal(const Call& call, std::string_view reason);

  /// Runs the started call as far as it goes, and says whether it has finished.
  [[gnu::always_inline]] bool advance(Call& call, bool may_spin) {
    if (mode_ == Mode::plain) {
      if (may_spin && engine_.run_fast_path()) return finish();
      const Engine::State state = engine_.run(may_spin);
      if (state != Engine::State::headers_arrived)
        return state == Engine::State::finished && finish();
    }
    return advance_planned(call, may_spin);
  }

  /// Gives the started call up, after the communicator has failed.
  void abandon(const Call& call);

  /// How many collectives have ended well here. Any thread may ask.
  uint64_t succeeded() const {
    const uint64_t finished = finished_.load();
    return std::min(finished, first_abandoned_.load() - 1);
  }
  const Engine& engine() const { return engine_; }
  const Selection& selection() const { return planner_.selection(); }

 private:
  // A user's program that is not placed on the hosts runs between two barriers. The first is its
  // agreement, and the second keeps every rank's window there while another may reach for it.
  enum class Mode : uint8_t {
    plain,    ///< the engine does it all, unless the headers differ
    planned,  ///< the runner has work to do when the headers are in, or when the program ends
    opening_barrier,
    between_barriers,
    closing_barrier,
  };

  [[gnu::always_inline]] void begin_plain(const Call& call, Choice staged,
                                          const UserProgram* user) {
    const uint64_t signature =
        Signature{call.kind, call.dtype, call.op, call.peer, staged, false, user != nullptr}.word();
    mode_ = Mode::plain;
    engine_.begin(signature, call.count, false);
    if (user != nullptr || call.digest != 0) {
      engine_.state_digests({user != nullptr ? user->digest : 0, call.digest});
    }
    history_.record(engine_.sequence(), signature, call.count);
  }

  [[gnu::always_inline]] void load(UserProgram& user, const Engine::Launch& launch,
                                   size_t slot_bytes) {
    Executable& executable = user.executable;
    engine_.load(executable, launch, slot_bytes);
    if (executable.part.scratch_bytes != 0 || executable.part.flag_words != 0) {
      engine_.provide_private_memory();
    }
  }

  bool finish() {
    // Release, paired with the loads in abandon(): we are done with the peers' buffers.
    finished_.store(engine_.sequence(), std::memory_order_release);
    return true;
  }

  Sharing sharing_of(const Call& call, Algorithm forced);
  void start_planned(const Call& call, Algorithm forced);
  void announce(const Signature& signature, uint64_t count, const CallDigests& digests,
                std::string_view refusal);
  const Engine::Launch& launch_of(const Call& call) const {
    return converted_ ? converted_->launch() : call.launch;
  }
  void load(const Call& call, Choice choice);
  void load_user_program(const Call& call);
  void load_network_barrier(unsigned counter);
  bool load_next_phase(const Call& call);
  Locations& locations_of(int rank, const Call& call) const;
  void write_extended_header(const Call& call);
  bool advance_planned(Call& call, bool may_spin);
  bool read_headers(Call& call);
  void settle_uneven(Call& call, bool all_offer);
  void fall_back_on_staging(const Call& call);
  void reach_peers_buffers(const Call& call);
  bool any_read_was_refused() const;

  Fabric& fabric_;
  Host& host_;
  History& history_;
  Arena& arena_ = Arena::mine();
  std::atomic<uint64_t>& finished_;
  std::atomic<uint64_t> first_abandoned_{UINT64_MAX};
  Engine engine_;
  Planner planner_;
  SingleCopyPolicy single_copy_;
  const bool spans_hosts_ = fabric_.network() != nullptr;

  // These are of the call under way.
  Mode mode_ = Mode::plain;
  bool offered_ = false;         // peers may reach this rank's buffers
  bool only_reads_ = false;      // so it can start again by staging if a rank cannot read
  bool reads_ordinary_ = false;  // some rank's input is read through the system
  Plan plan_;
  Algorithm loaded_{};  // automatic for a user's program
  Algorithm forced_{};
  uint64_t longest_block_ = 0;          // if it is uneven
  std::optional<PlainCall> converted_;  // across hosts

  BuiltinPrograms programs_;
};

}  // namespace tutti
