// Each process of the job is a process of the timeline, and each of its ranks a thread. There may
// be millions of events, so the text is written as it goes.

#include <fmt/format.h>

#include "program/collective.hpp"
#include "text/text.hpp"
#include "trace/straggler.hpp"

namespace tutti::cli {
namespace {

class PerfettoWriter {
 public:
  explicit PerfettoWriter(const TracedJob& job) : origin_(&job.communicators[0].ranks[0]) {
    for (const TracedCommunicator& communicator : job.communicators) {
      for (const TracedRank& rank : communicator.ranks) {
        if (rank.nanoseconds_after(*origin_, rank.trace.head.started) < 0) origin_ = &rank;
      }
    }
  }

  void add(const TracedCommunicator& communicator) {
    const Blame blame = find_straggler(communicator);
    for (size_t index = 0; index < communicator.ranks.size(); ++index) {
      rank_ = &communicator.ranks[index];
      open_track(communicator.label(), blame.straggler == index);
      for (const TracedCall& call : rank_->trace.calls) {
        is_unordered(call.kind) ? add_message(call) : add_collective(call);
      }
    }
  }

  std::string finish() && { return std::move(text_) + "\n]}\n"; }

 private:
  void event(char phase, std::string_view quoted_name, std::string_view more) {
    fmt::format_to(std::back_inserter(text_),
                   "{}\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{},\"name\":{},{}}}",
                   std::exchange(separator_, ","), phase, process_, track_, quoted_name, more);
  }

  // Perfetto takes a process and a thread with one number for the same thing.
  void open_track(const std::string& communicator, bool is_straggler) {
    const TraceHead& head = rank_->trace.head;
    const auto name = [&](const char* what, const std::string& text) {
      event('M', what, fmt::format(R"("args":{{"name":{}}})", quoted_for_json(text)));
    };
    const auto [process, is_new] = processes_.try_emplace(head.process, last_number_ + 1);
    process_ = process->second;
    track_ = last_number_ += 2;
    if (is_new) {
      name(R"("process_name")",
           fmt::format("rank {} ({}, pid {})", head.rank, text_in(head.machine), head.pid));
    }
    name(R"("thread_name")", fmt::format("rank {} of {}{}", head.rank, communicator,
                                         is_straggler ? " (straggler)" : ""));
    algorithms_.clear();
    for (const std::string& text : rank_->trace.algorithms) {
      algorithms_.push_back(quoted_for_json(text));
    }
  }

  double microseconds(uint64_t time) const {
    return rank_->nanoseconds_after(*origin_, time) / 1e3;
  }

  void slice(const char* category, std::string_view name, uint64_t begin, uint64_t end,
             std::string_view arguments = "") {
    event('X', fmt::format("\"{}\"", name),
          fmt::format(R"("cat":"{}","ts":{:.3f},"dur":{:.3f},"args":{{{}}})", category,
                      microseconds(begin), static_cast<double>(end - begin) / 1e3, arguments));
  }

  static std::string arguments_of(const TracedCall& call) {
    return fmt::format(R"("count":{},"dtype":"{}","peer":{},"outcome":"{}")", call.count,
                       name_of(call.dtype), call.peer,
                       call.ended ? tutti_status_name(call.status) : "unfinished");
  }

  // Names hold no numbers, so that Perfetto can sum the slices of a kind.
  void add_collective(const TracedCall& call) {
    std::string arguments = fmt::format(R"("sequence":{},{})", call.number, arguments_of(call));
    if (kCollectives[call.kind].reduces()) {
      arguments += fmt::format(R"(,"op":"{}")", name_of(call.op));
    }
    if (call.algorithm < algorithms_.size()) {
      arguments += R"(,"algorithm":)" + algorithms_[call.algorithm];
    }
    slice("call", name_of(call.kind), call.begin, call.end, arguments);
    auto wait = call.waits.begin();
    const auto phase = [&](const char* name, uint64_t begin, uint64_t end) {
      if (end > begin) slice("phase", name, begin, end);
      for (; wait != call.waits.end() && wait->end <= end; ++wait) {
        if (wait->end == wait->begin) continue;
        slice("wait", wait->peer < 0 ? "wait" : fmt::format("wait for rank {}", wait->peer),
              wait->begin, wait->end);
      }
    };
    phase("agreement", call.begin, call.agreed);
    phase("data", call.agreed, call.end);
  }

  // They overlap each other and the collectives, which the slices of one thread must not.
  void add_message(const TracedCall& call) {
    const std::string name = fmt::format("\"{}\"", name_of(call.kind));
    const std::string id =
        fmt::format(R"("cat":"message","id2":{{"local":"{}.{}"}})", track_, call.number);
    event('b', name,
          fmt::format(R"({},"ts":{:.3f},"args":{{{}}})", id, microseconds(call.begin),
                      arguments_of(call)));
    event('e', name, fmt::format(R"({},"ts":{:.3f})", id, microseconds(call.end)));
  }

  const TracedRank* origin_;
  std::string text_ = R"({"displayTimeUnit":"ns","traceEvents":[)";
  const char* separator_ = "";
  std::map<uint64_t, int> processes_;
  int last_number_ = 0;

  // Of the track being written.
  const TracedRank* rank_ = nullptr;
  int process_ = 0;
  int track_ = 0;
  std::vector<std::string> algorithms_;
};

}  // namespace

std::string perfetto_json(const TracedJob& job) {
  PerfettoWriter writer(job);
  for (const TracedCommunicator& communicator : job.communicators) writer.add(communicator);
  return std::move(writer).finish();
}

}  // namespace tutti::cli
