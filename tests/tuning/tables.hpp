#pragma once

#include <unistd.h>

#include <filesystem>

#include "algorithms/tuning.hpp"
#include "base/file.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

/// The first row is on line 3.
inline std::string table_text(const std::string& rows) {
  return "tutti_tuning 1\nhosts ranks cores collective buffers above up_to algorithm slot\n" +
         rows + "\nend\n";
}

inline Tuning table_of(const std::string& rows) { return Tuning::from_text(table_text(rows), "t"); }

/// Ranks that are on two hosts in turn.
inline void alternate_hosts(tutti_comm_options& options) {
  options.host = options.rank % 2 == 0 ? "even" : "odd";
}

class TableFile {
 public:
  TableFile(const std::string& name, const std::string& text)
      : path_(std::filesystem::temp_directory_path() /
              ("tutti-" + std::to_string(getpid()) + '-' + name)) {
    replace_file(path_, text);
  }
  TableFile(const TableFile&) = delete;
  ~TableFile() { unlink(path()); }

  const char* path() const { return path_.c_str(); }

 private:
  std::string path_;
};

}  // namespace tutti::test
