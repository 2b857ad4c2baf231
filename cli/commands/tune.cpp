#include <filesystem>

#include "base/settings.hpp"
#include "commands/flags.hpp"
#include "tune/tuner.hpp"

namespace tutti::cli {
namespace {

struct TuneCommand {
  tune::TuneOptions tuning;
  OwnRanks ranks;
  std::string printed;
};

// A flag that takes names, of the first `count` values that `wanted` allows.
template <class Enum>
CLI::Option* add_names(CLI::App& command, const char* flags, const char* meaning, size_t count,
                       const std::function<void(Enum)>& take, bool (*wanted)(Enum) = nullptr) {
  std::map<std::string, Enum> values = by_name<Enum>(count);
  std::erase_if(values, [&](const auto& v) { return wanted != nullptr && !wanted(v.second); });
  const auto store = [values, take](const std::vector<std::string>& names) {
    for (const std::string& name : names) take(values.at(name));
  };
  return command.add_option_function<std::vector<std::string>>(flags, store, meaning)
      ->check(CLI::IsMember(values));
}

int run_tune_command(TuneCommand& options, const Invocation& invocation) {
  std::string& output = options.tuning.output;
  if (output.empty()) output = Settings::from_environment().tuning_file;
  if (output.empty()) output = "tutti.tuning";
  const int ranks = options.ranks.to_start();
  if (ranks == 0) return tune::run_tuning(options.tuning);

  // Once here, rather than on every rank.
  tune::check_tuning(options.tuning, {1, ranks, Cores::enough}, ranks);
  if (std::filesystem::is_regular_file(output)) Tuning::load(output);
  return options.ranks.start(invocation);
}

}  // namespace

void add_tune(CLI::App& app, Invocation& invocation) {
  const auto options = std::make_shared<TuneCommand>();
  tune::TuneOptions& tuning = options->tuning;
  CLI::App* command =
      app.add_subcommand("tune", "Measure algorithms and chunk sizes, and write a tuning table");
  add_names<tutti_call_kind>(
      *command, "collectives", "Default: all of these", kKindNames.size(),
      [&tuning](tutti_call_kind kind) { tuning.kinds.push_back(kind); }, is_tunable);
  options->ranks.add_flags(*command, 2);
  command
      ->add_option("-o,--output", tuning.output,
                   "The table to write or update; default: $TUTTI_TUNING, or else tutti.tuning")
      ->type_name("FILE");
  add_names<Buffers>(*command, "--buffers", "Shared ones are from tutti_alloc; default: both", 2,
                     [&tuning](Buffers buffers) { tuning.buffers.push_back(buffers); })
      ->expected(1)
      ->allow_extra_args(false);
  add_names<tutti_dtype>(*command, "-d,--dtype", "The type to measure with; default: float32",
                         kDtypes.size(), [&tuning](tutti_dtype dtype) { tuning.dtype = dtype; })
      ->expected(1)
      ->allow_extra_args(false);
  add_size(*command, "-b,--min-bytes", tuning.min_bytes,
           "Measure blocks above this size; default: 0", 0);
  add_size(*command, "-e,--max-bytes", tuning.max_bytes,
           "And up to this one; default: what fits a buffer of 16M", 1);
  const CLI::Option* print =
      command->add_option("--print", options->printed, "Measure nothing: check and print a table")
          ->type_name("FILE");

  command->callback([options, print, &invocation] {
    if (!print->empty()) return print_text(Tuning::load(options->printed).to_text());
    invocation.exit_status = run_tune_command(*options, invocation);
  });
}

}  // namespace tutti::cli
