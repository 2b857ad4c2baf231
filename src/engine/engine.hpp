#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/backoff.hpp"
#include "engine/executable.hpp"
#include "engine/mover.hpp"
#include "engine/remote_accesses.hpp"
#include "kernels/combine.hpp"
#include "kernels/reduce.hpp"
#include "program/interpreter.hpp"
#include "transport/fabric.hpp"

namespace tutti {

/// Runs one rank's programs on a CPU, one call at a time. It never waits for long: a call that
/// cannot advance stops, and says whom it waits for.
class Engine {
 public:
  enum class State : uint8_t {
    finished,
    blocked,
    paused,
    /// All headers are in, but they differ or the call asked to see them. Whoever launched it
    /// decides, and calls accept_headers() to go on.
    headers_arrived,
  };

  /// A call's arguments. The pointers stay valid until it ends.
  struct Launch {
    std::span<const std::byte> input;
    std::span<std::byte> output;
    uint64_t bytes;
    uint64_t root;
    ReduceKernel kernel;
    /// It spends so many instructions on a line that the core runs too few misses ahead.
    bool slow_kernel;
    const uint64_t*
        tables;  ///< a row of one entry per rank for each Table, or the moves; null if even
  };

  /// Unless `staging` is set, the engine measures how best to write what its peers read.
  Engine(Fabric& fabric, std::optional<CopyMethod> staging);

  /// Lets `pool`, which may be null, share the copies and reductions of large calls.
  void spread_over(CopyPool* pool);

  /// Starts the next call by filling in this rank's header, which the program posts.
  void begin(uint64_t signature, uint64_t count, bool inspect_headers);
  /// After begin(), for a call that has any: the ranks must agree on these too.
  void state_digests(const CallDigests& digests);
  /// Sets the program to run, from its start.
  void load(Executable& executable, const Launch& launch, uint64_t slot_bytes);
  /// For a reduction that spans hosts: how its partial results are kept and combined.
  void set_combiner(const Combiner& combiner) { combiner_ = combiner; }
  /// Provides the scratch and flags that the loaded program asks for. Built-in ones ask for none.
  void provide_private_memory();
  /// Sets a kernel to run, in place of begin() and load(). Its arguments are in `registers`.
  void load_kernel(const Executable& executable, uint64_t* registers);
  /// Lets the loaded program's places and signals reach other hosts too, as a kernel's always do.
  void allow_remote_access(bool remote_access);
  bool has_remote_access() const { return remote_access_; }
  /// `may_spin`: the caller has nothing else to do, so a short wait is best spent in here. If the
  /// call then finishes, it is the caller who fences and wakes the sleepers.
  State run(bool may_spin);
  /// On one host, straight after load(): true if the program's fast path finished the call, as
  /// a run() that may spin would have. Otherwise run() goes on.
  bool run_fast_path() {
    const uint64_t bytes = lane_.registers[program::kBytes];
    return bytes - 1 < executable_->fast_path_bytes && reduce_packets(bytes);
  }

  /// The number of the current call, or of the last.
  uint64_t sequence() const { return sequence_; }
  // Of this host's ranks.
  Header& header(int rank) const { return *half_->headers[rank]; }
  ExtendedHeader& extended_header(int rank) const {
    return host_.window(rank).extended_header[sequence_ % kHalves];
  }
  /// Acquire, paired with the release in post(): the header's fields are whole.
  bool has_posted(int rank) const {
    return header(rank).sequence.load(std::memory_order_acquire) ==
           static_cast<uint32_t>(sequence_);
  }

  bool headers_alike() const { return headers_alike_; }
  void accept_headers() { stage_ = Stage::agreed; }
  /// It has seen every header of this host.
  bool agreed() const { return stage_ >= Stage::agreed && !relays_agreement(); }
  void set_bytes(uint64_t bytes) { lane_.registers[program::kBytes] = bytes; }
  void set_scale(int rank, double scale) { scales_[rank] = scale; }
  /// Puts a peer's buffers within the program's reach, until unmap_buffers().
  void map_buffers(int rank, std::span<std::byte> input, std::span<std::byte> output);
  /// Likewise for an input in a peer's ordinary memory, which only copies can read. If the system
  /// refuses that, or `address` is 0, the program goes on, and this rank's ExtendedHeader say so.
  void read_input_at(int rank, uint64_t address, uint64_t bytes);
  void unmap_buffers();

  /// The first rank that a blocked call waits for, or Host::kAnyone.
  int awaited() const { return awaited_; }
  /// Whose signals may let it go on: that rank, unless several lanes wait.
  int waker() const { return lanes_.empty() ? awaited_ : Host::kAnyone; }
  /// The last run() stopped for a break, and could have gone on.
  bool paused() const { return paused_; }
  /// Changes whenever the call gets any further.
  uint64_t progress() const { return progress_; }

 private:
  template <class Machine>
  friend program::Stop program::interpret(program::Lane&, Machine&);

  // A program with remote access starts once the calls have been compared. It still `meets`:
  // its agreement also orders what the ranks did before it.
  enum class Stage : uint8_t { unposted, posted, headers_arrived, agreed, meets };
  using Memory = std::span<std::byte>;

  struct Half {
    std::vector<Header*> headers;           // null for other hosts' ranks
    std::vector<Memory> memories;           // by rank, then by space
    std::vector<const std::byte*> packets;  // by rank; ours is the input on the fast path
  };

  Memory& memory_of(program::Space space, size_t rank) const {
    return half_->memories[rank * program::kSpaceCount + static_cast<size_t>(space)];
  }
  bool relays_agreement() const { return executable_->part.relays_agreement && !inspect_headers_; }
  bool has_posted_alike(int rank);
  void set_spinning(bool may_spin);
  bool reduce_packets(uint64_t bytes);
  void post();
  template <class Ready>
  bool spin_until(Ready ready);
  program::Stop run_lanes();
  void prepare_extras(bool may_spin);

  using Instruction = program::Instruction;
  using Operand = program::Operand;

  struct Shape {
    size_t outputs;
    size_t inputs;
    uint64_t output_bytes;
    uint64_t input_bytes;
    bool accumulates = false;  ///< it reads its output too, and holds the lock of that one's owner
  };

  /// Null unless the bytes lie in a region that is mapped here.
  std::byte* resolve(const Operand& operand, const uint64_t* registers, uint64_t bytes) const {
    const uint64_t rank = registers[operand.rank];
    const uint64_t offset = registers[operand.offset];
    if (rank >= static_cast<uint64_t>(size_)) return nullptr;
    const Memory& memory = memory_of(operand.space, rank);
    return offset < memory.size() && bytes <= memory.size() - offset ? memory.data() + offset
                                                                     : nullptr;
  }
  std::byte* locate(const Instruction& i, const Operand& operand, const uint64_t* registers,
                    uint64_t bytes, bool writes);
  template <class Use>
  void access(const Instruction& i, const Operand* operands, const uint64_t* registers,
              const Shape& shape, Use use);
  Mover::Traffic traffic_to(const Operand& operand, const uint64_t* registers) const;
  void copy_long(const Operand* operands, const uint64_t* registers, std::byte* to,
                 const std::byte* from, uint64_t bytes);
  void reduce_long(const Operand* operands, const uint64_t* registers, ReduceKernel kernel,
                   const ReduceJob& job);
  bool read_ordinary_input(const Instruction& i, const Operand* operands,
                           const uint64_t* registers);
  void copy_anywhere(const Instruction& i, const Operand* operands, const uint64_t* registers);
  void reduce_anywhere(const Instruction& i, const Operand* operands, const uint64_t* registers);
  void combine(const Instruction& i, const Operand* operands, const uint64_t* registers);
  void convert(const Instruction& i, const Operand* operands, const uint64_t* registers);
  ReduceKernel kernel_of(const Instruction& i, uint64_t bytes) const;
  size_t window_offset(const Operand& operand, const uint64_t* registers) const;
  RemoteAccesses::Access remote(const Instruction& i, const Operand& operand,
                                const uint64_t* registers, std::span<std::byte> local,
                                bool fills_local) const;
  int lock_holder() const;
  void unlock(const Instruction& i, int owner);
  void accumulate_locked(const Instruction& i, const Operand* operands);
  void ask_for_lock(const Instruction& i, const Operand* operands);
  bool may_overtake(const Instruction& i);
  bool await_accesses(const Instruction& i);
  void unmap_written();
  [[noreturn]] void fail_access(const RemoteAccesses::Access& access, Channel::Status status) const;
  std::atomic<uint64_t>* word_of(const Instruction& i, const Operand& operand,
                                 const uint64_t* registers);
  [[noreturn]] void fail_at(const Instruction& at, const std::string& what) const;

  // The interpreter's machine.
  bool enter(const Instruction& i) { return !has_accesses_ || await_accesses(i); }
  uint64_t lookup(program::Table table, uint64_t rank) const;
  void copy(const Instruction& i, const Operand* operands, const uint64_t* registers);
  void reduce(const Instruction& i, const Operand* operands, const uint64_t* registers);
  bool accumulate(const Instruction& i, const Operand* operands, const uint64_t* registers);
  void widen(const Instruction& i, const Operand* operands, const uint64_t* registers);
  uint64_t load(const Instruction& i, const Operand& operand, const uint64_t* registers);
  void store(const Instruction& i, const Operand& operand, const uint64_t* registers);
  void set_bits(const Instruction& i, const Operand& operand, const uint64_t* registers);
  bool wait_bits(const Instruction& i, const Operand& operand, const uint64_t* registers);
  void fault(const Instruction& i) const;
  void fork(uint32_t pc);
  bool join() const { return lanes_.empty(); }
  void signal(unsigned counter);
  bool agree();
  bool reached(int rank, unsigned counter, uint64_t count);
  bool wait(uint64_t rank, unsigned counter, uint64_t count);
  bool wait_all(unsigned counter, uint64_t count);
  bool wants_pause();
  void transfer(const Instruction& i, const Operand& operand, const uint64_t* registers);
  bool flush(uint64_t lag);
  bool drain() { return !spans_hosts_ || drain_network(); }

  bool is_kernel() const { return sequence_ == 0; }
  void advance_transfers();
  template <class Done>
  bool poll_transfers(Done done);
  bool drain_network();
  void publish_remotely(unsigned counter);
  void signal_remotely(unsigned counter);
  bool meet_remotely();
  bool reached_remotely(int rank, unsigned counter, uint64_t count);
  bool wait_all_remotely(unsigned counter, uint64_t count);

  Fabric& fabric_;
  Host& host_;
  int rank_;
  int size_;
  bool oversubscribed_;
  bool spans_hosts_;
  bool has_extras_ = spans_hosts_;  // a network or a pool
  CopyPool* pool_ = nullptr;
  bool remote_access_ = false;
  std::vector<int> neighbours_;  // the host's other ranks

  std::array<Half, kHalves> halves_;
  std::vector<double> scales_;
  std::vector<std::byte*> pointers_;  // the operands of a reduction
  std::vector<std::byte> scratch_;
  std::vector<uint64_t> flags_;

  uint64_t sequence_ = 0;
  uint64_t progress_ = 0;
  uint64_t rounds_ = 0;
  unsigned spins_ = 0;        // per wait
  unsigned yields_left_ = 0;  // in this run
  Half* half_ = halves_.data();
  const Executable* executable_ = nullptr;
  program::Lane lane_{};
  std::vector<program::Lane> lanes_;  // those that it has forked, and that have not ended
  // Our own copies: reading the header would fetch its line back from the peers who poll it.
  uint64_t signature_ = 0;
  uint64_t count_ = 0;
  std::array<uint32_t, kCounters> signals_{};
  Stage stage_ = Stage::unposted;
  bool inspect_headers_ = false;
  bool headers_alike_ = true;
  bool paused_ = false;
  bool has_accesses_ = false;  // or the rest of an instruction
  size_t cursor_ = 0;          // so many of the neighbours have posted their headers
  int awaited_ = 0;
  size_t header_bytes_ = 0;  // with as much of the packet as is likely to be used
  ReduceKernel kernel_ = nullptr;
  bool slow_kernel_ = false;
  const uint64_t* tables_ = nullptr;

  unsigned polls_left_ = 0;  // of the network, in this run
  bool flushing_ = false;
  bool posted_remotely_ = false;
  std::array<uint32_t, kCounters> far_signals_{};
  CallDigests digests_;  // of this call, if `count_` says that it has any
  Combiner combiner_;
  std::vector<program::Precision> precisions_;  // of the operands that it is given
  struct OrdinaryInput {
    uint64_t address;
    uint64_t bytes;
  };
  std::vector<OrdinaryInput> ordinary_inputs_;  // by rank
  Mover mover_;
  std::vector<int> unsettled_;  // ranks that our bits may not have reached yet
  RemoteAccesses accesses_;
  // The rest of an instruction that needs what it has asked a peer for. No other runs before it.
  std::function<void()> rest_;
  std::vector<int> written_;  // an entry for each pointer for writing that a channel has mapped
  uint64_t lock_answer_ = 0;  // a channel may be writing it
  uint64_t lock_before_ = 0;  // what the lock held at the last try
  bool awaits_lock_ = false;
};

inline void Engine::begin(uint64_t signature, uint64_t count, bool inspect_headers) {
  half_ = &halves_[++sequence_ % kHalves];
  signature_ = signature;
  count_ = count;
  signals_ = {};
  stage_ = Stage::unposted;
  inspect_headers_ = inspect_headers;
  headers_alike_ = true;
  cursor_ = 0;
}

template <class Ready>
inline bool Engine::spin_until(Ready ready) {
  for (unsigned spun = 0; !ready(); ++spun) {
    if (spun < spins_) {
      relax();
    } else if (yields_left_ != 0 && !host_.failed()) {
      --yields_left_;
      sched_yield();
    } else {
      return false;
    }
  }
  return true;
}

inline void Engine::state_digests(const CallDigests& digests) {
  count_ |= Header::kHasDigests;
  digests_ = digests;
  // Calls often repeat, and a line that is not written stays in the peers' caches.
  CallDigests& shown = extended_header(rank_).digests;
  if (shown != digests) shown = digests;
}

inline void Engine::load(Executable& executable, const Launch& launch, uint64_t slot_bytes) {
  executable_ = &executable;
  lane_ = {executable.part.code.data(), executable.part.operands.data(),
           executable.registers.data(), 0};
  lane_.registers[program::kBytes] = launch.bytes;
  lane_.registers[program::kRoot] = launch.root;
  lane_.registers[program::kSlotBytes] = slot_bytes;
  memory_of(program::Space::input, rank_) = {const_cast<std::byte*>(launch.input.data()),
                                             launch.input.size()};
  memory_of(program::Space::output, rank_) = launch.output;
  const size_t packet_bytes = std::min(std::max(launch.bytes, launch.input.size()), kPacketBytes);
  header_bytes_ = kHeaderFieldBytes + (executable.uses_packet ? packet_bytes : 0);
  slow_kernel_ = launch.slow_kernel;
  kernel_ = launch.kernel;
  tables_ = launch.tables;
}

}  // namespace tutti
