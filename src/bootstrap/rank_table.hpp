// Rank tables: files that list a job's ranks and their hosts. docs/rank-tables.md has the forms.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/types.hpp"

namespace tutti {

inline constexpr size_t kMostTableBytes = 64 * kMiB;
inline constexpr size_t kMostTableRanks = 65536;

struct RankTable {
  struct Host {
    std::string name;
    std::string address;     ///< an IP address, or empty
    std::string pod;         ///< empty outside super pods
    std::vector<int> ranks;  ///< ascending
  };
  struct Rank {
    int host;
    int device;
    int port;             ///< 0 if the table gives none
    std::string address;  ///< its own, which only version 2.0 has
  };

  std::string form;         ///< "1.0", "1.2", "2.0" or "group_list"
  std::vector<Host> hosts;  ///< in the file's order
  std::vector<Rank> ranks;

  /// Equal for tables that say the same, however they are written.
  std::string digest() const;
  /// Where a group that `rank` leads can meet, as "address:port". Empty if there is no address.
  std::string rendezvous(int rank) const;
};

/// Any bytes give a table, or an Error that says what is wrong and where.
RankTable parse_rank_table(std::string_view bytes);
RankTable read_rank_table(const std::string& path);

/// The usual spelling of an IPv4 or IPv6 address. Empty if `text` is neither.
std::string canonical_address(const std::string& text);

}  // namespace tutti
