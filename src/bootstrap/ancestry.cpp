#include "bootstrap/ancestry.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace tutti {

bool has_variable(pid_t process, const std::string& name) {
  std::ifstream variables(fmt::format("/proc/{}/environ", process));
  for (std::string entry; std::getline(variables, entry, '\0');) {
    if (entry.starts_with(name + '=')) return true;
  }
  return false;
}

pid_t launching_process(const char* variable) {
  for (pid_t pid = getppid();;) {
    std::string stat;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat, '\0');
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    fields >> state >> parent;
    if (parent <= 0 || !has_variable(pid, variable)) return pid;
    pid = parent;
  }
}

std::string name_by_ancestor(const char* variable) {
  // Containers on the host's network share our sockets' names, but repeat each other's process ids.
  std::error_code unknown;
  const std::string id_space = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  return fmt::format("{}{}\n", id_space, launching_process(variable));
}

std::string hydra_job_name() {
  std::ifstream arguments(fmt::format("/proc/{}/cmdline", launching_process("PMI_RANK")));
  std::string name;
  for (std::string flag, word; std::getline(arguments, word, '\0'); flag = word) {
    if (flag == "--control-port" || flag == "--pgid") name += word + '\n';
  }
  return name;
}

}  // namespace tutti
