#include <cstdio>

#include "algorithms/selection.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "check/layout.hpp"
#include "commands/flags.hpp"
#include "program/text.hpp"
#include "show/timeline.hpp"

namespace tutti::cli {
namespace {

struct ShowOptions {
  std::string source;
  std::string algorithm = "auto";
  int ranks = 2;
  std::string hosts;
  std::string svg;
  bool time = false;
  bool gpu = false;
  // Bytes, so that any size holds whole elements.
  check::Scenario scenario{.bytes = 64 * kKiB, .dtype = TUTTI_UINT8, .slot_bytes = 0};
  show::Model model;
};

// What a communicator would choose, if it had a core for each rank.
Selection selection_for(Hosts hosts) {
  if (hosts.count() == 1) hosts = one_host(std::min(ranks_of(hosts), kMaxHostRanks));
  return {hosts, false, usual_half_bytes(hosts)};
}

// What a block of a GPU has for two-shot, with the usual staging memory.
constexpr size_t kGpuSlotBytes = 102 * kKiB;

struct Subject {
  std::shared_ptr<const program::Program> program;
  size_t slot_bytes;
};

Subject builtin(tutti_call_kind kind, const ShowOptions& options) {
  const Hosts hosts = options.hosts.empty() ? one_host(options.ranks) : parse_layout(options.hosts);
  const Selection selection = selection_for(hosts);
  const Algorithm wanted = parse_algorithm(options.algorithm);
  const size_t bytes = kCollectives[kind].uneven ? SIZE_MAX : options.scenario.bytes;
  const Choice choice = wanted == Algorithm::zero_copy ? selection.zero_copy(kind)
                                                       : selection.staged(kind, bytes, wanted);
  const Algorithm algorithm = wanted == Algorithm::automatic ? choice.algorithm : wanted;
  if (options.gpu) return {gpu_program(kind, algorithm, options.ranks), kGpuSlotBytes};
  return {builtin_program(kind, algorithm, hosts), choice.slot_bytes};
}

Subject subject_of(const ShowOptions& options, const CLI::App& command) {
  for (const tutti_call_kind kind : kCollectiveKinds) {
    if (options.source == name_of(kind)) return builtin(kind, options);
  }
  const auto program = program::load_file(options.source);
  if (command.count("--ranks") + command.count("--hosts") + command.count("--algorithm") != 0) {
    throw CLI::ValidationError(
        "A file has its own ranks, hosts and algorithm: leave out --hosts, -n and -a.");
  }
  const program::Spec& spec = program->spec();
  if (spec.kind == TUTTI_KERNEL) return {program, 0};
  const Selection selection =
      selection_for(spec.hosts.empty() ? one_host(spec.ranks) : Hosts(spec.hosts));
  const Choice staged = selection.staged(spec.kind, options.scenario.bytes, Algorithm::automatic);
  return {program,
          selection.user_slot_bytes(spec.maps_buffers ? selection.zero_copy(spec.kind) : staged)};
}

check::Scenario scenario_for(const Subject& subject, check::Scenario scenario) {
  const program::Spec& spec = subject.program->spec();
  if (scenario.slot_bytes == 0) scenario.slot_bytes = subject.slot_bytes;
  // Kernels, packets and the barrier have no slots, so any size will do.
  if (scenario.slot_bytes == 0) scenario.slot_bytes = kKiB;
  scenario.stage_bytes = SIZE_MAX;  // bounds are for `tutti check`
  if (scenario.root >= spec.ranks)
    fail_argument("there is no root {} among {} ranks.", scenario.root, spec.ranks);
  if (spec.kind != TUTTI_KERNEL &&
      (scenario.bytes < spec.least_bytes || scenario.bytes > spec.most_bytes)) {
    fail_argument("the program is written for {} to {} bytes. Choose such a size with --bytes.",
                  spec.least_bytes, spec.most_bytes);
  }
  auto& arguments = scenario.arguments;
  if (arguments.size() <= 1)
    arguments.assign(spec.ranks,
                     arguments.empty() ? std::vector<uint64_t>() : std::vector(arguments[0]));
  if (std::ssize(arguments) != spec.ranks || std::ranges::any_of(arguments, [&](const auto& list) {
        return list.size() != spec.arguments;
      })) {
    fail_argument("the program takes {} arguments. Give --arguments once, or once for each rank.",
                  spec.arguments);
  }
  return scenario;
}

bool model(const Subject& subject, const ShowOptions& options) {
  show::Run run{*subject.program, scenario_for(subject, options.scenario), options.model};
  const bool draws = !options.svg.empty();
  check::Trace::Options limits;
  if (draws) limits.most_steps = show::kMostStepsDrawn;
  run.trace = check::trace(run.program, run.scenario, limits);
  if (run.trace.ending == check::Trace::too_long) {
    fail_argument(
        "{}",
        draws ? "the call has too many steps for a picture. Draw fewer bytes or ranks, or ask for "
                "its --time alone."
              : "the call has too many steps to model. Give fewer bytes, or larger --slot-bytes.");
  }
  run.prediction = show::predict(run.trace, run.program.spec().hosts, run.model);
  const std::string picture = draws ? show::draw_timeline(run) : "";
  if (draws && options.svg != "-") replace_file(options.svg, picture);
  print_text(options.svg == "-" ? picture : show::summary(run) + "\n");
  return run.trace.ending == check::Trace::finished;
}

constexpr const char* kCallGroup = "Options for --svg and --time";

void add_model_options(CLI::App& command, ShowOptions& options) {
  command.add_flag("-t,--time", options.time,
                   "Print the time that the model predicts for one call");
  command
      .add_option("--svg", options.svg,
                  "Draw one call's timelines into this file; - is the standard output")
      ->type_name("FILE");
  add_size(command, "-b,--bytes", options.scenario.bytes,
           "Of one rank's block, such as 8, 4K or 1M", 0, uint64_t{1} << 40)
      ->capture_default_str();
  add_size(command, "--slot-bytes", options.scenario.slot_bytes,
           "How much moves at a time; default: as a communicator chooses", 0, 256 * kMiB)
      ->check([](const std::string& bytes) {
        return std::stoull(bytes) % kKiB == 0 ? "" : "it must be a multiple of 1K";
      })
      ->group(kCallGroup);
  command.add_option("-r,--root", options.scenario.root, "Of a rooted collective")
      ->capture_default_str()
      ->check(CLI::Range(0, program::kMostRanks - 1).description(""))
      ->group(kCallGroup);
  command
      .add_option("--arguments", options.scenario.arguments,
                  "A kernel's, such as 1,0x40; once for all ranks, or once for each")
      ->delimiter(',')
      ->type_name("LIST")
      ->group(kCallGroup);

  const auto add_parameter = [&](const char* flag, double& value, const char* meaning,
                                 double least) {
    command.add_option(flag, value, meaning)
        ->capture_default_str()
        ->group(kCallGroup)
        ->check([least](const std::string& text) {
          const double number = std::strtod(text.c_str(), nullptr);
          return number >= least && number <= 1e9
                     ? ""
                     : fmt::format("it must be from {:g} to 1e9", least);
        });
  };
  add_parameter("--latency", options.model.latency,
                "Model: microseconds until a peer sees a signal", 0);
  add_parameter("--bandwidth", options.model.bandwidth, "Model: GB/s to or from a peer", 1e-6);
  add_parameter("--copy-bandwidth", options.model.copy_bandwidth, "Model: GB/s within a rank",
                1e-6);
  add_parameter("--network-latency", options.model.network_latency,
                "Model: microseconds from one host to another", 0);
  add_parameter("--network-bandwidth", options.model.network_bandwidth,
                "Model: GB/s each way on a host's link", 1e-6);
  add_parameter("--network-overhead", options.model.network_overhead,
                "Model: microseconds that a rank spends on a send", 0);
}

}  // namespace

void add_show(CLI::App& app, Invocation& invocation) {
  const auto options = std::make_shared<ShowOptions>();
  CLI::App* command =
      app.add_subcommand("show", "Print a program, or draw and model one call of it");
  command
      ->add_option("program", options->source,
                   "A saved program's file, or a collective such as all_reduce")
      ->required();
  CLI::Option* ranks =
      command->add_option("-n,--ranks", options->ranks, "For a collective: how many ranks")
          ->capture_default_str()
          ->check(CLI::Range(1, program::kMostRanks));
  CLI::Option* hosts = command
                           ->add_option("--hosts", options->hosts,
                                        "For a collective: a layout such as 2x2, 3+1 or 0,1,0,1")
                           ->check(layout_mistake)
                           ->type_name("LAYOUT")
                           ->excludes(ranks);
  CLI::Option* algorithm = command
                               ->add_option("-a,--algorithm", options->algorithm,
                                            "For a collective: auto chooses by --bytes")
                               ->capture_default_str()
                               ->check(CLI::IsMember(std::vector<std::string>(
                                   kAlgorithmNames.begin(), kAlgorithmNames.end())));
  command->add_flag("--gpu", options->gpu, "For a collective: the form in which GPUs run it")
      ->needs(algorithm)
      ->excludes(hosts);
  add_model_options(*command, *options);

  command->callback([options, command, &invocation] {
    const bool models = options->time || command->count("--svg") != 0;
    if (command->count("--svg") != 0 && options->svg.empty())
      throw CLI::ValidationError("--svg needs a file's name.");
    for (const CLI::Option* option : command->get_options()) {
      if (!models && !option->empty() && option->get_group() == kCallGroup) {
        throw CLI::ValidationError(option->get_name() + " requires --svg or --time.");
      }
    }
    const Subject subject = subject_of(*options, *command);
    if (!models) return print_text(to_text(*subject.program));
    invocation.exit_status = model(subject, *options) ? 0 : 1;
  });
}

}  // namespace tutti::cli
