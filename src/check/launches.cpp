// The machine's run of real launches. Each has registers, scratch and flags of its own, and shares
// its rank's memory and board.
//
// A launch that is yet to come may take a bit that is left, or wait for a peer's access. So those
// are faults only between launches that belong together.

#include <algorithm>

#include "base/error.hpp"
#include "check/machine.hpp"

namespace tutti::check {
namespace {

// The `call` of the terms that stand for what the real ranks hold.
constexpr uint32_t kRealMemory = 0;
constexpr uint32_t kRealBoard = 1;

}  // namespace

Outcome Machine::run(std::span<const Launch> launches, Surroundings& surroundings,
                     uint64_t most_work) {
  static const Scenario none;
  launches_ = launches;
  surroundings_ = &surroundings;
  most_work_ = most_work;
  scenario_ = &none;
  spec_ = &launches.front().program->spec();
  hosts_ = Hosts(std::vector<int>(ranks_.size()));
  for (Rank& rank : ranks_) {
    rank.memory.reset(terms_.source(rank.number, kRealMemory), kNoEvent);
    rank.board.reset(terms_.source(rank.number, kRealBoard), kNoEvent);
  }
  for (const Launch& launch : launches) {
    Rank& run = runs_.emplace_back(history_, launch.rank);
    run.call = static_cast<uint32_t>(calls_.size());
    calls_.push_back(launch.program);
  }

  try {
    for (uint64_t before = ~progress_; before != progress_;) {
      before = progress_;
      for (Rank& run : runs_) {
        if (run.part == nullptr && !begin_launch(run)) continue;
        advance(run, run.main);
        for (Thread& lane : run.lanes) advance(run, lane);
      }
    }
    for (const Rank& run : runs_) {
      if (has_ended(run)) check_peers_outlast(run);
    }
    check_partners_take_their_bits();
  } catch (const Ended&) {
    outcome_.is_lost = true;
  }
  sum_up();
  return std::move(outcome_);
}

bool Machine::begin_launch(Rank& run) {
  const Launch& launch = launches_[run.call];
  const auto precedes = [&](const Rank& other) {
    return launches_[other.call].ended < launch.began;
  };
  if (!std::ranges::all_of(runs_, [&](const Rank& r) { return !precedes(r) || has_ended(r); })) {
    return false;
  }
  for (const Rank& other : runs_) {
    if (precedes(other)) run.main.clock.join(other.main.clock);
  }
  run.main.strand = strand_count_++;
  begin_part(run, launch.arguments);
  history_.work += run.registers.size() + runs_.size() * run.main.clock.size() / 8;
  ++progress_;
  return true;
}

void Machine::end_launch() {
  for (const auto& [key, bit] : rank_->flag_bits) {
    if (bit.clock) return keep(Finding::left_over_signal, say_untaken(*rank_, Space::flags, key));
  }
}

void Machine::demand_seen(int rank) {
  if (surroundings_->is_seen(rank)) return;
  outcome_.is_out_of_sight = true;
  park(Finding::undecided,
       fmt::format("{} needs rank {}, whose launches are out of sight: it is on another host, or "
                   "does not check them. TUTTI_CHECK=1 checks across hosts.",
                   here(), rank));
}

bool Machine::is_ahead() const {
  return std::ranges::any_of(runs_, [&](const Rank& run) {
    return launches_[run.call].is_held && run.part != nullptr && thread_->clock.follows(run.start);
  });
}

// What has really happened may have touched memory that has been freed since.
void Machine::check_real_bounds(const Span& span) {
  const bool is_own = span.rank == rank_->number;
  if (!(is_own && launches_[rank_->call].ended == kNever) && !is_ahead()) return;
  const auto bounds = surroundings_->bounds(rank_->call, span.rank, span.address, span.bytes);
  if (bounds == Surroundings::Bounds::inside) return;
  const std::string reach = fmt::format("{} reaches for {}", here(), name(span));
  if (bounds == Surroundings::Bounds::outside) {
    park(Finding::out_of_bounds,
         fmt::format("{}, which are not in rank {}'s registered memory, or run past the end of an "
                     "allocation. Check the address and the length.",
                     reach, span.rank));
  }
  // That one word is within bounds shows when it is used.
  if (!program::is_transfer(thread_->lane.code[pc_].opcode)) return;
  keep(Finding::undecided, reach + ", whose bounds are unknown. Register the whole range.");
}

std::optional<uint64_t> Machine::load_real(const Span& span) {
  if (span.rank != rank_->number || (span.space != Space::memory && span.space != Space::board)) {
    return {};
  }
  // The host may have changed whatever an earlier launch wrote.
  const auto is_older = [&](const Piece& piece) {
    return piece.writer == kNoEvent ||
           launches_[history_.events[piece.writer].call].ended < launches_[rank_->call].began;
  };
  Space space = span.space;
  uint64_t address = span.address;
  if (!std::ranges::all_of(pieces_, is_older)) {
    const auto& [term, shift] = pieces_.front().content;
    if (pieces_.size() != 1 || term != terms_.source(span.rank, kRealMemory).term) return {};
    space = Space::memory;  // it is a copy of the rank's own memory
    address = shift;
  }
  const auto [state, value] = surroundings_->word(rank_->call, space, address, is_ahead());
  if (state == Surroundings::Word::known) return value;
  if (state == Surroundings::Word::awaited) {
    outcome_.lacks_word = true;
    throw Parked{};
  }
  pieces_ = {{span.bytes, {kOpaque}}};
  return {};
}

void Machine::note_access(const Span& span, EventId event) {
  if (surroundings_ == nullptr || span.space != Space::memory || span.rank == rank_->number) return;
  rank_->last_accesses[{span.rank, actor_->strand}] = event;
}

// A launch that has waited for a peer's, as for its address, may use that peer's memory until that
// one ends. It may go on for longer if it sends a signal that the peer takes later.
void Machine::check_peers_outlast(const Rank& run) {
  for (const auto& [where, access] : run.last_accesses) {
    const int peer = where.first;
    const Rank* lender = nullptr;
    for (const auto& [call, count] : run.bits_taken) {
      if (runs_[call].number == peer) lender = &runs_[call];
    }
    if (lender == nullptr || !has_ended(*lender)) continue;
    if (lender->main.clock.follows(history_.events[access].moment)) continue;
    const auto count = [](const auto& counts, auto key) {
      const auto found = counts.find(key);
      return found != counts.end() ? found->second : 0;
    };
    if (count(run.bits_sent, peer) > count(lender->bits_taken, run.call)) continue;
    keep(are_namesakes(run, *lender) ? Finding::race : Finding::undecided,
         fmt::format("{} uses rank {}'s memory, but that rank's kernel \"{}\" may have ended, and "
                     "given it up. Wait for the transfer, then signal that rank, and have it wait "
                     "for the signal before it ends. A barrier after the launch does not count.",
                     name(access), peer, calls_[lender->call]->spec().name));
  }
}

void Machine::check_partners_take_their_bits() {
  for (const Rank& rank : ranks_) {
    const auto goes_on = [&](const Rank& run) {
      return run.number == rank.number && !has_ended(run);
    };
    if (std::ranges::any_of(runs_, goes_on)) continue;
    for (const auto& [key, bit] : rank.board_bits) {
      if (!bit.clock) continue;
      const Rank& sender = runs_[history_.events[bit.set].call];
      for (const auto& [call, count] : sender.bits_taken) {
        const Rank& partner = runs_[call];
        const bool took_it_before =
            bit.cleared != kNoEvent && history_.events[bit.cleared].call == call;
        if (partner.number != rank.number || partner.number == sender.number || took_it_before ||
            !partner.bits_taken.contains(sender.call) || !are_namesakes(sender, partner) ||
            surroundings_->is_awaited_elsewhere(call, key / 64 * 8, uint64_t{1} << key % 64)) {
          continue;
        }
        keep(Finding::left_over_signal,
             say_untaken(rank, Space::board, key) +
                 " Add the wait, or register the kernel that has it before this launch.");
      }
    }
  }
}

bool Machine::are_namesakes(const Rank& one, const Rank& other) const {
  return calls_[one.call]->spec().name == calls_[other.call]->spec().name;
}

void Machine::sum_up() {
  outcome_.work = history_.work;
  for (const Rank& run : runs_) {
    const auto needs_it = [&](const Rank& other) {
      return has_ended(other) && other.main.clock.follows(run.start);
    };
    const bool is_needed = run.part != nullptr && std::ranges::any_of(runs_, needs_it);
    outcome_.progress.push_back(has_ended(run) ? Outcome::Progress::finished
                                : is_needed    ? Outcome::Progress::needed
                                               : Outcome::Progress::unfinished);
    if (run.part == nullptr || outcome_.is_lost) continue;
    if (run.lanes.empty()) note_stop(run, run.main);
    for (const Thread& lane : run.lanes) note_stop(run, lane);
  }
  for (const Outcome::Wait& wait : outcome_.waits) {
    if (launches_[wait.launch].ended == kNever || outcome_.lacks_word) continue;
    keep(Finding::undecided, wait.text + ", and has got it from no launch that the check knows.");
    outcome_.is_lost = true;
  }
  for (const Rank& rank : ranks_) {
    for (const auto& [key, bit] : rank.board_bits) {
      if (!bit.clock) continue;
      outcome_.untaken.push_back({say_untaken(rank, Space::board, key),
                                  history_.events[bit.set].rank, rank.number, key / 64 * 8,
                                  uint64_t{1} << key % 64});
    }
  }
  outcome_.finding = finding_;
}

void Machine::note_stop(const Rank& run, const Thread& thread) {
  if (thread.state == Thread::parked && !outcome_.lacks_word) outcome_.is_lost = true;
  if (thread.state != Thread::running) return;
  const Instruction& i = thread.lane.code[thread.lane.pc];
  const Operand& word = thread.lane.operands[i.a];
  const uint64_t* r = thread.lane.registers;
  const uint64_t key = missing_bit(run, thread);
  Outcome::Wait wait{run.call, say_wait(run, thread), {}, key / 64 * 8, uint64_t{1} << key % 64};
  if (word.space == Space::board) {
    wait.sender = r[i.b] < ranks_.size() ? static_cast<int>(r[i.b]) : kAnyRank;
  }
  outcome_.waits.push_back(std::move(wait));
}

}  // namespace tutti::check
