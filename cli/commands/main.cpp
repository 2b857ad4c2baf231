#include <tutti/tutti.h>

#include <cstdio>

#include "commands/commands.hpp"

namespace tutti::cli {
namespace {

constexpr int kUsageError = 2;

int dispatch(const std::vector<std::string>& words) {
  const auto dashes = std::find(words.begin(), words.end(), "--");
  Invocation invocation{{words.begin(), dashes}, {dashes, words.end()}};

  CLI::App app("Collective communication between the ranks of a job.", "tutti");
  app.set_version_flag("--version", std::string("tutti ") + tutti_version());
  app.require_subcommand(0, 1);
  for (const auto add : {add_run, add_inspect, add_trace, add_bench, add_tune, add_check, add_show,
                         add_table, add_info, add_build_torch})
    add(app, invocation);
  app.parse_complete_callback([&] {
    if (!invocation.verbatim.empty() && !app.got_subcommand("run"))
      throw CLI::ExtrasError(invocation.verbatim);
  });

  try {
    // CLI11 takes its arguments last first.
    app.parse(std::vector<std::string>(invocation.arguments.rbegin(), invocation.arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (!app.get_subcommands().empty()) return invocation.exit_status;
  std::fputs(app.help().c_str(), stderr);
  return kUsageError;
}

}  // namespace
}  // namespace tutti::cli

int main(int argc, char** argv) {
  try {
    return tutti::cli::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tutti: %s\n", error.what());
    return 1;
  }
}
