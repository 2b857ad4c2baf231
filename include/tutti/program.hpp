// Write your own collective. This is the builder that the built-in algorithms use.
//
// Your function runs once per rank, when the program is recorded, and moves no data: each call on
// the builder appends instructions. Plain C++ loops unroll, and C++ numbers become constants.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tutti::program {

class Builder;
class Recording;

/// A line of your source, for reports. It fills itself in.
struct Site {
  Site(const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}
  const char* file;
  int line;
};

/// An unsigned 64-bit number: a constant, or one that is known only when the program runs.
/// Arithmetic wraps, and is recorded where the C++ expression is evaluated. Division by zero gives
/// 0, as does a shift by 64 or more.
class Value {
 public:
  Value(uint64_t constant) : payload_(constant) {}

 private:
  friend class Recording;
  Value(Recording* recording, uint32_t index) : recording_(recording), payload_(index) {}

  Recording* recording_ = nullptr;  // null for a constant
  uint64_t payload_;
};

/// A number that Builder::set can change. Using it takes its value at that point. Copies of a
/// Variable are the same variable.
class Variable {
 public:
  TUTTI_API operator Value() const;

 private:
  friend class Builder;
  Variable(Recording* recording, Value storage) : recording_(recording), storage_(storage) {}

  Recording* recording_;
  Value storage_;
};

TUTTI_API Value operator+(Value a, Value b);
TUTTI_API Value operator-(Value a, Value b);
TUTTI_API Value operator*(Value a, Value b);
TUTTI_API Value operator/(Value a, Value b);
TUTTI_API Value operator%(Value a, Value b);
TUTTI_API Value operator&(Value a, Value b);
TUTTI_API Value operator|(Value a, Value b);
TUTTI_API Value operator^(Value a, Value b);
TUTTI_API Value operator<<(Value a, Value b);
TUTTI_API Value operator>>(Value a, Value b);
TUTTI_API Value min(Value a, Value b);
TUTTI_API Value max(Value a, Value b);

struct Condition {
  enum Relation { equal, not_equal, less, less_equal } relation;
  Value left;
  Value right;
};

inline Condition operator==(Value a, Value b) { return {Condition::equal, a, b}; }
inline Condition operator!=(Value a, Value b) { return {Condition::not_equal, a, b}; }
inline Condition operator<(Value a, Value b) { return {Condition::less, a, b}; }
inline Condition operator<=(Value a, Value b) { return {Condition::less_equal, a, b}; }
inline Condition operator>(Value a, Value b) { return b < a; }
inline Condition operator>=(Value a, Value b) { return b <= a; }

/// Each rank has one memory of each kind. The first four are for collectives alone.
enum class Space : uint8_t {
  input,    ///< the caller's, read-only; a peer's is within reach only if the program maps buffers
  output,   ///< likewise, but writable
  packet,   ///< kPacketBytes that follow the call's header, starting in its cache line
  stage,    ///< at least kLeastStageBytes, and five times slot_bytes(); this call's alone
  board,    ///< kBoardBytes that start as zeros and outlast the call; for flags and small words
  scratch,  ///< private; from Builder::scratch
  flags,    ///< private, and zero at each launch; from Builder::flags
  memory,   ///< the offset is that rank's own address; a peer's must be registered or tutti_alloc's
};

inline constexpr size_t kPacketBytes = 4064;
inline constexpr size_t kLeastStageBytes = 384 << 10;
inline constexpr size_t kBoardBytes = 256 << 10;
inline constexpr unsigned kCounters = 3;
inline constexpr unsigned kMostArguments = 256;
inline constexpr unsigned kMostLanes = 1024;
/// For Builder::convert: the values that share a scale, and the bits of 1 as a float32.
inline constexpr size_t kBlockValues = 128;
inline constexpr uint64_t kWeightOfOne = 0x3f800000;

/// An address in one rank's memory.
struct Place {
  Space space;
  Value rank;
  Value offset = 0;

  Place operator+(Value bytes) const { return {space, rank, offset + bytes}; }
};

/// Some bits of an aligned 64-bit word on a board or among the flags.
struct Bits {
  Place word;
  Value mask;
  /// Their other end is in another program, so the checker cannot follow them.
  bool external = false;
};

/// What the checker's reports call some bytes of a rank's board, scratch or flags.
struct Name {
  Space space;
  int rank;
  uint64_t offset;
  uint64_t bytes;
  std::string text;
  /// Unless it is 0, so many such ranges lie in a row, and each one's number follows the text.
  uint64_t count = 0;
};

struct Arithmetic {
  tutti_dtype dtype;
  tutti_op op;  ///< not the scaled sum
};

/// How a reduction that spans hosts keeps a result. It matters only where the call rounds 16- or
/// 8-bit floats. In any other call, all three mean the call's own type.
enum class Precision : uint8_t {
  element,  ///< the call's type: an input, or the final result
  host,     ///< the result of a host's several ranks: float32, but bfloat16 stays bfloat16
  node,     ///< the result of several hosts: float32
};

/// Elements at a place, each Builder::growth(precision) times as long as the call's.
struct Partial {
  Place place;
  Precision precision = Precision::element;
};

/// An uneven call's arrays, in bytes and by rank.
enum class Table : uint8_t {
  send_bytes,
  send_offset,
  recv_bytes,
  recv_offset,
  peer_send_offset,  ///< where that rank keeps its block for us; known after agreement
  moves,             ///< the words that steer a dispatch or a combine; not by rank
};

struct Range {
  Value at;
  Value bytes;
};

/// Cuts `total` bytes into `count` slices, on 64-byte steps. The last ones may be short or empty.
class Slices {
 public:
  Slices(Value total, int count)
      : total_(total), step_((total + (count * kStep - 1)) / (count * kStep) * kStep) {}

  Range operator[](int index) const {
    const Value at = min(total_, step_ * index);
    return {at, min(step_, total_ - at)};
  }

 private:
  static constexpr uint64_t kStep = 64;
  Value total_;
  Value step_;
};

/// Records one rank's part. A mistake throws, and comes out of record() as a status.
class TUTTI_API Builder {
 public:
  using Body = std::function<void()>;

  explicit Builder(Recording& recording) : recording_(recording) {}
  Builder(const Builder&) = delete;

  int rank() const;
  int size() const;
  /// The other ranks, starting with the next, so that not all ranks turn to the same one first.
  std::vector<int> peers() const;
  /// Spec::hosts.
  const std::vector<int>& hosts() const;

  // Numbers

  /// Of one rank's block: count times the element's size. Of the longest, if they are uneven.
  Value bytes();
  Value root();
  /// How much to move at a time, as the selection table advises. A multiple of 1024.
  Value slot_bytes();
  Value lookup(Table table, Value rank);
  /// How many times as long as the call's elements they are in that precision: 1, 2 or 4. For a
  /// reducing collective that is placed on several hosts.
  Value growth(Precision precision);
  /// A kernel's argument.
  Value argument(unsigned index);
  /// It has no value until it is set.
  Variable variable();
  void set(const Variable& variable, Value value, Site site = {});

  // Places

  Place input() const { return input(rank()); }
  Place output() const { return output(rank()); }
  static Place input(Value rank) { return {Space::input, rank}; }
  static Place output(Value rank) { return {Space::output, rank}; }
  static Place packet(Value rank) { return {Space::packet, rank}; }
  static Place stage(Value rank) { return {Space::stage, rank}; }
  static Place board(Value rank) { return {Space::board, rank}; }
  static Place memory(Value rank, Value address) { return {Space::memory, rank, address}; }
  /// Each call reserves more.
  Place scratch(size_t bytes);
  Place flags(size_t words);
  void name(const Name& name);

  // Data. Each does nothing for a length of zero.

  /// The two ranges are disjoint or the same.
  void copy(const Place& to, const Place& from, Value bytes, Site site = {});
  /// Combines `from`, in order, into each of `to`, by the call's arithmetic unless told otherwise.
  void reduce(const std::vector<Place>& to, const std::vector<Place>& from, Value bytes,
              std::optional<Arithmetic> arithmetic = {}, Site site = {});
  /// Like reduce, for a reducing collective that is placed on several hosts, but each operand has
  /// its own precision. Narrow floats meet in float32, and are rounded only if `to` is narrow.
  /// `bytes` counts in the call's type. `to` is disjoint from each input, or starts where that does
  /// and is no longer.
  void combine(const Partial& to, const std::vector<Partial>& from, Value bytes, Site site = {});
  /// The same in the order of the hosts' tree: the first half, rounded up, meets the second.
  void combine_tree(const Partial& to, const std::vector<Partial>& from, Value bytes,
                    Site site = {});
  /// Combines `from` into `to`. Unlike reduce, it may race with others of its kind and lose
  /// nothing.
  void accumulate(const Place& to, const Place& from, Value bytes,
                  std::optional<Arithmetic> arithmetic = {}, Site site = {});
  /// Converts `count` elements to a wider type. The ranges are disjoint.
  void widen(const Place& to, tutti_dtype to_type, const Place& from, tutti_dtype from_type,
             Value count, Site site = {});
  /// Takes `count` values to another type, through float32, and multiplies them by the float32
  /// whose bits are the low half of `weight`. The types are float32, bfloat16 and float16; or int8
  /// or an 8-bit float, which stand for blocks of a float32 scale and kBlockValues values. The
  /// ranges are disjoint. It does not run on a GPU.
  void convert(const Place& to, tutti_dtype to_type, const Place& from, tutti_dtype from_type,
               Value count, Value weight = kWeightOfOne, Site site = {});
  /// The same, but it adds them to the float32 at `to`.
  void convert_add(const Place& to, const Place& from, tutti_dtype from_type, Value count,
                   Value weight = kWeightOfOne, Site site = {});
  /// A 64-bit word.
  Value load(const Place& from, Site site = {});
  void store(const Place& to, Value value, Site site = {});

  // Counted signals, for collectives. Each rank has kCounters, which are zero when a call starts.

  /// Adds one to this rank's `counter`, after all its earlier accesses. Any rank may wait for it.
  void signal(unsigned counter, Site site = {});
  /// Waits until `rank` has signalled `counter` `count` times in this call.
  void wait(Value rank, unsigned counter, Value count, Site site = {});
  void wait_all(unsigned counter, Value count, Site site = {});
  /// Waits until all ranks are known to have made the same call. Any wait does that first, and so
  /// does the program's end. A peer's buffers are within reach only after it.
  void agree(Site site = {});

  // Transfers, for a collective that is placed on hosts, outside its lanes. Each first waits for
  // agreement, and then only starts: its bytes are in use until a flush or the program's end has
  // waited for it. The n-th send to a rank meets that rank's n-th receive from here, which must be
  // equally long. Unlike other instructions, they do their work for a length of zero too.

  /// `to` is on another host.
  void send(Value to, const Place& from, Value bytes, Site site = {});
  void receive(const Place& to, Value from, Value bytes, Site site = {});
  /// The transfers started since the last flush become a batch, even if there are none. Waits until
  /// all batches but the `lag` latest have finished. A send may not finish before its receive
  /// starts.
  void flush(Value lag = 0, Site site = {});

  // Bit flags

  /// Sets them, after all earlier accesses. Setting a bit that is set is lost.
  void set_bits(const Bits& bits, Site site = {});
  /// Waits until all are set, and clears them. They are this rank's; errors blame `sender`.
  void wait_bits(const Bits& bits, std::optional<int> sender = {}, Site site = {});
  /// Lets the copy, reduce, accumulate or widen just recorded finish at any later time, and then
  /// set `bits`. Only a wait for those is ordered after it.
  void on_completion(const Bits& bits, Site site = {});

  // Control

  void when(const Condition& condition, const Body& body, const Body& otherwise = {},
            Site site = {});
  void repeat(Value times, const std::function<void(Value index)>& body, Site site = {});
  void repeat_while(const std::function<Condition()>& condition, const Body& body, Site site = {});
  /// Cuts `total` bytes into pieces of at most `chunk`.
  void for_chunks(Value total, Value chunk, const std::function<void(Value at, Value bytes)>& body,
                  Site site = {});
  /// Records `count` independent lanes, which advance together: one that waits holds up no other.
  /// What follows runs when all have ended. Lanes do not nest.
  void lanes(int count, const std::function<void(int lane)>& body, Site site = {});
  /// Fails the call, and a check, with `message` unless the condition holds.
  void require(const Condition& condition, const std::string& message, Site site = {});
  /// The same, but it fails only a check.
  void expect(const Condition& condition, const std::string& message, Site site = {});

 private:
  Recording& recording_;
};

struct Spec {
  std::string name = {};
  /// The collective whose buffers it takes. A TUTTI_KERNEL instead takes arguments and addresses,
  /// makes no agreement, and runs beside the communicator's collectives and its other kernels.
  tutti_call_kind kind = TUTTI_ALL_REDUCE;
  int ranks = 0;
  /// It reaches its peers' input and output, which must then come from tutti_alloc.
  bool maps_buffers = false;
  /// It computes something other than `kind` does, so its result is not checked.
  bool own_result = false;
  /// The sizes of a block that it is written for.
  size_t least_bytes = 0;
  size_t most_bytes = SIZE_MAX;
  /// For a kernel: how many arguments it takes, and the one rank to record, if not all.
  unsigned arguments = 0;
  std::optional<int> only_rank = {};
  /// The host of each rank, as tutti_comm_host gives them, if the collective is placed on just
  /// these hosts. Its places, waits and agreement then reach the rank's own host alone, and
  /// transfers the others. No rank may end before it has heard, through those, from every rank.
  std::vector<int> hosts = {};
};

/// Calls `write` once per rank. Free the program with tutti_program_destroy.
TUTTI_API tutti_status record(const Spec& spec, const std::function<void(Builder&)>& write,
                              tutti_program** program);

}  // namespace tutti::program
