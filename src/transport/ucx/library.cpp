#include "transport/ucx/library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace tutti::ucx {
namespace {

[[noreturn]] void fail_absent() {
  fail(TUTTI_ERROR_UNSUPPORTED,
       "cannot load UCX: {}. Install UCX 1.10 or later (Debian: libucx0), or use tcp.", dlerror());
}

Library load() {
  // Never closed: UCX has threads and exit handlers.
  void* handle = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail_absent();
  const auto find = [&](const char* name) {
    void* function = dlsym(handle, name);
    if (function == nullptr) fail_absent();
    return function;
  };
#define TUTTI_FIND(name) reinterpret_cast<decltype(Library::name)>(find(#name)),
  return {TUTTI_UCX_FUNCTIONS(TUTTI_FIND)};
#undef TUTTI_FIND
}

}  // namespace

const Library& library() {
  static Library loaded = load();  // tests wrap its entries, to count calls
  return loaded;
}

void check(ucs_status_t status, const char* action) {
  if (status == UCS_OK) return;
  fail(TUTTI_ERROR_SYSTEM,
       "UCX cannot {}: {}. Check UCX_TLS and UCX_NET_DEVICES against `ucx_info -d`.", action,
       library().ucs_status_string(status));
}

}  // namespace tutti::ucx
