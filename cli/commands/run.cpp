#include <tutti/tutti.h>

#include "commands/flags.hpp"

namespace tutti::cli {

void add_run(CLI::App& app, Invocation& invocation) {
  const auto job = std::make_shared<JobOptions>();
  CLI::App* run = app.add_subcommand("run", "Start the ranks of a job on this host");
  run->prefix_command();
  run->footer("The command follows the options: tutti run -n 4 -- ./program --its-flag");
  run->add_option("-n,--ranks", job->ranks, "How many ranks to start")
      ->required()
      ->check(CLI::Range(1, TUTTI_MAX_RANKS_PER_HOST));
  run->add_flag("-l,--label", job->label, "Begin each line of output with its rank");
  add_no_bind(*run, *job, "Let every rank run on any core");
  run->add_flag("--keep-going", job->keep_going,
                "Let the other ranks go on after a failure, and succeed if any rank does");
  run->add_flag("--replace-gloo", job->replace_gloo,
                "Give Tutti to the PyTorch groups that ask for Gloo");
  run->add_option("--grace", job->grace_seconds,
                  "Seconds from a failure to SIGTERM for the other ranks, and again to SIGKILL")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 86400.0));

  run->callback([run, job, &invocation] {
    job->command = run->remaining();
    if (!job->command.empty() && job->command.front().starts_with('-'))
      throw CLI::ExtrasError({job->command.front()});
    auto rest = invocation.verbatim.begin();
    // Once the command has begun, a "--" is its own.
    if (job->command.empty() && rest != invocation.verbatim.end()) ++rest;
    job->command.insert(job->command.end(), rest, invocation.verbatim.end());
    if (job->command.empty())
      throw CLI::ValidationError("No command to run. Give one, as in: tutti run -n 2 -- ./program");
    invocation.exit_status = run_job(*job);
  });
}

}  // namespace tutti::cli
