#include "transport/shm/owner_copy.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "base/arena.hpp"
#include "base/backoff.hpp"
#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/thread.hpp"

#ifdef __SANITIZE_THREAD__
extern "C" {
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
}
#endif

namespace tutti {
namespace {

// These are another process's accesses, and what orders them passes through that process.
// ThreadSanitizer sees none of it, so it must not see them either.
void copy_for_peer(void* to, const void* from, size_t bytes) {
#ifdef __SANITIZE_THREAD__
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
#endif
  std::memcpy(to, from, bytes);
#ifdef __SANITIZE_THREAD__
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
#endif
}

// Not std::atomic's wait, which does not reach across processes.
void sleep_while(std::atomic<uint32_t>& word, uint32_t value, const timespec* timeout) {
  syscall(SYS_futex, &word, FUTEX_WAIT, value, timeout, nullptr, 0);
}
void wake(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

struct Service {
  std::mutex mutex;
  bool started = false;
};

void serve(CopyRequest& request) {
  // Acquire, paired with the asker's release: the request is whole.
  uint32_t state = request.state.load(std::memory_order_acquire);
  if (state == CopyRequest::asked) {
    const uint64_t bytes = request.bytes;
    const bool allowed =
        bytes <= request.data.size() &&
        copy_registered(request.address, {request.data.data(), bytes}, request.writes);
    if (request.state.compare_exchange_strong(state,
                                              allowed ? CopyRequest::done : CopyRequest::refused)) {
      wake(request.state);
    }
  }
  if (state == CopyRequest::abandoned) request.state.store(CopyRequest::idle);
}

[[noreturn]] void serve_for_ever(ArenaHead& head) {
  for (;;) {
    const uint32_t asked = head.requests_made.load();
    for (CopyRequest& request : head.requests) serve(request);
    sleep_while(head.requests_made, asked, nullptr);
  }
}

CopyRequest& claim(ArenaHead& head, const std::function<void()>& each_tick) {
  for (Time tick = now() + kTick;; sched_yield()) {
    for (CopyRequest& request : head.requests) {
      uint32_t idle = CopyRequest::idle;
      if (request.state.compare_exchange_strong(idle, CopyRequest::claimed)) return request;
    }
    if (now() < tick) continue;
    each_tick();
    usleep(1000);
  }
}

bool await(CopyRequest& request, const std::function<void()>& each_tick) {
  const timespec tick{0, std::chrono::nanoseconds(kTick).count()};
  for (;;) {
    sleep_while(request.state, CopyRequest::asked, &tick);
    // Acquire, paired with the owner's answer: the bytes that it has copied are there.
    uint32_t state = request.state.load(std::memory_order_acquire);
    if (state != CopyRequest::asked) return state == CopyRequest::done;
    try {
      each_tick();
    } catch (...) {
      if (!request.state.compare_exchange_strong(state, CopyRequest::abandoned))
        request.state = CopyRequest::idle;
      throw;
    }
  }
}

}  // namespace

void register_memory(void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (address == nullptr || bytes == 0 || start + bytes < start) {
    fail_argument("the range to register is null, empty or too long.");
  }
  Arena& arena = Arena::mine();
  ArenaHead& head = arena.head();
  if (head.directory.covers(start, bytes)) return;
  const uintptr_t page = round_down(start, page_size());
  if (arena.offset_of(address, 0) ||
      msync(reinterpret_cast<void*>(page), start + bytes - page, MS_ASYNC) != 0) {
    fail_argument("the {} bytes at {} are not all allocated.", bytes, address);
  }
  auto& service = per_process<Service>();
  const std::lock_guard lock(service.mutex);
  if (!service.started) {
    start_background_thread("tutti-memory", [&] { serve_for_ever(head); }).detach();
    service.started = true;
  }
  arena.with_directory([&](Directory& directory) { directory.add(start, bytes, true); });
}

void unregister_memory(void* address, size_t bytes) {
  Arena& arena = Arena::mine();
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (!arena.head().directory.covers(start, bytes)) {
    fail_argument("the {} bytes at {} are not all registered.", bytes, address);
  }
  if (arena.offset_of(address, 0)) return;  // within reach until it is freed
  arena.with_directory([&](Directory& directory) { directory.remove(start, bytes); });
}

bool copy_registered(uint64_t address, std::span<std::byte> data, bool writes) {
  // The range can be neither unregistered nor freed during the copy.
  return Arena::mine().with_directory([&](const Directory& directory) {
    if (!directory.covers(address, data.size())) return false;
    auto* memory = reinterpret_cast<std::byte*>(address);
    copy_for_peer(writes ? memory : data.data(), writes ? data.data() : memory, data.size());
    return true;
  });
}

bool copy_by_owner(ArenaHead& head, uint64_t address, std::byte* data, size_t bytes, bool writes,
                   const std::function<void()>& each_tick) {
  for (size_t at = 0; at < bytes;) {
    CopyRequest& request = claim(head, each_tick);
    const size_t piece = std::min(bytes - at, request.data.size());
    request.writes = writes;
    request.address = address + at;
    request.bytes = piece;
    if (writes) std::memcpy(request.data.data(), data + at, piece);
    // Release, paired with serve(): it sees the whole request.
    request.state.store(CopyRequest::asked, std::memory_order_release);
    head.requests_made.fetch_add(1);
    wake(head.requests_made);
    const bool done = await(request, each_tick);
    if (done && !writes) std::memcpy(data + at, request.data.data(), piece);
    // Release, paired with the next asker's claim: we have read the data that it overwrites.
    request.state.store(CopyRequest::idle, std::memory_order_release);
    if (!done) return false;
    at += piece;
  }
  return true;
}

}  // namespace tutti
