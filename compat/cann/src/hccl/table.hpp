// Communicators from rank tables.
#pragma once

#include <tutti/table.h>

#include "hccl/communicator.hpp"

namespace tutti::cann {

class Table {
 public:
  explicit Table(const char* path);

  int size() const { return tutti_table_size(native_.get()); }
  /// Of the communicator of all its ranks, whether or not that exists.
  std::string name() const;
  void check_size(int rank_size) const;

  /// The caller is members[rank]; an empty list stands for all ranks. `purpose` tells apart groups
  /// of the same members.
  std::shared_ptr<Communicator> join(std::span<const uint32_t> members, uint32_t rank,
                                     const std::string& purpose, const CommOptions& options) const;

 private:
  std::string path_;
  Owned<tutti_table, tutti_table_destroy> native_;
};

}  // namespace tutti::cann
