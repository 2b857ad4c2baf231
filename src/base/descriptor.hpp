#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "base/clock.hpp"
#include "base/fork.hpp"

namespace tutti {

/// Owns a file descriptor. A forked child closes them all at once: otherwise it would keep its
/// parent's lifeline open, and hide the parent's death.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of a system call; -1 fails with "cannot <action>".
  Descriptor(int fd, const char* action);
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  /// The reading and the writing end.
  static std::pair<Descriptor, Descriptor> pipe();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  /// In a forked child, where the number means nothing.
  bool inherited() const { return fork_guard_.inherited(); }
  /// Equal for all descriptors of one memory file, in any process.
  uint64_t inode() const;

 private:
  int fd_ = -1;
  ForkGuard fork_guard_;
};

/// Sleeps until an event, a signal or the deadline. Says whether there was an event.
bool poll_until(std::span<pollfd> fds, Time deadline);

/// This process's one T for `file`, which `make` builds if nobody holds it yet.
template <class T>
std::shared_ptr<T> share_by_file(const Descriptor& file,
                                 const std::function<std::shared_ptr<T>()>& make) {
  struct Registry {
    std::mutex mutex;
    std::map<uint64_t, std::weak_ptr<T>> objects;
  };
  auto& registry = per_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.objects, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<T>& known = registry.objects[file.inode()];
  std::shared_ptr<T> object = known.lock();
  if (!object) known = object = make();
  return object;
}

}  // namespace tutti
