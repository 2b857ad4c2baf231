#include "base/error.hpp"
#include "base/file.hpp"
#include "commands/commands.hpp"
#include "text/text.hpp"
#include "trace/straggler.hpp"

namespace tutti::cli {
namespace {

struct TraceOptions {
  std::vector<std::string> paths;
  std::string output = "trace.json";
  bool all = false;
};

}  // namespace

void add_trace(CLI::App& app, Invocation& /*invocation*/) {
  const auto options = std::make_shared<TraceOptions>();
  CLI::App* trace =
      app.add_subcommand("trace", "Merge a job's traces into a timeline, and name the straggler");
  trace->footer("To record them: TUTTI_TRACE_DIR=traces tutti run -n 4 -- ./program");
  trace->add_option("path", options->paths, "Traces, or folders of them")->required();
  trace->add_option("-o,--output", options->output, "The timeline, for Perfetto")
      ->capture_default_str();
  trace->add_flag("--all", options->all, "Take every job among them, not only the latest");

  trace->callback([options] {
    if (options->output.ends_with(kTraceExtension)) {
      fail_argument("the output would pass for a rank's trace, or replace one. End it in .json.");
    }
    const TracedJob job = merge_traces(load_traces(options->paths), options->all);
    replace_file(options->output, perfetto_json(job));
    print_text(explain_traces(job) +
               fmt::format("Wrote {}. Open it in Perfetto.\n", safe_for_terminal(options->output)));
  });
}

}  // namespace tutti::cli
