#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

// Not fail_errno, whose remedies are for memory and threads.
[[noreturn]] void fail_file(const char* verb, const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(TUTTI_ERROR_SYSTEM, "cannot {} \"{}\": {}.", verb, path, cause);
}

Descriptor open_file(const std::string& file, int flags, const char* verb, const std::string& path,
                     mode_t mode = 0666) {
  const int fd = ::open(file.c_str(), flags | O_CLOEXEC, mode);
  if (fd < 0) fail_file(verb, path);
  return {fd, verb};
}

void write_all(const Descriptor& file, std::string_view content, const std::string& path) {
  while (!content.empty()) {
    const ssize_t written = ::write(file.get(), content.data(), content.size());
    if (written < 0 && errno != EINTR) fail_file("write", path);
    if (written > 0) content.remove_prefix(written);
  }
}

// Several ranks may save at once.
std::string draft_beside(const std::filesystem::path& target) {
  return target.parent_path() / fmt::format(".tutti-{}-{:x}", getpid(), std::random_device()());
}

}  // namespace

std::string read_file(const std::string& path, size_t most_bytes) {
  const Descriptor file = open_file(path, O_RDONLY, "read", path);
  const auto check_size = [&](size_t bytes) {
    if (bytes > most_bytes) {
      fail_argument("\"{}\" is over the limit of {} MiB.", path, most_bytes / kMiB);
    }
  };
  struct stat status {};
  if (fstat(file.get(), &status) != 0) fail_file("read", path);
  check_size(status.st_size);

  std::string content;
  content.reserve(status.st_size);
  for (std::array<char, 16 * kKiB> block;;) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got == 0) return content;
    if (got < 0 && errno != EINTR) fail_file("read", path);
    if (got < 0) continue;
    check_size(content.size() + got);
    content.append(block.data(), got);
  }
}

void replace_file(const std::string& path, std::string_view content) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return write_all(open_file(path, O_WRONLY, "write", path), content, path);
  }
  // Renaming would not ask.
  if (exists && access(path.c_str(), W_OK) != 0) fail_file("write", path);

  const std::filesystem::path target = exists ? std::filesystem::canonical(path).string() : path;
  const std::string draft = draft_beside(target);
  const Descriptor file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, "write", path);
  try {
    if (exists && fchmod(file.get(), old.st_mode & 0777) != 0) fail_file("write", path);
    write_all(file, content, path);
    if (fsync(file.get()) != 0 || rename(draft.c_str(), target.c_str()) != 0) {
      fail_file("write", path);
    }
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

void create_private_file(const std::string& path, std::string_view content) {
  const std::string draft = draft_beside(path);
  const Descriptor file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, "write", path, 0600);
  try {
    write_all(file, content, path);
    // Unlike renaming, linking lets the first of several ranks win, also over NFS.
    if (fsync(file.get()) != 0 || (link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST)) {
      fail_file("write", path);
    }
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
  unlink(draft.c_str());
}

}  // namespace tutti
