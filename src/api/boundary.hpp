// What every entry point shares: handles, and the way from exceptions to statuses.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>

#include "comm/communicator.hpp"

namespace tutti {
namespace fused {
struct Workspace;
}
namespace moe {
class Programs;
}
std::shared_ptr<fused::Workspace> make_workspace();
std::shared_ptr<moe::Programs> make_routed_programs();
}  // namespace tutti

struct tutti_comm {
  std::shared_ptr<tutti::Communicator> communicator;
  std::shared_ptr<tutti::fused::Workspace> workspace = tutti::make_workspace();
  std::shared_ptr<tutti::moe::Programs> routed_programs = tutti::make_routed_programs();
};

struct tutti_request {
  std::shared_ptr<tutti::Communicator> communicator;
  std::shared_ptr<tutti::Request> request;
};

namespace tutti {

/// Keeps the exception being handled as this thread's last error.
[[gnu::cold]] tutti_status remember_error() noexcept;
/// How many errors this thread has had.
uint64_t errors_so_far();

template <class Body>
[[gnu::always_inline]] inline tutti_status guarded(Body body) {
  try {
    body();
    return TUTTI_OK;
  } catch (const std::exception&) {
    return remember_error();
  }
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) fail_argument("{} is null.", what);
  return *pointer;
}

inline void check_own(bool inherited, const char* what) {
  if (inherited)
    fail_argument("a forked child cannot use its parent's {}. Create a new one.", +what);
}

inline Communicator& usable(const std::shared_ptr<Communicator>& communicator) {
  check_own(communicator->inherited(), "communicator");
  return *communicator;
}

inline Communicator& open(const tutti_comm* comm) {
  return usable(required(comm, "the communicator").communicator);
}

/// Refuses collectives for a pointer that the communicator never sees. The peers must hear of it,
/// or they would pair their calls with this rank's next ones.
[[noreturn]] inline void refuse_null(Communicator& communicator,
                                     const std::vector<tutti_call_kind>& kinds, const char* what) {
  communicator.decline(kinds, fmt::format("had its call refused: {} is null.", what), {});
  fail_argument("{} is null.", what);
}

/// Frees a handle. A forked child keeps it instead: what it owns may be locked by, or waiting for,
/// threads that the child does not have.
void keep_for_ever(const void* handle);
template <class Handle>
void dispose(Handle* handle, bool inherited) {
  if (inherited) {
    keep_for_ever(handle);
  } else {
    delete handle;
  }
}

/// Reads a struct that carries its own size. Fields that the caller's header lacks are zero, and
/// fields that this library lacks must be. `first_size` is its size in the first release.
template <class T>
T read_sized(const T* given, size_t first_size, const char* what) {
  const size_t size = required(given, what).struct_size;
  if (size < first_size || size > 4096) {
    fail_argument("the struct_size of {} is {}. Set it to the struct's sizeof.", what, size);
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  if (size > sizeof(T) && std::any_of(bytes + sizeof(T), bytes + size, std::identity())) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} uses fields of a newer Tutti. Upgrade the library.", what);
  }
  T result{};
  std::memcpy(&result, given, std::min(size, sizeof(T)));
  return result;
}

tutti_comm_options read_comm_options(const tutti_comm_options* options);

/// Reads an array of calls, whose stride is the first one's struct_size.
std::vector<tutti_call> read_calls(const tutti_call* calls, size_t count);

}  // namespace tutti
