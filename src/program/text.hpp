// Programs as files: a versioned, readable text that keeps everything, source lines too.
#pragma once

#include <string_view>

#include "program/program.hpp"

namespace tutti::program {

inline constexpr size_t kMostFileBytes = 256 * kMiB;

/// Refuses a program whose text would be too long to load.
std::string to_text(const Program& program);
/// Each instruction as to_text spells it, without its label and source.
std::vector<std::string> spell_instructions(const Part& part, const Spec& spec, int rank);
/// Throws, naming `file` and the line, unless `text` is a valid program within the limits. It is
/// UTF-8, or what a byte-order mark names.
std::shared_ptr<const Program> from_text(std::string_view text, const std::string& file = "text");

void save_file(const Program& program, const std::string& path);
std::shared_ptr<const Program> load_file(const std::string& path);

}  // namespace tutti::program
