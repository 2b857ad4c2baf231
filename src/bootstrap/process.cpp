#include "bootstrap/process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/arena.hpp"

namespace tutti {
namespace {

struct Self;
std::atomic<const Self*> latest_self{nullptr};

struct Self {
  std::mutex mutex;
  ForkGuard fork_guard;
  Descriptor pulse;  // the lifeline's writing end
  std::shared_ptr<Process> process;
};

// A byte in the lifeline tells the peers that this was an exit and not a kill.
void say_goodbye() {
  const Self* self = latest_self.load();
  if (self == nullptr || self->fork_guard.inherited()) return;
  [[maybe_unused]] const ssize_t written = write(self->pulse.get(), "", 1);
}

std::shared_ptr<Process> share(Descriptor lifeline, Descriptor arena, bool is_self) {
  return share_by_file<Process>(arena, [&] {
    return std::make_shared<Process>(std::move(lifeline), std::move(arena), is_self);
  });
}

}  // namespace

std::shared_ptr<Process> Process::self() {
  auto& self = per_process<Self>();
  const std::lock_guard lock(self.mutex);
  if (self.process) return self.process;
  auto ends = Descriptor::pipe();
  Descriptor arena(fcntl(Arena::mine().file().get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor");
  // One mapping for all ranks of this process, so that ThreadSanitizer sees them meet.
  self.process = share(std::move(ends.first), std::move(arena), true);
  self.pulse = std::move(ends.second);
  if (latest_self.exchange(&self) == nullptr) std::atexit(say_goodbye);
  return self.process;
}

std::shared_ptr<Process> Process::adopt(Descriptor lifeline, Descriptor arena) {
  return share(std::move(lifeline), std::move(arena), false);
}

Process::Process(Descriptor lifeline, Descriptor arena, bool is_self)
    : lifeline_(std::move(lifeline)), arena_(std::move(arena)), is_self_(is_self) {}

Process::Fate Process::fate() const {
  pollfd line{.fd = lifeline(), .events = POLLIN};
  poll(&line, 1, 0);
  if ((line.revents & POLLHUP) == 0) return Fate::running;
  return (line.revents & POLLIN) != 0 ? Fate::exited : Fate::died;
}

ArenaHead& Process::arena_head() { return is_self_ ? Arena::mine().head() : view_.head(); }

std::byte* Process::map_arena(size_t offset) {
  return is_self_ ? Arena::mine().lend(offset) : view_.at(offset);
}

std::byte* Process::map_address(uint64_t address, size_t bytes) {
  if (const auto offset = arena_head().extents.offset_of(address, bytes)) return map_arena(*offset);
  return is_self_ ? reinterpret_cast<std::byte*>(address) : nullptr;
}

}  // namespace tutti
