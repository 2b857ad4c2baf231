#include "check/check.hpp"

#include <fmt/format.h>

#include <set>

#include "base/error.hpp"
#include "check/machine.hpp"

namespace tutti::check {
namespace {

// Beyond every stage, so that a program which needs a loop and has none is caught.
constexpr uint64_t kLargeBytes = 2 * kMiB;
constexpr uint64_t kLargestLimitTried = 64 * kMiB;
constexpr size_t kMostRepeats = 64;

std::string title(const program::Spec& spec) {
  return fmt::format("\"{}\" on {}", spec.name, name_ranks_and_hosts(spec));
}

std::string describe(const Order& order, const program::Spec& spec) {
  const bool placed = !spec.hosts.empty();
  std::string text = "\nOrder of reduction: ";
  switch (order.kind) {
    case Order::nothing_reduced:
      return "";
    case Order::as_built_in:
      return text + (placed ? "rank order on each host, then the hosts' tree."
                            : "rank order, rounded once.");
    case Order::fixed:
      text += fmt::format(
          "fixed, but not {}. For one: {}.",
          placed ? "the hosts' tree with its roundings" : "rank order with one rounding",
          order.example);
      break;
    case Order::depends_on_timing:
      text += "depends on timing, so the bits may differ from run to run.";
  }
  return order.ranks_differ ? text + " The bits may differ from rank to rank." : text;
}

std::string describe_pass(const program::Program& program, std::span<const Scenario> scenarios,
                          const Report& report) {
  const program::Spec& spec = program.spec();
  std::string arguments = describe(program, scenarios.front());
  if (scenarios.size() > 1) {
    std::set<uint64_t> sizes;
    std::set<int> roots;
    std::set<std::string> placings;
    for (const Scenario& scenario : scenarios) {
      sizes.insert(scenario.bytes);
      roots.insert(scenario.root);
      placings.insert(scenario.in_place ? "in place" : "out of place");
    }
    arguments = fmt::format("{} of {} bytes of {}; {}", name_of(spec.kind), fmt::join(sizes, ", "),
                            name_of(scenarios.front().dtype), fmt::join(placings, " and "));
    if (kCollectives[spec.kind].rooted())
      arguments += fmt::format("; root {}", fmt::join(roots, " and "));
  }
  const bool unchecked =
      (spec.own_result || spec.kind == TUTTI_KERNEL) && !scenarios.front().computes;
  return fmt::format("{} passes, in every interleaving of {} call{}: {}.{}", title(spec),
                     report.calls, report.calls == 1 ? "" : "s", arguments,
                     unchecked ? "\nIts result was not checked." : describe(report.order, spec));
}

}  // namespace

tutti_status Report::status() const {
  if (!finding) return TUTTI_OK;
  return finding->kind == Finding::undecided ? TUTTI_ERROR_UNDECIDED : TUTTI_ERROR_PROGRAM;
}

Report check_calls(std::span<const Call> calls) {
  Machine machine(calls.front().program->spec().ranks);
  Report report;
  for (const auto& [program, scenario] : calls) {
    report.finding = machine.run(*program, scenario);
    ++report.calls;
    if (report.finding) {
      std::string context = describe(*program, scenario);
      if (report.calls > 1) {
        context += fmt::format(", as call {} in a row, after \"{}\"", report.calls,
                               calls[report.calls - 2].program->spec().name);
      }
      report.text = fmt::format("{} ({}):\n{}: {}", title(program->spec()), context,
                                heading(report.finding->kind), report.finding->text);
      break;
    }
    if (program == calls.front().program) report.order.merge(machine.order());
  }
  return report;
}

Report check_program(const program::Program& program, std::span<const Scenario> scenarios,
                     std::span<const Call> others, size_t repeats) {
  if (repeats < 1 || repeats > kMostRepeats) {
    fail_argument("a call is repeated 1 to {} times, not {}.", kMostRepeats, repeats);
  }
  std::vector<std::vector<Call>> rows;
  for (const Scenario& scenario : scenarios) rows.emplace_back(repeats, Call{&program, scenario});
  if (scenarios.size() > 1 && repeats > 1) {
    auto& mixed = rows.emplace_back();
    for (const Scenario& scenario : scenarios) mixed.push_back({&program, scenario});
  }
  for (const Call& other : others) {
    for (const Scenario& scenario : scenarios) {
      // Each follows the other, and itself with the other between.
      const Call mine{&program, scenario};
      rows.push_back({mine, other, mine, other});
    }
  }

  Report total;
  std::optional<Report> doubt;
  for (const std::vector<Call>& row : rows) {
    Report report = check_calls(row);
    if (report.status() == TUTTI_ERROR_PROGRAM) return report;
    total.calls += report.calls;
    total.order.merge(report.order);
    if (report.finding) {
      // Each further size could take the whole budget again.
      if (doubt) break;
      doubt = std::move(report);
    }
  }
  if (doubt) return *doubt;
  total.text = describe_pass(program, scenarios, total);
  return total;
}

Call call_like(const program::Program& program, const Scenario& base) {
  const program::Spec& spec = program.spec();
  Call call{&program, base};
  if (spec.kind == TUTTI_KERNEL) {
    call.scenario.computes.reset();
    call.scenario.buffers.clear();
    call.scenario.registered = reachable_ranges(base);
    return call;
  }
  const uint64_t element = kDtypes[base.dtype].size;
  const uint64_t bytes =
      std::clamp<uint64_t>(base.bytes != 0 ? base.bytes : kKiB, spec.least_bytes, spec.most_bytes);
  call.scenario = {
      .bytes = bytes == spec.least_bytes ? round_up(bytes, element) : round_down(bytes, element),
      .dtype = base.dtype,
      .root = base.root,
      .slot_bytes = base.slot_bytes,
      .op = base.op};
  return call;
}

std::vector<Scenario> sweep(const program::Spec& spec, const Scenario& base, Fixed fixed) {
  const Collective& collective = kCollectives[spec.kind];
  if (collective.in.extent == Extent::none) return {base};
  if (!is_known(base.dtype)) fail_argument("{} is not a tutti_dtype.", int{base.dtype});

  const uint64_t element = kDtypes[base.dtype].size;
  std::set<uint64_t> sizes = {base.bytes};
  if (!fixed.bytes) {
    sizes = {0, element, kLargeBytes + element, round_up(spec.least_bytes, element)};
    if (spec.most_bytes <= kLargestLimitTried) sizes.insert(round_down(spec.most_bytes, element));
    for (const uint64_t edge : {kCacheLine * spec.ranks, program::kPacketBytes, base.slot_bytes}) {
      sizes.insert({edge, edge + element});
    }
  }
  std::erase_if(
      sizes, [&](uint64_t bytes) { return bytes < spec.least_bytes || bytes > spec.most_bytes; });
  if (sizes.empty()) {
    fail_argument("\"{}\" is written for {} to {} bytes. Give a size among those.", spec.name,
                  spec.least_bytes, spec.most_bytes);
  }
  std::set<int> roots = {base.root};
  if (collective.rooted() && !fixed.root) roots = {0, spec.ranks - 1};
  std::set<bool> placings = {base.in_place};
  // The library gives no all-to-all in place to a program that maps buffers.
  const bool always_apart = spec.maps_buffers && collective.pattern == Pattern::all_to_all;
  if (!fixed.in_place) placings = {false, !always_apart};

  std::vector<Scenario> scenarios;
  for (const bool in_place : placings) {
    for (const uint64_t bytes : sizes) {
      for (const int root : roots) {
        Scenario& scenario = scenarios.emplace_back(base);
        scenario.bytes = bytes;
        scenario.root = root;
        scenario.in_place = in_place;
      }
    }
  }
  return scenarios;
}

}  // namespace tutti::check
