#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/arena.hpp"
#include "base/error.hpp"
#include "comm/calls/program_cache.hpp"
#include "engine/engine.hpp"
#include "program/collective.hpp"

namespace tutti {

class FirstLaunch;

/// A call whose arguments have been checked. Fields that its kind ignores are zero.
struct Call {
  // A constructor stores each field; clearing the whole struct would take longer than the checks.
  explicit Call(tutti_call_kind call_kind) : kind(call_kind) {}

  tutti_call_kind kind;
  tutti_dtype dtype{};
  tutti_op op{};
  int peer = -1;  ///< the root or the other rank
  int tag = 0;
  bool names_program = false;  ///< else any `program` is a registered one
  bool needs_staging = false;  ///< its output overwrites input that peers have yet to read
  uint16_t terms = 0;   ///< of an average across hosts, if its ranks each bring the sum of several
  uint64_t count = 0;   ///< as ranks must agree on it: 0 if uneven
  uint64_t digest = 0;  ///< of any other arguments that ranks must agree on, such as a matrix
  double scale = 0;
  Engine::Launch launch{};
  std::unique_ptr<uint64_t[]> tables;  ///< what launch.tables points to; a kernel's arguments
  UserProgram* program = nullptr;
  tutti_envelope* envelope = nullptr;

  const Collective& collective() const { return kCollectives[kind]; }
  /// Of an uneven call among `size` ranks.
  uint64_t& entry(program::Table table, int rank, int size) const {
    return tables[static_cast<size_t>(table) * size + rank];
  }
  /// Whether peers could work on its buffers where they are.
  bool can_be_mapped(const Arena& arena) const;
  bool is_unordered() const { return tutti::is_unordered(kind); }
};

inline std::vector<tutti_call_kind> kinds_of(const auto& calls) {
  std::vector<tutti_call_kind> kinds;
  kinds.reserve(calls.size());
  for (const auto& call : calls) kinds.push_back(call.kind);
  return kinds;
}

/// The fields of a tutti_call that an even collective takes. The named entry points pass this,
/// which unlike the whole struct stays in registers.
struct EvenCall {
  tutti_call_kind kind;
  tutti_dtype dtype;
  tutti_op op;
  int root;
  const void* in;
  void* out;
  size_t count;
  static constexpr double scale = 1;
};

/// Checks the calls of one rank. It throws on a bad one, and never touches a buffer.
class CallChecker {
 public:
  /// Far beyond any memory, and small enough that no sum over ranks overflows.
  static constexpr uint64_t kMostElements = uint64_t{1} << 48;

  /// `first_launch` is null unless users' programs are to be checked.
  CallChecker(int rank, int size, ProgramCache& programs, FirstLaunch* first_launch);

  /// Inlined so that, where the kind is a constant, only its own checks remain.
  template <class Given>
  [[gnu::always_inline]] Call check(const Given& given) const {
    if (!is_known(given.kind)) fail_argument("{} is not a kind of call.", int{given.kind});
    const Collective& collective = kCollectives[given.kind];
    Call call(given.kind);
    if (collective.in.extent != Extent::none || collective.out.extent != Extent::none) {
      check_data(given, collective, call);
    }
    find_registered(call);
    if constexpr (std::is_same_v<Given, tutti_call>) {
      if (collective.pattern == Pattern::routed) fail_routed(given.kind);
      if (collective.pattern == Pattern::one_sided) fail_one_sided(given.kind);
      if (given.program != nullptr || given.kind == TUTTI_KERNEL) check_program(given, call);
    }
    if (call.program != nullptr && first_launch_ != nullptr) check_first_launch(call);
    return call;
  }

  /// The same, for buffers on a GPU. Whether peers can reach those is for its caller to check.
  CallChecker for_device() const {
    CallChecker copy = *this;
    copy.on_device_ = true;
    return copy;
  }

  /// Gives the call the user's program that is registered for such calls now, if there is one.
  void find_registered(Call& call) const {
    if (can_be_split(call.op)) call.program = programs_.registered(call.kind, call.launch.bytes);
  }

 private:
  // A user's program may reduce in steps, and the mean of means is not the mean.
  static bool can_be_split(tutti_op op) { return op != TUTTI_AVERAGE && op != TUTTI_SCALED_SUM; }

  template <class Given>
  [[gnu::always_inline]] void check_data(const Given& given, const Collective& collective,
                                         Call& call) const {
    if (!is_known(given.dtype)) fail_argument("{} is not a tutti_dtype.", int{given.dtype});
    call.dtype = given.dtype;
    if (collective.reduces()) check_reduction(given, call);
    if (collective.rooted()) call.launch.root = call.peer = checked_rank(given.root, "root");
    if constexpr (std::is_same_v<Given, tutti_call>) {
      if (collective.pattern == Pattern::message) check_message(given, call);
      if (collective.uneven) check_uneven(given, call);
    }
    if (!collective.uneven) check_even(given, collective, call);
  }

  int checked_rank(int rank, const char* role) const {
    if (rank < 0 || rank >= size_) {
      fail_argument("the {} is {}, but must lie between 0 and {}.", role, +rank, size_ - 1);
    }
    return rank;
  }

  static uint64_t checked_bytes(uint64_t count, tutti_dtype dtype) {
    if (count > kMostElements) {
      fail_argument("{} elements are more than any memory holds. Was the number negative?", +count);
    }
    return count * kDtypes[dtype].size;
  }

  [[gnu::always_inline]] void check_reduction(const auto& given, Call& call) const {
    if (!is_known(given.op)) fail_argument("{} is not a tutti_op.", int{given.op});
    call.op = given.op;
    call.scale = given.scale;
    call.launch.slow_kernel = given.dtype == TUTTI_BFLOAT16 || given.dtype == TUTTI_FLOAT16;
    call.launch.kernel = kernels_[given.dtype][given.op];
    if (call.launch.kernel == nullptr) {
      fail(TUTTI_ERROR_UNSUPPORTED, "{} has no operation \"{}\". Convert the data to another type.",
           name_of(given.dtype), name_of(given.op));
    }
  }

  [[gnu::always_inline]] void check_even(const auto& given, const Collective& collective,
                                         Call& call) const {
    const uint64_t bytes = checked_bytes(given.count, given.dtype);
    const auto length = [&](const BufferUse& use) -> uint64_t {
      if (use.extent == Extent::none || (use.root_only && call.peer != rank_)) return 0;
      return use.extent == Extent::one_block ? bytes : bytes * size_;
    };
    call.count = given.count;
    call.launch.bytes = bytes;
    set_buffers(given, length(collective.in), length(collective.out), call);
    if (!buffers_overlap(call)) return;

    // In place, the shorter buffer is this rank's block of the longer.
    const auto own_block = [&](const void* buffer, const BufferUse& use) {
      const uint64_t offset = use.extent == Extent::one_block ? 0 : bytes * rank_;
      return reinterpret_cast<uintptr_t>(buffer) + offset;
    };
    if (own_block(given.in, collective.in) != own_block(given.out, collective.out)) fail_overlap();
    call.needs_staging = collective.pattern == Pattern::all_to_all;
  }

  [[gnu::always_inline]] static void set_buffers(const auto& given, uint64_t in_bytes,
                                                 uint64_t out_bytes, Call& call) {
    if (given.in == nullptr && in_bytes != 0) fail_argument("the input buffer is null.");
    if (given.out == nullptr && out_bytes != 0) fail_argument("the output buffer is null.");
    call.launch.input = {static_cast<const std::byte*>(given.in), in_bytes};
    call.launch.output = {static_cast<std::byte*>(given.out), out_bytes};
  }

  static bool buffers_overlap(const Call& call) {
    const auto in = reinterpret_cast<uintptr_t>(call.launch.input.data());
    const auto out = reinterpret_cast<uintptr_t>(call.launch.output.data());
    return std::max(in, out) <
           std::min(in + call.launch.input.size(), out + call.launch.output.size());
  }

  [[noreturn]] static void fail_overlap();
  [[noreturn]] static void fail_routed(tutti_call_kind kind);
  [[noreturn]] static void fail_one_sided(tutti_call_kind kind);
  void check_program(const tutti_call& given, Call& call) const;
  void check_first_launch(const Call& call) const;
  void check_message(const tutti_call& given, Call& call) const;
  void check_uneven(const tutti_call& given, Call& call) const;
  void check_blocks_apart(Call& call) const;
  std::span<uint64_t> row(Call& call, program::Table table) const;

  int rank_;
  int size_;
  ProgramCache& programs_;
  FirstLaunch* first_launch_;
  bool on_device_ = false;
  std::array<std::array<ReduceKernel, kOpNames.size()>, kDtypes.size()> kernels_{};
};

}  // namespace tutti
