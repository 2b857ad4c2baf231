#include "comm/collective_runner.hpp"

#include <cstring>
#include <thread>

#include "comm/agreement.hpp"
#include "engine/lane_pool.hpp"

namespace tutti {
namespace {

using program::Table;

static_assert(kHeaderFieldBytes + sizeof(Locations) <= kCacheLine);

// How long a failed call waits for its peers to let go of its buffers.
constexpr std::chrono::milliseconds kLetGoWithin{50};

}  // namespace

CollectiveRunner::CollectiveRunner(Fabric& fabric, const Settings& settings, History& history)
    : fabric_(fabric),
      host_(fabric.host()),
      history_(history),
      finished_(host_.window(host_.rank()).journal.finished),
      engine_(fabric, settings.staging),
      selection_(fabric.roster().hosts, host_.crowded(), host_.layout().half_bytes()),
      single_copy_(host_, settings.single_copy),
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

// Returns the zero-copy program to run if all ranks offer theirs.
std::optional<Choice> CollectiveRunner::offer_for(const Call& call, size_t bytes,
                                                  Algorithm forced) {
  if (selection_.offers_zero_copy(call.kind, bytes, forced) && call.can_be_mapped(arena_)) {
    return selection_.zero_copy(call.kind, bytes, forced);
  }
  if (call.launch.bytes >= kLeastSingleCopyBytes && forced == Algorithm::automatic &&
      !selection_.is_tuned(call.kind) && single_copy_.offers(call, engine_.sequence() + 1)) {
    return Choice{Algorithm::zero_copy, kMostZeroCopySlotBytes};  // each chunk is a system call
  }
  return std::nullopt;
}

void CollectiveRunner::start_with_offer(const Call& call, Choice staged, size_t bytes,
                                        Algorithm forced) {
  const std::optional<Choice> offer = offer_for(call, bytes, forced);
  has_terms_ = offer || single_copy_.is_timing() || call.op == TUTTI_SCALED_SUM;
  begin(call, staged, offer.has_value(), call.count);
  state_terms(call);
  load(call, offer.value_or(staged));
}

// Ranks differ in their longest block, so their headers all name the algorithm for a large call.
// A rank whose own blocks are small puts them in its packet at once, in the hope that all are.
void CollectiveRunner::start_uneven(const Call& call, Algorithm forced) {
  const Choice hoped = selection_.staged(call.kind, call.launch.bytes, forced);
  const std::optional<Choice> offer = offer_for(call, SIZE_MAX, forced);
  has_terms_ = true;
  forced_ = forced;
  begin(call, selection_.staged(call.kind, SIZE_MAX, forced), offer.has_value(),
        call.launch.bytes / kDtypes[call.dtype].size);
  state_terms(call);
  state_pairs(engine_.terms(host_.rank()), call, host_.rank(), fabric_.size());
  load(call, hoped.algorithm == Algorithm::packets ? hoped : offer.value_or(hoped));
}

// One that maps buffers is an offer of zero-copy, with the built-in program to fall back on.
void CollectiveRunner::start_user_program(const Call& call, Choice staged) {
  UserProgram& user = *call.program;
  staged_ = staged;
  loaded_ = {};
  has_terms_ = offered_ = user.maps_buffers && call.can_be_mapped(arena_);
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
  has_terms_ = offered_ = false;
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

Locations& CollectiveRunner::locations_of(int rank, const Call& call) const {
  if (call.collective().uneven) return engine_.terms(rank).locations;
  return *reinterpret_cast<Locations*>(engine_.header(rank).packet.data());
}

void CollectiveRunner::state_terms(const Call& call) {
  if (call.op == TUTTI_SCALED_SUM) engine_.terms(host_.rank()).scale = call.scale;
  if (!offered_) return;
  const auto& [input, output] = std::tie(call.launch.input, call.launch.output);
  Locations mine{0, input.size(), 0, 0};
  if (arena_.is_shared(input.data(), input.size())) {
    mine.input = arena_.offset_of(input.data(), 0).value_or(0);
  } else if (!input.empty()) {
    mine.input = reinterpret_cast<uintptr_t>(input.data()) | Locations::kOrdinary;
  }
  if (arena_.is_shared(output.data(), output.size())) {
    mine.output = arena_.offset_of(output.data(), 0).value_or(0);
    mine.output_bytes = output.size();
  }
  Locations& shown = locations_of(host_.rank(), call);
  if (!call.collective().uneven || shown != mine) shown = mine;
}

bool CollectiveRunner::advance_with_terms(Call& call, bool patient) {
  for (;;) {
    // A peer that has given up may be using its buffers for something else by now. This follows
    // the fence in run(), which pairs with the exchange in Host::fail(): either we see the
    // failure, or abandon() sees our header and waits for us.
    if (offered_ && host_.failed()) return false;
    const bool times_posting = single_copy_.times_posting();
    const Engine::State state = engine_.run(patient && !times_posting);
    if (times_posting) single_copy_.pause();
    if (state == Engine::State::headers_arrived) {
      single_copy_.resume();
      read_headers(call);
      continue;
    }
    if (state != Engine::State::finished) {
      if (times_posting) continue;
      return false;
    }
    if (offered_) {
      // Our reads of the peers' buffers come before this look, as in a sequence lock.
      std::atomic_thread_fence(std::memory_order_acquire);
      if (host_.failed()) return false;
      engine_.unmap_buffers();
      if (only_reads_ && any_read_was_refused()) {
        fall_back_on_staging(call);
        continue;
      }
      if (reads_ordinary_) host_.window(host_.rank()).journal.count_single_copy();
    }
    single_copy_.end(offered_ ? kInOneCopy : kByStaging);
    return finish();
  }
}

void CollectiveRunner::read_headers(Call& call) {
  const bool alike = engine_.headers_alike();
  if (!alike) check_headers(engine_, host_.ranks());

  // They agree, so they can differ only in their offers.
  if (call.collective().uneven) {
    settle_uneven(call, offered_ && alike);
  } else if (offered_ && !alike) {
    fall_back_on_staging(call);
  }
  if (offered_) reach_peers_buffers(call);
  if (call.op == TUTTI_SCALED_SUM) {
    for (const int rank : host_.ranks()) engine_.set_scale(rank, engine_.terms(rank).scale);
  }
  engine_.accept_headers();
}

// Now all ranks know the longest block, and so they come to the same algorithm.
void CollectiveRunner::settle_uneven(Call& call, bool all_offer) {
  const int me = host_.rank();
  longest_block_ = settle_pairs(engine_, call, me, host_.ranks());
  check_all_pairs(engine_, call, host_.ranks());
  staged_ = selection_.staged(call.kind, longest_block_, forced_);
  if (!all_offer || !selection_.offers_zero_copy(call.kind, longest_block_, forced_)) {
    return fall_back_on_staging(call);
  }
  for (const int rank : host_.ranks()) {
    call.entry(Table::peer_send_offset, rank, fabric_.size()) =
        engine_.terms(rank).with[me].send_offset;
  }
  if (loaded_ != Algorithm::zero_copy) load(call, selection_.zero_copy(call.kind));
  engine_.set_bytes(longest_block_);
}

void CollectiveRunner::fall_back_on_staging(const Call& call) {
  offered_ = false;
  history_.amend(engine_.sequence(), staged_);
  // A rank that has filled its packet already goes on from there.
  const bool goes_on = loaded_ == Algorithm::packets && staged_.algorithm == Algorithm::packets;
  if (!goes_on) load(call, staged_);
  if (call.collective().uneven) engine_.set_bytes(longest_block_);
}

void CollectiveRunner::reach_peers_buffers(const Call& call) {
  only_reads_ = loaded_ == Algorithm::zero_copy &&
                std::ranges::count(kPatternsThatOnlyRead, call.collective().pattern) != 0;
  reads_ordinary_ = false;
  for (const int rank : host_.ranks()) {
    const Locations theirs = locations_of(rank, call);
    const bool is_ordinary = (theirs.input & Locations::kOrdinary) != 0;
    reads_ordinary_ |= is_ordinary;
    if (rank == host_.rank()) continue;
    if (is_ordinary) {
      engine_.read_input_at(rank, theirs.input & ~Locations::kOrdinary, theirs.input_bytes);
      continue;
    }
    const auto map = [&](uint64_t offset, uint64_t bytes) {
      return bytes == 0 ? std::span<std::byte>()
                        : std::span(host_.process(rank).map_arena(offset), bytes);
    };
    try {
      engine_.map_buffers(rank, map(theirs.input, theirs.input_bytes),
                          map(theirs.output, only_reads_ ? 0 : theirs.output_bytes));
    } catch (const Error& error) {
      if (!only_reads_ || error.status() != TUTTI_ERROR_RESOURCES) throw;
      engine_.read_input_at(rank, 0, theirs.input_bytes);
    }
  }
}

// Each rank says so before its last signal, which all have seen. No input has changed, so all
// can start again.
bool CollectiveRunner::any_read_was_refused() const {
  return std::ranges::any_of(host_.ranks(), [&](int rank) {
    return engine_.terms(rank).refused_read.load(std::memory_order_relaxed) == engine_.sequence();
  });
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
