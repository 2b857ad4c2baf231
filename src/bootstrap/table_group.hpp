// Ranks of a table that form one communicator, and how they find each other.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bootstrap/rank_table.hpp"

namespace tutti {

/// Its methods take a rank in the group, which is a place in the list.
class TableGroup {
 public:
  /// All of the table's ranks if `ranks` is null. Errors name the table by `path`.
  TableGroup(const RankTable& table, std::string path, const int* ranks, int count);

  int size() const { return static_cast<int>(members_.size()); }
  /// Throws unless the group has `rank`, and `claimed_size` is its size or 0.
  void check_place(int rank, int claimed_size) const;

  const std::string& host(int rank) const { return table_.hosts[host_index(rank)].name; }
  int local_size(int rank) const;
  /// The table's numbers for them. Empty if the group is the whole table, in its order.
  std::span<const int> global_ranks() const;
  bool spans_hosts() const { return local_size(0) < size(); }

  /// "address:port". Throws if the table has no address for the first rank.
  std::string rendezvous() const;
  /// The same on all members, and on no other group.
  std::string name() const;

 private:
  int host_index(int rank) const { return table_.ranks[members_[rank]].host; }

  const RankTable& table_;
  std::string path_;
  std::vector<int> members_;
};

}  // namespace tutti
