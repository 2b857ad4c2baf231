#include "comm/collective_runner.hpp"

#include <cstring>
#include <thread>

#include "comm/agreement.hpp"
#include "engine/lane_pool.hpp"

namespace tutti {
namespace {

using program::Table;

// Where a rank's buffers lie in its arena. It travels as the packet of an offer of zero-copy.
struct Locations {
  uint64_t input;
  uint64_t input_bytes;
  uint64_t output;
  uint64_t output_bytes;
};
static_assert(kHeaderFieldBytes + sizeof(Locations) <= kCacheLine);

// How long a failed call waits for its peers to let go of its buffers.
constexpr std::chrono::milliseconds kLetGoWithin{50};

}  // namespace

CollectiveRunner::CollectiveRunner(Fabric& fabric, History& history,
                                   const std::atomic<double>& timeout)
    : fabric_(fabric),
      host_(fabric.host()),
      history_(history),
      finished_(host_.window(host_.rank()).journal.finished),
      engine_(fabric, timeout),
      selection_(fabric.roster().hosts, host_.crowded(), host_.layout().half_bytes()),
      programs_(fabric.roster().hosts, fabric.rank()) {
  if (fabric.network() != nullptr)
    network_ = std::make_unique<NetworkRunner>(fabric, engine_, selection_, programs_, history);
  // The first to touch a page decides its NUMA node.
  for (Header& header : host_.window(host_.rank()).headers) header.signature = 0;
}

void CollectiveRunner::tune(const Tuning& tuning, LanePool* pool) {
  selection_.tune(tuning, pool != nullptr ? pool->threads() : 1);
  engine_.spread_over(pool);
}

// One that maps buffers is an offer of zero-copy, with the built-in program to fall back on.
void CollectiveRunner::start_user_program(const Call& call, Choice staged) {
  UserProgram& user = *call.program;
  staged_ = staged;
  offered_ = user.maps_buffers && call.can_be_mapped(arena_);
  Signature signature{call.kind, call.dtype, call.op, call.peer, staged, offered_, true};
  engine_.begin(signature.word(), call.count, offered_);
  engine_.state_digests({user.digest, call.digest});
  signature.user_program = offered_ || !user.maps_buffers;
  history_.record(engine_.sequence(), signature.word(), call.count);
  if (!signature.user_program) return load(call, staged);
  if (offered_) state_terms(call);
  const bool has_zero_copy = offered_ && selection_.zero_copy(call.kind).slot_bytes != 0;
  engine_.load(
      user.executable, call.launch,
      selection_.user_slot_bytes(has_zero_copy ? selection_.zero_copy(call.kind) : staged));
  if (user.executable.part.scratch_bytes != 0 || user.executable.part.flag_words != 0) {
    engine_.provide_private_memory();
  }
}

void CollectiveRunner::start_refusal(const Call& call, std::string_view reason) {
  offered_ = false;
  // All refusals look alike, so that ranks which were all refused agree. Only marks have digests.
  const uint64_t signature = Signature{.refused = true}.word();
  engine_.begin(signature, 0, false);
  if (call.digest != 0) engine_.state_digests({.arguments = call.digest});
  history_.record(engine_.sequence(), Signature{.kind = call.kind, .refused = true}.word(), 0);
  auto* text = reinterpret_cast<char*>(engine_.header(host_.rank()).packet.data());
  text[reason.copy(text, kKiB)] = '\0';
  if (network_) return network_->start_refusal(signature, call.digest, reason);
  load(Call(TUTTI_BARRIER), {Algorithm::packets, 0});
}

void CollectiveRunner::state_terms(const Call& call) {
  Terms& terms = engine_.terms(host_.rank());
  if (call.op == TUTTI_SCALED_SUM) terms.scale = call.scale;
  if (call.collective().uneven) state_pairs(terms, call, fabric_.size());
  if (offered_) {
    const auto& [input, output] = std::tie(call.launch.input, call.launch.output);
    const Locations mine{arena_.offset_of(input.data(), 0).value_or(0), input.size(),
                         arena_.offset_of(output.data(), 0).value_or(0), output.size()};
    std::memcpy(engine_.header(host_.rank()).packet.data(), &mine, sizeof mine);
  }
}

bool CollectiveRunner::advance_with_terms(Call& call, bool patient) {
  for (;;) {
    // A peer that has given up may be using its buffers for something else by now. This follows
    // the fence in run(), which pairs with the exchange in Host::fail(): either we see the
    // failure, or abandon() sees our header and waits for us.
    if (offered_ && host_.failed()) return false;
    const Engine::State state = engine_.run(patient);
    if (state == Engine::State::headers_arrived) {
      read_headers(call);
    } else {
      if (state != Engine::State::finished) return false;
      if (!offered_) return finish();
      // Our reads of the peers' buffers come before this look, as in a sequence lock.
      std::atomic_thread_fence(std::memory_order_acquire);
      if (host_.failed()) return false;
      engine_.unmap_buffers();
      return finish();
    }
  }
}

void CollectiveRunner::read_headers(Call& call) {
  const int me = host_.rank();
  const int size = fabric_.size();
  const bool alike = engine_.headers_alike();
  if (!alike) check_headers(engine_, host_.ranks());

  // They agree, so they can differ only in their offers.
  if (offered_ && !alike) {
    offered_ = false;
    history_.amend(engine_.sequence(), staged_);
    load(call, staged_);
  }
  if (offered_) map_peers_buffers();
  if (call.op == TUTTI_SCALED_SUM) {
    for (int rank = 0; rank < size; ++rank) engine_.set_scale(rank, engine_.terms(rank).scale);
  }
  if (call.collective().uneven) {
    const uint64_t longest = settle_pairs(engine_, call, me, host_.ranks());
    for (int rank = 0; rank < size; ++rank) {
      call.entry(Table::peer_send_offset, rank, size) = engine_.terms(rank).with[me].send_offset;
    }
    // Now all ranks know the size, and a small call can travel in the header after all.
    const Choice fitting = selection_.staged(call.kind, longest, forced_);
    if (!offered_ && fitting.algorithm != staged_.algorithm) {
      history_.amend(engine_.sequence(), fitting);
      load(call, fitting);
    }
    engine_.set_bytes(longest);
  }
  engine_.accept_headers();
}

void CollectiveRunner::map_peers_buffers() {
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    if (rank == host_.rank()) continue;
    Locations theirs{};
    std::memcpy(&theirs, engine_.header(rank).packet.data(), sizeof theirs);
    const auto map = [&](uint64_t offset, uint64_t bytes) {
      return bytes == 0 ? std::span<std::byte>()
                        : std::span(fabric_.channel(rank).direct_arena(offset, bytes), bytes);
    };
    engine_.map_buffers(rank, map(theirs.input, theirs.input_bytes),
                        map(theirs.output, theirs.output_bytes));
  }
}

void CollectiveRunner::abandon(const Call& call) {
  finish();
  if (!std::exchange(offered_, false)) return;
  const auto anyone_inside = [&] {
    std::vector<Presence> presence;
    if (!if_memory_allows([&] { presence = fabric_.roll_call(); })) return true;
    for (int rank = 0; rank < fabric_.size(); ++rank) {
      if (presence[rank] == Presence::present && engine_.has_posted(rank) &&
          host_.window(rank).journal.finished.load() < engine_.sequence()) {
        return true;
      }
    }
    return false;
  };
  for (const Time deadline = now() + kLetGoWithin; anyone_inside();) {
    if (now() >= deadline) {
      // A stopped peer may yet write one chunk when it resumes.
      arena_.quarantine(call.launch.output);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace tutti
