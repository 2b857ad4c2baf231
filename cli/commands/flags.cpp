#include "commands/flags.hpp"

#include <filesystem>

namespace tutti::cli {

CLI::Option* add_size(CLI::App& command, const char* flags, uint64_t& bytes, const char* meaning,
                      uint64_t least, uint64_t most) {
  return command.add_option(flags, bytes, meaning)
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(least, most).description(""))
      ->type_name("BYTES");
}

void add_no_bind(CLI::App& command, JobOptions& job, const char* meaning) {
  command.add_flag_callback(
      "--no-bind", [&job] { job.bind = false; }, meaning);
}

void OwnRanks::add_flags(CLI::App& command, int least_ranks) {
  command
      .add_option("-n,--ranks", job_.ranks,
                  "Start this many ranks; without it, join the job that started this process")
      ->check(CLI::Range(least_ranks, TUTTI_MAX_RANKS_PER_HOST));
  add_no_bind(command, job_, "With -n: let every rank run on any core");
  command.add_flag("--launched", launched_)->group("");  // marks the ranks that -n starts
}

int OwnRanks::start(const Invocation& invocation) {
  job_.command = {std::filesystem::read_symlink("/proc/self/exe").string()};
  job_.command.insert(job_.command.end(), invocation.arguments.begin(), invocation.arguments.end());
  job_.command.emplace_back("--launched");
  return run_job(job_);
}

}  // namespace tutti::cli
