#include "check/check.hpp"

#include "api/boundary.hpp"
#include "base/thread.hpp"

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
