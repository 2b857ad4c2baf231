#include "support/trial.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <stdexcept>
#include <tuple>

#include "support/calls.hpp"
#include "support/reference.hpp"

namespace tutti::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

constexpr size_t kGuardBytes = 128;
constexpr std::byte kGuard{0xA5};

// Values repeat with this period, so that the reference runs on few of them. It is prime, so data
// that is off by any number of slots or vectors still shows, and above the most ranks, so every
// block can start at a phase of its own.
constexpr size_t kPeriod = 251;

struct Patterns {
  std::vector<Bytes> inputs;  // by rank
  Bytes reduced;
};

double scale_of(int rank) { return (rank % 2 == 0 ? 0.3 : -0.7) + 0.11 * (rank % 9); }

const Patterns& patterns_for(tutti_dtype dtype, tutti_op op, const tutti_comm* comm) {
  const int size = tutti_comm_size(comm);
  std::vector<int> hosts(size);
  for (int rank = 0; rank < size; ++rank) hosts[rank] = tutti_comm_host(comm, rank);
  thread_local std::map<std::tuple<tutti_dtype, tutti_op, std::vector<int>>, Patterns> cache;
  Patterns& patterns = cache[{dtype, op, hosts}];
  if (patterns.inputs.empty()) {
    std::vector<double> scales;
    for (int rank = 0; rank < size; ++rank) {
      patterns.inputs.push_back(random_values(dtype, kPeriod, 1000 * op + rank));
      if (op == TUTTI_SCALED_SUM) scales.push_back(scale_of(rank));
    }
    patterns.reduced = reference_reduce_across(hosts, dtype, op, patterns.inputs, scales);
  }
  return patterns;
}

void repeat(const Bytes& pattern, size_t phase, size_t count, std::byte* to) {
  const size_t width = pattern.size() / kPeriod;
  for (phase %= kPeriod; count > 0; phase = 0) {
    const size_t piece = std::min(count, kPeriod - phase);
    std::memcpy(to, pattern.data() + phase * width, piece * width);
    to += piece * width;
    count -= piece;
  }
}

bool is_any(tutti_call_kind kind, std::initializer_list<tutti_call_kind> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

bool reduces(tutti_call_kind kind) {
  return is_any(kind,
                {TUTTI_ALL_REDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTER_V});
}

bool exchanges(tutti_call_kind kind) {
  return is_any(kind, {TUTTI_ALL_TO_ALL, TUTTI_ALL_TO_ALL_V, TUTTI_ALL_TO_ALL_MATRIX});
}

// `in` has a block for each rank.
bool scatters(tutti_call_kind kind) {
  return exchanges(kind) ||
         is_any(kind, {TUTTI_SCATTER, TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTER_V});
}

// `out` has a block from each rank.
bool gathers(tutti_call_kind kind) {
  return exchanges(kind) || is_any(kind, {TUTTI_GATHER, TUTTI_ALL_GATHER, TUTTI_ALL_GATHER_V});
}

std::unique_ptr<std::byte, void (*)(void*)> allocate_bytes(size_t bytes, bool shared) {
  void* memory = nullptr;
  if (!shared) {
    if (posix_memalign(&memory, 64, bytes) != 0) throw std::bad_alloc();
    return {static_cast<std::byte*>(memory), [](void* address) { std::free(address); }};
  }
  if (tutti_alloc(bytes, &memory) != TUTTI_OK) throw std::runtime_error(tutti_last_error());
  return {static_cast<std::byte*>(memory), [](void* address) { EXPECT_OK(tutti_free(address)); }};
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Case& c) {
  constexpr std::array kKinds{"all_reduce",        "reduce",       "broadcast",
                              "all_gather",        "all_gather_v", "reduce_scatter",
                              "reduce_scatter_v",  "all_to_all",   "all_to_all_v",
                              "all_to_all_matrix", "gather",       "scatter"};
  constexpr std::array kMemories{"ordinary", "shared", "mixed"};
  return stream << kKinds.at(c.kind) << " of " << c.count << ", dtype " << int{c.dtype} << ", op "
                << int{c.op} << ", " << kMemories.at(static_cast<size_t>(c.memory)) << " memory"
                << (c.in_place ? ", in place" : "") << (c.gaps ? ", with gaps" : "") << ", offset "
                << c.offset << ", seed " << c.seed;
}

GuardedBuffer::GuardedBuffer(size_t bytes, bool shared, size_t offset)
    : start_(kGuardBytes + offset),
      expected_(start_ + bytes + kGuardBytes),
      memory_(allocate_bytes(expected_.size(), shared)) {
  std::memset(expected_.data(), std::to_integer<int>(kGuard), expected_.size());
  std::memset(memory_.get(), std::to_integer<int>(kGuard), expected_.size());
}

AssertionResult GuardedBuffer::is_as_expected() const {
  if (std::memcmp(memory_.get(), expected_.data(), expected_.size()) == 0) {
    return AssertionSuccess();
  }
  const auto [wanted, found] = std::mismatch(expected_.begin(), expected_.end(), memory_.get());
  return AssertionFailure() << "byte " << found - data() << " of "
                            << expected_.size() - start_ - kGuardBytes << " is "
                            << std::to_integer<int>(*found) << ", not "
                            << std::to_integer<int>(*wanted);
}

Trial::Trial(tutti_comm* comm, const Case& c)
    : comm_(comm),
      case_(c),
      rank_(tutti_comm_rank(comm)),
      size_(tutti_comm_size(comm)),
      width_(tutti_dtype_size(c.dtype)),
      call_{.struct_size = sizeof(tutti_call),
            .kind = c.kind,
            .dtype = c.dtype,
            .op = c.op,
            .root = static_cast<int>(c.seed % size_),
            .count = c.count,
            .scale = scale_of(rank_)} {
  if (c.kind == TUTTI_ALL_TO_ALL_MATRIX) case_.in_place = false;
  if (!is_any(c.kind, {TUTTI_ALL_GATHER_V, TUTTI_REDUCE_SCATTER_V, TUTTI_ALL_TO_ALL_V})) {
    case_.gaps = false;
  }

  std::vector<size_t> to_each(scatters(c.kind) ? size_ : 1);
  std::vector<size_t> from_each(gathers(c.kind) ? size_ : 1);
  for (size_t peer = 0; peer < to_each.size(); ++peer) to_each[peer] = count_between(rank_, peer);
  for (size_t peer = 0; peer < from_each.size(); ++peer) {
    from_each[peer] = count_between(peer, rank_);
  }
  sent_ = lay_out(std::move(to_each));
  received_ = lay_out(std::move(from_each));

  allocate();
  fill();
  describe_counts();
}

size_t Trial::count_between(int from, int to) const {
  if (case_.kind == TUTTI_ALL_GATHER_V) {
    to = 0;
  } else if (case_.kind == TUTTI_REDUCE_SCATTER_V) {
    from = 0;
  } else if (!is_any(case_.kind, {TUTTI_ALL_TO_ALL_V, TUTTI_ALL_TO_ALL_MATRIX})) {
    return case_.count;
  } else if (case_.in_place && from > to) {
    std::swap(from, to);
  }
  const size_t most = case_.count;
  const std::array choices{most, size_t{0}, most - most / 3, std::min<size_t>(most, 1), most / 2};
  return choices[(case_.seed + size_t{2} * from + size_t{3} * to + from / 5) % choices.size()];
}

Trial::Layout Trial::lay_out(std::vector<size_t> counts) const {
  Layout layout{.counts = std::move(counts)};
  const size_t blocks = layout.counts.size();
  const bool gaps = case_.gaps && blocks > 1;
  layout.offsets.resize(blocks);
  for (size_t i = 0; i < blocks; ++i) {
    // Backwards, from a block that differs between the ranks.
    const size_t block = gaps ? (rank_ + blocks - i) % blocks : i;
    if (gaps) layout.extent += 1 + (rank_ + i) % 7;
    layout.offsets[block] = layout.extent;
    layout.extent += layout.counts[block];
  }
  return layout;
}

void Trial::allocate() {
  const auto make = [&](size_t count, unsigned which) {
    const bool shared = case_.memory == Memory::shared ||
                        (case_.memory == Memory::mixed && ((rank_ + case_.seed) >> which & 1) != 0);
    return std::make_shared<GuardedBuffer>(count * width_, shared,
                                           case_.offset * (1 + 2 * rank_ + which) % 64);
  };
  if (case_.in_place) {
    in_ = out_ = make(std::max(sent_.extent, received_.extent), 0);
    if (!exchanges(case_.kind)) {
      if (gathers(case_.kind)) in_start_ = received_.offsets[rank_] * width_;
      if (scatters(case_.kind)) out_start_ = sent_.offsets[rank_] * width_;
    }
  } else {
    in_ = make(sent_.extent, 0);
    out_ = make(received_.extent, 1);
  }
  call_.in = in_->data() + in_start_;
  call_.out = out_->data() + out_start_;
}

void Trial::fill() {
  const tutti_call_kind kind = case_.kind;
  const bool from_root = is_any(kind, {TUTTI_BROADCAST, TUTTI_SCATTER});
  const bool to_root = is_any(kind, {TUTTI_REDUCE, TUTTI_GATHER});
  const Patterns& patterns = patterns_for(case_.dtype, case_.op, comm_);
  const auto phase_for = [&](size_t to) { return size_t{7} * case_.seed + to; };

  for (size_t to = 0; to < sent_.counts.size(); ++to) {
    for (std::byte* base : {in_->data(), in_->expected()}) {
      repeat(patterns.inputs[rank_], phase_for(to), sent_.counts[to],
             base + in_start_ + sent_.offsets[to] * width_);
    }
  }

  // A buffer that does not matter is null in some cases, and must stay untouched in the others.
  if (rank_ != call_.root && !case_.in_place && case_.seed % 3 == 0) {
    if (from_root) call_.in = nullptr;
    if (to_root) call_.out = nullptr;
  }
  if (rank_ != call_.root && to_root) return;

  for (size_t from = 0; from < received_.counts.size(); ++from) {
    const Bytes& pattern =
        reduces(kind) ? patterns.reduced : patterns.inputs[from_root ? call_.root : from];
    repeat(pattern, phase_for(scatters(kind) ? rank_ : 0), received_.counts[from],
           out_->expected() + out_start_ + received_.offsets[from] * width_);
  }
}

void Trial::describe_counts() {
  if (is_any(case_.kind, {TUTTI_REDUCE_SCATTER_V, TUTTI_ALL_TO_ALL_V})) {
    call_.send_counts = sent_.counts.data();
    if (case_.gaps) call_.send_offsets = sent_.offsets.data();
  }
  if (is_any(case_.kind, {TUTTI_ALL_GATHER_V, TUTTI_ALL_TO_ALL_V})) {
    call_.recv_counts = received_.counts.data();
    if (case_.gaps) call_.recv_offsets = received_.offsets.data();
  }
  if (case_.kind == TUTTI_ALL_TO_ALL_MATRIX) {
    for (int i = 0; i < size_ * size_; ++i) matrix_.push_back(count_between(i / size_, i % size_));
    call_.send_counts = matrix_.data();
  }
}

tutti_status Trial::run() const {
  const tutti_call& c = call_;
  if (c.op == TUTTI_SCALED_SUM) return submit(comm_, c);
  switch (c.kind) {
    case TUTTI_ALL_REDUCE:
      return tutti_all_reduce(comm_, c.in, c.out, c.count, c.dtype, c.op, nullptr);
    case TUTTI_REDUCE:
      return tutti_reduce(comm_, c.in, c.out, c.count, c.dtype, c.op, c.root, nullptr);
    case TUTTI_BROADCAST:
      if (!case_.in_place) return submit(comm_, c);
      return tutti_broadcast(comm_, c.out, c.count, c.dtype, c.root, nullptr);
    case TUTTI_ALL_GATHER:
      return tutti_all_gather(comm_, c.in, c.out, c.count, c.dtype, nullptr);
    case TUTTI_ALL_GATHER_V:
      return tutti_all_gather_v(comm_, c.in, c.out, c.recv_counts, c.recv_offsets, c.dtype,
                                nullptr);
    case TUTTI_REDUCE_SCATTER:
      return tutti_reduce_scatter(comm_, c.in, c.out, c.count, c.dtype, c.op, nullptr);
    case TUTTI_REDUCE_SCATTER_V:
      return tutti_reduce_scatter_v(comm_, c.in, c.out, c.send_counts, c.send_offsets, c.dtype,
                                    c.op, nullptr);
    case TUTTI_ALL_TO_ALL:
      return tutti_all_to_all(comm_, c.in, c.out, c.count, c.dtype, nullptr);
    case TUTTI_ALL_TO_ALL_V:
      return tutti_all_to_all_v(comm_, c.in, c.send_counts, c.send_offsets, c.out, c.recv_counts,
                                c.recv_offsets, c.dtype, nullptr);
    case TUTTI_ALL_TO_ALL_MATRIX:
      return tutti_all_to_all_matrix(comm_, c.in, c.out, c.send_counts, c.dtype, nullptr);
    case TUTTI_GATHER:
      return tutti_gather(comm_, c.in, c.out, c.count, c.dtype, c.root, nullptr);
    case TUTTI_SCATTER:
      return tutti_scatter(comm_, c.in, c.out, c.count, c.dtype, c.root, nullptr);
    default:
      throw std::invalid_argument("a trial takes a collective that has data");
  }
}

AssertionResult Trial::verify() const {
  if (auto result = out_->is_as_expected(); !result) return result << " in `out` of " << case_;
  if (in_ == out_) return AssertionSuccess();
  if (auto result = in_->is_as_expected(); !result) return result << " in `in` of " << case_;
  return AssertionSuccess();
}

AssertionResult gives_right_result(tutti_comm* comm, const Case& c) {
  const Trial trial(comm, c);
  if (auto result = succeeded(trial.run()); !result) return result << "\nin " << c;
  return trial.verify();
}

}  // namespace tutti::test
