#include <fmt/format.h>

#include <set>

#include "base/clock.hpp"
#include "check/builtins.hpp"
#include "check/layout.hpp"
#include "commands/flags.hpp"
#include "program/text.hpp"

namespace tutti::cli {
namespace {

constexpr int kFault = 1;
constexpr int kUndecided = 3;

struct CheckOptions {
  bool all = false;
  std::vector<int> ranks;
  std::vector<std::string> layouts;
  std::vector<std::string> files;
  check::Scenario base;
  size_t repeats = check::kRepeats;
  std::vector<uint64_t> arguments;
  std::vector<std::pair<uint64_t, uint64_t>> memory;
  std::string computes;
  uint64_t input = 0;
  uint64_t output = 0;
};

// A fault outranks a doubt.
int worse(int status, const check::Report& report) {
  if (report.status() == TUTTI_ERROR_PROGRAM) return kFault;
  return status == 0 && report.finding ? kUndecided : status;
}

int check_all(std::vector<int> rank_counts, std::vector<std::string> layouts) {
  if (rank_counts.empty() && layouts.empty()) {
    rank_counts = usual_rank_counts();
    layouts = usual_layouts();
  }
  std::vector<Hosts> all;
  std::set<bool> several_hosts;
  all.reserve(rank_counts.size() + layouts.size());
  for (const int ranks : rank_counts) all.push_back(one_host(ranks));
  for (const std::string& layout : layouts) all.push_back(parse_layout(layout));
  for (const Hosts& hosts : all) several_hosts.insert(hosts.count() > 1);

  const Time start = now();
  std::array<size_t, kKindNames.size()> calls{};
  std::array<int, kKindNames.size()> statuses{};
  int status = 0;
  check_builtins(all, [&](tutti_call_kind kind, const check::Report& report) {
    calls[kind] += report.calls;
    statuses[kind] = worse(statuses[kind], report);
    status = worse(status, report);
    if (report.finding) print_formatted("{}\n\n", report.text);
  });
  const auto print_verdict = [&](tutti_call_kind kind, const auto& subject) {
    print_formatted("{:<18} {} {:>5} calls  {}\n", name_of(kind),
                    statuses[kind] == 0 ? "pass" : "FAIL", calls[kind], subject);
  };
  for (const tutti_call_kind kind : kCollectiveKinds) {
    std::vector<const char*> algorithms;
    for (const bool several : several_hosts) {
      for (const Algorithm algorithm : algorithms_of(kind, several))
        algorithms.push_back(name_of(algorithm));
    }
    print_verdict(kind, fmt::format("{}", fmt::join(algorithms, ", ")));
  }
  for (const tutti_call_kind kind : kRoutedKinds) print_verdict(kind, "on sampled routings");
  std::vector<std::string> places;
  if (!rank_counts.empty())
    places.push_back(fmt::format("at {} ranks", fmt::join(rank_counts, ", ")));
  if (!layouts.empty()) places.push_back(fmt::format("on hosts {}", fmt::join(layouts, " ")));
  print_formatted("Checked {} in {:.1f} s.\n", fmt::join(places, " and "),
                  seconds_between(start, now()));
  return status;
}

int check_files(const CheckOptions& options, check::Fixed fixed) {
  std::vector<std::shared_ptr<const program::Program>> programs;
  programs.reserve(options.files.size());
  for (const std::string& file : options.files) programs.push_back(program::load_file(file));

  const int ranks = programs.front()->spec().ranks;
  check::Scenario base = options.base;
  base.arguments.assign(ranks, options.arguments);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const auto& [address, bytes] : options.memory)
      base.registered.push_back({rank, address, bytes});
  }
  if (!options.computes.empty()) {
    check::declare_result(base, collectives_by_name().at(options.computes),
                          std::vector(ranks, options.input), std::vector(ranks, options.output));
  }

  int status = 0;
  std::vector<check::Call> earlier;
  for (const auto& program : programs) {
    const check::Report report = check::check_program(
        *program, check::sweep(program->spec(), base, fixed), earlier, options.repeats);
    print_formatted("{}\n", report.text);
    status = worse(status, report);
    if (!report.finding) earlier.push_back(check::call_like(*program, base));
  }
  return status;
}

}  // namespace

void add_check(CLI::App& app, Invocation& invocation) {
  const auto o = std::make_shared<CheckOptions>();
  CLI::App* check =
      app.add_subcommand("check", "Find deadlocks, races and wrong results in programs");
  check->footer(
      "The exit status is 0 for a pass, 1 for a fault, 2 for a bad command line and 3 for "
      "undecided.");

  auto* files =
      check->add_option("files", o->files, "Saved programs; several are also checked in turns");
  auto* all = check->add_flag("--all", o->all, "Check every built-in algorithm")->excludes(files);
  check->add_option("-n,--ranks", o->ranks, "With --all: these numbers of ranks")
      ->delimiter(',')
      ->check(CLI::Range(1, kMaxHostRanks))
      ->needs(all);
  check->add_option("--hosts", o->layouts, "With --all: layouts such as 2x2, 3+1 or 0,1,0,1")
      ->check(layout_mistake)
      ->type_name("LAYOUT")
      ->needs(all);

  const auto of_files = [&](const char* name, auto& value, const char* meaning) {
    return check->add_option(name, value, meaning)->needs(files);
  };
  auto* bytes = add_size(*check, "-b,--bytes", o->base.bytes,
                         "Of one rank's block; default: several sizes", 0, UINT64_MAX)
                    ->needs(files);
  auto* root = of_files("-r,--root", o->base.root, "Default: the first and the last rank");
  auto* in_place = check->add_flag("--in-place,!--out-of-place", o->base.in_place, "Default: both")
                       ->needs(files);
  add_choice(*check, "-d,--dtype", o->base.dtype, "The type of the elements",
             by_name<tutti_dtype>(kDtypes.size()))
      ->needs(files);
  add_choice(*check, "--op", o->base.op, "The operation", by_name<tutti_op>(kOpNames.size()))
      ->needs(files);
  add_size(*check, "--slot-bytes", o->base.slot_bytes, "What slot_bytes() gives", 0, UINT64_MAX)
      ->capture_default_str()
      ->needs(files);
  of_files("--repeats", o->repeats, "Calls in a row")->capture_default_str();

  of_files("--arguments", o->arguments, "A kernel's, the same on every rank")->delimiter(',');
  of_files("--memory", o->memory, "ADDRESS:BYTES that every rank has registered")->delimiter(':');
  auto* input = of_files("--input", o->input, "The address of a kernel's input");
  auto* output = of_files("--output", o->output, "The address of its output");
  auto* computes = of_files("--computes", o->computes, "The collective between those two")
                       ->check(CLI::IsMember(collectives_by_name()).description(""))
                       ->needs(input, output, bytes);
  input->needs(computes);
  output->needs(computes);

  check->callback([=, &invocation] {
    if (!o->all && o->files.empty()) throw CLI::ValidationError("Give a program's file, or --all.");
    invocation.exit_status =
        o->all ? check_all(o->ranks, o->layouts)
               : check_files(*o, {!bytes->empty(), !root->empty(), !in_place->empty()});
  });
}

}  // namespace tutti::cli
