// Errors, names and settings.

#include <cstdio>

#include "api/boundary.hpp"
#include "base/thread.hpp"

using namespace tutti;

namespace {

struct LastError {
  const char* text = "";  // in last_message(), unless there was no memory for that
  int culprit = -1;
  uint64_t count = 0;
};

thread_local LastError last_error;

std::string& last_message() {
  struct Message {
    std::string text;
    ~Message() { last_error.text = ""; }
  };
  return per_thread<Message>().text;
}

}  // namespace

tutti_status tutti::remember_error() noexcept {
  const Error error = current_error();
  last_error = {out_of_memory().what(), -1, last_error.count + 1};
  const bool kept = if_memory_allows([&] {
    if (logs_errors()) std::fprintf(stderr, "tutti: %s\n", error.what());
    last_error.text = (last_message() = error.what()).c_str();
    last_error.culprit = error.culprit();
  });
  return kept ? error.status() : TUTTI_ERROR_RESOURCES;
}

uint64_t tutti::errors_so_far() { return last_error.count; }

void tutti::keep_for_ever(const void* handle) {
  struct Kept {
    std::mutex mutex;
    std::vector<const void*> handles;
  };
  auto& kept = per_process<Kept>();
  const std::lock_guard lock(kept.mutex);
  kept.handles.push_back(handle);
}

const char* tutti_last_error() { return last_error.text; }

int tutti_last_error_rank() { return last_error.culprit; }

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
