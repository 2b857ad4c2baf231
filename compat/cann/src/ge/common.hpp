// What the ge entry points share: statuses, and lists of launch descriptions.
#pragma once

#include <graph/ge_error_codes.h>
#include <tutti/launch.h>

#include <span>
#include <vector>

#include "boundary.hpp"

namespace tutti::cann {

inline ge::graphStatus graph_code(const Failure& failure) {
  if (failure.code != 0) return static_cast<ge::graphStatus>(failure.code);
  return failure.status == TUTTI_ERROR_INVALID_ARGUMENT ? ge::PARAM_INVALID : ge::GRAPH_FAILED;
}

ge::graphStatus graph_status(auto body) { return guarded<graph_code>(body); }

/// For what returns no status: the body's result, or after a failure an empty one.
auto or_empty(auto body) {
  decltype(body()) result;
  graph_status([&] { result = body(); });
  return result;
}

template <class T>
std::unique_ptr<T> copy_of(const std::unique_ptr<T>& impl) {
  return or_empty([&] { return impl ? std::make_unique<T>(*impl) : nullptr; });
}

using LaunchList = Owned<tutti_launch_list, tutti_launch_list_destroy>;

inline LaunchList make_list(std::span<const tutti_launch> launches) {
  tutti_launch_list* list = nullptr;
  check(tutti_launch_list_create(launches.data(), launches.size(), &list));
  return LaunchList(list);
}

inline LaunchList parse_one_task(const std::vector<uint8_t>& bytes) {
  tutti_launch_list* parsed = nullptr;
  check(tutti_launch_list_parse(bytes.data(), bytes.size(), &parsed));
  LaunchList list(parsed);
  const size_t count = tutti_launch_list_size(parsed);
  if (count != 1) fail_argument("the bytes hold {} tasks, not one.", count);
  return list;
}

}  // namespace tutti::cann
