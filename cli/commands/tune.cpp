#include <filesystem>

#include "base/settings.hpp"
#include "commands/commands.hpp"
#include "launch/job.hpp"
#include "tune/tuner.hpp"

namespace tutti::cli {
namespace {

struct TuneCommand {
  tune::TuneOptions tuning;
  JobOptions job{.ranks = 0};
  std::string printed;
  bool launched = false;
};

// A flag that takes names, of the first `count` values that `wanted` allows.
template <class Enum>
CLI::Option* add_names(CLI::App& command, const char* flags, const char* meaning, size_t count,
                       const std::function<void(Enum)>& take, bool (*wanted)(Enum) = nullptr) {
  std::map<std::string, Enum> values;
  for (size_t index = 0; index < count; ++index) {
    const auto value = static_cast<Enum>(index);
    if (wanted == nullptr || wanted(value)) values[name_of(value)] = value;
  }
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
  JobOptions& job = options.job;
  if (job.ranks == 0 || options.launched) return tune::run_tuning(options.tuning);

  // Once here, rather than on every rank.
  tune::check_tuning(options.tuning, {1, job.ranks, Cores::enough}, job.ranks);
  if (std::filesystem::is_regular_file(output)) Tuning::load(output);
  job.command = {std::filesystem::read_symlink("/proc/self/exe").string()};
  job.command.insert(job.command.end(), invocation.arguments.begin(), invocation.arguments.end());
  job.command.emplace_back("--launched");
  return run_job(job);
}

}  // namespace

void add_tune(CLI::App& app, Invocation& invocation) {
  const auto options = std::make_shared<TuneCommand>();
  tune::TuneOptions& tuning = options->tuning;
  CLI::App* command =
      app.add_subcommand("tune", "Measure algorithms and chunk sizes, and write a tuning table");
  add_names<tutti_call_kind>(
      *command, "collectives", "Default: all of these", kCollectiveKinds,
      [&tuning](tutti_call_kind kind) { tuning.kinds.push_back(kind); }, is_tunable);
  command
      ->add_option("-n,--ranks", options->job.ranks,
                   "Start this many ranks; without it, join the job that started this process")
      ->check(CLI::Range(2, TUTTI_MAX_RANKS_PER_HOST));
  command->add_flag("!--no-bind", options->job.bind, "With -n: let every rank run on any core");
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
  const auto add_size = [command](const char* flags, size_t& bytes, size_t least,
                                  const char* meaning) {
    command->add_option(flags, bytes, meaning)
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(CLI::Range(least, size_t{1} << 48).description(""))
        ->type_name("BYTES");
  };
  add_size("-b,--min-bytes", tuning.min_bytes, 0, "Measure blocks above this size; default: 0");
  add_size("-e,--max-bytes", tuning.max_bytes, 1,
           "And up to this one; default: what fits a buffer of 16M");
  const CLI::Option* print =
      command->add_option("--print", options->printed, "Measure nothing: check and print a table")
          ->type_name("FILE");
  command->add_flag("--launched", options->launched)->group("");  // marks the ranks that -n starts

  command->callback([options, print, &invocation] {
    if (!print->empty()) return print_text(Tuning::load(options->printed).to_text());
    invocation.exit_status = run_tune_command(*options, invocation);
  });
}

}  // namespace tutti::cli
