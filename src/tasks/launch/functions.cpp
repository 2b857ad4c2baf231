#include "tasks/launch/functions.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include "base/error.hpp"

namespace tutti::launch {
namespace {

// dlsym also finds variables, and all that the library's dependencies define, such as libc.
bool is_own_function(void* library, void* address) {
  Dl_info info;
  void* ours = nullptr;
  void* owner = nullptr;
  void* symbol = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &ours) != 0 ||
      dladdr1(address, &info, &owner, RTLD_DL_LINKMAP) == 0 || owner != ours ||
      dladdr1(address, &info, &symbol, RTLD_DL_SYMENT) == 0) {
    return false;
  }
  // A function with a version for each CPU resolves to code that has no symbol of its own.
  return symbol == nullptr ||
         ELF64_ST_TYPE(static_cast<const ElfW(Sym)*>(symbol)->st_info) == STT_FUNC;
}

}  // namespace

void Functions::set(const std::string& library, const std::string& symbol,
                    tutti_launch_function function) {
  given_[{library, symbol}] = function;
}

void Functions::load(const std::string& library, const std::string& path) {
  if (library.empty() || path.empty()) fail_argument("the library's name or path is empty.");
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail_argument("cannot load library {:?}: {}", library, dlerror());
  std::shared_ptr<void> owned(handle, dlclose);
  libraries_[library] = std::move(owned);
}

tutti_launch_function Functions::find(const std::string& library, const std::string& symbol) const {
  if (const auto given = given_.find({library, symbol}); given != given_.end())
    return given->second;
  if (library.empty()) {
    fail_argument("the operator has no such function. Call tutti_operator_set_function.");
  }
  const auto loaded = libraries_.find(library);
  if (loaded == libraries_.end()) {
    fail_argument("library {:?} is not loaded. If you trust it, call tutti_operator_load_library.",
                  library);
  }
  void* address = dlsym(loaded->second.get(), symbol.c_str());
  if (address == nullptr || !is_own_function(loaded->second.get(), address)) {
    fail_argument("library {:?} defines no function {:?}. Is it extern \"C\", and visible?",
                  library, symbol);
  }
  return reinterpret_cast<tutti_launch_function>(address);
}

}  // namespace tutti::launch
