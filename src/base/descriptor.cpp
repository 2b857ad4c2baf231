#include "base/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.hpp"

namespace tutti {
namespace {

// Locked across every fork, so that the child sees a whole list.
struct OpenFiles {
  std::mutex mutex;
  std::vector<int> fds;
};

OpenFiles& open_files() {
  static auto* files = new OpenFiles;
  return *files;
}

void close_all_in_child() {
  OpenFiles& files = open_files();
  for (const int fd : files.fds) ::close(fd);
  files.fds.clear();
  fork_generation.fetch_add(1, std::memory_order_relaxed);
  files.mutex.unlock();
}

// Where a daemon has closed a standard stream, its number must stay free: what the program then
// prints would land in our shared memory.
int clear_of_standard_streams(int fd) {
  if (fd < 0 || fd > STDERR_FILENO) return fd;
  const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(fd);
  return moved;
}

}  // namespace

void watch_forks() {
  [[maybe_unused]] static const int once = pthread_atfork(
      [] { open_files().mutex.lock(); }, [] { open_files().mutex.unlock(); }, close_all_in_child);
}

Descriptor::Descriptor(int fd, const char* action) : fd_(clear_of_standard_streams(fd)) {
  if (fd_ < 0) fail_errno(action);
  const std::lock_guard lock(open_files().mutex);
  open_files().fds.push_back(fd_);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(fork_guard_, other.fork_guard_);
  return *this;
}

Descriptor::~Descriptor() {
  if (fd_ < 0 || fork_guard_.inherited()) return;
  const std::lock_guard lock(open_files().mutex);
  std::erase(open_files().fds, fd_);
  ::close(fd_);
}

std::pair<Descriptor, Descriptor> Descriptor::pipe() {
  std::pair<Descriptor, Descriptor> ends;
  // Made under the lock: no fork may come between its making and its listing.
  const std::lock_guard lock(open_files().mutex);
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC | O_NONBLOCK) != 0) fail_errno("make a pipe");
  ends.first.fd_ = clear_of_standard_streams(fds[0]);
  ends.second.fd_ = clear_of_standard_streams(fds[1]);
  if (!ends.first || !ends.second) fail_errno("make a pipe");
  open_files().fds.insert(open_files().fds.end(), {ends.first.fd_, ends.second.fd_});
  return ends;
}

uint64_t Descriptor::inode() const {
  struct stat status {};
  if (fstat(fd_, &status) != 0) fail_errno("identify a shared file");
  return status.st_ino;
}

bool poll_until(std::span<pollfd> fds, Time deadline) {
  const int64_t left = std::max<int64_t>(0, std::chrono::nanoseconds(deadline - now()).count());
  const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
  return ppoll(fds.data(), fds.size(), &timeout, nullptr) > 0;
}

}  // namespace tutti
