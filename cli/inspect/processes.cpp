#include "inspect/processes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.hpp"

namespace tutti::cli {
namespace {

struct ProcStatus {
  uid_t user = 0;
  uint64_t own_pid = 0;
  bool stopped = false;
};

std::optional<ProcStatus> proc_status(int pid) {
  std::ifstream file(fmt::format("/proc/{}/status", pid));
  ProcStatus status{.own_pid = static_cast<uint64_t>(pid)};
  bool has_user = false;
  for (std::string line, key, value; std::getline(file, line);) {
    if (!line.starts_with("State:") && !line.starts_with("Uid:") && !line.starts_with("NSpid:"))
      continue;
    std::istringstream fields(line);
    fields >> key;
    if (key == "State:" && fields >> value) status.stopped = value == "T" || value == "t";
    // The real user, and then the effective one.
    if (key == "Uid:") has_user = static_cast<bool>(fields >> value >> status.user);
    for (uint64_t inner = 0; key == "NSpid:" && fields >> inner;) status.own_pid = inner;
  }
  return has_user ? std::optional(status) : std::nullopt;
}

// A process may end at any moment, so a folder that cannot be read is simply a short one.
std::vector<std::filesystem::path> proc_entries(const std::string& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    paths.push_back(next->path());
  }
  return paths;
}

uint64_t inode_at(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 ? file.st_ino : 0;
}

bool links_to_segment(const std::filesystem::path& link) {
  std::error_code gone;
  return std::filesystem::read_symlink(link, gone) == "/memfd:tutti-window (deleted)";
}

std::string command_line_of(int pid) {
  std::string text(400, '\0');
  std::ifstream(fmt::format("/proc/{}/cmdline", pid)).read(text.data(), std::ssize(text));
  text.erase(text.find_last_not_of('\0') + 1);
  std::ranges::replace(text, '\0', ' ');
  return text;
}

}  // namespace

std::vector<RankProcess> find_rank_processes() {
  if (own_pid_namespace() == 0) fail(TUTTI_ERROR_SYSTEM, "jobs are found through /proc. Mount it.");
  std::vector<RankProcess> processes;
  for (const std::filesystem::path& folder : proc_entries("/proc")) {
    const auto pid = static_cast<int>(std::strtol(folder.filename().c_str(), nullptr, 10));
    const std::optional<ProcStatus> status = pid > 0 ? proc_status(pid) : std::nullopt;
    if (!status || status->user != geteuid()) continue;
    RankProcess process{pid, status->own_pid, inode_at(folder / "ns/pid"), status->stopped};
    for (const std::filesystem::path& link : proc_entries(folder / "fd")) {
      if (links_to_segment(link)) process.segments.emplace(inode_at(link), link);
    }
    if (process.segments.empty()) continue;
    process.command = command_line_of(pid);
    processes.push_back(std::move(process));
  }
  std::ranges::sort(processes, {}, &RankProcess::pid);
  return processes;
}

void check_own_process(int pid) {
  const std::optional<ProcStatus> status = proc_status(pid);
  if (!status) fail_argument("there is no process {}.", pid);
  if (status->user != geteuid()) {
    fail_argument("process {} belongs to another user ({}). Only that user can inspect it.", pid,
                  status->user);
  }
}

uint64_t own_pid_namespace() { return inode_at("/proc/self/ns/pid"); }

Descriptor open_segment(const std::string& path, uint64_t inode) {
  const auto open_with = [](const std::string& link, int flags) {
    const int fd = ::open(link.c_str(), flags | O_CLOEXEC);
    const bool is_gone = fd < 0 && (errno == ENOENT || errno == EACCES || errno == ESRCH);
    return is_gone ? Descriptor() : Descriptor(fd, "open a job's shared memory");
  };
  // The number may stand for a pipe or a device by now, which merely opening would disturb.
  const Descriptor place = open_with(path, O_PATH);
  const std::string held = fmt::format("/proc/self/fd/{}", place.get());
  struct stat file {};
  if (!place || fstat(place.get(), &file) != 0 || file.st_ino != inode ||
      file.st_uid != geteuid() || !links_to_segment(held)) {
    return {};
  }
  return open_with(held, O_RDONLY);
}

}  // namespace tutti::cli
