#include "check/scenario.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tutti::check {
namespace {

using program::Table;

// As far beyond any memory as the library's own limit, so that no sum overflows.
constexpr uint64_t kMostBytes = uint64_t{1} << 48;
constexpr uint64_t kInputAddress = uint64_t{1} << 60;
constexpr uint64_t kOutputAddress = uint64_t{1} << 61;

// What `from` sends to `to`. Rank 0's block for itself is the longest.
uint64_t uneven_block(const Collective& collective, const Scenario& scenario, int from, int to) {
  int turn = scenario.in_place ? from + to : from + 2 * to;
  if (collective.in.extent == Extent::one_block) turn = from;
  if (collective.out.extent == Extent::one_block) turn = to;
  const uint64_t element = kDtypes[scenario.dtype].size;
  const uint64_t count = scenario.bytes / element;
  const std::array counts = {count, count / 2, uint64_t{0}, count - count / 8,
                             std::min<uint64_t>(count, 1)};
  return counts[turn % counts.size()] * element;
}

Buffers uneven_buffers(tutti_call_kind kind, int ranks, int rank, const Scenario& scenario) {
  const Collective& collective = kCollectives[kind];
  const uint64_t gap = kind == TUTTI_ALL_TO_ALL_MATRIX ? 0 : kDtypes[scenario.dtype].size;
  Buffers buffers{.tables = std::vector<uint64_t>(size_t{program::kTableCount - 1} * ranks)};
  const auto fill = [&](Table lengths, Table starts, const BufferUse& use) {
    uint64_t end = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      const uint64_t bytes = lengths == Table::send_bytes
                                 ? uneven_block(collective, scenario, rank, peer)
                                 : uneven_block(collective, scenario, peer, rank);
      const uint64_t start = use.extent == Extent::one_block ? 0 : end + gap;
      buffers.tables[static_cast<size_t>(lengths) * ranks + peer] = bytes;
      buffers.tables[static_cast<size_t>(starts) * ranks + peer] = start;
      if (bytes != 0) end = start + bytes;
    }
    return end;
  };
  buffers.input_bytes = fill(Table::send_bytes, Table::send_offset, collective.in);
  buffers.output_bytes = fill(Table::recv_bytes, Table::recv_offset, collective.out);
  return buffers;
}

}  // namespace

std::vector<Buffers> lay_out(tutti_call_kind kind, int ranks, const Scenario& scenario) {
  const Collective& collective = kCollectives[kind];
  std::vector<Buffers> all(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const auto length = [&](const BufferUse& use) -> uint64_t {
      if (use.extent == Extent::none || (use.root_only && rank != scenario.root)) return 0;
      return scenario.bytes * (use.extent == Extent::one_block ? 1 : ranks);
    };
    Buffers& mine = all[rank];
    mine = collective.uneven ? uneven_buffers(kind, ranks, rank, scenario)
                             : Buffers{.input_bytes = length(collective.in),
                                       .output_bytes = length(collective.out)};
    const auto own_block = [&](const BufferUse& use, Table starts) -> uint64_t {
      if (use.extent != Extent::block_per_rank) return 0;
      if (!collective.uneven) return scenario.bytes * rank;
      return mine.tables[static_cast<size_t>(starts) * ranks + rank];
    };
    mine.input = kInputAddress;
    mine.output = !scenario.in_place
                      ? kOutputAddress
                      : kInputAddress + own_block(collective.in, Table::send_offset) -
                            own_block(collective.out, Table::recv_offset);
  }
  return all;
}

std::vector<MemoryRange> reachable_ranges(const Scenario& scenario) {
  std::vector<MemoryRange> ranges = scenario.registered;
  for (int rank = 0; scenario.computes && rank < std::ssize(scenario.buffers); ++rank) {
    const Buffers& buffers = scenario.buffers[rank];
    ranges.push_back({rank, buffers.input, buffers.input_bytes});
    ranges.push_back({rank, buffers.output, buffers.output_bytes});
  }
  std::ranges::sort(ranges, {}, [](const MemoryRange& r) { return std::pair(r.rank, r.address); });
  std::vector<MemoryRange> joined;
  for (const MemoryRange& range : ranges) {
    MemoryRange* last = joined.empty() ? nullptr : &joined.back();
    if (last != nullptr && last->rank == range.rank &&
        range.address - last->address < last->bytes) {
      last->bytes = std::max(last->bytes, range.address + range.bytes - last->address);
    } else if (range.bytes != 0) {
      joined.push_back(range);
    }
  }
  return joined;
}

void declare_result(Scenario& scenario, tutti_call_kind kind, std::span<const uint64_t> inputs,
                    std::span<const uint64_t> outputs) {
  if (!is_known(kind) || is_unordered(kind) || is_routed(kind) || kCollectives[kind].uneven) {
    fail_argument("a kernel's result can be checked against even collectives only, not {}.",
                  name_of(kind));
  }
  scenario.computes = kind;
  scenario.buffers = lay_out(kind, static_cast<int>(inputs.size()), scenario);
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    scenario.buffers[rank].input = inputs[rank];
    scenario.buffers[rank].output = outputs[rank];
  }
}

void validate(const program::Program& program, const Scenario& scenario) {
  const program::Spec& spec = program.spec();
  const auto ranks = static_cast<size_t>(spec.ranks);
  if (std::ranges::any_of(program.parts(), [](const auto& part) { return part.code.empty(); })) {
    fail_argument("\"{}\" holds one rank's part only. Record all ranks, or set TUTTI_CHECK=1.",
                  spec.name);
  }
  if (!is_known(scenario.dtype) || !is_known(scenario.op)) {
    fail_argument("the type or the operation is unknown.");
  }
  if (scenario.op == TUTTI_AVERAGE || scenario.op == TUTTI_SCALED_SUM) {
    fail(TUTTI_ERROR_UNSUPPORTED, "users' programs cannot take the {}. Check the sum.",
         name_of(scenario.op));
  }
  if (scenario.bytes > kMostBytes || scenario.slot_bytes > kMostBytes) {
    fail_argument("{} bytes are more than any memory holds.",
                  std::max(scenario.bytes, scenario.slot_bytes));
  }
  if (scenario.bytes % kDtypes[scenario.dtype].size != 0) {
    fail_argument("{} bytes are no whole number of {} elements.", scenario.bytes,
                  name_of(scenario.dtype));
  }
  if (scenario.slot_bytes == 0 || scenario.slot_bytes % kKiB != 0) {
    fail_argument("slot_bytes is {}, but must be a positive multiple of 1024.",
                  scenario.slot_bytes);
  }
  if (scenario.root < 0 || scenario.root >= spec.ranks) {
    fail_argument("the root is {}, but must lie between 0 and {}.", scenario.root, ranks - 1);
  }
  const auto complete = [&](const auto& given) { return given.size() == spec.arguments; };
  if (spec.arguments != 0 &&
      (scenario.arguments.size() != ranks || !std::ranges::all_of(scenario.arguments, complete))) {
    fail_argument("\"{}\" takes {} arguments on each of {} ranks. Give them.", spec.name,
                  spec.arguments, ranks);
  }
  if (scenario.computes && (spec.kind != TUTTI_KERNEL || scenario.buffers.size() != ranks)) {
    fail_argument("only a kernel is told what it computes, and with every rank's buffers.");
  }
  const auto check_range = [](uint64_t address, uint64_t bytes) {
    if (bytes > ~address)
      fail_argument("{} bytes at {:#x} pass the end of memory.", bytes, address);
  };
  for (const Buffers& buffers : scenario.buffers) {
    check_range(buffers.input, buffers.input_bytes);
    check_range(buffers.output, buffers.output_bytes);
  }
  for (const MemoryRange& range : scenario.registered) {
    if (range.rank < 0 || range.rank >= spec.ranks) {
      fail_argument("a range is rank {}'s, but there are {} ranks.", range.rank, ranks);
    }
    check_range(range.address, range.bytes);
  }
}

std::string name_ranks_and_hosts(const program::Spec& spec) {
  const auto counted = [](int count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  std::string ranks = counted(spec.ranks, "rank");
  if (spec.hosts.empty()) return ranks;
  return ranks + " of " + counted(std::ranges::max(spec.hosts) + 1, "host");
}

std::string describe(const program::Program& program, const Scenario& scenario) {
  const tutti_call_kind kind = scenario.computes.value_or(program.spec().kind);
  const Collective& collective = kCollectives[kind];
  if (collective.in.extent == Extent::none) return name_of(kind);
  return fmt::format("{} of {}{} bytes of {}{}{}", name_of(kind), collective.uneven ? "up to " : "",
                     scenario.bytes, name_of(scenario.dtype),
                     collective.rooted() ? fmt::format(", root {}", scenario.root) : "",
                     scenario.in_place ? ", in place" : "");
}

}  // namespace tutti::check
