#include "check/machine.hpp"

#include "base/error.hpp"
#include "check/result.hpp"

namespace tutti::check {
namespace {

using program::Opcode;
using program::Table;

// Of one call: a second or two, and some hundred MiB at worst.
constexpr uint64_t kMostWork = uint64_t{1} << 28;
// A trace keeps less for each step, and is asked for larger jobs.
constexpr uint64_t kMostTracedWork = uint64_t{1} << 29;
constexpr uint64_t kWorkPerEvent = 24;
// A loop gives way now and then, so that one which polls a word meets the write that it races with.
constexpr uint64_t kRoundsBetweenPauses = 4096;

uint64_t longest_block(const Buffers& buffers, size_t ranks) {
  uint64_t longest = 0;
  for (const Table table : {Table::send_bytes, Table::recv_bytes}) {
    const auto row = std::span(buffers.tables).subspan(static_cast<size_t>(table) * ranks, ranks);
    longest = std::max(longest, std::ranges::max(row));
  }
  return longest;
}

bool loads(const program::Part& part) {
  return std::ranges::find(part.code, Opcode::load, &program::Instruction::opcode) !=
         part.code.end();
}

}  // namespace

Machine::Rank::Rank(History& history, int rank)
    : number(rank),
      memory(history),
      packets{Shadow(history), Shadow(history)},
      stages{Shadow(history), Shadow(history)},
      board(history, {kZeros}),
      scratch(history),
      flags(history),
      register_uses(history) {
  main.strand = rank;
}

Machine::Machine(int ranks, Trace* trace, const Trace::Options& options)
    : trace_(trace),
      trace_options_(options),
      most_work_(trace != nullptr ? kMostTracedWork : kMostWork),
      network_(ranks),
      strand_count_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) ranks_.emplace_back(history_, rank);
}

std::optional<Finding> Machine::run(const program::Program& program, const Scenario& scenario) {
  begin_call(program, scenario);
  try {
    for (uint64_t before = ~progress_; before != progress_;) {
      before = progress_;
      for (Rank& rank : ranks_) {
        advance(rank, rank.main);
        for (Thread& lane : rank.lanes) advance(rank, lane);
      }
    }
    end_call();
  } catch (const Ended&) {
    return finding_;  // which whoever threw has left
  }
  return finding_;
}

void Machine::begin_call(const program::Program& program, const Scenario& scenario) {
  validate(program, scenario);
  spec_ = &program.spec();
  if (static_cast<size_t>(spec_->ranks) != ranks_.size()) {
    fail_argument("\"{}\" is for {} ranks, but the other programs are for {}.", spec_->name,
                  spec_->ranks, ranks_.size());
  }
  scenario_ = &scenario;
  calls_.push_back(&program);
  if (spec_->kind != TUTTI_KERNEL) half_ ^= 1;
  order_ = {};
  const std::vector<int> hosts =
      spec_->hosts.empty() ? std::vector<int>(ranks_.size()) : spec_->hosts;
  if (hosts != hosts_.by_rank()) hosts_ = Hosts(hosts);
  host_states_.assign(hosts_.count(), {});
  follows_data_ = trace_ == nullptr || std::ranges::any_of(program.parts(), loads);

  std::vector<Buffers> buffers =
      scenario.buffers.empty() ? lay_out(spec_->kind, spec_->ranks, scenario) : scenario.buffers;
  for (Rank& rank : ranks_) {
    rank.buffers = std::move(buffers[rank.number]);
    begin_rank(rank);
  }
  for (const MemoryRange& range : reachable_ranges(scenario)) {
    ranks_[range.rank].registered.push_back(range);
  }
  history_.work = 0;
}

void Machine::begin_part(Rank& rank, std::span<const uint64_t> arguments) {
  rank.part = &calls_[rank.call]->parts()[rank.number];
  rank.registers = rank.part->fresh_registers();
  std::ranges::copy(arguments, rank.registers.begin() + program::kFirstKernelArgument);
  rank.values.assign(rank.registers.size(), Value::undefined);
  std::fill_n(rank.values.begin(), program::kFirstKernelArgument + arguments.size(),
              Value::concrete);
  for (const auto& [index, value] : rank.part->constants) rank.values[index] = Value::concrete;
  rank.contested.clear();
  rank.flags.reset({kZeros}, kNoEvent);
  rank.flag_bits.clear();

  Thread& main = rank.main;
  main = {.lane = {rank.part->code.data(), rank.part->operands.data(), rank.registers.data(), 0},
          .agreed = spec_->kind == TUTTI_KERNEL,
          .strand = main.strand,
          .clock = std::move(main.clock)};
  main.tick();
  rank.start = main.now();
}

void Machine::begin_rank(Rank& rank) {
  rank.call = static_cast<uint32_t>(calls_.size() - 1);
  begin_part(rank, spec_->arguments != 0 ? scenario_->arguments[rank.number]
                                         : std::span<const uint64_t>());
  const Buffers& buffers = rank.buffers;
  const Collective& collective = kCollectives[spec_->kind];
  if (collective.in.extent != Extent::none) {
    rank.registers[program::kBytes] =
        collective.uneven ? longest_block(buffers, ranks_.size()) : scenario_->bytes;
  }
  if (collective.rooted()) rank.registers[program::kRoot] = scenario_->root;
  if (spec_->kind != TUTTI_KERNEL) rank.registers[program::kSlotBytes] = scenario_->slot_bytes;
  rank.registered.clear();
  rank.signals = {};
  rank.posted = false;
  rank.output.clear();

  rank_ = &rank;
  own_host().longest_block = std::max(own_host().longest_block, rank.registers[program::kBytes]);
  actor_ = thread_ = &rank.main;
  pc_ = 0;

  const Content source = terms_.source(rank.number, calls_.size() - 1);
  rank.memory.reset(source, new_event(Event::caller_before));
  const auto fill = [&](uint64_t at, uint64_t bytes, Content content) {
    if (bytes != 0) rank.memory.fill(at, std::array{Piece{bytes, content}});
  };
  fill(buffers.output, buffers.output_bytes, {});
  fill(buffers.input, buffers.input_bytes, source.shifted(buffers.input));
  rank.packets[half_].spoil();
  rank.stages[half_].spoil();
}

void Machine::advance(Rank& rank, Thread& thread) {
  if (thread.state != Thread::running) return;
  rank_ = &rank;
  actor_ = thread_ = &thread;
  const uint32_t start = thread.lane.pc;
  try {
    const program::Stop stop = program::interpret(thread.lane, *this);
    if (stop != program::Stop::blocked || thread.lane.pc != start) ++progress_;
    if (stop != program::Stop::finished) return;
    thread.state = Thread::ended;
    if (&thread == &rank.main) launches_.empty() ? halt() : end_launch();
  } catch (const Parked&) {
    thread.state = Thread::parked;
    ++progress_;
  }
}

// The caller may now do anything to its memory, and the next launch to the scratch.
void Machine::halt() {
  note_step(Opcode::halt);
  Rank& rank = *rank_;
  const Buffers& buffers = rank.buffers;
  if (buffers.output_bytes != 0)
    rank.memory.peek(buffers.output, buffers.output_bytes, rank.output);
  thread_->tick();
  const EventId event = new_event(Event::caller_after);
  write({&rank.memory, Space::memory, rank.number, 0, ~uint64_t{0}}, event, {});
  write({&rank.scratch, Space::scratch, rank.number, 0, ~uint64_t{0}}, event, {});
}

void Machine::end_call() {
  const bool finished = std::ranges::all_of(
      ranks_, [](const Rank& rank) { return rank.main.state == Thread::ended; });
  if (trace_ != nullptr) {
    trace_->ending = finished ? Trace::finished : Trace::stuck;
    return;
  }
  const auto is_parked = [](const Thread& thread) { return thread.state == Thread::parked; };
  for (const Rank& rank : ranks_) {
    if (is_parked(rank.main) || std::ranges::any_of(rank.lanes, is_parked)) return;
  }
  check_waits_were_unique();
  if (!finished) {
    Finding stuck = diagnose_deadlock();
    end_with(stuck.kind, std::move(stuck.text));
  }
  check_no_bits_are_left();
  if (!spec_->own_result || scenario_->computes) {
    const tutti_call_kind kind = scenario_->computes.value_or(spec_->kind);
    if (auto wrong =
            check_result(*this, kind, spec_->ranks, calls_.size() - 1, *scenario_, order_)) {
      keep(wrong->kind, std::move(wrong->text));
    }
  }
  const auto relays = [](const Rank& rank) { return rank.part->relays_agreement; };
  if (!spec_->hosts.empty() || std::ranges::any_of(ranks_, relays)) check_all_were_heard();
}

uint64_t Machine::lookup(Table table, uint64_t rank) {
  if (const auto precision = program::precision_in(static_cast<uint8_t>(table))) {
    return growth(*precision);
  }
  if (table == Table::moves) {
    const std::vector<uint64_t>& moves = rank_->buffers.tables;
    if (rank < moves.size()) return moves[rank];
    park(Finding::out_of_bounds,
         fmt::format("{} reads past the {} words of its moves.", here(), moves.size()));
  }
  const Rank& peer = checked_rank(rank);
  const auto entry = [&](const Rank& owner, Table row, int column) {
    return owner.buffers.tables[static_cast<size_t>(row) * ranks_.size() + column];
  };
  if (table != Table::peer_send_offset) return entry(*rank_, table, peer.number);
  if (!is_neighbour(peer.number)) {
    object(
        Finding::out_of_bounds,
        fmt::format("{} looks up an offset of rank {}, which is on another host.", here(), rank));
  }
  if (!thread_->agreed) {
    object(
        Finding::uninitialised,
        fmt::format("{} looks up a peer's offset before agreement. Call agree() first.", here()));
  }
  return entry(peer, Table::send_offset, rank_->number);
}

bool Machine::wants_pause() {
  ++progress_;
  return ++rounds_ % kRoundsBetweenPauses == 0;
}

// A strand can carry a new thread once its last one is known to have ended. So clocks grow with how
// much runs at once, not with how much has run.
void Machine::branch_off(Thread& child) {
  auto& strands = rank_->strands;
  auto strand = std::ranges::find_if(
      strands, [&](const Strand& s) { return !s.busy && thread_->clock.follows(s.last); });
  if (strand == strands.end()) strand = strands.insert(strand, {{strand_count_++, 0}, false});
  strand->busy = true;
  child.strand = strand->last.strand;
  child.clock = thread_->clock;
  child.clock.set({child.strand, strand->last.time + 1});
  thread_->tick();
  charge_for(child.clock);
}

void Machine::retire(const Thread& thread) {
  const auto strand = std::ranges::lower_bound(rank_->strands, thread.strand, {},
                                               [](const Strand& s) { return s.last.strand; });
  *strand = {thread.now(), false};
}

void Machine::fork(uint32_t pc) {
  if (rank_->contested.empty()) find_contested_registers();
  if (kCollectives[spec_->kind].uneven && !thread_->agreed) {
    keep(Finding::undecided,
         fmt::format("{} starts lanes before agreement, which changes bytes() under them. Call "
                     "agree() first.",
                     here()));
  }
  // Any lane may be the one to post, so peers can rely only on what came before all of them.
  post();
  Thread& lane = rank_->lanes.emplace_back();
  lane.lane = thread_->lane;
  lane.lane.pc = pc;
  lane.agreed = thread_->agreed;
  lane.number = static_cast<uint16_t>(rank_->lanes.size());
  lane.signals_seen = thread_->signals_seen;
  if (thread_->last_step != kNoStep) lane.after.push_back(thread_->last_step);
  branch_off(lane);
}

bool Machine::join() {
  auto& lanes = rank_->lanes;
  history_.work += lanes.size();
  if (!std::ranges::all_of(lanes, [](const Thread& t) { return t.state == Thread::ended; })) {
    return false;
  }
  for (const Thread& lane : lanes) {
    thread_->clock.join(lane.clock);
    retire(lane);
    if (lane.last_step != kNoStep) thread_->after.push_back(lane.last_step);
  }
  lanes.clear();
  note_step(Opcode::join);
  return true;
}

void Machine::fault(const Instruction& i) {
  const std::string text = fmt::format("{}: {}", here(), rank_->part->texts[i.a]);
  if ((i.selector & program::kFatal) != 0) park(Finding::misuse, text);
  object(Finding::misuse, text);
}

EventId Machine::new_event(Event::Kind kind, uint8_t arithmetic) {
  if (actor_ != thread_) kind = Event::asynchronous;
  history_.work += kWorkPerEvent;
  history_.events.push_back(
      {actor_->now(), pc_, rank_->call, static_cast<uint16_t>(rank_->number), kind, arithmetic});
  return static_cast<EventId>(history_.events.size() - 1);
}

void Machine::note_step(Opcode opcode, uint64_t bytes, int peer) {
  if (trace_ != nullptr) {
    if (trace_->size() == trace_options_.most_steps) {
      trace_->ending = Trace::too_long;
      throw Ended{};
    }
    history_.work += 8 * thread_->after.size();
    const Step step{static_cast<uint16_t>(rank_->number),
                    thread_->number,
                    static_cast<uint16_t>(peer),
                    opcode,
                    pc_,
                    bytes};
    thread_->last_step = trace_->add(step, thread_->after);
  }
  thread_->after.clear();
}

Clock Machine::clock_to_pass_on() {
  Clock clock = trace_ == nullptr ? thread_->clock : Clock();
  charge_for(clock);
  return clock;
}

// A fault outranks a doubt, and otherwise the first stands.
void Machine::keep(Finding::Kind kind, std::string text) {
  if (!finding_ || (finding_->kind == Finding::undecided && kind != Finding::undecided)) {
    finding_ = {kind, std::move(text)};
  }
}

// It replaces what has parked a thread, which is then likely to be its symptom.
void Machine::end_with(Finding::Kind kind, std::string text) {
  if (trace_ != nullptr) return;
  finding_ = {kind, std::move(text)};
  throw Ended{};
}

void Machine::object(Finding::Kind kind, std::string text) {
  if (trace_ == nullptr) park(kind, std::move(text));
}

void Machine::park(Finding::Kind kind, std::string text) {
  keep(kind, std::move(text));
  throw Parked{};
}

}  // namespace tutti::check
