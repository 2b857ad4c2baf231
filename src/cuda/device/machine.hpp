// The interpreter's machine on a device. A block's first thread runs it. An instruction that moves
// data becomes a job and stops the interpreter, so that all threads meet at one barrier to do it.
#pragma once

#include "cuda/device/formats.hpp"
#include "cuda/device/state.hpp"

namespace tutti::cuda {

class Machine {
  using Instruction = program::Instruction;
  using Operand = program::Operand;
  using Space = program::Space;

 public:
  TUTTI_DEVICE Machine(const ProgramLaunch& launch, std::byte* shared)
      : launch_(launch),
        team_(launch.team),
        s_(*reinterpret_cast<State*>(shared)),
        own_(s_.own),
        image_(shared + Image::kStateBytes) {}

  TUTTI_DEVICE uint32_t* program_counters() const {
    return reinterpret_cast<uint32_t*>(image_ + launch_.image.bytes);
  }
  TUTTI_DEVICE uint64_t* registers() const {
    return reinterpret_cast<uint64_t*>(image_ + launch_.image.registers_at);
  }
  TUTTI_DEVICE const Instruction* code() const { return reinterpret_cast<Instruction*>(image_); }

  /// Runs the current lane until it stops, or has a job for the block.
  TUTTI_DEVICE program::Stop run_lane() {
    uint32_t& pc = program_counters()[own_.lane];
    program::Lane lane{code(), reinterpret_cast<Operand*>(image_ + launch_.image.operands_at),
                       registers(), pc};
    const program::Stop stop = program::interpret(lane, *this);
    pc = lane.pc;
    return stop;
  }

  TUTTI_DEVICE void take_slice(uint64_t bytes, uint64_t slice) {
    own_.start = program::calculate(program::Opcode::min, bytes, block_index() * slice);
    own_.bytes = program::calculate(program::Opcode::min, slice, bytes - own_.start);
    registers()[program::kBytes] = own_.bytes;
  }

  /// Makes a look at the peers the next job, unless this round of the lanes has had that one.
  TUTTI_DEVICE bool start_look(unsigned wanted) {
    if ((own_.looked & wanted) != 0) return false;
    own_.looked |= wanted;
    own_.looks_for = wanted;
    s_.job.kind = Job::look;
    return true;
  }

  // What interpret() calls.

  TUTTI_DEVICE bool enter(const Instruction& i) {
    current_ = &i;
    return !halts_ || may_join_copies(i);
  }

  TUTTI_DEVICE uint64_t lookup(program::Table table, uint64_t rank) const {
    if (table == program::Table::peer_send_offset) return s_.peers[rank].with_us.send_offset;
    const uint64_t entry = launch_.tables[static_cast<int>(table)][rank];
    if (table != program::Table::send_bytes && table != program::Table::recv_bytes) return entry;
    return entry > own_.start ? entry - own_.start : 0;
  }

  TUTTI_DEVICE void copy(const Instruction& i, const Operand* operands, const uint64_t* r) {
    Job& job = s_.job;
    const uint64_t bytes = r[i.c];
    const unsigned index = job.kind == Job::copy ? job.copies : 0;
    if (!place(i, operands[0], r, bytes, 2 * index) ||
        !place(i, operands[1], r, bytes, 2 * index + 1) ||
        job.at[2 * index] == job.at[2 * index + 1]) {
      return;
    }
    job.outputs = job.inputs = 1;
    job.lengths[index] = bytes;
    job.copies = index + 1;
    start(Job::copy, index != 0 && job.amount > bytes ? job.amount : bytes);
  }

  TUTTI_DEVICE void reduce(const Instruction& i, const Operand* operands, const uint64_t* r) {
    if (take_arithmetic(i, r) && prepare(i, operands, r, i.outputs, i.b, r[i.c], r[i.c])) {
      start(Job::reduce, r[i.c]);
    }
  }

  /// As on a CPU, one lock per rank serves all of its memory.
  TUTTI_DEVICE bool accumulate(const Instruction& i, const Operand* operands, const uint64_t* r) {
    if (!take_arithmetic(i, r) || !prepare(i, operands, r, 1, 1, r[i.c], r[i.c])) return false;
    Window* owner = team_.windows[r[operands[0].rank]];
    if (const uint64_t holder = try_acquire(owner->accumulator, team_.rank + 1); holder != 0) {
      own_.spins = true;
      return await(holder - 1);
    }
    own_.locked = owner;
    Job& job = s_.job;
    job.inputs = 2;
    job.at[2] = job.at[1];
    job.at[1] = job.at[0];
    job.flagged_by[2] = Job::kPlain;
    start(Job::reduce, r[i.c]);
    return true;
  }

  TUTTI_DEVICE void widen(const Instruction& i, const Operand* operands, const uint64_t* r) {
    const uint64_t count = r[i.c];
    s_.job.dtype = i.dtype();
    s_.job.op = i.narrow_dtype();
    if (count > UINT64_MAX / sizeof(float)) {
      fail_at(i, ErrorCode::bad_operand);
    } else if (prepare(i, operands, r, 1, 1, count * element_bytes(i.dtype()),
                       count * element_bytes(i.narrow_dtype()))) {
      start(Job::widen, count);
    }
  }

  TUTTI_DEVICE uint64_t load(const Instruction& i, const Operand& operand, const uint64_t* r) {
    const std::byte* from = locate(i, operand, r, sizeof(uint64_t));
    return from != nullptr ? load_any(from, sizeof(uint64_t)).low : 0;
  }

  TUTTI_DEVICE void store(const Instruction& i, const Operand& operand, const uint64_t* r) {
    std::byte* to = locate(i, operand, r, sizeof(uint64_t));
    if (to != nullptr) store_any(to, {r[i.c], 0}, sizeof(uint64_t));
  }

  TUTTI_DEVICE void set_bits(const Instruction& i, const Operand& operand, const uint64_t* r) {
    if (uint64_t* word = word_of(i, operand, r, true)) or_release(*word, r[i.c]);
    own_.moved = true;
  }

  TUTTI_DEVICE bool wait_bits(const Instruction& i, const Operand& operand, const uint64_t* r) {
    uint64_t* word = word_of(i, operand, r, is_own(r[operand.rank]));
    if (word == nullptr) return false;
    if ((load_acquire(*word) & r[i.c]) != r[i.c]) {
      return await(operand.space == Space::flags ? team_.rank : r[i.b]);
    }
    and_relaxed(*word, ~r[i.c]);
    return own_.moved = true;
  }

  TUTTI_DEVICE void fault(const Instruction& i) {
    if (i.selector == program::kFatal) fail_at(i, ErrorCode::fault);
  }

  TUTTI_DEVICE void fork(uint32_t pc) { program_counters()[own_.lanes++] = pc; }
  TUTTI_DEVICE bool join() const { return own_.lanes == 1; }

  TUTTI_DEVICE void signal(unsigned counter) {
    own_.moved = true;
    if (launch_.flagged) return;
    // Paired with the acquire in look_at_peers(): what the block wrote is there to read, and what
    // it read may now be overwritten.
    fence();
    const uint64_t word = program::stamped(own_.stamp, ++own_.signals[counter]);
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size; ++rank) {
      if (rank != team_.rank)
        publish(inbox_of(team_, s_, rank, team_.rank).counters[counter], word);
    }
    if (!own_.posted) post_header(launch_, s_);
  }

  /// A flagged packet's reader waits for each word instead.
  TUTTI_DEVICE bool wait(uint64_t rank, unsigned counter, uint64_t count) {
    if (!is_rank(rank)) return fail_at(*current_, ErrorCode::bad_operand);
    if (!launch_.flagged && !has_signalled(rank, counter, count))
      return await_signal(rank, counter);
    return own_.moved = true;
  }

  TUTTI_DEVICE bool wait_all(unsigned counter, uint64_t count) {
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size && !launch_.flagged; ++rank) {
      if (!is_own(rank) && !has_signalled(rank, counter, count)) return await_signal(rank, counter);
    }
    return own_.moved = true;
  }

  /// It is reached outside the interpreter, which would hold a copy of that for every instruction.
  TUTTI_DEVICE bool agree() {
    wants_agreement_ = !own_.agreed;
    return own_.agreed;
  }
  TUTTI_DEVICE bool wants_agreement() const { return wants_agreement_; }

  /// Loops come up for air, since an abort must reach a program that never waits.
  TUTTI_DEVICE bool wants_pause() { return ++own_.loop_rounds % kRoundsBetweenPauses == 0; }

  // A program that is placed on hosts never comes here.
  TUTTI_DEVICE void transfer(const Instruction& i, const Operand&, const uint64_t*) {
    fail_at(i, ErrorCode::bad_operand);
  }
  static TUTTI_DEVICE bool flush(uint64_t /*lag*/) { return true; }
  static TUTTI_DEVICE bool drain() { return true; }

 private:
  static constexpr uint32_t kRoundsBetweenPauses = 32;

  struct Region {
    std::byte* data;
    uint64_t bytes;
  };

  TUTTI_DEVICE bool is_rank(uint64_t rank) const {
    return rank < static_cast<uint64_t>(team_.size);
  }
  TUTTI_DEVICE bool is_own(uint64_t rank) const {
    return rank == static_cast<uint64_t>(team_.rank);
  }

  TUTTI_DEVICE bool await(uint64_t rank) {
    if (is_rank(rank)) own_.awaited |= 1U << rank;
    return false;
  }

  TUTTI_DEVICE bool has_signalled(uint64_t rank, unsigned counter, uint64_t count) const {
    const uint32_t* signals = is_own(rank) ? own_.signals : s_.peers[rank].signals;
    return program::has_reached(signals[counter], count);
  }

  TUTTI_DEVICE bool await_signal(uint64_t rank, unsigned counter) {
    return !start_look(1U << counter) && await(rank);
  }

  /// A job takes a run of copies, with the arithmetic between them. In a built-in program no copy
  /// of such a run depends on another, which a user's does not promise.
  TUTTI_DEVICE bool may_join_copies(const Instruction& i) const {
    return s_.job.kind == Job::copy && s_.job.copies < Job::kMostCopies && !launch_.shares_jobs &&
           own_.error_code == ErrorCode::none &&
           (i.opcode <= program::Opcode::branch_less_equal || i.opcode == program::Opcode::copy);
  }

  TUTTI_DEVICE bool fail_at(const Instruction& i, ErrorCode error_code) {
    own_.error_code = error_code;
    own_.details[0] = &i - code();
    halts_ = true;
    return false;
  }

  TUTTI_DEVICE void start(Job::Kind kind, uint64_t amount) {
    s_.job.kind = kind;
    s_.job.amount = amount;
    own_.moved = halts_ = true;
  }

  TUTTI_DEVICE bool take_arithmetic(const Instruction& i, const uint64_t* r) {
    const bool typed = i.selector == program::kTyped;
    s_.job.dtype = typed ? i.dtype() : static_cast<tutti_dtype>(launch_.dtype);
    s_.job.op = typed ? i.op() : static_cast<tutti_op>(launch_.op);
    return (r[i.c] & (element_bytes(s_.job.dtype) - 1)) == 0 || fail_at(i, ErrorCode::bad_operand);
  }

  TUTTI_DEVICE Region region(Space space, int rank) const {
    const Areas& areas = team_.areas;
    Window& window = *team_.windows[rank];
    const unsigned half = own_.sequence % 2;
    if (space == Space::input || space == Space::output) {
      if (!is_own(rank) && !(launch_.direct && own_.agreed)) return {};
      const Buffers buffers = is_own(rank) ? launch_.buffers : s_.peers[rank].buffers;
      return space == Space::input ? Region{buffers.input, buffers.input_bytes}
                                   : Region{buffers.output, buffers.output_bytes};
    }
    if (space == Space::packet) return {window.packets[half], program::kPacketBytes};
    if (space == Space::stage && launch_.flagged) {
      return {reinterpret_cast<std::byte*>(&inbox_of(team_, s_, rank, 0)),
              team_.size * sizeof(Inbox)};
    }
    if (space == Space::stage) {
      return {area_of(team_, rank, areas.half(half) + block_index() * launch_.stage_bytes),
              launch_.stage_bytes};
    }
    if (space == Space::board) return {window.board, sizeof window.board};
    if (!is_own(rank) || space == Space::memory) return {};
    std::byte* scratch = area_of(team_, rank, areas.scratch());
    return space == Space::scratch
               ? Region{scratch, launch_.scratch_bytes}
               : Region{scratch + launch_.scratch_bytes, launch_.flag_words * sizeof(uint64_t)};
  }

  /// The program takes this block's slices for whole blocks, packed together. None of its accesses
  /// spans two, and one of flagged staging starts a sender's cell.
  TUTTI_DEVICE uint64_t true_offset(Space space, uint64_t offset) const {
    if (space == Space::stage && launch_.flagged) {
      return offset / Inbox::kPacketBytes * sizeof(Inbox) + offsetof(Inbox, packet);
    }
    if (launch_.shares_jobs || space > Space::output) return offset;
    const bool per_rank = space == Space::input ? launch_.input_per_rank : launch_.output_per_rank;
    const uint64_t index = !per_rank || offset < own_.bytes ? 0 : offset / own_.bytes;
    return own_.start + offset + index * (launch_.bytes - own_.bytes);
  }

  /// Null after a failure.
  TUTTI_DEVICE std::byte* locate(const Instruction& i, const Operand& operand, const uint64_t* r,
                                 uint64_t bytes) {
    const uint64_t rank = r[operand.rank];
    const uint64_t offset = true_offset(operand.space, r[operand.offset]);
    const Region memory = is_rank(rank) ? region(operand.space, static_cast<int>(rank)) : Region{};
    if (offset < memory.bytes && bytes <= memory.bytes - offset) return memory.data + offset;
    fail_at(i, ErrorCode::out_of_bounds);
    own_.details[1] = bytes;
    own_.details[2] = offset;
    own_.details[3] = rank;
    own_.details[4] = static_cast<uint64_t>(operand.space);
    return nullptr;
  }

  TUTTI_DEVICE uint64_t* word_of(const Instruction& i, const Operand& operand, const uint64_t* r,
                                 bool allowed) {
    if (allowed && r[operand.offset] % sizeof(uint64_t) == 0) {
      return reinterpret_cast<uint64_t*>(locate(i, operand, r, sizeof(uint64_t)));
    }
    fail_at(i, ErrorCode::bad_operand);
    return nullptr;
  }

  /// Fills in the job's operand `k`.
  TUTTI_DEVICE bool place(const Instruction& i, Operand operand, const uint64_t* r, uint64_t bytes,
                          unsigned k) {
    const bool in_packet = launch_.flagged && operand.space == Space::stage;
    s_.job.flagged_by[k] =
        in_packet ? static_cast<int8_t>(r[operand.offset] / Inbox::kPacketBytes) : Job::kPlain;
    s_.job.at[k] = locate(i, operand, r, bytes);
    return s_.job.at[k] != nullptr;
  }

  /// Fills in all of them.
  TUTTI_DEVICE bool prepare(const Instruction& i, const Operand* operands, const uint64_t* r,
                            unsigned outputs, unsigned inputs, uint64_t output_bytes,
                            uint64_t input_bytes) {
    Job& job = s_.job;
    bool flagged = false;
    bool aligned = true;
    TUTTI_ROLLED
    for (unsigned k = 0; k < outputs + inputs; ++k) {
      if (!place(i, operands[k], r, k < outputs ? output_bytes : input_bytes, k)) return false;
      flagged |= job.flagged_by[k] != Job::kPlain;
      aligned &= is_multiple(job.at[k], kPieceBytes);
    }
    job.outputs = outputs;
    job.inputs = inputs;
    job.flagged = flagged;
    job.aligned = aligned && !flagged;
    return true;
  }

  const ProgramLaunch& launch_;
  const Team& team_;
  State& s_;
  State::Own& own_;
  std::byte* image_;
  const Instruction* current_ = nullptr;
  bool halts_ = false;  // for a job, or for trouble
  bool wants_agreement_ = false;
};

}  // namespace tutti::cuda
