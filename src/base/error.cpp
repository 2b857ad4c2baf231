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
      return {TUTTI_ERROR_RESOURCES, message + ". Raise the limit on threads (ulimit -u)."};
    default:
      return {TUTTI_ERROR_SYSTEM, message};
  }
}

}  // namespace

void throw_formatted(tutti_status status, fmt::string_view format, fmt::format_args args) {
  throw Error(status, fmt::vformat(format, args));
}

void fail_errno(const char* action) {
  const int number = errno;
  throw system_error(fmt::format("cannot {}: {}", action, std::generic_category().message(number)),
                     number);
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return system_error("out of memory", ENOMEM);
  } catch (const std::system_error& error) {
    return system_error(error.what(), error.code().value());
  } catch (const std::exception& error) {
    return {TUTTI_ERROR_INTERNAL, error.what()};
  }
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
