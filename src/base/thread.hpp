#pragma once

#include <pthread.h>

#include <functional>
#include <thread>
#include <utility>

namespace tutti {

/// Starts one of the library's own threads. It takes none of the application's asynchronous
/// signals, and waking it does not push the waker off a core that they share.
std::thread start_background_thread(const char* name, std::function<void()> body);
bool is_background_thread();

/// This thread's one T. A thread_local would be destroyed before the exit handlers and static
/// destructors run, which may still call us.
template <class T>
T& per_thread() {
  static thread_local T* mine = nullptr;
  static const pthread_key_t key = [] {
    pthread_key_t made = ~pthread_key_t{0};  // without a key, each thread leaks its T
    pthread_key_create(&made, [](void*) { delete std::exchange(mine, nullptr); });
    return made;
  }();
  if (mine == nullptr) pthread_setspecific(key, mine = new T);
  return *mine;
}

}  // namespace tutti
