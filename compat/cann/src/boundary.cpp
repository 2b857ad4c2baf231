#include "boundary.hpp"

#include <pthread.h>

#include <cstdlib>

namespace tutti::cann {

Failure logged(tutti_status status, const std::string& message) {
  return {tutti_fail(status, message.c_str()), message};
}

void fail_again(const Failure& failure) {
  if (failure.what() != std::string_view(tutti_last_error())) {
    tutti_fail(failure.status, failure.what());
  }
  throw Failure(failure);
}

void fail_null(const char* what) {
  Failure failure = logged(TUTTI_ERROR_INVALID_ARGUMENT, fmt::format("{} is null.", what));
  failure.null_pointer = true;
  throw Failure(failure);
}

void fail_unsupported(const char* what, const char* remedy) {
  throw logged(TUTTI_ERROR_UNSUPPORTED, fmt::format("{} is not supported. {}", what, remedy));
}

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return logged(TUTTI_ERROR_RESOURCES, "out of memory");
  } catch (const std::exception& error) {
    return logged(TUTTI_ERROR_INTERNAL, error.what());
  }
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

double setting(const char* name) {
  double value = 0;
  check(tutti_setting(name, &value));
  return value;
}

unsigned fork_generation() {
  static std::atomic<unsigned> forks{0};
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

}  // namespace tutti::cann
