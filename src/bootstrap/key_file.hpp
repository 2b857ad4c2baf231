// The secret of jobs that have no other: a file in the user's home, which a shared home gives to
// every host.
#pragma once

#include <string>

namespace tutti {

class KeyFile {
 public:
  /// An empty `setting` stands for ~/.config/tutti/key. Nothing is read yet.
  explicit KeyFile(std::string setting) : setting_(std::move(setting)) {}

  std::string path() const;
  /// Makes the file if it is missing. Throws if others could read it.
  std::string read() const;
  /// What to do if hosts' keys differ.
  std::string remedy() const;

 private:
  std::string setting_;
};

}  // namespace tutti
