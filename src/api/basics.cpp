// Errors, names and memory.

#include <cstdio>

#include "api/boundary.hpp"
#include "base/arena.hpp"
#include "base/thread.hpp"

using namespace tutti;

namespace {

struct LastError {
  std::string message;
  int culprit = -1;
  uint64_t count = 0;
};

LastError& last_error() { return per_thread<LastError>(); }

}  // namespace

tutti_status tutti::remember_error() noexcept {
  ++last_error().count;
  try {
    const Error error = current_error();
    last_error().message = error.what();
    last_error().culprit = error.culprit();
    if (logs_errors()) std::fprintf(stderr, "tutti: %s\n", error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    last_error().message = "out of memory";  // short enough to need none
    last_error().culprit = -1;
    return TUTTI_ERROR_RESOURCES;
  }
}

uint64_t tutti::errors_so_far() { return last_error().count; }

void tutti::keep_for_ever(const void* handle) {
  struct Kept {
    std::mutex mutex;
    std::vector<const void*> handles;
  };
  auto& kept = per_process<Kept>();
  const std::lock_guard lock(kept.mutex);
  kept.handles.push_back(handle);
}

const char* tutti_last_error() { return last_error().message.c_str(); }

int tutti_last_error_rank() { return last_error().culprit; }

tutti_status tutti_fail(tutti_status status, const char* message) {
  if (status == TUTTI_OK) return status;
  return guarded([&] { throw Error(status, message != nullptr ? message : ""); });
}

const char* tutti_status_name(tutti_status status) {
  constexpr std::array kNames = {"ok",           "invalid argument", "unsupported",
                                 "mismatch",     "peer lost",        "timeout",
                                 "aborted",      "interrupted",      "out of resources",
                                 "system error", "internal error",   "faulty program",
                                 "undecided",    "excluded"};
  return static_cast<size_t>(status) < kNames.size() ? kNames[status] : "unknown";
}

const char* tutti_version() { return TUTTI_VERSION; }

tutti_status tutti_setting(const char* name, double* value) {
  return guarded([&] { required(value, "value") = numeric_setting(&required(name, "name")); });
}

size_t tutti_dtype_size(tutti_dtype dtype) { return is_known(dtype) ? kDtypes[dtype].size : 0; }

tutti_status tutti_alloc(size_t bytes, void** ptr) {
  return guarded([&] {
    required(ptr, "ptr") = nullptr;
    *ptr = Arena::mine().allocate(bytes);
  });
}

tutti_status tutti_free(void* ptr) {
  return guarded([&] {
    if (ptr != nullptr) Arena::mine().release(ptr);
  });
}
