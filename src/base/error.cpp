#include "base/error.hpp"

#include <cerrno>
#include <system_error>

namespace tutti {
namespace {

Error system_error(const std::string& message, int number) {
  switch (number) {
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
      return {TUTTI_ERROR_RESOURCES, message + ". Raise the limit on open files (ulimit -n)."};
    case ENOMEM:
    case ENOSPC:
    case ENOBUFS:
      return {TUTTI_ERROR_RESOURCES, message + ". Free some memory, or raise its limit."};
    case EAGAIN:
      return {TUTTI_ERROR_RESOURCES,
              message + ". Raise the limit on threads (ulimit -u), or on memory for their stacks."};
    default:
      return {TUTTI_ERROR_SYSTEM, message};
  }
}

const Error* make_out_of_memory() {
  // Never destroyed, so that threads may use it while the process exits.
  static const auto* const error = new Error(system_error("out of memory", ENOMEM));
  return error;
}
[[maybe_unused]] const Error* const kMadeAtLoad = make_out_of_memory();

}  // namespace

void throw_error(tutti_status status, const std::string& message) { throw Error(status, message); }

void fail_errno(const char* action) {
  const int number = errno;
  throw system_error(fmt::format("cannot {}: {}", action, std::generic_category().message(number)),
                     number);
}

const Error& out_of_memory() noexcept { return *make_out_of_memory(); }

Error current_error() noexcept {
  Error result = out_of_memory();
  if_memory_allows([&] {
    try {
      throw;
    } catch (const Error& error) {
      result = error;
    } catch (const std::bad_alloc&) {
      return;
    } catch (const std::system_error& error) {
      result = system_error(error.what(), error.code().value());
    } catch (const std::exception& error) {
      result = {TUTTI_ERROR_INTERNAL, error.what()};
    }
  });
  return result;
}

std::string name_ranks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0; first < ranks.size();) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last == first + 1) last = first;  // "0, 1" reads better than "0-1"
    if (first != 0) text += ", ";
    text += std::to_string(ranks[first]);
    if (last != first) text += "-" + std::to_string(ranks[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace tutti
