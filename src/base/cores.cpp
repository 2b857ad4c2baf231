#include "base/cores.hpp"

#include <algorithm>
#include <climits>
#include <cstring>
#include <fstream>
#include <string>

namespace tutti {
namespace {

// Version 2 keeps quota and period in one file, version 1 in two. "max" and -1 mean no quota.
int quota_in(const std::string& quota_file, const std::string& period_file = "") {
  long quota = 0;
  long period = 0;
  std::ifstream(quota_file) >> quota >> period;
  if (!period_file.empty()) std::ifstream(period_file) >> period;
  return quota > 0 && period > 0 ? static_cast<int>(std::max(1L, quota / period)) : INT_MAX;
}

int quota_cores() {
  const std::string root = "/sys/fs/cgroup";
  int cores = std::min(quota_in(root + "/cpu.max"),
                       quota_in(root + "/cpu/cpu.cfs_quota_us", root + "/cpu/cpu.cfs_period_us"));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string path = line.substr(3); path.size() > 1; path.resize(path.rfind('/'))) {
      cores = std::min(cores, quota_in(root + path + "/cpu.max"));
    }
  }
  return cores;
}

}  // namespace

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  // It fails on a machine with more cores than the set holds, which is not oversubscribed.
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) std::memset(&cores, 0xff, sizeof cores);
  return cores;
}

int usable_cores(const cpu_set_t& cores) { return std::min(CPU_COUNT(&cores), quota_cores()); }

}  // namespace tutti
