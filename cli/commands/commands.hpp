// The subcommands of `tutti`. To add one, write its file here, declare it below and list it in
// main.cpp. A subcommand fails by throwing, or by setting the exit status.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "text/text.hpp"

namespace tutti::cli {

struct Invocation {
  std::vector<std::string> arguments;  ///< after the program's name, up to the first "--"
  std::vector<std::string> verbatim;   ///< the first "--" and all after it, which nothing parses
  int exit_status = 0;
};

void add_run(CLI::App& app, Invocation& invocation);
void add_inspect(CLI::App& app, Invocation& invocation);
void add_trace(CLI::App& app, Invocation& invocation);
void add_bench(CLI::App& app, Invocation& invocation);
void add_tune(CLI::App& app, Invocation& invocation);
void add_check(CLI::App& app, Invocation& invocation);
void add_show(CLI::App& app, Invocation& invocation);
void add_table(CLI::App& app, Invocation& invocation);
void add_info(CLI::App& app, Invocation& invocation);
void add_build_torch(CLI::App& app, Invocation& invocation);

}  // namespace tutti::cli
