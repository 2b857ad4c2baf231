#include "base/arena_fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "base/arena.hpp"

namespace tutti {
namespace {

std::atomic<Arena*> watched_arena{nullptr};

// What the forking thread hands from one handler to the next. The files are no Descriptors, since a
// child has closed those by the time that it copies.
struct Handover {
  Arena* arena = nullptr;
  bool has_buffers = false;
  int file = -1;
  std::array<int, 2> done{-1, -1};  // a pipe, on which the child says that it has its copy

  void close_files() const {
    for (const int fd : {file, done[0], done[1]}) {
      if (fd >= 0) close(fd);
    }
  }
};
thread_local Handover handover;

}  // namespace

void ArenaFork::watch(Arena& arena) {
  [[maybe_unused]] static const int once = pthread_atfork(prepare, in_parent, in_child);
  watched_arena = &arena;
}

Arena* ArenaFork::inherited() {
  Arena* arena = watched_arena;
  return arena == nullptr || arena->file_.inherited() ? arena : arena->parent_;
}

void ArenaFork::prepare() {
  handover = {};
  Arena* arena = watched_arena;
  if (arena == nullptr || arena->file_.inherited()) return;
  arena->mutex_.lock();
  handover.arena = arena;
  handover.has_buffers = std::ranges::any_of(arena->blocks_, [](const auto& entry) {
    return entry.second.state == Arena::Block::allocated && entry.second.use == Arena::Use::lasting;
  });
  if (handover.has_buffers && pipe2(handover.done.data(), O_CLOEXEC) == 0) {
    handover.file = fcntl(arena->file_.get(), F_DUPFD_CLOEXEC, 0);
  }
}

void ArenaFork::in_parent() {
  if (handover.arena == nullptr) return;
  const int forks_errno = errno;
  if (handover.file >= 0) {
    // If there is no child, or it dies, the pipe has no writer left.
    close(std::exchange(handover.done[1], -1));
    for (char done = 0; read(handover.done[0], &done, 1) < 0 && errno == EINTR;) {
    }
  }
  handover.close_files();
  handover.arena->mutex_.unlock();
  errno = forks_errno;
}

void ArenaFork::in_child() {
  if (handover.arena == nullptr) return;
  const Arena& arena = *handover.arena;
  if (!copy(arena, handover.file)) {
    // Nothing can make fork() fail by now. A child that only goes on to exec() is not harmed, and
    // any other must not compute on wrong values.
    for (size_t index = 0; index < arena.extents_.size(); ++index) {
      const Extents::Extent& extent = arena.extents_[index];
      if (extent.address != 0) mprotect(arena.address_of(extent.offset), extent.bytes, PROT_NONE);
    }
    constexpr std::string_view kWarning =
        "tutti: this forked child has no copy of its parent's shared buffers, and crashes if it "
        "touches one. Free some memory or descriptors before the fork.\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kWarning.data(), kWarning.size());
  }
  if (handover.file >= 0) {
    [[maybe_unused]] const ssize_t written = write(handover.done[1], "", 1);
  }
  handover.close_files();
  arena.mutex_.unlock();
}

bool ArenaFork::copy(const Arena& arena, int file) {
  if (handover.has_buffers && file < 0) return false;
  // One system call serves a whole run of blocks. Detached pages are private already.
  for (auto block = arena.blocks_.begin(); block != arena.blocks_.end();) {
    const Extents::Extent& extent = arena.extents_[arena.extents_.index_of(block->first)];
    const size_t end = extent.offset + extent.bytes;
    size_t from = extent.offset;
    for (; block != arena.blocks_.end() && block->first < end; ++block) {
      if (!block->second.detached) continue;
      if (!make_private({arena.address_of(from), block->second.exposed_start - from})) return false;
      from = block->second.exposed_end;
    }
    if (from < end && !make_private({arena.address_of(from), end - from})) return false;
  }
  SparseReader reader(file);
  const auto fill = [&](size_t from, size_t to) {
    return from == to || reader.read(from, {arena.address_of(from), to - from});
  };
  return std::ranges::all_of(arena.blocks_, [&](const auto& entry) {
    const auto& [offset, block] = entry;
    if (block.state != Arena::Block::allocated || block.use != Arena::Use::lasting) return true;
    const size_t end = offset + block.bytes;
    return block.detached ? fill(offset, block.exposed_start) && fill(block.exposed_end, end)
                          : fill(offset, end);
  });
}

}  // namespace tutti
