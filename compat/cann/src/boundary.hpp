// What all entry points share: the way from exceptions to each interface's codes, and handles.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tutti/tutti.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "acl/launches.hpp"

namespace tutti::cann {

/// Its message is already the last error of the thread that threw it.
struct Failure : std::runtime_error {
  Failure(tutti_status cause, const std::string& message)
      : std::runtime_error(message), status(cause) {}

  tutti_status status;
  bool null_pointer = false;
  bool unreadable_file = false;
  int code = 0;  ///< of the interface that threw it, where the status is too coarse
};

/// Logs the message, and makes it this thread's last error.
Failure logged(tutti_status status, const std::string& message);

template <class... Args>
[[noreturn]] void fail_with(int code, fmt::format_string<Args...> format, Args&&... args) {
  Failure failure =
      logged(TUTTI_ERROR_INVALID_ARGUMENT, fmt::format(format, std::forward<Args>(args)...));
  failure.code = code;
  throw Failure(failure);
}

template <class... Args>
[[noreturn]] void fail_argument(fmt::format_string<Args...> format, Args&&... args) {
  fail_with(0, format, std::forward<Args>(args)...);
}

/// Throws a failure that was kept while other calls were made, or that another thread had.
[[noreturn]] void fail_again(const Failure& failure);
[[noreturn]] void fail_null(const char* what);
[[noreturn]] void fail_unsupported(const char* what, const char* remedy);

inline void check(tutti_status status) {
  if (status != TUTTI_OK) throw Failure(status, tutti_last_error());
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) fail_null(what);
  return *pointer;
}

/// The exception being handled. It may come from a user's callback.
Failure current_failure();

/// Runs an entry point's body. Success is 0 in every interface.
template <auto kCodeOf, class Body>
auto guarded(Body body) {
  using Code = decltype(kCodeOf(current_failure()));
  try {
    Launches launches;
    body();
    launches.finish();
    return Code{};
  } catch (const std::exception&) {
    return kCodeOf(current_failure());
  }
}

/// Calls `step` with every item, even after a failure, and throws the first failure.
void for_all(const auto& items, auto step) {
  std::optional<Failure> first;
  for (const auto& item : items) {
    try {
      step(item);
    } catch (const Failure& failure) {
      if (!first) first = failure;
    }
  }
  if (first) fail_again(*first);
}

/// Empty if it is not set.
std::string environment(const char* name);
double setting(const char* name);
/// Whether to refuse all that cannot be shown to be right. Every call asks, so it is quick to say
/// no.
inline bool strict() {
  return std::getenv("TUTTI_STRICT") != nullptr && setting("TUTTI_STRICT") != 0;
}

/// How many forks lie between the first process and this one.
unsigned fork_generation();

/// This process's one T. A forked child makes its own, because the parent's holds threads that the
/// child lacks. None is ever destroyed, so threads may use it while the process exits.
template <class T>
T& per_process() {
  struct Holder {
    unsigned generation = fork_generation();
    Holder* parents = nullptr;  // keeps it reachable for leak checkers
    T value;
  };
  static std::atomic<Holder*> current{nullptr};
  Holder* holder = current.load(std::memory_order_acquire);
  if (holder != nullptr && holder->generation == fork_generation()) return holder->value;
  auto fresh = std::make_unique<Holder>();
  fresh->parents = holder;
  if (current.compare_exchange_strong(holder, fresh.get())) holder = fresh.release();
  return holder->value;
}

/// The live objects behind one kind of handle. Every kind is a void*, so the compiler cannot tell
/// a stream from a communicator; this can. T::kNoun names the kind.
template <class T>
class Handles {
 public:
  static void* add(std::shared_ptr<T> object) {
    Handles& all = per_process<Handles>();
    const std::lock_guard lock(all.mutex_);
    void* handle = object.get();
    all.live_.emplace(handle, std::move(object));
    return handle;
  }

  static std::shared_ptr<T> find(void* handle) {
    Handles& all = per_process<Handles>();
    const std::lock_guard lock(all.mutex_);
    return all.entry(handle)->second;
  }

  /// Null if there is none.
  static std::shared_ptr<T> find_if_live(void* handle) {
    Handles& all = per_process<Handles>();
    const std::lock_guard lock(all.mutex_);
    const auto found = all.live_.find(handle);
    return found != all.live_.end() ? found->second : nullptr;
  }

  static std::shared_ptr<T> remove(void* handle) {
    Handles& all = per_process<Handles>();
    const std::lock_guard lock(all.mutex_);
    return std::move(all.live_.extract(all.entry(handle)).mapped());
  }

 private:
  auto entry(void* handle) {
    if (handle == nullptr) fail_null(T::kNoun);
    const auto found = live_.find(handle);
    if (found == live_.end()) {
      fail_argument("{} has been destroyed, or is not one that this process made.", T::kNoun);
    }
    return found;
  }

  std::mutex mutex_;
  std::unordered_map<void*, std::shared_ptr<T>> live_;
};

/// Owns an object of the C API.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto* object) const { kDestroy(object); }
};
template <class T, auto kDestroy>
using Owned = std::unique_ptr<T, Destroyer<kDestroy>>;

}  // namespace tutti::cann
