#include "tune/stopwatch.hpp"

#include "api/boundary.hpp"
#include "bench/check.hpp"

namespace tutti::tune {
namespace {

// Short, so that the two samples of a pair see the same machine.
constexpr double kSampleMicroseconds = 400;
constexpr double kMostCallsInSample = 1000;

// Of the larger buffer. Beyond these, they take many times as long as the other algorithms.
constexpr size_t kMostByPackets = 64 * kKiB;
constexpr size_t kMostByDoubling = 4 * kMiB;

bench::Workload workload_at(End end, const TuningRow& range, tutti_dtype dtype, int rank) {
  const size_t element = kDtypes[dtype].size;
  const size_t count = end == kLowEnd ? range.above / element + 1 : range.up_to / element;
  const int ranks = range.calls.group.ranks;
  return {range.calls.kind, count * (bench::has_blocks(range.calls.kind) ? ranks : 1), rank, ranks};
}

}  // namespace

Stopwatch::Stopwatch(tutti_comm* comm, tutti_dtype dtype, const Tuning& others, TuningRow range)
    : comm_(comm),
      dtype_(dtype),
      others_(others),
      range_(std::move(range)),
      pattern_(range_.calls.kind, dtype, TUTTI_SUM, tutti_comm_size(comm)),
      workloads_{workload_at(kLowEnd, range_, dtype, tutti_comm_rank(comm)),
                 workload_at(kHighEnd, range_, dtype, tutti_comm_rank(comm))},
      in_(bench::allocate(workloads_[kHighEnd].in_count * kDtypes[dtype].size,
                          range_.calls.buffers == Buffers::shared)),
      out_(bench::allocate(workloads_[kHighEnd].out_count * kDtypes[dtype].size,
                           range_.calls.buffers == Buffers::shared)),
      cases_{bench::Case(comm, {dtype, TUTTI_SUM, bench::kRotatingRoot}, pattern_,
                         workloads_[kLowEnd], in_.get(), out_.get()),
             bench::Case(comm, {dtype, TUTTI_SUM, bench::kRotatingRoot}, pattern_,
                         workloads_[kHighEnd], in_.get(), out_.get())} {}

// By a table, as the library will.
void Stopwatch::select(std::optional<Choice> choice) {
  Tuning table = others_;
  if (choice) table.set({range_.calls, range_.above, range_.up_to, *choice});
  comm_->communicator->tune(table);
}

Choice Stopwatch::selected(End end) const {
  const Selection& selection = comm_->communicator->selection();
  const tutti_call_kind kind = range_.calls.kind;
  const size_t bytes = workloads_[end].count * kDtypes[dtype_].size;
  return range_.calls.buffers == Buffers::shared &&
                 selection.offers_zero_copy(kind, bytes, Algorithm::automatic)
             ? selection.zero_copy(kind, bytes, Algorithm::automatic)
             : selection.staged(kind, bytes, Algorithm::automatic);
}

Choice Stopwatch::default_choice() {
  select(std::nullopt);
  return selected(kHighEnd);
}

std::vector<Choice> Stopwatch::candidates() const {
  const size_t bytes = workloads_[kHighEnd].total * kDtypes[dtype_].size;
  std::vector<Choice> choices;
  for (const Choice choice : tunable_choices(range_.calls)) {
    const bool hopeless = (choice.algorithm == Algorithm::packets && bytes > kMostByPackets) ||
                          (choice.algorithm == Algorithm::doubling && bytes > kMostByDoubling);
    // A smaller slot takes the whole call already, with room for its cells to be rounded.
    const bool alike = !choices.empty() && choices.back().algorithm == choice.algorithm &&
                       choices.back().slot_bytes >= 2 * bytes;
    if (!hopeless && !alike && comm_->communicator->selection().fits(choice))
      choices.push_back(choice);
  }
  return choices;
}

double Stopwatch::sample(std::optional<Choice> choice, End end) {
  if (calls_[end] == 0) {
    select(std::nullopt);
    time(end, 1);  // touches the pages
    const double each = std::min(time(end, 1), time(end, 1));
    calls_[end] = static_cast<int>(std::clamp(kSampleMicroseconds / each, 1.0, kMostCallsInSample));
  }
  select(choice);
  // Unless the call is so long that what the last choice left in the caches cannot matter.
  if (calls_[end] > 1) cases_[end].time(1);
  return time(end, calls_[end]);
}

double Stopwatch::time(End end, int calls) {
  bench::Case& timed = cases_[end];
  timed.spoil_output();
  const double microseconds = timed.time(calls) / calls;
  tutti_call_record last{};
  size_t records = 1;
  bench::check(tutti_comm_history(comm_, &last, &records, nullptr));
  const Choice choice = selected(end);
  const bool as_chosen = std::string_view(last.algorithm) == name_of(choice.algorithm);

  std::array<double, 4> worst = {microseconds, static_cast<double>(timed.count_wrong()),
                                 as_chosen ? 0.0 : 1.0, static_cast<double>(stop_signal.load())};
  bench::check(tutti_all_reduce(comm_, worst.data(), worst.data(), worst.size(), TUTTI_FLOAT64,
                                TUTTI_MAX, nullptr));
  const auto [slowest, wrong, strayed, signal] = worst;
  if (wrong != 0 || strayed != 0) {
    fail(TUTTI_ERROR_INTERNAL, "{} of {} {} by {} {}. Nothing was saved for this size.",
         name_of(range_.calls.kind), workloads_[end].count, name_of(dtype_), spell(choice),
         wrong != 0 ? "gave a wrong result" : "was run by another algorithm");
  }
  if (signal != 0) throw Interrupted(static_cast<int>(signal));
  return slowest;
}

}  // namespace tutti::tune
