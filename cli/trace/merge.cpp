#include "trace/merge.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"
#include "inspect/jobs.hpp"
#include "program/collective.hpp"
#include "text/text.hpp"

namespace tutti::cli {
namespace {

std::vector<std::string> trace_files_at(const std::string& path) {
  if (!std::filesystem::is_directory(path)) return {path};
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    if (entry.path().extension() == kTraceExtension) files.push_back(entry.path());
  }
  if (files.empty()) {
    fail_argument("{} holds no traces. Run the job with TUTTI_TRACE_DIR set to it.",
                  quoted_for_terminal(path));
  }
  return files;
}

std::vector<TracedCommunicator> by_communicator(std::vector<RankTrace> traces) {
  std::ranges::sort(traces, {}, [](const RankTrace& trace) {
    return std::pair(trace.head.communicator, trace.head.rank);
  });
  std::vector<TracedCommunicator> all;
  for (RankTrace& trace : traces) {
    if (all.empty() || all.back().head().communicator != trace.head.communicator) {
      all.emplace_back();
    } else if (all.back().head().size != trace.head.size ||
               all.back().ranks.back().trace.head.rank == trace.head.rank) {
      fail_argument(
          "rank {} of communicator {} has a trace that clashes with another. Give each "
          "file once.",
          trace.head.rank, all.back().label());
    }
    all.back().ranks.push_back({std::move(trace)});
  }
  std::ranges::sort(all, {}, [](const auto& one) { return one.head().started_on_wall; });
  return all;
}

}  // namespace

std::string TracedCommunicator::label() const {
  const std::string name = text_in(head().name);
  return name.empty() ? fmt::format("{:08x}", head().communicator >> 32)
                      : quoted_for_terminal(name);
}

std::map<uint64_t, TracedCommunicator::Row> TracedCommunicator::collectives() const {
  std::map<uint64_t, Row> rows;
  for (size_t index = 0; index < ranks.size(); ++index) {
    for (const TracedCall& call : ranks[index].trace.calls) {
      if (is_unordered(call.kind)) continue;
      rows.try_emplace(call.number, ranks.size()).first->second[index] = &call;
    }
  }
  return rows;
}

std::vector<RankTrace> load_traces(const std::vector<std::string>& paths) {
  std::vector<RankTrace> traces;
  for (const std::string& path : paths) {
    for (const std::string& file : trace_files_at(path)) {
      const std::string bytes = read_file(file, kMostTraceBytes);
      // A rank that was killed while it made its file has nothing to tell.
      if (file != path && bytes.find_first_not_of('\0') == std::string::npos) continue;
      try {
        traces.push_back(read_trace(bytes));
      } catch (const Error& error) {
        throw error.within(quoted_for_terminal(file));
      }
    }
  }
  if (traces.empty()) fail_argument("all the traces are empty: no rank got through set-up.");
  return traces;
}

TracedJob merge_traces(std::vector<RankTrace> traces, bool all) {
  TracedJob job{by_communicator(std::move(traces))};
  if (!all) {
    std::vector<std::vector<uint64_t>> processes;
    for (const TracedCommunicator& communicator : job.communicators) {
      auto& own = processes.emplace_back();
      for (const TracedRank& rank : communicator.ranks) own.push_back(rank.trace.head.process);
    }
    const std::vector<std::vector<size_t>> jobs = jobs_among(processes);
    std::vector<TracedCommunicator> latest;
    for (const size_t index : jobs.back()) latest.push_back(std::move(job.communicators[index]));
    job.communicators = std::move(latest);
    job.other_jobs = jobs.size() - 1;
  }
  job.alignment = align_clocks(job.communicators);
  return job;
}

}  // namespace tutti::cli
