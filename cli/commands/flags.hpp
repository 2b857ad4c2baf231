// Flags that several subcommands take, so that all spell and check them alike.
#pragma once

#include <map>

#include "base/types.hpp"
#include "commands/commands.hpp"
#include "launch/job.hpp"
#include "program/collective.hpp"

namespace tutti::cli {

/// The first `count` values of an enumeration.
template <class Enum>
std::map<std::string, Enum> by_name(size_t count) {
  std::map<std::string, Enum> values;
  for (size_t index = 0; index < count; ++index) {
    values[name_of(static_cast<Enum>(index))] = static_cast<Enum>(index);
  }
  return values;
}

inline std::map<std::string, tutti_call_kind> collectives_by_name() {
  std::map<std::string, tutti_call_kind> kinds;
  for (const tutti_call_kind kind : kCollectiveKinds) kinds[name_of(kind)] = kind;
  return kinds;
}

/// Takes one of the names in `choices`.
template <class Enum>
CLI::Option* add_choice(CLI::App& command, const char* flags, Enum& value, const char* meaning,
                        const std::map<std::string, Enum>& choices) {
  const auto store = [&value, choices](const std::string& name) { value = choices.at(name); };
  return command.add_option_function<std::string>(flags, store, meaning)
      ->check(CLI::IsMember(choices))
      ->default_str(name_of(value));
}

/// Takes 8, 4K, 1M and so on, in powers of 1024.
CLI::Option* add_size(CLI::App& command, const char* flags, uint64_t& bytes, const char* meaning,
                      uint64_t least, uint64_t most = uint64_t{1} << 48);

void add_no_bind(CLI::App& command, JobOptions& job, const char* meaning);

/// For a subcommand that every rank runs: with -n it starts them, and otherwise it is one.
class OwnRanks {
 public:
  void add_flags(CLI::App& command, int least_ranks);
  /// How many ranks this process is to start, or 0 if it is a rank itself.
  int to_start() const { return launched_ ? 0 : job_.ranks; }
  /// Runs the same command line on each, and returns the job's exit status.
  int start(const Invocation& invocation);

 private:
  JobOptions job_{.ranks = 0};
  bool launched_ = false;
};

}  // namespace tutti::cli
