#include <fmt/format.h>

#include <filesystem>

#include "algorithms/catalog.hpp"
#include "bench/sweep.hpp"
#include "commands/commands.hpp"
#include "launch/job.hpp"

namespace tutti::cli {
namespace {

template <class Enum>
std::map<std::string, Enum> by_name() {
  std::map<std::string, Enum> values;
  for (int index = 0; is_known(static_cast<Enum>(index)); ++index)
    values[name_of(static_cast<Enum>(index))] = static_cast<Enum>(index);
  return values;
}

template <class Enum>
void add_choice(CLI::App& command, const std::string& flags, Enum& value,
                const std::map<std::string, Enum>& choices) {
  const auto store = [&value, choices](const std::string& name) { value = choices.at(name); };
  command.add_option_function<std::string>(flags, store)
      ->check(CLI::IsMember(choices))
      ->default_str(name_of(value));
}

struct BenchOptions {
  bench::SweepOptions sweep;
  JobOptions job{.ranks = 0};
  bool launched = false;
};

}  // namespace

void add_bench(CLI::App& app, Invocation& invocation) {
  const auto options = std::make_shared<BenchOptions>();
  bench::SweepOptions& sweep = options->sweep;
  CLI::App* command = app.add_subcommand("bench", "Time and verify a collective over many sizes");
  add_choice(*command, "collective", sweep.kind, bench::patterns_by_name());
  command
      ->add_option("-n,--ranks", options->job.ranks,
                   "Start this many ranks; without it, join the job that started this process")
      ->check(CLI::Range(1, TUTTI_MAX_RANKS_PER_HOST));
  command->add_flag("!--no-bind", options->job.bind, "With -n: let every rank run on any core");
  add_choice(*command, "-d,--dtype", sweep.dtype, by_name<tutti_dtype>());
  add_choice(*command, "-o,--op", sweep.op, by_name<tutti_op>());
  command->add_option("-r,--root", sweep.root, "A fixed root; without it, the root rotates")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
  command->add_option("-a,--algorithm", sweep.algorithm,
                      fmt::format("One of: {}", fmt::join(kAlgorithmNames, ", ")));
  command->add_flag("--shared", sweep.shared, "Take the buffers from tutti_alloc");
  const auto add_size = [command](const char* flags, size_t& bytes, const char* meaning) {
    command->add_option(flags, bytes, meaning)
        ->capture_default_str()
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(CLI::Range(size_t{1}, size_t{1} << 48).description(""))
        ->type_name("BYTES");
  };
  add_size("-b,--min-bytes", sweep.min_bytes, "The first size, such as 8, 4K or 1G");
  add_size("-e,--max-bytes", sweep.max_bytes, "No size is larger than this");
  command->add_option("-f,--factor", sweep.factor, "Each size over the one before")
      ->capture_default_str()
      ->check(CLI::Range(2, 1024));
  command
      ->add_option("-i,--iterations", sweep.iterations, "Timed calls; default: about 30 ms' worth")
      ->check(CLI::Range(1, std::numeric_limits<int>::max()));
  command->add_flag("--json", sweep.json, "Print one JSON object, and progress on standard error");
  command->add_flag("--launched", options->launched)->group("");  // marks the ranks that -n starts

  command->callback([options, &invocation] {
    JobOptions& job = options->job;
    if (job.ranks == 0 || options->launched) {
      invocation.exit_status = bench::run_sweep(options->sweep) ? 0 : 1;
      return;
    }
    bench::check_sweep(options->sweep, job.ranks);  // once here, rather than on every rank
    job.command = {std::filesystem::read_symlink("/proc/self/exe").string()};
    job.command.insert(job.command.end(), invocation.arguments.begin(), invocation.arguments.end());
    job.command.emplace_back("--launched");
    invocation.exit_status = run_job(job);
  });
}

}  // namespace tutti::cli
