#include <unistd.h>

#include <cmath>
#include <thread>

#include "commands/commands.hpp"
#include "inspect/survey.hpp"
#include "text/text.hpp"

namespace tutti::cli {
namespace {

struct InspectOptions {
  std::vector<int> pids;
  bool json = false;
  bool watch = false;
  double interval = 1;
};

}  // namespace

void add_inspect(CLI::App& app, Invocation& invocation) {
  const auto options = std::make_shared<InspectOptions>();
  CLI::App* inspect = app.add_subcommand("inspect", "Show what your running jobs are waiting for");
  inspect->add_option("pid", options->pids, "Only the communicators of these processes");
  inspect->add_flag("--json", options->json, "Print one JSON object, on one line");
  CLI::Option* watch = inspect->add_flag("-w,--watch", options->watch, "Repeat until interrupted");
  inspect->add_option("--interval", options->interval, "Seconds between repeats")
      ->capture_default_str()
      ->check(CLI::Range(0.05, 3600.0))
      ->needs(watch);

  inspect->callback([options, &invocation] {
    if (std::isnan(options->interval)) throw CLI::ValidationError("--interval: not a number");
    const bool redraws = options->watch && !options->json && isatty(STDOUT_FILENO) != 0;
    for (;;) {
      const Survey survey = survey_jobs(options->pids);
      const std::string text = options->json ? survey_as_json(survey) : survey_as_text(survey);
      print_text(redraws ? "\x1b[H\x1b[2J" + text : text);
      invocation.exit_status = survey.problems.empty() ? 0 : 1;
      if (!options->watch) return;
      std::this_thread::sleep_for(std::chrono::duration<double>(options->interval));
      if (!redraws && !options->json) print_text("\n");
    }
  });
}

}  // namespace tutti::cli
