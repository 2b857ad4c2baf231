#pragma once

#include <unistd.h>

#include "acl/memory.hpp"

namespace tutti::cann {

/// Owns a file descriptor.
class File {
 public:
  /// Takes the result of a system call; -1 fails with "cannot <action>".
  File(int fd, const char* action) : fd_(fd) {
    if (fd < 0) fail_system(action);
  }
  File(const File&) = delete;
  ~File() { close(fd_); }

  int get() const { return fd_; }

 private:
  int fd_;
};

}  // namespace tutti::cann
