#include "comm/calls/collective_runner.hpp"

#include <cstring>
#include <thread>

#include "comm/calls/agreement.hpp"
#include "engine/copy_pool.hpp"
#include "transport/net/transfers.hpp"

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
      finished_(host_.window(host_.rank()).recorder_state.finished),
      engine_(fabric, settings.staging),
      planner_(fabric.topology(), host_.oversubscribed(), host_.layout().half_bytes()),
      single_copy_(host_, settings.single_copy),
      programs_(fabric.topology(), fabric.rank()) {
  // The first to touch a page decides its NUMA node.
  for (Header& header : host_.window(host_.rank()).headers) header.signature = 0;
}

void CollectiveRunner::tune(const Tuning& tuning, CopyPool* pool) {
  planner_.selection().tune(tuning, pool != nullptr ? pool->threads() : 1);
  engine_.spread_over(pool);
}

// Starting

Sharing CollectiveRunner::sharing_of(const Call& call, Algorithm forced) {
  if (spans_hosts_ && host_.ranks().size() == 1) return Sharing::none;
  if (planner_.would_use(Sharing::mapped, call, forced) && call.can_be_mapped(arena_)) {
    return Sharing::mapped;
  }
  return planner_.would_use(Sharing::readable, call, forced) &&
                 single_copy_.offers(call, engine_.sequence() + 1)
             ? Sharing::readable
             : Sharing::none;
}

void CollectiveRunner::start_planned(const Call& call, Algorithm forced) {
  plan_ = planner_.plan(call, forced, sharing_of(call, forced));
  forced_ = forced;
  offered_ = plan_.signature.offers_zero_copy;
  // Across hosts the other uneven calls are compared by a digest of their counts.
  const Collective& collective = call.collective();
  const bool compares_pairs =
      collective.uneven && (!spans_hosts_ || collective.pattern == Pattern::all_to_all);
  const bool inspects = offered_ || compares_pairs || single_copy_.is_timing() ||
                        (call.op == TUTTI_SCALED_SUM && !spans_hosts_);
  mode_ = inspects || spans_hosts_ ? Mode::planned : Mode::plain;
  if (spans_hosts_) converted_.emplace(call, fabric_.size());

  engine_.begin(plan_.signature.word(), call.count, inspects);
  if (plan_.digests != CallDigests{}) engine_.state_digests(plan_.digests);
  Signature recorded = plan_.signature;
  recorded.user_program = plan_.user != nullptr && !is_routed(call.kind);
  history_.record(engine_.sequence(), recorded.word(),
                  collective.uneven ? call.launch.bytes / kDtypes[call.dtype].size : call.count);
  if (inspects) write_extended_header(call);
  if (compares_pairs)
    state_pairs(engine_.extended_header(host_.rank()), call, host_.rank(), fabric_.size());
  if (spans_hosts_) {
    announce(plan_.signature, call.count, plan_.digests, {});
    if (collective.reduces()) engine_.set_combiner(converted_->combiner());
  }

  if (plan_.user == nullptr) return load(call, plan_.first);
  if (!spans_hosts_ || !plan_.user->program->spec().hosts.empty()) return load_user_program(call);
  mode_ = Mode::opening_barrier;
  load_network_barrier(0);
}

void CollectiveRunner::start_refusal(const Call& call, std::string_view reason) {
  mode_ = spans_hosts_ ? Mode::planned : Mode::plain;
  // All refusals look alike, so that ranks which were all refused agree. Only consistency checks
  // have digests.
  const Signature signature{.refused = true};
  engine_.begin(signature.word(), 0, false);
  if (call.digest != 0) engine_.state_digests({.arguments = call.digest});
  history_.record(engine_.sequence(), Signature{.kind = call.kind, .refused = true}.word(), 0);
  auto* text = reinterpret_cast<char*>(engine_.header(host_.rank()).packet.data());
  text[reason.copy(text, kKiB)] = '\0';
  if (!spans_hosts_) return load(Call(TUTTI_BARRIER), {Algorithm::packets, 0});
  announce(signature, 0, {.arguments = call.digest}, reason);
  load_network_barrier(0);
}

// What a host's ranks offer each other is no concern of the other hosts.
void CollectiveRunner::announce(const Signature& signature, uint64_t count,
                                const CallDigests& digests, std::string_view refusal) {
  const CallHeader call{engine_.sequence(), signature.word() & ~Header::kOffersZeroCopy, count,
                        digests};
  fabric_.transfers()->begin(call);
  fabric_.network()->publish(call, refusal);
}

void CollectiveRunner::load(const Call& call, Choice choice) {
  loaded_ = choice.algorithm;
  engine_.load(programs_.get(call.kind, choice.algorithm), launch_of(call), choice.slot_bytes);
}

void CollectiveRunner::load_user_program(const Call& call) {
  loaded_ = {};
  load(*plan_.user, launch_of(call), plan_.first.slot_bytes);
}

void CollectiveRunner::load_network_barrier(unsigned counter) {
  engine_.load(programs_.network_barrier(counter), {}, 0);
}

Locations& CollectiveRunner::locations_of(int rank, const Call& call) const {
  if (call.collective().uneven) return engine_.extended_header(rank).locations;
  return *reinterpret_cast<Locations*>(engine_.header(rank).packet.data());
}

void CollectiveRunner::write_extended_header(const Call& call) {
  if (call.op == TUTTI_SCALED_SUM) {
    engine_.extended_header(host_.rank()).scale = call.scale;
    // A rank that has no peers to wait for may reduce before it has read any header.
    engine_.set_scale(host_.rank(), call.scale);
  }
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

// Advancing

bool CollectiveRunner::advance_planned(Call& call, bool may_spin) {
  for (;;) {
    // A peer that has given up may be using its buffers for something else by now. This follows
    // the fence in run(), which pairs with the exchange in Host::fail(): either we see the
    // failure, or abandon() sees our header and waits for us.
    if (offered_ && host_.failed()) return false;
    const bool times_posting = single_copy_.times_posting();
    const Engine::State state = engine_.run(may_spin && !times_posting);
    if (times_posting) single_copy_.pause();
    if (state == Engine::State::headers_arrived) {
      single_copy_.resume();
      if (!read_headers(call)) return false;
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
      if (reads_ordinary_) host_.window(host_.rank()).recorder_state.count_single_copy();
    }
    if (load_next_phase(call)) continue;
    if (converted_) converted_->finish(call);
    converted_.reset();
    single_copy_.end(std::exchange(offered_, false) ? kInOneCopy : kByStaging);
    return finish();
  }
}

bool CollectiveRunner::load_next_phase(const Call& call) {
  if (mode_ != Mode::opening_barrier && mode_ != Mode::between_barriers) return false;
  const bool is_program_next = mode_ == Mode::opening_barrier;
  mode_ = is_program_next ? Mode::between_barriers : Mode::closing_barrier;
  engine_.allow_remote_access(is_program_next);
  is_program_next ? load_user_program(call) : load_network_barrier(1);
  return true;
}

// Says whether the call may go on.
bool CollectiveRunner::read_headers(Call& call) {
  const bool alike = engine_.headers_alike();
  if (const auto mismatch =
          alike ? std::nullopt : find_mismatch(posted_signatures(engine_, host_.ranks()))) {
    // The health check hears the other hosts before it blames.
    if (spans_hosts_) return false;
    throw Error(*mismatch);
  }

  // They agree, so they can differ only in their offers.
  if (call.collective().uneven && spans_hosts_) {
    // Pairs on different hosts are compared by their transfers.
    engine_.set_bytes(settle_pairs(engine_, call, host_.rank(), host_.ranks()));
  } else if (call.collective().uneven) {
    settle_uneven(call, offered_ && alike);
  } else if (offered_ && !alike) {
    fall_back_on_staging(call);
  }
  if (offered_) reach_peers_buffers(call);
  if (call.op == TUTTI_SCALED_SUM && !spans_hosts_) {
    for (const int rank : host_.ranks())
      engine_.set_scale(rank, engine_.extended_header(rank).scale);
  }
  engine_.accept_headers();
  return true;
}

// Now all ranks know the longest block, and so they come to the same algorithm.
void CollectiveRunner::settle_uneven(Call& call, bool all_offer) {
  const int me = host_.rank();
  longest_block_ = settle_pairs(engine_, call, me, host_.ranks());
  check_all_pairs(engine_, call, host_.ranks());
  plan_.signature.staged = selection().staged(call.kind, longest_block_, forced_);
  if (!all_offer || !selection().offers_zero_copy(call.kind, longest_block_, forced_)) {
    return fall_back_on_staging(call);
  }
  for (const int rank : host_.ranks()) {
    call.entry(Table::peer_send_offset, rank, fabric_.size()) =
        engine_.extended_header(rank).with[me].send_offset;
  }
  if (loaded_ != Algorithm::zero_copy) load(call, selection().zero_copy(call.kind));
  engine_.set_bytes(longest_block_);
}

void CollectiveRunner::fall_back_on_staging(const Call& call) {
  const Choice staged = plan_.signature.staged;
  offered_ = false;
  history_.amend(engine_.sequence(), staged);
  // A rank that has filled its packet already goes on from there.
  const bool goes_on = loaded_ == Algorithm::packets && staged.algorithm == Algorithm::packets;
  if (!goes_on) load(call, staged);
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
      engine_.map_buffers(
          rank, map(theirs.input, theirs.input_bytes),
          map(theirs.output, only_reads_ || spans_hosts_ ? 0 : theirs.output_bytes));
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
    return engine_.extended_header(rank).refused_read.load(std::memory_order_relaxed) ==
           engine_.sequence();
  });
}

void CollectiveRunner::abandon(const Call& call) {
  first_abandoned_ = std::min(first_abandoned_.load(), engine_.sequence());
  finish();
  if (!std::exchange(offered_, false)) return;
  const auto anyone_inside = [&] {
    std::vector<Liveness> liveness;
    if (!if_memory_allows([&] { liveness = fabric_.check_liveness(); })) return true;
    for (const int rank : host_.ranks()) {
      if (liveness[rank] == Liveness::present && engine_.has_posted(rank) &&
          host_.window(rank).recorder_state.finished.load() < engine_.sequence()) {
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
