#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.hpp"

namespace tutti {

/// An empty file in memory. It has no name in any file system, so it ends with its last user.
Descriptor make_memory_file(const char* label);
/// Its pages are committed only when touched.
void resize_memory_file(const Descriptor& file, size_t bytes);

size_t page_size();

/// Puts private zeros in the place of these pages. False, with errno set, if it cannot.
bool make_private(std::span<std::byte> pages);

/// Reads a memory file without committing its untouched pages, there or in the copy.
class SparseReader {
 public:
  explicit SparseReader(int file) : file_(file) {}
  /// Offsets must ascend from call to call. False, with errno set, if it cannot.
  bool read(size_t offset, std::span<std::byte> zeros);

 private:
  int file_;
  size_t data_start_ = 0;  // the run of touched pages that was found last
  size_t data_end_ = 0;
};

/// A part of a memory file, mapped shared. A forked child does not get it.
class Mapping {
 public:
  Mapping(const Descriptor& file, size_t bytes, size_t offset = 0);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_;
  size_t size_;
  ForkGuard fork_guard_;
};

}  // namespace tutti
