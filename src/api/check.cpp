#include "check/check.hpp"

#include "api/boundary.hpp"
#include "base/thread.hpp"
#include "check/kernel_checker.hpp"

struct tutti_kernel_checker {
  std::weak_ptr<tutti::Communicator> communicator;
  std::shared_ptr<tutti::check::KernelChecker> checker;
  tutti::ForkGuard fork_guard;
};

namespace tutti {
namespace {

template <class T>
std::span<const T> array_of(const T* first, size_t count, const char* what) {
  return count == 0 ? std::span<const T>() : std::span(&required(first, what), count);
}

check::Scenario scenario_of(const program::Spec& spec, const tutti_check_options& options) {
  check::Scenario scenario{.in_place = options.in_place != 0};
  if (options.slot_bytes != 0) scenario.slot_bytes = options.slot_bytes;
  const auto ranks = static_cast<size_t>(spec.ranks);
  const auto arguments =
      array_of(options.arguments, ranks * spec.arguments, "the kernel's arguments");
  for (size_t rank = 0; rank < ranks; ++rank) {
    const auto own = arguments.subspan(rank * spec.arguments, spec.arguments);
    scenario.arguments.emplace_back(own.begin(), own.end());
  }
  for (const auto& range :
       array_of(options.registered, options.registered_count, "the array of ranges")) {
    scenario.registered.push_back({range.rank, range.address, range.bytes});
  }

  const bool declares_result = options.inputs != nullptr || options.outputs != nullptr;
  if (options.call == nullptr && !declares_result) return scenario;
  const tutti_call call = read_calls(&required(options.call, "the call"), 1).front();
  if (!is_known(call.dtype)) fail_argument("{} is not a tutti_dtype.", int{call.dtype});
  if (__builtin_mul_overflow(call.count, kDtypes[call.dtype].size, &scenario.bytes)) {
    fail_argument("{} elements are more than any memory holds.", call.count);
  }
  scenario.dtype = call.dtype;
  scenario.op = call.op;
  scenario.root = call.root;
  if (declares_result) {
    check::declare_result(scenario, call.kind,
                          array_of(options.inputs, ranks, "the array of inputs"),
                          array_of(options.outputs, ranks, "the array of outputs"));
  }
  return scenario;
}

check::Report check_with(const program::Program& program, const tutti_check_options& options) {
  const check::Scenario base = scenario_of(program.spec(), options);
  std::vector<check::Call> others;
  for (const tutti_program* other :
       array_of(options.others, options.other_count, "the array of others")) {
    others.push_back(check::call_like(*required(other, "another program").program, base));
  }
  const bool given = options.call != nullptr;
  return check::check_program(program, check::sweep(program.spec(), base, {given, given, given}),
                              others, options.repeats != 0 ? options.repeats : check::kRepeats);
}

check::KernelChecker& checker_of(const tutti_kernel_checker* handle) {
  check_own(required(handle, "the checker").fork_guard.inherited(), "kernel checker");
  return *handle->checker;
}

std::shared_ptr<Communicator> communicator_of(const tutti_kernel_checker& handle) {
  std::shared_ptr<Communicator> communicator = handle.communicator.lock();
  if (!communicator) fail(TUTTI_ERROR_ABORTED, "the kernel's communicator has been destroyed.");
  return communicator;
}

void demand_kernel(const program::Program& program, const Communicator& communicator) {
  const program::Spec& spec = program.spec();
  if (spec.kind != TUTTI_KERNEL || spec.ranks != communicator.size() ||
      program.parts()[communicator.rank()].code.empty()) {
    fail_argument("\"{}\" is no kernel of rank {} of {}.", spec.name, communicator.rank(),
                  communicator.size());
  }
}

}  // namespace
}  // namespace tutti

tutti_status tutti_program_check(const tutti_program* program, const tutti_check_options* options,
                                 const char** report) {
  using namespace tutti;
  struct LastReport {
    std::string text;
  };
  std::string& text = per_thread<LastReport>().text;
  if (report != nullptr) *report = "";
  return guarded([&] {
    constexpr size_t kFirstSize = offsetof(tutti_check_options, outputs) + sizeof(void*);
    const tutti_check_options given =
        options != nullptr ? read_sized(options, kFirstSize, "the options") : tutti_check_options{};
    const check::Report result = check_with(*required(program, "the program").program, given);
    text = result.text;
    if (report != nullptr) *report = text.c_str();
    if (result.finding) throw Error(result.status(), text);
  });
}

tutti_status tutti_kernel_checker_create(tutti_comm* comm, tutti_check_level level,
                                         const uint64_t* spare, tutti_kernel_checker** checker) {
  using namespace tutti;
  return guarded([&] {
    required(checker, "the place for the new checker") = nullptr;
    const Communicator& communicator = open(comm);
    if (static_cast<unsigned>(level) > TUTTI_CHECK_STRICT) {
      fail_argument("{} is not a tutti_check_level.", int{level});
    }
    const auto offsets = array_of(spare, communicator.size(), "the array of offsets");
    for (const uint64_t offset : offsets) {
      if (offset % sizeof(uint64_t) == 0 && offset <= program::kBoardBytes - 3 * sizeof(uint64_t))
        continue;
      fail_argument("a board has no three aligned words at {}.", offset);
    }
    const std::shared_ptr<const Fabric> fabric(comm->communicator, &communicator.fabric());
    check::KernelChecker::Options options{
        level, {{offsets.begin(), offsets.end()}}, communicator.options().settings.check};
    *checker = new tutti_kernel_checker{
        comm->communicator, std::make_shared<check::KernelChecker>(fabric, std::move(options))};
  });
}

tutti_status tutti_kernel_checker_destroy(tutti_kernel_checker* checker) {
  if (checker != nullptr) tutti::dispose(checker, checker->fork_guard.inherited());
  return TUTTI_OK;
}

tutti_status tutti_kernel_checker_add(tutti_kernel_checker* checker, const tutti_program* kernel,
                                      const tutti_program* model, size_t* number) {
  using namespace tutti;
  return guarded([&] {
    check::KernelChecker& own = checker_of(checker);
    required(number, "the place for the number");
    const auto& program = required(kernel, "the kernel").program;
    const auto& checked = model != nullptr ? model->program : program;
    const std::shared_ptr<Communicator> communicator = communicator_of(*checker);
    demand_kernel(*program, *communicator);
    demand_kernel(*checked, *communicator);
    if (checked->spec().arguments != program->spec().arguments) {
      fail_argument("the model must take as many arguments as the kernel.");
    }
    *number = own.add_kernel(communicator->fabric(), program, checked);
  });
}

tutti_status tutti_kernel_checker_add_stream(tutti_kernel_checker* checker) {
  return tutti::guarded([&] { tutti::checker_of(checker).add_stream(); });
}

tutti_status tutti_kernel_checker_run(tutti_kernel_checker* checker, size_t number,
                                      const uint64_t* arguments, const uint64_t* model_arguments) {
  using namespace tutti;
  return guarded([&] {
    check::KernelChecker& own = checker_of(checker);
    const size_t count = own.count_arguments(number);
    array_of(arguments, count, "the array of arguments");
    const std::shared_ptr<Communicator> communicator = communicator_of(*checker);
    const auto execute = [&](const std::shared_ptr<const program::Program>& program) {
      const tutti_program handle{program};
      std::vector<Call> batch;
      batch.push_back(communicator->check(tutti_call{
          .kind = TUTTI_KERNEL, .count = count, .program = &handle, .arguments = arguments}));
      communicator->run(std::move(batch));
    };
    own.run(communicator->fabric(), number,
            array_of(model_arguments, count, "the array of the model's arguments"),
            communicator->timeout(), std::ref(execute));
  });
}
