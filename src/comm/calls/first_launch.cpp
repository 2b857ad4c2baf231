#include "comm/calls/first_launch.hpp"

#include <cstdio>
#include <numeric>
#include <sstream>

#include "program/text.hpp"

namespace tutti {
namespace {

using program::Program;

// They are run again before each new kernel, which finds on the board what they left.
constexpr size_t kKernelsRemembered = 8;

// All else that a collective shares with the next is proved safe by checking it alone.
bool uses_board(const Program& program) {
  return std::ranges::any_of(program.parts(), [](const program::Part& part) {
    return std::ranges::count(part.operands, program::Space::board, &program::Operand::space) != 0;
  });
}

// The arguments, the registered ranges, and then the program's text.
std::string describe_launch(const Call& call) {
  const std::vector<Directory::Range> ranges =
      Arena::mine().with_directory([](const Directory& directory) { return directory.list(); });
  std::string text = fmt::format("{} {}", call.count, ranges.size());
  for (const uint64_t argument : std::span(call.tables.get(), call.count)) {
    text += fmt::format(" {}", argument);
  }
  for (const auto& [start, end] : ranges) text += fmt::format(" {} {}", start, end - start);
  return text + '\n' + program::to_text(*call.program->program);
}

struct JointLaunch {
  std::shared_ptr<const Program> program;
  check::Scenario scenario;
  bool one_name = true;
};

// Ranks may differ in how many arguments they take, so those become constants of their parts.
JointLaunch join_launches(const std::vector<std::string>& launches) {
  JointLaunch joint;
  program::Spec spec{.kind = TUTTI_KERNEL, .ranks = static_cast<int>(launches.size())};
  std::vector<program::Part> parts;
  for (int rank = 0; rank < spec.ranks; ++rank) {
    const std::string& launch = launches[rank];
    const size_t line_end = launch.find('\n');
    const auto theirs = program::from_text(std::string_view(launch).substr(line_end + 1));
    if (rank == 0) spec.name = theirs->spec().name;
    joint.one_name &= theirs->spec().name == spec.name;
    program::Part& part = parts.emplace_back(theirs->parts().at(rank));

    std::istringstream numbers(launch.substr(0, line_end));
    const auto next = [&] {
      uint64_t number = 0;
      numbers >> number;
      return number;
    };
    const uint64_t arguments = next();
    const uint64_t ranges = next();
    for (uint64_t i = 0; i < arguments; ++i) {
      part.constants.emplace_back(program::kFirstKernelArgument + i, next());
    }
    for (uint64_t i = 0; i < ranges; ++i)
      joint.scenario.registered.push_back({rank, next(), next()});
  }
  joint.program = std::make_shared<Program>(spec, std::move(parts));
  return joint;
}

}  // namespace

FirstLaunch::FirstLaunch(Fabric& fabric, const CommOptions& options)
    : fabric_(fabric),
      host_(fabric.host()),
      options_(options),
      selection_(fabric.topology(), host_.oversubscribed(), host_.layout().half_bytes()) {}

bool FirstLaunch::is_checked(const Arguments& arguments) {
  const std::lock_guard lock(mutex_);
  return checked_.contains(arguments);
}

void FirstLaunch::deliver(const check::Report& report, bool is_only_check) const {
  if (report.status() == TUTTI_ERROR_PROGRAM)
    fail(TUTTI_ERROR_PROGRAM, "TUTTI_CHECK refuses {}", report.text);
  if (report.finding && is_only_check && numeric_setting("TUTTI_STRICT") != 0) {
    fail(TUTTI_ERROR_UNDECIDED, "TUTTI_STRICT refuses {}", report.text);
  }
  if (report.finding && (is_only_check || logs_errors())) {
    std::fprintf(stderr, "tutti: rank %d runs, without a pass, %s\n", host_.rank(),
                 report.text.c_str());
  }
}

void FirstLaunch::check_collective(const Call& call) {
  const Program& program = *call.program->program;
  const bool maps_buffers = program.spec().maps_buffers;
  // A built-in program serves these.
  if (maps_buffers && (call.needs_staging || fabric_.network() != nullptr)) return;

  const auto& [input, output] = std::tie(call.launch.input, call.launch.output);
  const auto start = [](const auto& buffer) { return reinterpret_cast<uintptr_t>(buffer.data()); };
  const bool in_place = std::max(start(input), start(output)) <
                        std::min(start(input) + input.size(), start(output) + output.size());
  const Arguments arguments{call.program, call.launch.bytes, call.dtype,
                            call.op,      call.peer,         in_place};
  if (is_checked(arguments)) return;

  const Choice zero_copy = selection_.zero_copy(call.kind);
  const Choice choice = maps_buffers && zero_copy.slot_bytes != 0
                            ? zero_copy
                            : selection_.staged(call.kind, call.launch.bytes, Algorithm::automatic);
  const check::Scenario scenario{.bytes = call.launch.bytes,
                                 .dtype = call.dtype,
                                 .root = static_cast<int>(call.launch.root),
                                 .in_place = in_place,
                                 .slot_bytes = selection_.user_slot_bytes(choice),
                                 .op = call.op};
  const bool shares_board = uses_board(program);
  std::vector<check::Call> others;
  if (shares_board) {
    const std::lock_guard lock(mutex_);
    for (const auto& [digest, other] : board_users_) others.push_back(other);
  }
  deliver(check::check_program(program, std::span(&scenario, 1), others));

  const std::lock_guard lock(mutex_);
  checked_.insert(arguments);
  if (shares_board) board_users_[program.digest()] = {&program, scenario};
}

std::vector<std::string> FirstLaunch::gather(const std::string& mine, double timeout) {
  const int size = fabric_.size();
  if (!aside_) {
    CommOptions options = options_;
    options.settings.check = false;
    options.setup_timeout = timeout;
    options.oversubscribed = host_.oversubscribed();
    options.interrupted = [this] {
      return given_up_ || host_.failed() || (options_.interrupted && options_.interrupted());
    };
    const auto watch = [&] {
      const std::vector<Liveness> liveness = fabric_.check_liveness();
      for (int rank = 0; rank < size; ++rank) {
        if (liveness[rank] == Liveness::present) continue;
        throw Error(TUTTI_ERROR_PEER_LOST, fmt::format("rank {} has gone.", rank), rank);
      }
    };
    std::vector<int> all(size);
    std::iota(all.begin(), all.end(), 0);
    aside_ = Communicator::join(fabric_.config_for_child(all, "check"), options, watch);
  }
  aside_->set_timeout(timeout);

  const size_t length = mine.size();
  std::vector<size_t> lengths(size);
  Call first = aside_->check(
      EvenCall{TUTTI_ALL_GATHER, TUTTI_UINT8, {}, 0, &length, lengths.data(), sizeof length});
  aside_->run(first);
  std::string all(std::reduce(lengths.begin(), lengths.end()), '\0');
  Call second = aside_->check(tutti_call{.kind = TUTTI_ALL_GATHER_V,
                                         .dtype = TUTTI_UINT8,
                                         .in = mine.data(),
                                         .out = all.data(),
                                         .recv_counts = lengths.data()});
  aside_->run(second);

  std::vector<std::string> texts(size);
  size_t at = 0;
  for (int rank = 0; rank < size; at += lengths[rank++])
    texts[rank] = all.substr(at, lengths[rank]);
  return texts;
}

void FirstLaunch::check_kernel(const Call& call, double timeout) {
  const Arguments arguments{call.program, {}, {}, {}, {}, {}};
  if (is_checked(arguments)) return;
  const std::lock_guard gathering(gathering_);
  if (is_checked(arguments)) return;

  JointLaunch joint;
  try {
    joint = join_launches(gather(describe_launch(call), timeout));
  } catch (const Error& error) {
    if (const std::optional<Error> failure = host_.failure()) throw Error(*failure);
    throw error.within("TUTTI_CHECK needs every rank to launch a new kernel at this point");
  }
  std::vector<check::Call> calls = kernel_calls_;
  calls.insert(calls.end(), check::kRepeats, {joint.program.get(), joint.scenario});
  check::Report report = check::check_calls(calls);
  if (report.finding && !joint.one_name) {
    report.finding->kind = check::Finding::undecided;
    report.text += "\nThe ranks' kernels have different names, so they may not belong together.";
  }
  // On one host a KernelChecker sees the kernel too, and follows more of it.
  deliver(report, fabric_.network() != nullptr);

  if (!report.finding) {
    kernels_.push_back(joint.program);
    kernel_calls_.push_back(calls.back());
  }
  if (kernels_.size() > kKernelsRemembered) {
    kernels_.pop_front();
    kernel_calls_.erase(kernel_calls_.begin());
  }
  const std::lock_guard lock(mutex_);
  checked_.insert(arguments);
}

}  // namespace tutti
