#include "table/table.hpp"

#include <cstdio>

#include "base/error.hpp"
#include "base/file.hpp"
#include "commands/commands.hpp"

namespace tutti::cli {
namespace {

struct TableOptions {
  std::string file;
  bool json = false;
  std::vector<std::string> hosts;
  int port = 0;
  std::string output;
};

}  // namespace

void add_table(CLI::App& app, Invocation& /*invocation*/) {
  const auto options = std::make_shared<TableOptions>();
  CLI::App* table = app.add_subcommand("table", "Explain a rank table, or write one");
  table->footer("To write one: tutti table --hosts 10.0.0.1:4,10.0.0.2:4 -o table.json");
  CLI::Option* file = table->add_option("file", options->file, "The table to explain");
  table->add_flag("--json", options->json, "Print one JSON object")->needs(file);
  CLI::Option* hosts =
      table->add_option("--hosts", options->hosts, "Write a table for these, with commas between")
          ->type_name("HOST[:RANKS]")
          ->delimiter(',')
          ->allow_extra_args(false)
          ->excludes(file);
  table->add_option("--port", options->port, "The port of each host's first rank")
      ->check(CLI::Range(1, 65535))
      ->needs(hosts);
  table->add_option("-o,--output", options->output, "Write to this file, not to standard output")
      ->needs(hosts);

  table->callback([options, file, hosts] {
    if (!*file && !*hosts) throw CLI::ValidationError("Give a file to explain, or --hosts.");
    if (*file) {
      const RankTable content = read_rank_table(options->file);
      return print_text(options->json ? explain_as_json(content) : explain(content));
    }
    const std::string text = table_of_hosts(options->hosts, options->port);
    options->output.empty() ? print_text(text) : replace_file(options->output, text);
  });
}

}  // namespace tutti::cli
