// Runs all ranks' parts with concrete registers and symbolic payload.
//
// It runs one interleaving. If no two conflicting accesses are unordered in that one, and each wait
// could have been ended by no other signals than those that did, then every interleaving reads the
// same values and takes the same path. That is why one run speaks for all.
#pragma once

#include <deque>
#include <memory>

#include "base/hosts.hpp"
#include "base/tree.hpp"
#include "check/finding.hpp"
#include "check/launches.hpp"
#include "check/network.hpp"
#include "check/scenario.hpp"
#include "check/shadow.hpp"
#include "check/trace.hpp"
#include "program/interpreter.hpp"

namespace tutti::check {

/// The ranks of one communicator, through consecutive calls. What is known to be ordered carries
/// over from call to call, so a rank may be any distance ahead that the signals allow.
class Machine {
 public:
  /// With `trace`, it records its steps there, and goes on past all faults that it can.
  explicit Machine(int ranks, Trace* trace = nullptr, const Trace::Options& options = {});

  /// Runs the next call. After a finding there is no next. The program must outlive the machine.
  std::optional<Finding> run(const program::Program& program, const Scenario& scenario);

  /// Runs real launches as far as they get, on a new machine and in place of any calls.
  Outcome run(std::span<const Launch> launches, Surroundings& surroundings, uint64_t most_work);

  // Of the last call.
  const Order& order() const { return order_; }
  const Hosts& hosts() const { return hosts_; }
  const Buffers& buffers(int rank) const { return ranks_[rank].buffers; }
  /// What the rank's output held when it ended.
  const std::vector<Piece>& output(int rank) const { return ranks_[rank].output; }
  const Terms& terms() const { return terms_; }
  /// "rank 1 at ring.cpp:42", and in which call if that is an earlier one.
  std::string name(EventId event) const;

 private:
  template <class M>
  friend program::Stop program::interpret(program::Lane&, M&);

  using Instruction = program::Instruction;
  using Operand = program::Operand;
  using Space = program::Space;

  static constexpr StepId kNoStep = UINT32_MAX;

  /// Thrown to stop the running thread for good. Others go on, and may reveal the cause.
  struct Parked {};
  /// Thrown to end the call.
  struct Ended {};

  enum class Value : uint8_t { concrete, payload, undefined };

  /// A rank's own code, a lane, or an asynchronous transfer.
  struct Thread {
    enum State : uint8_t { running, ended, parked };

    program::Lane lane{};
    State state = running;
    bool agreed = false;
    uint16_t number = 0;
    uint32_t strand = 0;
    Clock clock;
    /// How many of its rank's first signals are known to be before it.
    std::array<uint32_t, program::kCounters> signals_seen{};
    StepId last_step = kNoStep;
    std::vector<StepId> after;  // for its next step

    Moment now() const { return {strand, clock[strand]}; }
    /// What it does next is news to those who have its clock.
    void tick() { clock.set({strand, clock[strand] + 1}); }
  };

  struct Signal {
    EventId event;
    uint32_t follows;  // so many of the first signals are ordered before it
    Clock clock;       // of this one and all earlier ones
    StepId step;
    EventId waiter = kNoEvent;
  };

  struct Bit {
    std::shared_ptr<const Clock> clock;  // null unless it is set
    EventId set = kNoEvent;
    EventId cleared = kNoEvent;
    StepId step = kNoStep;
  };
  using BitMap = std::map<uint64_t, Bit>;  // by 8 * the word's offset + the bit's number

  struct Strand {
    Moment last;
    bool busy;
  };

  /// This rank's end of a transfer, until a flush has waited for it.
  struct Pending {
    Network::Id id;
    Network::Side side;
    uint32_t batch;
    Shadow* shadow;  // null if it has no bytes
    uint64_t address;
  };

  /// What a host's ranks share in the present call. A program that is not placed has one host.
  struct Host {
    size_t posts = 0;
    Clock agreement;
    uint64_t longest_block = 0;
    /// By counter and count: that signal of every rank, joined.
    std::map<std::pair<unsigned, uint64_t>, Clock> everyones_signals;
  };

  /// A rank, or one real launch on it, which uses the rank's memory and board instead of its own.
  struct Rank {
    Rank(History& history, int rank);

    int number;
    Shadow memory;  // input and output lie in it
    std::array<Shadow, 2> packets;
    std::array<Shadow, 2> stages;
    Shadow board;
    Shadow scratch;
    Shadow flags;
    Shadow register_uses;
    BitMap board_bits;
    BitMap flag_bits;
    Thread main;
    std::vector<Strand> strands;
    Moment batch;  // the open one; time 0 before the first transfer

    // Of the present call.
    uint32_t call = 0;
    const program::Part* part = nullptr;
    Moment start;
    Buffers buffers;
    std::vector<MemoryRange> registered;  // ascending
    std::vector<uint64_t> registers;
    std::vector<Value> values;
    std::vector<bool> contested;  // registers that one lane writes and another uses
    std::deque<Thread> lanes;
    std::array<std::vector<Signal>, program::kCounters> signals;
    std::deque<Pending> transfers;
    bool posted = false;
    StepId post_step = kNoStep;
    std::vector<Piece> output;

    // Of a real launch.
    std::map<uint32_t, size_t> bits_taken;                      // by the call that set them
    std::map<int, size_t> bits_sent;                            // by rank
    std::map<std::pair<int, uint32_t>, EventId> last_accesses;  // by peer and strand
  };

  /// An operand, found.
  struct Span {
    Shadow* shadow;
    Space space;
    int rank;
    uint64_t address;
    uint64_t bytes;
  };

  // The interpreter's machine.
  bool enter(const Instruction& i);
  uint64_t lookup(program::Table table, uint64_t rank);
  bool wants_pause();
  void fork(uint32_t pc);
  bool join();
  void fault(const Instruction& i);
  void copy(const Instruction& i, const Operand* operands, const uint64_t* r);
  void reduce(const Instruction& i, const Operand* operands, const uint64_t* r);
  bool accumulate(const Instruction& i, const Operand* operands, const uint64_t* r);
  void widen(const Instruction& i, const Operand* operands, const uint64_t* r);
  uint64_t load(const Instruction& i, const Operand& operand, const uint64_t* r);
  void store(const Instruction& i, const Operand& operand, const uint64_t* r);
  void set_bits(const Instruction& i, const Operand& operand, const uint64_t* r);
  bool wait_bits(const Instruction& i, const Operand& operand, const uint64_t* r);
  void signal(unsigned counter);
  bool agree();
  bool wait(uint64_t rank, unsigned counter, uint64_t count);
  bool wait_all(unsigned counter, uint64_t count);
  void transfer(const Instruction& i, const Operand& operand, const uint64_t* r);
  bool flush(uint64_t lag);
  bool drain() { return finish_batches(0); }

  // machine.cpp: calls, threads and findings.
  void begin_call(const program::Program& program, const Scenario& scenario);
  void begin_rank(Rank& rank);
  void begin_part(Rank& rank, std::span<const uint64_t> arguments);
  void advance(Rank& rank, Thread& thread);
  void halt();
  void end_call();
  void branch_off(Thread& child);
  void retire(const Thread& thread);
  EventId new_event(Event::Kind kind = Event::plain, uint8_t arithmetic = 0);
  void note_step(program::Opcode opcode, uint64_t bytes = 0, int peer = 0);
  void charge_for(const Clock& clock) { history_.work += 32 + 4 * clock.size(); }
  /// A trace reports no races, so there is nothing to pass on.
  Clock clock_to_pass_on();
  bool is_neighbour(int rank) const { return hosts_.of(rank) == hosts_.of(rank_->number); }
  const std::vector<int>& neighbours(const Rank& rank) const {
    return hosts_.ranks(hosts_.of(rank.number));
  }
  Host& own_host() { return host_states_[hosts_.of(rank_->number)]; }
  Rank& owner_of(int rank, Space space) {
    const bool is_private = space == Space::scratch || space == Space::flags;
    return is_private && rank == rank_->number ? *rank_ : ranks_[rank];
  }
  /// Notes a finding, and goes on.
  void keep(Finding::Kind kind, std::string text);
  /// Notes it, and stops the running thread, whose path is unknown from here on.
  [[noreturn]] void park(Finding::Kind kind, std::string text);
  /// Parks, except that a trace can go on, and does.
  void object(Finding::Kind kind, std::string text);
  /// Makes it the call's verdict, and ends the call. A trace goes on.
  void end_with(Finding::Kind kind, std::string text);

  // registers.cpp
  void find_contested_registers();
  void use_registers(const Instruction& i);
  void reject(program::Register index, const char* role);

  // data.cpp
  Span locate(const Operand& operand, uint64_t bytes);
  void check_registered(const Span& span);
  Span locate_data(const Operand& operand, uint64_t bytes);
  void begin_transfer(const Instruction& i, const Operand* operands, size_t outputs, size_t inputs,
                      uint64_t output_bytes, uint64_t input_bytes);
  program::Arithmetic arithmetic_of(const Instruction& i, uint64_t bytes);
  void read(const Span& span, EventId event);
  void write(const Span& span, EventId event, std::span<const Piece> pieces);
  void demand_defined(const Span& span, size_t first_piece);
  void sweep(uint64_t bytes, tutti_dtype dtype, const std::function<Content()>& reduce_contents);
  void report_race(const Span& span, EventId event, Touch touch, const Conflict& conflict);

  // conversions.cpp
  void convert(const Instruction& i, const Operand* operands, const uint64_t* r);

  // partials.cpp
  uint64_t growth(program::Precision precision) const;
  void combine(const Instruction& i, const Operand* operands, const uint64_t* r);
  void unwrap_partials(size_t first, uint64_t growth);
  Content tree_of(HostRange inputs, bool unrounded);

  // signals.cpp
  void post();
  Rank& checked_rank(uint64_t rank);
  void take_signal(Rank& from, unsigned counter, uint64_t count, EventId event, bool join);
  BitMap& locate_bits(const Operand& operand, Span& word);
  void check_waits_were_unique();
  void check_no_bits_are_left();

  // transfers.cpp
  bool finish_batches(uint64_t lag);
  std::string name(const Network::Transfer& transfer, Network::Side side) const;
  void check_all_were_heard();

  // names.cpp
  struct Named {
    std::string text;
    uint64_t offset;  // within what is named
  };
  std::optional<Named> given_name(const Rank& user, int rank, Space space, uint64_t offset) const;
  std::string name(int rank, uint32_t call, uint32_t instruction) const;
  std::string here() const;
  std::string name(const Span& span) const;
  std::string name_bit(const Rank& user, int rank, Space space, uint64_t key) const;
  const char* name_lane() const { return launches_.empty() ? "lane" : "loop instance"; }
  uint64_t missing_bit(const Rank& rank, const Thread& thread) const;
  std::string say_wait(const Rank& rank, const Thread& thread) const;
  std::string say_untaken(const Rank& rank, Space space, uint64_t key) const;

  // launches.cpp
  static bool has_ended(const Rank& run) { return run.main.state == Thread::ended; }
  bool begin_launch(Rank& run);
  void end_launch();
  void demand_seen(int rank);
  /// Whether the real launch has yet to get to the present instruction.
  bool is_ahead() const;
  void check_real_bounds(const Span& span);
  /// After read(): the word, if it is one that the real rank holds.
  std::optional<uint64_t> load_real(const Span& span);
  void note_access(const Span& span, EventId event);
  void check_peers_outlast(const Rank& run);
  void check_partners_take_their_bits();
  bool are_namesakes(const Rank& one, const Rank& other) const;
  void sum_up();
  void note_stop(const Rank& run, const Thread& thread);

  // deadlock.cpp
  struct Blocked;
  Blocked explain(const Rank& rank, const Thread& thread) const;
  Finding diagnose_deadlock() const;

  Trace* trace_;
  Trace::Options trace_options_;
  uint64_t most_work_;
  History history_;
  Terms terms_;
  std::deque<Rank> ranks_;
  Network network_;
  uint32_t strand_count_;
  std::vector<const program::Program*> calls_;
  size_t half_ = 0;

  // Of real launches, each of which is a call.
  std::span<const Launch> launches_;
  Surroundings* surroundings_ = nullptr;
  std::deque<Rank> runs_;
  Outcome outcome_;

  // Of the present call.
  const program::Spec* spec_ = nullptr;
  const Scenario* scenario_ = nullptr;
  std::optional<Finding> finding_;
  Order order_;
  uint64_t progress_ = 0;
  uint64_t rounds_ = 0;
  Hosts hosts_{std::vector<int>()};
  std::vector<Host> host_states_;
  bool follows_data_ = true;  // a trace need not, unless a load may steer the program

  // Of the present instruction.
  Rank* rank_ = nullptr;
  Thread* thread_ = nullptr;
  Thread* actor_ = nullptr;  // `thread_`, or `transfer_` on its behalf
  Thread transfer_;
  uint32_t pc_ = 0;
  std::vector<Span> spans_;
  std::vector<Piece> pieces_;    // of all inputs, one after another
  std::vector<size_t> cursors_;  // each input's place in `pieces_`
  std::vector<Content> contents_;
  std::vector<Piece> combined_;
};

}  // namespace tutti::check
