// Files and texts. What is read must be written, and read back, as the same.

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <optional>
#include <sstream>

#include "algorithms/tuning.hpp"
#include "base/error.hpp"
#include "base/mapping.hpp"
#include "bootstrap/config.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/rank_table.hpp"
#include "bootstrap/slurm.hpp"
#include "check/layout.hpp"
#include "comm/recorder/trace_format.hpp"
#include "fuzz/targets.hpp"
#include "inspect/segment.hpp"
#include "program/text.hpp"
#include "tasks/launch/args_format.hpp"
#include "tasks/launch/description.hpp"

namespace tutti::fuzz {
namespace {

// Empty if the parser refuses the input as a bad one. Any other failure escapes.
template <class Parse>
auto unless_refused(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_INVALID_ARGUMENT && error.status() != TUTTI_ERROR_UNSUPPORTED)
      throw;
    require(std::string_view(error.what()).ends_with('.') ||
                std::string_view(error.what()).ends_with('?'),
            "a refusal is a whole sentence, even as a C string");
    return std::nullopt;
  }
}

// With the right length and checksum, so that damage gets past them.
std::string sealed_list(std::string bytes) {
  constexpr size_t kLengthAt = 12;
  if (bytes.size() < kLengthAt + 2 * sizeof(uint32_t)) return bytes;
  const auto length = static_cast<uint32_t>(bytes.size());
  std::memcpy(&bytes[kLengthAt], &length, sizeof length);
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < bytes.size() - sizeof crc; ++i) {
    crc ^= static_cast<uint8_t>(bytes[i]);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1) * 0xedb88320;
  }
  crc = ~crc;
  std::memcpy(&bytes[bytes.size() - sizeof crc], &crc, sizeof crc);
  return bytes;
}

// A row, where it fits, is what the selection gives for its sizes. Other sizes are as ever.
void check_selection(const Tuning& table, const TuningRow& row) {
  const auto& [group, kind, buffers] = row.calls;
  std::vector<int> labels(group.ranks);
  for (int rank = 0; rank < group.ranks; ++rank) labels[rank] = rank % group.hosts;
  Selection selection(Hosts(labels), group.cores == Cores::too_few, 2 * kMiB);
  const auto choose = [&](uint64_t bytes) {
    if (row.calls.buffers == Buffers::ordinary)
      return selection.staged(row.calls.kind, bytes, Algorithm::automatic);
    return selection.offers_zero_copy(row.calls.kind, bytes, Algorithm::automatic)
               ? selection.zero_copy(row.calls.kind, bytes, Algorithm::automatic)
               : kStaged;
  };
  const std::array before = {choose(0), choose(row.above + 1), choose(row.up_to)};
  selection.tune(table, 1);
  const std::array after = {choose(0), choose(row.above + 1), choose(row.up_to)};
  require(after ==
              (selection.fits(row.choice) ? std::array{before[0], row.choice, row.choice} : before),
          "a row serves its sizes if it fits");
  require(row.choice == kStaged || serves(group, kind, row.choice), "a row's algorithm serves");
}

bool root_address_text(const std::string& text) {
  const auto root_address = unless_refused([&] { return RootAddress::parse(text); });
  if (!root_address) return false;
  const std::string host =
      root_address->addresses.empty() ? root_address->name : root_address->addresses[0].text();
  const RootAddress again = RootAddress::parse(fmt::format(
      fmt::runtime(root_address->port != 0 ? "[{}]:{}" : "[{}]"), host, root_address->port));
  require(again.name == root_address->name && again.addresses == root_address->addresses &&
              again.port == root_address->port,
          "a venue is read back");
  return true;
}

bool layout_text(const std::string& text) {
  const auto hosts = unless_refused([&] { return cli::parse_layout(text); });
  if (!hosts) return false;
  const std::vector<int>& by_rank = hosts->by_rank();
  require(!by_rank.empty() && by_rank.size() <= kMaxRanks, "a layout is within the limits");
  require(by_rank.size() == 1 ||
              cli::parse_layout(fmt::format("{}", fmt::join(by_rank, ","))).by_rank() == by_rank,
          "a layout is read back");
  return true;
}

// Stands in for the process's environment while it lives.
class EnvironmentOfLines {
 public:
  explicit EnvironmentOfLines(std::string_view text) {
    std::istringstream stream{std::string(text)};
    for (std::string line; std::getline(stream, line);) lines_.push_back(line);
    for (std::string& line : lines_) entries_.push_back(line.data());
    entries_.push_back(nullptr);
    environ = entries_.data();
  }
  EnvironmentOfLines(const EnvironmentOfLines&) = delete;
  ~EnvironmentOfLines() { environ = real_; }

 private:
  char** real_ = environ;
  std::vector<std::string> lines_;
  std::vector<char*> entries_;
};

}  // namespace

bool program_file(std::string_view input) {
  const auto read = unless_refused([&] { return program::from_text(input); });
  if (!read) return false;
  const std::string text = program::to_text(**read);
  const auto again = program::from_text(text);
  require(again->digest() == (*read)->digest(), "a program is read back as the same");
  require(program::to_text(*again) == text, "a program is written the same again");
  return true;
}

bool launch_list(std::string_view input) {
  unless_refused([&] { return launch::from_bytes(input); });
  const auto list =
      unless_refused([&] { return launch::from_bytes(sealed_list(std::string(input))); });
  if (!list) return false;
  for (const launch::Description& task : *list)
    require(!launch::describe(task).empty(), "a task can be named");
  const std::string bytes = launch::to_bytes(*list);
  require(launch::to_bytes(launch::from_bytes(bytes)) == bytes, "a list is written the same again");
  return true;
}

bool args_format(std::string_view input) {
  const auto items = unless_refused([&] { return launch::parse_format(input); });
  if (!items) return false;
  const auto fields = [](const tutti_arg& item) {
    return std::tuple(item.kind, item.index, item.folded, item.value);
  };
  require(std::ranges::equal(launch::parse_format(launch::spell_format(*items)), *items, {}, fields,
                             fields),
          "a format is read back");
  return true;
}

bool rank_table(std::string_view input) {
  const auto table = unless_refused([&] { return parse_rank_table(input); });
  if (!table) return false;
  size_t listed = 0;
  for (int host = 0; host < std::ssize(table->hosts); ++host) {
    const std::vector<int>& ranks = table->hosts[host].ranks;
    require(
        !ranks.empty() && std::ranges::adjacent_find(ranks, std::greater_equal()) == ranks.end(),
        "a host has ranks, which ascend");
    for (const int rank : ranks) {
      require(table->ranks.at(rank).host == host, "a rank is on the host that lists it");
      const std::string place = table->rendezvous(rank);
      require(place.empty() || RootAddress::parse(place).addresses.size() == 1,
              "a rendezvous is an address");
    }
    listed += ranks.size();
  }
  require(listed != 0 && listed == table->ranks.size(), "each rank is on one host");
  return true;
}

bool tuning_table(std::string_view input) {
  const auto table = unless_refused([&] { return Tuning::from_text(input, "table"); });
  if (!table) return false;
  const std::string text = table->to_text();
  const Tuning again = Tuning::from_text(text, "written");
  require(again.digest() == table->digest() && again.to_text() == text, "a table is read back");
  if (!table->rows().empty())
    check_selection(*table, table->rows()[input.size() % table->rows().size()]);
  return true;
}

bool trace_file(std::string_view input) {
  const auto trace = unless_refused([&] { return read_trace(input); });
  if (!trace) return false;
  const auto is_peer = [&](int peer) {
    return peer >= -1 && std::cmp_less(peer, trace->head.size);
  };
  for (const TracedCall& call : trace->calls) {
    require(is_known(call.kind) && is_peer(call.peer), "a call is in range");
    require(call.begin <= call.agreed && call.agreed <= call.end, "a call's times are in order");
    uint64_t time = call.begin;
    for (const TracedCall::Pause& wait : call.waits) {
      require(time <= wait.begin && wait.begin <= wait.end && wait.end <= call.end &&
                  is_peer(wait.peer),
              "a call's waits lie in order within it");
      time = wait.end;
    }
  }
  return true;
}

// The start of a job's shared memory, as `tutti inspect` finds it. Zeros follow.
bool inspected_segment(std::string_view input) {
  const Descriptor file = make_memory_file("tutti-fuzz");
  require(write(file.get(), input.data(), input.size()) == std::ssize(input), "memory is written");
  resize_memory_file(file, kMiB);
  const auto copy = unless_refused([&] { return cli::copy_segment(file); }).value_or(std::nullopt);
  if (!copy) return false;
  const auto size = static_cast<int>(copy->host_of.size());
  require(std::ranges::max(copy->host_of) < size && copy->members.back().rank < size &&
              std::ssize(copy->gossip) == size,
          "ranks and hosts are in range");
  return true;
}

// A ticket is only read here. Nothing is connected to.
bool unique_id(std::string_view input) {
  tutti_unique_id id{};
  input.copy(reinterpret_cast<char*>(&id), sizeof id);
  const tutti_comm_options options{.struct_size = sizeof options, .id = &id, .rank = 1, .size = 2};
  const auto config = unless_refused([&] { return config_for(options, Settings{}); });
  if (!config) return false;
  for (const IpAddress& address : config->root_address.addresses)
    require(IpAddress::parse(address.text()) == address, "an address is read back");
  return true;
}

// Settings and launchers' variables, a NAME=value on each line. Nothing is connected to.
bool environment_lines(std::string_view input) {
  const EnvironmentOfLines lines(input);
  const auto settings = unless_refused(Settings::from_environment);
  if (!settings) return false;
  require(settings->timeout > 0 && settings->threads >= 1 &&
              settings->trace_bytes > sizeof(TraceHead) + sizeof(TraceEvent) &&
              settings->network >= Transport::tcp,
          "settings are in range");
  const auto launch_info = unless_refused([&] { return launch_info_from_launcher(*settings); });
  if (!launch_info) return false;
  require(launch_info->rank >= 0 && launch_info->rank < launch_info->size &&
              launch_info->local_size >= 0 && launch_info->local_size <= launch_info->size,
          "a rank lies within its job");
  return true;
}

// Those of the environment and the command line. The first byte chooses which.
bool short_texts(std::string_view input) {
  const uint8_t which = take_byte(input);
  const std::string text(input.substr(0, input.find('\0')));
  switch (which % 4) {
    case 0: {
      const std::string node = first_slurm_node(text);
      require(first_slurm_node(node) == node, "a node's name is a list of that node");
      return !node.empty();
    }
    case 1: {
      const int tasks = slurm_tasks_on(text, which / 4);
      require(tasks >= 0, "a count is not negative");
      return tasks != 0;
    }
    case 2:
      return root_address_text(text);
    default:
      return layout_text(text);
  }
}

}  // namespace tutti::fuzz
