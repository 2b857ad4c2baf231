// The machine's ways to order one thread after another: agreement, counters and bits.

#include <bit>

#include "base/error.hpp"
#include "check/machine.hpp"

namespace tutti::check {

using program::Opcode;

Machine::Rank& Machine::checked_rank(uint64_t rank) {
  if (rank >= static_cast<uint64_t>(spec_->ranks)) {
    park(Finding::out_of_bounds,
         fmt::format("{} names rank {}, but there are {}.", here(), rank, spec_->ranks));
  }
  return ranks_[rank];
}

void Machine::post() {
  if (rank_->posted || spec_->kind == TUTTI_KERNEL) return;
  rank_->posted = true;
  ++own_host().posts;
  ++progress_;
  own_host().agreement.join(thread_->clock);
  thread_->tick();
  note_step(Opcode::agree);
  rank_->post_step = thread_->last_step;
}

bool Machine::agree() {
  if (thread_->agreed) return true;
  post();
  if (rank_->part->relays_agreement) return thread_->agreed = true;
  const Host& host = own_host();
  if (host.posts < neighbours(*rank_).size()) return false;
  thread_->agreed = true;
  thread_->clock.join(host.agreement);
  if (kCollectives[spec_->kind].uneven) rank_->registers[program::kBytes] = host.longest_block;
  if (trace_ != nullptr) {
    for (const int peer : neighbours(*rank_)) {
      if (peer != rank_->number) thread_->after.push_back(ranks_[peer].post_step);
    }
    // Other instructions that agree have a step of their own.
    if (thread_->lane.code[pc_].opcode == Opcode::agree) note_step(Opcode::agree);
  }
  return true;
}

void Machine::signal(unsigned counter) {
  post();
  note_step(Opcode::signal);
  std::vector<Signal>& signals = rank_->signals[counter];
  uint32_t& seen = thread_->signals_seen[counter];
  while (seen < signals.size() &&
         thread_->clock.follows(history_.events[signals[seen].event].moment)) {
    ++seen;
  }
  Signal next{new_event(), seen, clock_to_pass_on(), thread_->last_step};
  if (seen < signals.size()) next.clock.join(signals.back().clock);
  signals.push_back(std::move(next));
  thread_->tick();
}

void Machine::take_signal(Rank& from, unsigned counter, uint64_t count, EventId event, bool join) {
  if (count == 0) return;
  Signal& signal = from.signals[counter][count - 1];
  signal.waiter = event;
  if (trace_ != nullptr) thread_->after.push_back(signal.step);
  if (!join) return;
  thread_->clock.join(signal.clock);
  history_.work += signal.clock.size() / 8;
}

bool Machine::wait(uint64_t rank, unsigned counter, uint64_t count) {
  Rank& from = checked_rank(rank);
  if (!is_neighbour(from.number)) {
    park(Finding::out_of_bounds,
         fmt::format("{} waits for rank {}, which is on another host. Receive from it instead.",
                     here(), rank));
  }
  if (from.signals[counter].size() < count) return false;
  take_signal(from, counter, count, new_event(), true);
  note_step(Opcode::wait);
  return true;
}

bool Machine::wait_all(unsigned counter, uint64_t count) {
  const std::vector<int>& peers = neighbours(*rank_);
  // From the last, which is run last and so is the likeliest to be missing.
  for (auto peer = peers.rbegin(); peer != peers.rend(); ++peer) {
    ++history_.work;
    if (*peer != rank_->number && ranks_[*peer].signals[counter].size() < count) return false;
  }
  // Ranks that have sent that signal themselves all learn the same, so it is worked out once.
  const bool shared = count != 0 && thread_->number == 0 && rank_->signals[counter].size() >= count;
  if (shared) {
    const auto [all, is_new] = own_host().everyones_signals.try_emplace({counter, count});
    if (is_new) {
      for (const int peer : peers) all->second.join(ranks_[peer].signals[counter][count - 1].clock);
    }
    thread_->clock.join(all->second);
  }
  const EventId event = new_event();
  for (const int peer : peers) {
    if (peer != rank_->number) take_signal(ranks_[peer], counter, count, event, !shared);
  }
  note_step(Opcode::wait_all);
  return true;
}

// A wait for n signals is unique if the first n are all ordered before all the rest.
void Machine::check_waits_were_unique() {
  for (const Rank& rank : ranks_) {
    for (unsigned counter = 0; counter < program::kCounters; ++counter) {
      const std::vector<Signal>& signals = rank.signals[counter];
      const Signal* rival = nullptr;  // of the later signals, the one that follows the fewest
      for (size_t count = signals.size(); count > 0; --count) {
        const Signal& signal = signals[count - 1];
        if (signal.waiter != kNoEvent && rival != nullptr && rival->follows < count) {
          end_with(
              Finding::ambiguous_wait,
              fmt::format("{} waits for signal {} of rank {}'s counter {}, which either of two "
                          "lanes may send: {}, or {}. Wait for both, or use bits.",
                          name(signal.waiter), count, rank.number, counter,
                          name(signals[rival->follows].event), name(rival->event)));
        }
        if (rival == nullptr || signal.follows < rival->follows) rival = &signal;
      }
    }
  }
}

Machine::BitMap& Machine::locate_bits(const Operand& operand, Span& word) {
  word = locate(operand, sizeof(uint64_t));
  if (word.address % sizeof(uint64_t) != 0) {
    park(Finding::misuse,
         fmt::format("{} keeps bits in {}, which are not aligned.", here(), name(word)));
  }
  if (word.shadow->touched(word.address, word.bytes)) {
    object(Finding::misuse,
           fmt::format("{} keeps bits in {}, which are also used as data.", here(), name(word)));
  }
  Rank& owner = owner_of(word.rank, word.space);
  return word.space == Space::board ? owner.board_bits : owner.flag_bits;
}

void Machine::set_bits(const Instruction& i, const Operand& operand, const uint64_t* r) {
  Span word{};
  BitMap& bits = locate_bits(operand, word);
  note_step(Opcode::set_bits);
  if ((i.selector & program::kExternal) != 0 && surroundings_ == nullptr) {
    keep(Finding::undecided, fmt::format("{} sets bits for another program.", here()));
  } else {
    const EventId event = new_event();
    const auto clock = std::make_shared<const Clock>(actor_->clock);
    charge_for(*clock);
    for (uint64_t mask = r[i.c]; mask != 0; mask &= mask - 1) {
      const uint64_t key = word.address * 8 + std::countr_zero(mask);
      Bit& bit = bits[key];
      history_.work += 64;
      if (bit.clock || !actor_->clock.follows(history_.events[bit.cleared].moment)) {
        end_with(
            Finding::lost_signal,
            fmt::format("{} sets {}, which may still be set by {}. The two would count as one: "
                        "make sure that the first has been waited for, or use another bit.",
                        here(), name_bit(*rank_, word.rank, word.space, key), name(bit.set)));
      }
      bit = {clock, event, bit.cleared, thread_->last_step};
      if (surroundings_ != nullptr) ++rank_->bits_sent[word.rank];
    }
  }
  if (actor_ == thread_) return thread_->tick();
  retire(transfer_);
  actor_ = thread_;
}

bool Machine::wait_bits(const Instruction& i, const Operand& operand, const uint64_t* r) {
  Span word{};
  BitMap& bits = locate_bits(operand, word);
  if (word.rank != rank_->number) {
    park(Finding::misuse, fmt::format("{} waits for bits in {}, but can wait only for its own.",
                                      here(), name(word)));
  }
  if (surroundings_ != nullptr) {
    if (r[i.b] < ranks_.size()) demand_seen(static_cast<int>(r[i.b]));
  } else if ((i.selector & program::kExternal) != 0) {
    object(Finding::undecided, fmt::format("{} waits for bits from another program.", here()));
    note_step(Opcode::wait_bits);
    return true;
  }
  std::vector<BitMap::iterator> wanted;
  for (uint64_t mask = r[i.c]; mask != 0; mask &= mask - 1) {
    history_.work += 8;
    const auto found = bits.find(word.address * 8 + std::countr_zero(mask));
    if (found == bits.end()) return false;
    const Bit& bit = found->second;
    if (!thread_->clock.follows(history_.events[bit.cleared].moment)) {
      end_with(Finding::ambiguous_wait,
               fmt::format("{0} waits for {1}, as does another {3}{4} ({2}). Either may take the "
                           "other's signal: give each {3} its own bit.",
                           here(), name_bit(*rank_, word.rank, word.space, found->first),
                           name(bit.cleared), name_lane(), launches_.empty() ? "" : " or kernel"));
    }
    if (!bit.clock) return false;
    wanted.push_back(found);
  }
  const EventId event = new_event();
  for (const auto& found : wanted) {
    Bit& bit = found->second;
    thread_->clock.join(*bit.clock);
    history_.work += bit.clock->size() / 8;
    bit.clock.reset();
    bit.cleared = event;
    if (surroundings_ != nullptr) ++rank_->bits_taken[history_.events[bit.set].call];
    if (trace_ != nullptr) thread_->after.push_back(bit.step);
  }
  note_step(Opcode::wait_bits);
  return true;
}

void Machine::check_no_bits_are_left() {
  for (const Rank& rank : ranks_) {
    for (const Space space : {Space::board, Space::flags}) {
      for (const auto& [key, bit] : space == Space::board ? rank.board_bits : rank.flag_bits) {
        if (!bit.clock) continue;
        end_with(Finding::left_over_signal,
                 say_untaken(rank, space, key) +
                     (space == Space::board ? " The next call would find it set." : ""));
      }
    }
  }
}

}  // namespace tutti::check
