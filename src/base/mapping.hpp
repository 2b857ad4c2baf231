#pragma once

#include <cstddef>

#include "base/descriptor.hpp"

namespace tutti {

/// An empty file in memory. It has no name in any file system, so it ends with its last user.
Descriptor make_memory_file(const char* label);
/// Its pages are committed only when touched.
void resize_memory_file(const Descriptor& file, size_t bytes);

size_t page_size();

/// The start of a memory file, mapped shared. A forked child does not get it.
class Mapping {
 public:
  Mapping(const Descriptor& file, size_t bytes);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_;
  size_t size_;
  Birth birth_;
};

}  // namespace tutti
