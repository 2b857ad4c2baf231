#include "tune/tuner.hpp"

#include <bit>
#include <csignal>
#include <filesystem>

#include "api/boundary.hpp"
#include "base/file.hpp"
#include "bench/check.hpp"
#include "tune/stopwatch.hpp"

namespace tutti::tune {
namespace {

constexpr size_t kFirstRangeBytes = 128;
constexpr size_t kUsualBufferBytes = 16 * kMiB;

size_t blocks_in_buffer(const CallClass& calls) {
  return bench::has_blocks(calls.kind) ? calls.group.ranks : 1;
}

// Each ends at a power of two, as the built-in rows do, and holds an element at least.
void add_ranges(const TuneOptions& options, const CallClass& calls,
                std::vector<TuningRow>& ranges) {
  const size_t element = kDtypes[options.dtype].size;
  const size_t most = options.max_bytes != 0
                          ? options.max_bytes
                          : std::bit_floor(kUsualBufferBytes / blocks_in_buffer(calls));
  for (size_t above = options.min_bytes, up_to = 0; above < most; above = up_to) {
    up_to = std::min(most, std::max(kFirstRangeBytes, std::bit_ceil(above + 1)));
    if (above / element < up_to / element) ranges.push_back({calls, above, up_to});
  }
}

// Ordinary buffers come first, since shared ones may fall back on their rows.
std::vector<TuningRow> ranges_to_measure(const TuneOptions& options, const GroupShape& group) {
  const auto is_wanted = [](const auto& wanted, auto value) {
    return wanted.empty() || std::ranges::count(wanted, value) != 0;
  };
  std::vector<TuningRow> ranges;
  for (const tutti_call_kind kind : kCollectiveKinds) {
    for (const Buffers buffers : {Buffers::ordinary, Buffers::shared}) {
      const CallClass calls{group, kind, buffers};
      if (is_wanted(options.kinds, calls.kind) && is_wanted(options.buffers, buffers) &&
          !tunable_choices(calls).empty()) {
        add_ranges(options, calls, ranges);
      }
    }
  }
  return ranges;
}

// The ranks start from the file that they will write, so set-up makes sure that they have the same.
std::shared_ptr<tutti_comm> join_for_tuning(const std::string& output) {
  std::error_code ignored;
  setenv("TUTTI_TUNING", std::filesystem::is_regular_file(output, ignored) ? output.c_str() : "",
         1);
  unsetenv("TUTTI_ALGORITHM");
  unsetenv("TUTTI_PROGRAMS");
  tutti_comm* comm = nullptr;
  bench::check(tutti_comm_init(&comm));
  return {comm, tutti_comm_destroy};
}

// A second signal ends the process at once. Even then the file is whole.
void stop_at_signals() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { stop_signal.store(signal); };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

class Tuner {
 public:
  Tuner(tutti_comm* comm, const TuneOptions& options, const Judge& judge)
      : comm_(comm),
        options_(options),
        judge_(judge),
        rank_(tutti_comm_rank(comm)),
        writes_(comm->communicator->hosts().local_index(rank_) == 0),
        table_(comm->communicator->tuning()),
        ranges_(ranges_to_measure(options, comm->communicator->selection().group())) {}

  int run() {
    const GroupShape& group = ranges_.front().calls.group;
    save();  // a file that cannot be written shows now, not after the first gain
    say(fmt::format("Tuning {} ranks on {} host{}{}, with {}.\n", group.ranks, group.hosts,
                    group.hosts == 1 ? "" : "s",
                    group.cores == Cores::too_few ? " with too few cores" : "",
                    name_of(options_.dtype)));
    int status = 0;
    try {
      for (; done_ < ranges_.size(); ++done_) measure(ranges_[done_]);
    } catch (const Interrupted& interrupted) {
      say("Interrupted. ");
      status = 128 + interrupted.signal;
    }
    say(fmt::format(
        "Measured {} of {} ranges, and found a faster choice for {}.\nThe table is in {}, on each "
        "host. Set TUTTI_TUNING to that path on every rank.\n",
        done_, ranges_.size(), gains_, std::filesystem::absolute(options_.output).string()));
    return status;
  }

 private:
  void say(const std::string& text) const {
    if (rank_ != 0) return;
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
  }

  void save() {
    std::string text = table_.to_text();
    if (writes_ && text != saved_) replace_file(options_.output, text);
    saved_ = std::move(text);
  }

  // The range's old row stays in the file until there is a verdict to replace it.
  void measure(const TuningRow& range) {
    table_.erase(range.calls, range.above, range.up_to);
    Stopwatch stopwatch(comm_, options_.dtype, table_, range);
    const std::string usual = spell(stopwatch.default_choice());
    const Verdict verdict =
        judge_(stopwatch.candidates(), std::bind_front(&Stopwatch::sample, &stopwatch));
    std::string outcome = fmt::format("keeps {}: {:.2f} us", usual, verdict.default_microseconds);
    if (verdict.winner) {
      const std::string times =
          fmt::format("{:.2f} us, where {} took {:.2f}", verdict.winner_microseconds, usual,
                      verdict.default_microseconds);
      table_.set({range.calls, range.above, range.up_to, *verdict.winner, "# " + times});
      outcome = fmt::format("takes {}: {}", spell(*verdict.winner), times);
      ++gains_;
    }
    save();
    say(fmt::format("[{:>3}/{}] {:<14} {:<8} {:>5} to {:<5} {}\n", done_ + 1, ranges_.size(),
                    name_of(range.calls.kind), name_of(range.calls.buffers),
                    spell_size(range.above), spell_size(range.up_to), outcome));
  }

  tutti_comm* comm_;
  const TuneOptions& options_;
  const Judge& judge_;
  int rank_;
  bool writes_;
  Tuning table_;
  std::string saved_;
  std::vector<TuningRow> ranges_;
  size_t done_ = 0;
  size_t gains_ = 0;
};

}  // namespace

void check_tuning(const TuneOptions& options, const GroupShape& group, int local_ranks) {
  if (group.ranks < 2) fail_argument("tuning takes 2 ranks or more. Pass -n, or use a launcher");
  if (find_reduce_kernel(options.dtype, TUTTI_SUM) == nullptr)
    fail_argument("{} has no sum. Choose another --dtype", name_of(options.dtype));
  if (group.hosts > 1 && options.buffers == std::vector{Buffers::shared})
    fail_argument("shared buffers are tuned only on one host");
  const std::vector<TuningRow> ranges = ranges_to_measure(options, group);
  if (ranges.empty())
    fail_argument("no size is above --min-bytes ({}). Raise --max-bytes", options.min_bytes);
  for (const TuningRow& range : ranges)
    bench::check_memory(range.up_to * blocks_in_buffer(range.calls), local_ranks);
}

int tune_table(tutti_comm* comm, const TuneOptions& options, const Judge& judge) {
  const Communicator& joined = *comm->communicator;
  const Hosts& hosts = joined.hosts();
  check_tuning(options, joined.selection().group(),
               static_cast<int>(hosts.ranks(hosts.of(joined.rank())).size()));
  return Tuner(comm, options, judge).run();
}

int run_tuning(const TuneOptions& options) {
  const std::shared_ptr<tutti_comm> comm = join_for_tuning(options.output);
  stop_at_signals();
  return tune_table(comm.get(), options, find_winner);
}

}  // namespace tutti::tune
