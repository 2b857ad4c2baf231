// Rank tables for C++20: a header-only layer over table.h, which states what each call does.
#ifndef TUTTI_TABLE_HPP
#define TUTTI_TABLE_HPP

#include <tutti/table.h>

#include <tutti/tutti.hpp>

namespace tutti {
inline namespace v1 {

class RankTable : public detail::Handle<tutti_table, tutti_table_destroy> {
 public:
  explicit RankTable(const char* path)
      : Handle(detail::result_of<tutti_table*>(tutti_table_load, path)) {}

  int size() const { return tutti_table_size(get()); }
  int host(int rank) const { return tutti_table_host(get(), rank); }
  int device(int rank) const { return tutti_table_device(get(), rank); }
  std::string digest() const { return tutti_table_digest(get()); }

  /// With no `members`, all of the table's ranks join. Sets struct_size itself.
  Comm join(tutti_comm_options options, std::span<const int> members = {}) const {
    options.struct_size = sizeof options;
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_init_from_table, get(),
                                               members.empty() ? nullptr : members.data(),
                                               static_cast<int>(members.size()), &options));
  }
};

}  // namespace v1
}  // namespace tutti

#endif
