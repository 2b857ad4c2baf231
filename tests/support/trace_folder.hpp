#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace tutti::test {

/// A new folder for TUTTI_TRACE_DIR, which ends with this object.
class TraceFolder {
 public:
  TraceFolder() {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  TraceFolder(const TraceFolder&) = delete;
  ~TraceFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  /// That rank's trace, if there is one communicator.
  std::string bytes_of(int rank) const {
    std::ostringstream bytes;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      if (entry.path().string().ends_with('-' + std::to_string(rank) + ".tutti-trace")) {
        bytes << std::ifstream(entry.path()).rdbuf();
      }
    }
    return bytes.str();
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tutti-traces-XXXXXX";
};

}  // namespace tutti::test
