#include "comm/membership/tuning_agreement.hpp"

#include <fmt/format.h>

#include "bootstrap/rendezvous.hpp"

namespace tutti {
namespace {

// What a rank says of its table. All ranks' summaries together must fit in one message.
struct TableClaim {
  uint64_t digest;
  uint64_t rows;
  std::array<char, 96> path;  // its end, if it is longer
};
static_assert(sizeof(TableClaim) * kMaxRanks <= BootstrapSocket::kMostBytes);

std::string describe_table(const TableClaim& call_signature) {
  const std::string path(call_signature.path.begin(), std::ranges::find(call_signature.path, '\0'));
  if (path.empty()) return "none";
  return fmt::format("\"{}\" ({} row{}, digest {:016x})", path, call_signature.rows,
                     call_signature.rows == 1 ? "" : "s", call_signature.digest);
}

[[noreturn]] void fail_tables(const std::vector<TableClaim>& call_signatures) {
  constexpr size_t kMostQuoted = 4;
  std::vector<std::vector<int>> parties;
  for (int rank = 0; rank < std::ssize(call_signatures); ++rank) {
    auto party = std::ranges::find(parties, call_signatures[rank].digest, [&](const auto& ranks) {
      return call_signatures[ranks[0]].digest;
    });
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
                                describe_table(call_signatures[ranks[0]])));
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
  TableClaim call_signature{mine.digest(), mine.rows().size(), {}};
  const size_t room = call_signature.path.size();
  (path.size() <= room ? path : "..." + path.substr(path.size() - room + 3))
      .copy(call_signature.path.data(), room);
  fail_tables(rendezvous.gather(call_signature));
}

}  // namespace tutti
