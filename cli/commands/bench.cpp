#include "algorithms/catalog.hpp"
#include "bench/sweep.hpp"
#include "commands/flags.hpp"

namespace tutti::cli {
namespace {

struct BenchOptions {
  bench::SweepOptions sweep;
  OwnRanks ranks;
};

}  // namespace

void add_bench(CLI::App& app, Invocation& invocation) {
  const auto options = std::make_shared<BenchOptions>();
  bench::SweepOptions& sweep = options->sweep;
  CLI::App* command = app.add_subcommand("bench", "Time and verify a collective over many sizes");
  add_choice(*command, "collective", sweep.kind, "What to time", bench::patterns_by_name());
  options->ranks.add_flags(*command, 1);
  add_choice(*command, "-d,--dtype", sweep.dtype, "The type of the elements",
             by_name<tutti_dtype>(kDtypes.size()));
  add_choice(*command, "-o,--op", sweep.op, "The operation", by_name<tutti_op>(kOpNames.size()));
  command->add_option("-r,--root", sweep.root, "A fixed root; without it, the root rotates")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""));
  command->add_option("-a,--algorithm", sweep.algorithm, "Default: $TUTTI_ALGORITHM")
      ->check(
          CLI::IsMember(std::vector<std::string>(kAlgorithmNames.begin(), kAlgorithmNames.end())));
  command->add_flag("--shared", sweep.shared, "Take the buffers from tutti_alloc");
  add_size(*command, "-b,--min-bytes", sweep.min_bytes, "The first size, such as 8, 4K or 1G", 1)
      ->capture_default_str();
  add_size(*command, "-e,--max-bytes", sweep.max_bytes, "No size is larger than this", 1)
      ->capture_default_str();
  command->add_option("-f,--factor", sweep.factor, "Each size over the one before")
      ->capture_default_str()
      ->check(CLI::Range(2, 1024));
  command
      ->add_option("-i,--iterations", sweep.iterations, "Timed calls; default: about 30 ms' worth")
      ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
  command->add_flag("--json", sweep.json, "Print one JSON object, and progress on standard error");

  command->callback([options, &invocation] {
    if (const int ranks = options->ranks.to_start()) {
      bench::check_sweep(options->sweep, ranks);  // once here, rather than on every rank
      invocation.exit_status = options->ranks.start(invocation);
    } else {
      invocation.exit_status = bench::run_sweep(options->sweep) ? 0 : 1;
    }
  });
}

}  // namespace tutti::cli
