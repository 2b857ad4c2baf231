#pragma once

#include <tutti/launch.h>

#include <map>
#include <memory>
#include <string>

namespace tutti::launch {

/// The code that a caller lets descriptions run. Copies keep its libraries open.
class Functions {
 public:
  /// `library` is empty for descriptions that name none.
  void set(const std::string& library, const std::string& symbol, tutti_launch_function function);
  void load(const std::string& library, const std::string& path);

  /// Opens nothing. Throws unless the caller has provided the function.
  tutti_launch_function find(const std::string& library, const std::string& symbol) const;

 private:
  std::map<std::pair<std::string, std::string>, tutti_launch_function> given_;
  std::map<std::string, std::shared_ptr<void>> libraries_;
};

}  // namespace tutti::launch
