// Whole files, in and out.
#pragma once

#include <string>
#include <string_view>

namespace tutti {

/// Refuses a file of over `most_bytes`, without reading it if its size is known.
std::string read_file(const std::string& path, size_t most_bytes);

/// Afterwards the file holds all of `content`, or after a failure what it held before. It keeps its
/// permissions, and a symbolic link to it stays one. A device or a pipe is simply written to.
void replace_file(const std::string& path, std::string_view content);

/// Makes a file that its owner alone may read, unless there is one. Nobody sees it half-written.
void create_private_file(const std::string& path, std::string_view content);

}  // namespace tutti
