#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tutti/tutti.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace tutti {

/// Every failure inside the library. The C entry points turn it into a status and a message.
class Error : public std::runtime_error {
 public:
  Error(tutti_status status, const std::string& message, int culprit = -1)
      : std::runtime_error(message), status_(status), culprit_(culprit) {}

  tutti_status status() const { return status_; }
  /// The rank to blame, or -1.
  int culprit() const { return culprit_; }
  /// The same failure, with `context` and a colon before its message.
  Error within(const std::string& context) const {
    return {status_, context + ": " + what(), culprit_};
  }

 private:
  tutti_status status_;
  int culprit_;
};

[[noreturn]] void throw_error(tutti_status status, const std::string& message);

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(tutti_status status,
                                                 fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw_error(status, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_argument(fmt::format_string<Args...> format, Args&&... args) {
  fail(TUTTI_ERROR_INVALID_ARGUMENT, format, std::forward<Args>(args)...);
}

/// Throws errno's failure: "cannot <action>: <cause>", and a remedy where there is one.
[[noreturn]] void fail_errno(const char* action);

/// The exception being handled, as an Error. Call it only inside a catch block.
Error current_error() noexcept;

// The way from a failure to its callers must not itself fail for want of memory, or they would
// hang.

/// Needs no memory, nor does a copy of any Error.
const Error& out_of_memory() noexcept;
/// Says whether `step` got to its end.
bool if_memory_allows(const auto& step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

/// "rank 3", or "ranks 0-2, 5". `ranks` ascend.
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace tutti
