// This user's processes that hold a communicator's segment, as /proc shows them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace tutti::cli {

struct RankProcess {
  int pid;
  /// What the process calls itself, which differs in a container.
  uint64_t own_pid;
  uint64_t pid_namespace;
  bool stopped;
  std::string command;
  std::map<uint64_t, std::string> segments;  ///< a path under /proc, by inode
};

/// Ascending by pid. Those of other users are passed over, even by root.
std::vector<RankProcess> find_rank_processes();
/// Throws unless there is such a process, and it is this user's.
void check_own_process(int pid);
uint64_t own_pid_namespace();

/// For reading only. Empty if the path no longer leads to that segment.
Descriptor open_segment(const std::string& path, uint64_t inode);

}  // namespace tutti::cli
