// Says who waits for whom, once nobody can advance.

#include <fmt/format.h>

#include "check/machine.hpp"

namespace tutti::check {
namespace {

using program::Opcode;

constexpr size_t kMostLines = 8;

}  // namespace

std::string as_lines(std::vector<std::string> lines) {
  if (lines.size() > kMostLines) {
    const size_t hidden = lines.size() - (kMostLines - 1);
    lines.erase(lines.begin() + kMostLines - 2, lines.end() - 1);
    lines.insert(lines.end() - 1, fmt::format("({} more)", hidden));
  }
  return fmt::format("\n  {}", fmt::join(lines, "\n  "));
}

struct Machine::Blocked {
  std::string text;
  std::optional<int> awaited;
  std::string unmatched = {};  // what to say of a transfer, if the awaited rank has ended
};

Machine::Blocked Machine::explain(const Rank& rank, const Thread& thread) const {
  const Instruction& i = thread.lane.code[thread.lane.pc];
  const uint64_t* r = thread.lane.registers;
  const std::string who =
      fmt::format("rank {} at {} waits for", rank.number, rank.part->source_of(thread.lane.pc));
  if (i.opcode == Opcode::flush || i.opcode == Opcode::halt) {
    const auto& [id, side, batch, shadow, address] = rank.transfers.front();
    const int peer = network_[id].ends[Network::opposite(side)].rank;
    const char* missing = side == Network::sender ? "receive" : "send";
    const std::string transfer = name(network_[id], side);
    const std::string until =
        i.opcode == Opcode::halt ? "its end" : rank.part->source_of(thread.lane.pc);
    return {fmt::format("{}, and waits at {} for that rank's {}", transfer, until, missing), peer,
            fmt::format("{}, which ends without the {} that would meet it.", transfer, missing)};
  }
  if (i.opcode == Opcode::wait_bits) {
    Blocked blocked{say_wait(rank, thread)};
    if (r[i.b] < ranks_.size()) {
      blocked.awaited = static_cast<int>(r[i.b]);
      blocked.text += fmt::format(", from rank {}", r[i.b]);
    }
    return blocked;
  }
  // Every rank that waits has posted, so agreement holds up nobody, and this is a counter.
  const auto is_late = [&](int peer) {
    return peer != rank.number && ranks_[peer].signals[i.selector].size() < r[i.c];
  };
  const Rank& late =
      ranks_[i.opcode == Opcode::wait ? r[i.b] : *std::ranges::find_if(neighbours(rank), is_late)];
  return {fmt::format("{} signal {} of rank {}'s counter {}, which has sent {}", who, r[i.c],
                      late.number, i.selector, late.signals[i.selector].size()),
          late.number};
}

Finding Machine::diagnose_deadlock() const {
  std::vector<std::vector<Blocked>> waits(ranks_.size());
  for (const Rank& rank : ranks_) {
    if (rank.main.state == Thread::running && rank.lanes.empty()) {
      waits[rank.number].push_back(explain(rank, rank.main));
    }
    for (const Thread& lane : rank.lanes) {
      if (lane.state == Thread::running) waits[rank.number].push_back(explain(rank, lane));
    }
    // A lane that waits for another rank says more than one that waits for its fellows.
    std::stable_partition(waits[rank.number].begin(), waits[rank.number].end(),
                          [&](const Blocked& blocked) {
                            return blocked.awaited.value_or(rank.number) != rank.number;
                          });
  }

  std::vector<int> path;
  std::vector<std::string> lines;
  std::optional<int> next = static_cast<int>(
      std::ranges::find_if(waits, [](const auto& some) { return !some.empty(); }) - waits.begin());
  for (; next; next = waits[*next].front().awaited) {
    if (waits[*next].empty()) {
      const std::string& unmatched = waits[path.back()].front().unmatched;
      if (!unmatched.empty()) return {Finding::unmatched_transfer, unmatched};
      return {Finding::deadlock,
              fmt::format("rank {} ends without sending what rank {} waits for.{}", *next,
                          path.back(), as_lines({lines.back()}))};
    }
    if (const auto again = std::ranges::find(path, *next); again != path.end()) {
      lines.erase(lines.begin(), lines.begin() + (again - path.begin()));
      return {Finding::deadlock,
              fmt::format("the waits form a cycle: rank {} -> {}.{}",
                          fmt::join(again, path.end(), " -> "), *next, as_lines(lines))};
    }
    path.push_back(*next);
    lines.push_back(waits[*next].front().text);
  }

  lines.clear();
  for (const auto& some : waits) {
    for (const Blocked& blocked : some) lines.push_back(blocked.text);
  }
  return {Finding::deadlock, "nothing that can still run sets the bits." + as_lines(lines)};
}

}  // namespace tutti::check
