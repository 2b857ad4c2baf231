#include "comm/membership/tuning_agreement.hpp"

#include <fmt/format.h>

#include "bootstrap/rendezvous.hpp"

namespace tutti {
namespace {

// What a rank says of its table. All ranks' summaries together must fit in one message.
struct TableSummary {
  uint64_t digest;
  uint64_t rows;
  std::array<char, 96> path;  // its end, if it is longer
};
static_assert(sizeof(TableSummary) * kMaxRanks <= BootstrapSocket::kMostBytes);

std::string describe_table(const TableSummary& summary) {
  const std::string path(summary.path.begin(), std::ranges::find(summary.path, '\0'));
  if (path.empty()) return "none";
  return fmt::format("\"{}\" ({} row{}, digest {:016x})", path, summary.rows,
                     summary.rows == 1 ? "" : "s", summary.digest);
}

[[noreturn]] void fail_tables(const std::vector<TableSummary>& summaries) {
  constexpr size_t kMostQuoted = 4;
  std::vector<std::vector<int>> parties;
  for (int rank = 0; rank < std::ssize(summaries); ++rank) {
    auto party = std::ranges::find(parties, summaries[rank].digest,
                                   [&](const auto& ranks) { return summaries[ranks[0]].digest; });
    if (party == parties.end()) party = parties.emplace(party);
    party->push_back(rank);
  }
  // The most common table is taken to be right.
  std::ranges::stable_sort(parties, std::greater(), [](const auto& ranks) { return ranks.size(); });
  std::vector<std::string> parts;
  for (const std::vector<int>& ranks : parties) {
    if (parts.size() == kMostQuoted) {
      parts.emplace_back("and there are more");
      break;
    }
    parts.push_back(fmt::format("{} {} {}", name_ranks(ranks), ranks.size() == 1 ? "has" : "have",
                                describe_table(summaries[ranks[0]])));
  }
  throw Error(TUTTI_ERROR_MISMATCH,
              fmt::format("the ranks' tuning tables differ: {}. Copy one table to every host, and "
                          "set TUTTI_TUNING to it on every rank.",
                          fmt::join(parts, "; ")),
              parties[1][0]);
}

}  // namespace

Tuning load_tuning_setting(const std::string& path) {
  try {
    return path.empty() ? Tuning() : Tuning::load(path);
  } catch (const Error& error) {
    throw error.within("TUTTI_TUNING");
  }
}

void agree_on_tuning(Rendezvous& rendezvous, const Tuning& mine, const std::string& path) {
  const std::vector<uint64_t> digests = rendezvous.gather(mine.digest());
  if (std::ranges::count(digests, digests[0]) == std::ssize(digests)) return;
  TableSummary summary{mine.digest(), mine.rows().size(), {}};
  const size_t room = summary.path.size();
  (path.size() <= room ? path : "..." + path.substr(path.size() - room + 3))
      .copy(summary.path.data(), room);
  fail_tables(rendezvous.gather(summary));
}

}  // namespace tutti
