#pragma once

#include <cstdint>
#include <map>
#include <numeric>
#include <vector>

namespace tutti::cli {

/// Sorts communicators into jobs: those that share a process belong together. Takes each one's
/// processes, and gives each job's communicators, by index and in order.
inline std::vector<std::vector<size_t>> jobs_among(
    const std::vector<std::vector<uint64_t>>& processes) {
  std::vector<size_t> parent(processes.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t at) {
    while (parent[at] != at) at = parent[at] = parent[parent[at]];
    return at;
  };
  std::map<uint64_t, size_t> first_with;
  for (size_t at = 0; at < processes.size(); ++at) {
    for (const uint64_t process : processes[at]) {
      const size_t other = root(first_with.try_emplace(process, at).first->second);
      const size_t own = root(at);
      parent[std::max(own, other)] = std::min(own, other);
    }
  }
  std::map<size_t, std::vector<size_t>> by_root;
  for (size_t at = 0; at < processes.size(); ++at) by_root[root(at)].push_back(at);
  std::vector<std::vector<size_t>> jobs;
  jobs.reserve(by_root.size());
  for (auto& [first, members] : by_root) jobs.push_back(std::move(members));
  return jobs;
}

}  // namespace tutti::cli
