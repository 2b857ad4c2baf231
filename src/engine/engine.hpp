#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/reduce.hpp"
#include "program/interpreter.hpp"
#include "program/program.hpp"
#include "transport/shm/shm_channel.hpp"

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
    const uint64_t* tables;  ///< a row of one entry per rank for each Table; null if even
  };

  Engine(Host& host, const Channels& channels);

  /// Starts the next call by filling in this rank's header, which the program posts.
  void begin(uint64_t signature, uint64_t count, bool inspect_headers);
  /// Sets the program to run, from its start. `packet_bytes` says how much of the peers' packets
  /// to fetch along with their headers.
  void load(program::Program& program, const Launch& launch, uint64_t slot_bytes,
            size_t packet_bytes);
  /// `patient`: the caller has nothing else to do, so a short wait is best spent in here. If the
  /// call then finishes, it is the caller who fences and wakes the sleepers.
  State run(bool patient);

  /// The number of the current call, or of the last.
  uint64_t sequence() const { return sequence_; }
  Header& header(int rank) const { return *half_->headers[rank]; }
  Terms& terms(int rank) const { return host_.window(rank).terms[sequence_ % kHalves]; }
  /// Acquire, paired with the release in post(): the header's fields are whole.
  bool has_posted(int rank) const {
    return header(rank).sequence.load(std::memory_order_acquire) ==
           static_cast<uint32_t>(sequence_);
  }

  bool headers_alike() const { return headers_alike_; }
  void accept_headers() { stage_ = Stage::agreed; }
  bool agreed() const { return stage_ == Stage::agreed; }
  void set_bytes(uint64_t bytes) { lane_.registers[program::kBytes] = bytes; }
  void set_scale(int rank, double scale) { scales_[rank] = scale; }
  /// Puts a peer's buffers within the program's reach, until unmap_buffers().
  void map_buffers(int rank, std::span<std::byte> input, std::span<std::byte> output);
  void unmap_buffers();

  /// The first rank that a blocked call waits for.
  int awaited() const { return cursor_; }
  /// The ranks that hold a blocked call up: those that are furthest behind.
  std::vector<int> stragglers() const;
  /// Changes whenever the call gets any further.
  uint64_t progress() const { return progress_; }

 private:
  template <class Machine>
  friend program::Stop program::interpret(program::Lane&, Machine&);

  enum class Stage : uint8_t { unposted, posted, headers_arrived, agreed };
  using Region = std::span<std::byte>;

  struct Half {
    std::vector<Header*> headers;
    std::vector<Region> regions;  // by rank, then by space
  };

  Region& region(program::Space space, size_t rank) const {
    return half_->regions[rank * program::kSpaceCount + static_cast<size_t>(space)];
  }
  void post();
  template <class Ready>
  bool spin_until(Ready ready);
  std::byte* resolve(const program::Operand& operand, const uint64_t* registers, uint64_t bytes);
  [[noreturn]] void fail_out_of_bounds(program::Space space, uint64_t rank, uint64_t offset,
                                       uint64_t bytes) const;

  // The interpreter's machine.
  uint64_t lookup(program::Table table, uint64_t rank) const;
  void copy(const program::Operand* operands, const uint64_t* registers, uint64_t bytes);
  void reduce(const program::Operand* operands, size_t outputs, size_t inputs,
              const uint64_t* registers, uint64_t bytes);
  void signal(unsigned counter);
  bool agree();
  bool wait(uint64_t rank, unsigned counter, uint64_t count);
  bool wait_all(unsigned counter, uint64_t count);
  bool wants_pause();

  Host& host_;
  int rank_;
  int size_;
  bool crowded_;

  std::array<Half, kHalves> halves_;
  std::vector<double> scales_;
  std::vector<std::byte*> pointers_;  // the operands of a reduction

  uint64_t sequence_ = 0;
  uint64_t progress_ = 0;
  uint64_t rounds_ = 0;
  unsigned spins_ = 0;        // per wait
  unsigned yields_left_ = 0;  // in this run
  Half* half_ = halves_.data();
  program::Lane lane_{};
  // Our own copies: reading the header would fetch its line back from the peers who poll it.
  uint64_t signature_ = 0;
  uint64_t count_ = 0;
  std::array<uint32_t, kCounters> signals_{};
  Stage stage_ = Stage::unposted;
  bool inspect_headers_ = false;
  bool headers_alike_ = true;
  int cursor_ = 0;           // the ranks below it have done what the blocked instruction waits for
  size_t header_bytes_ = 0;  // with the packet
  ReduceKernel kernel_ = nullptr;
  bool slow_kernel_ = false;
  const uint64_t* tables_ = nullptr;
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

inline void Engine::load(program::Program& program, const Launch& launch, uint64_t slot_bytes,
                         size_t packet_bytes) {
  lane_ = {program.code.data(), program.operands.data(), program.registers.data(), 0};
  lane_.registers[program::kBytes] = launch.bytes;
  lane_.registers[program::kRoot] = launch.root;
  lane_.registers[program::kSlotBytes] = slot_bytes;
  region(program::Space::input, rank_) = {const_cast<std::byte*>(launch.input.data()),
                                          launch.input.size()};
  region(program::Space::output, rank_) = launch.output;
  header_bytes_ = kHeaderFieldBytes + packet_bytes;
  slow_kernel_ = launch.slow_kernel;
  kernel_ = launch.kernel;
  tables_ = launch.tables;
}

}  // namespace tutti
