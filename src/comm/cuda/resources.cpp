#include "comm/cuda/resources.hpp"

#include <sys/mman.h>

#include <mutex>

#include "base/arena.hpp"
#include "base/error.hpp"
#include "base/mapping.hpp"

namespace tutti::cuda {
namespace {

struct ResourceRegistry {
  std::mutex mutex;
  size_t in_use = 0;
  std::vector<std::unique_ptr<Resources>> retired;
};

}  // namespace

Resources::Owner Resources::make(bool among_threads) {
  Owner made(new Resources(among_threads));
  auto& registry = per_process<ResourceRegistry>();
  const std::lock_guard lock(registry.mutex);
  ++registry.in_use;
  return made;
}

void Resources::Retire::operator()(Resources* resources) const {
  auto& registry = per_process<ResourceRegistry>();
  const std::lock_guard lock(registry.mutex);
  --registry.in_use;
  registry.retired.emplace_back(resources);
  // Twice, since the first may be waiting for the last.
  for (int pass = 0; pass < 2; ++pass) {
    std::erase_if(registry.retired, [&](const std::unique_ptr<Resources>& retired) {
      try {
        return (!retired->among_threads_ || registry.in_use == 0) && retired->release();
      } catch (const Error&) {
        return true;  // the device has gone, and its memory with it
      }
    });
  }
}

std::byte* Resources::allocate(size_t bytes) {
  return allocations_.emplace_back(runtime().allocate(bytes));
}

std::byte* Resources::import(const MemoryHandle& handle) {
  std::byte* memory = runtime().import_memory(handle);
  if (memory != nullptr) imports_.push_back(memory);
  return memory;
}

Pinned Resources::pin(void* mapped, size_t bytes) {
  if (mapped == MAP_FAILED) fail_errno("map memory for a device");
  madvise(mapped, bytes, MADV_DONTFORK);  // or a fork would move our copy away from the pinned page
  auto* memory = static_cast<std::byte*>(mapped);
  try {
    return pinned_.emplace_back(Pinned{memory, runtime().pin(memory, bytes), bytes});
  } catch (...) {
    munmap(mapped, bytes);
    throw;
  }
}

Pinned Resources::allocate_pinned(size_t bytes) {
  bytes = round_up(bytes, page_size());
  return pin(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
             bytes);
}

Event Resources::create_event() { return events_.emplace_back(runtime().create_event()); }

size_t Resources::allocate_notes(int ranks) {
  allocated_notes_ = Arena::mine().allocate(round_up(ranks * sizeof(Note), page_size()));
  return Arena::mine().offset_of(allocated_notes_, 0).value_or(0);
}

// Even a thread has a mapping of its own, since CUDA pins no address twice.
Pinned Resources::map_notes(int arena_file, size_t offset, int rank, int ranks) {
  const size_t bytes = round_up(ranks * sizeof(Note), page_size());
  const Pinned notes = pin(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena_file,
                                static_cast<off_t>(offset)),
                           bytes);
  notes_ = {reinterpret_cast<Note*>(notes.on_host), static_cast<size_t>(ranks)};
  rank_ = rank;
  return notes;
}

void Resources::announce(uint64_t stage) {
  if (notes_.empty()) return;
  const std::atomic_ref word(notes_[rank_].detached);
  if (word.load() < stage) word.store(stage);
}

bool Resources::peers_have_reached(uint64_t stage) const {
  for (size_t rank = 0; rank < notes_.size(); ++rank) {
    const bool counts = std::cmp_not_equal(rank, rank_) && (written_off_ >> rank & 1) == 0;
    if (counts && std::atomic_ref(notes_[rank].detached).load() < stage) return false;
  }
  return true;
}

void Resources::release_imports() {
  for (std::byte* memory : std::exchange(imports_, {})) runtime().release_import(memory);
  announce(kDetached);
}

bool Resources::detach() {
  if (among_threads_ || imports_.empty()) return false;
  release_imports();
  return true;
}

bool Resources::release() {
  const OnDevice on_device(device_);
  release_imports();
  if (!peers_have_detached()) return false;
  for (std::byte* memory : std::exchange(allocations_, {})) runtime().release(memory);
  for (const Event event : std::exchange(events_, {})) runtime().destroy(event);
  // The notes go last, and the peers read them until they have come as far.
  if (allocated_notes_ != nullptr && !peers_have_reached(kReleased)) return false;
  for (const Pinned& pinned : pinned_) runtime().unpin(pinned.on_host);
  announce(kReleased);
  for (const Pinned& pinned : pinned_) munmap(pinned.on_host, pinned.bytes);
  if (allocated_notes_ != nullptr) Arena::mine().release(allocated_notes_);
  return true;
}

// A stream's handle may be reused, or mean another stream on each thread. So even a call on the
// same handle waits for the last.
void Order::enter(const Queue& queue) const {
  if (queue.capture == 0) return runtime().wait(queue.stream, last_);
  const auto earlier = last_captured_.find(queue.capture);
  if (earlier == last_captured_.end()) return runtime().wait_in_replays(queue.stream, last_);
  runtime().wait(queue.stream, earlier->second);
}

// Nothing tells which call is a capture's last, so each records. The edges order those records.
void Order::leave(const Queue& queue) {
  if (queue.capture == 0) return runtime().record(queue.stream, last_);
  runtime().record_in_replays(queue.stream, last_);
  Event& captured = last_captured_[queue.capture];
  if (captured == nullptr) captured = resources_.create_event();
  runtime().record(queue.stream, captured);
}

}  // namespace tutti::cuda
