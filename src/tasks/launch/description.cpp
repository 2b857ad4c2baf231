#include "tasks/launch/description.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "tasks/launch/args_format.hpp"

namespace tutti::launch {
namespace {

// By tutti_launch_kind.
constexpr std::array kNouns = {"kernel", "server", "record", "wait", "program", "fusion"};

void check_text(const std::string& text, size_t most_bytes, const char* what) {
  if (text.size() > most_bytes) fail_argument("the {} has over {} bytes.", what, most_bytes);
  if (text.find('\0') != std::string::npos) fail_argument("the {} holds a zero byte.", what);
}

void check_name(const std::string& name, const char* what) {
  if (name.empty()) fail_argument("the {} is empty.", what);
  check_text(name, kMostNameBytes, what);
}

void check_fields(const Description& task) {
  const bool calls = task.kind == TUTTI_LAUNCH_COMPUTE || task.kind == TUTTI_LAUNCH_SERVER;
  const bool orders = task.kind == TUTTI_LAUNCH_RECORD || task.kind == TUTTI_LAUNCH_WAIT;
  const bool is_program = task.kind == TUTTI_LAUNCH_PROGRAM;
  const bool is_fusion = task.kind == TUTTI_LAUNCH_FUSION;
  const auto refuse_if = [&](bool wrong, const char* complaint) {
    if (wrong) fail_argument("a {} {}.", kNouns[task.kind], complaint);
  };
  refuse_if(!calls && task.block_dim != 0, "takes no block_dim");
  refuse_if(!calls && (task.library || task.symbol), "takes no library or symbol");
  refuse_if((task.kind == TUTTI_LAUNCH_COMPUTE || task.library) && !task.symbol, "needs a symbol");
  refuse_if(orders && task.format, "takes no argument format");
  refuse_if(orders && task.groups.size() != 1, "needs exactly one group");
  refuse_if(!orders && !is_program && !task.groups.empty(), "takes no groups");
  refuse_if(!is_program && task.program.program, "takes no program");
  refuse_if(!is_fusion && !task.parts.empty(), "takes no parts");
  refuse_if(is_fusion && task.parts.empty(), "needs at least one part");
}

void check_task(const Description& task) {
  if (static_cast<size_t>(task.kind) >= kNouns.size()) {
    fail_argument("{} is not a tutti_launch_kind.", int{task.kind});
  }
  check_fields(task);
  if (task.format) check_text(*task.format, kMostFormatBytes, "argument format");
  if (task.library) check_name(*task.library, "library's name");
  if (task.symbol) check_name(*task.symbol, "symbol");
  for (const std::string& group : task.groups) check_name(group, "group's name");
  for (const Description& part : task.parts) {
    check_task(part);
    if (part.kind != TUTTI_LAUNCH_COMPUTE && part.kind != TUTTI_LAUNCH_SERVER &&
        part.kind != TUTTI_LAUNCH_PROGRAM) {
      fail_argument("a fusion holds kernels, servers and programs, not a {}.", kNouns[part.kind]);
    }
  }
}

}  // namespace

size_t checked_count(size_t count, size_t most, const char* what) {
  if (count > most) fail_argument("there are {} {}, but the limit is {}.", count, what, most);
  return count;
}

void validate(std::span<const Description> list) {
  for (size_t i = 0; i < list.size(); ++i) {
    try {
      check_task(list[i]);
    } catch (const Error& error) {
      throw error.within(fmt::format("task {}", i));
    }
  }
}

std::string describe(const Description& task) {
  if (task.symbol) return fmt::format("{} {:?}", kNouns[task.kind], *task.symbol);
  if (const auto& program = task.program.program) {
    return fmt::format("program {:?}", program->spec().name);
  }
  if (task.kind == TUTTI_LAUNCH_SERVER || task.kind == TUTTI_LAUNCH_PROGRAM) {
    return "built-in server";
  }
  if (task.parts.empty()) return fmt::format("{} {:?}", kNouns[task.kind], task.groups.front());
  std::vector<std::string> parts(task.parts.size());
  std::ranges::transform(task.parts, parts.begin(), describe);
  return fmt::format("fusion of {}", fmt::join(parts, " and "));
}

}  // namespace tutti::launch
