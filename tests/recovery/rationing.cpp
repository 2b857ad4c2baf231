#include "recovery/rationing.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cerrno>
#include <cstdlib>
#include <new>

namespace tutti::test {
namespace {

[[maybe_unused]] bool is_granted(std::atomic<int64_t>& left, bool comes_back) {
  int64_t seen = left;
  while (seen >= (comes_back ? 0 : 1) && !left.compare_exchange_weak(seen, seen - 1)) {
  }
  if (seen != 0) return true;
  has_refused = true;
  return false;
}

}  // namespace
}  // namespace tutti::test

// The sanitizers have their own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t bytes) {
  using namespace tutti::test;
  void* memory = is_granted(allocations_left, heap_comes_back) ? std::malloc(bytes) : nullptr;
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*body)(void*), void* argument) {
  using namespace tutti::test;
  static const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, __func__));
  return is_granted(threads_left, false) ? real(thread, attributes, body, argument) : EAGAIN;
}
#endif
