#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace tutti::cli {

/// Copies a rank's pipe to one of our own streams in whole lines, each behind a label.
class Labeller {
 public:
  Labeller(Descriptor source, int sink, std::string label);

  /// What to poll; -1 once the pipe has ended.
  int source() const { return source_.get(); }
  /// Copies what is there now, without waiting for more.
  void pump();
  /// Copies what is left, ends an unfinished line and closes the pipe.
  void finish();

 private:
  /// False if there was nothing to read.
  bool read_some();
  void write_lines();

  Descriptor source_;
  int sink_;
  std::string label_;
  std::string pending_;
};

}  // namespace tutti::cli
