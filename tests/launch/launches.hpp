// Short ways to write descriptions and operators.
#pragma once

#include <tutti/launch.h>

#include <fstream>

#include "tasks/tasks.hpp"

namespace tutti::test {

using Launches = std::vector<tutti_launch>;
using List = std::unique_ptr<tutti_launch_list, detail::Deleter<tutti_launch_list_destroy>>;

inline constexpr const char* kGroup = "group";

inline tutti_launch kernel(const char* symbol, const char* format, uint32_t workers = 1,
                           uint32_t stream = 0) {
  return {sizeof(tutti_launch), TUTTI_LAUNCH_COMPUTE, stream, workers, format, nullptr, symbol};
}

inline tutti_launch server(uint32_t stream = 1) {
  return {sizeof(tutti_launch), TUTTI_LAUNCH_SERVER, stream};
}

inline tutti_launch on_group(tutti_launch_kind kind, uint32_t stream = 0,
                             const char* const* name = &kGroup) {
  return {.struct_size = sizeof(tutti_launch),
          .kind = kind,
          .stream = stream,
          .groups = name,
          .group_count = 1};
}

/// It points into `parts`.
inline tutti_launch fusion(const Launches& parts, const char* format = nullptr) {
  return {.struct_size = sizeof(tutti_launch),
          .kind = TUTTI_LAUNCH_FUSION,
          .args_format = format,
          .parts = parts.data(),
          .part_count = parts.size()};
}

inline List list_of(const Launches& launches) {
  return List(detail::result_of<tutti_launch_list*>(tutti_launch_list_create, launches.data(),
                                                    launches.size()));
}

inline std::string bytes_of(const List& list) {
  const void* bytes = nullptr;
  size_t size = 0;
  check(tutti_launch_list_serialize(list.get(), &bytes, &size));
  return {static_cast<const char*>(bytes), size};
}

inline tutti_status parse(const std::string& bytes, List& list) {
  const std::vector<char> exact(bytes.begin(), bytes.end());  // so that a sanitizer sees overruns
  tutti_launch_list* parsed = nullptr;
  const tutti_status status = tutti_launch_list_parse(exact.data(), exact.size(), &parsed);
  list.reset(parsed);
  return status;
}

/// Never regenerate it: every later version must read these very bytes.
inline std::string sample() {
  std::ifstream file(SAMPLE, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace tutti::test
