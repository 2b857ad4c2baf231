// Programs as files: a versioned, readable text that keeps everything, source lines too.
#pragma once

#include <string_view>

#include "program/program.hpp"

namespace tutti::program {

std::string to_text(const Program& program);
/// Throws, naming the line, unless `text` is a valid program within the limits.
std::shared_ptr<const Program> from_text(std::string_view text);

void save_file(const Program& program, const std::string& path);
std::shared_ptr<const Program> load_file(const std::string& path);

}  // namespace tutti::program
