// Rank tables, explained and written.
#pragma once

#include <string>
#include <vector>

#include "bootstrap/rank_table.hpp"

namespace tutti::cli {

std::string explain(const RankTable& table);
std::string explain_as_json(const RankTable& table);

/// A valid table for hosts given as HOST or HOST:RANKS. With a `port`, each host's ranks get the
/// ports from that one up.
std::string table_of_hosts(const std::vector<std::string>& hosts, int port);

}  // namespace tutti::cli
