#include "cuda/runtime.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace tutti::cuda {
namespace {

constexpr const char* kModuleFile = "libtutti_cuda.so";

// Beside libtutti, or where that would be if a program has the library linked in.
std::string find_module() {
  if (std::string chosen = environment("TUTTI_CUDA_MODULE"); !chosen.empty()) return chosen;
  Dl_info self{};
  dladdr(kModuleFile, &self);
  std::error_code ignored;
  for (const char* file : {self.dli_fname != nullptr ? self.dli_fname : "", "/proc/self/exe"}) {
    const std::filesystem::path folder = std::filesystem::canonical(file, ignored).parent_path();
    for (const auto& path : {folder / kModuleFile, folder / "../lib" / kModuleFile}) {
      if (!folder.empty() && std::filesystem::exists(path, ignored)) return path;
    }
  }
  fail(TUTTI_ERROR_UNSUPPORTED,
       "this Tutti was built without CUDA: there is no {} beside libtutti. Build it again with "
       "nvcc 12.0 or later on the PATH, or set TUTTI_CUDA_MODULE to that file.",
       kModuleFile);
}

Runtime& open_module() {
  const std::string path = find_module();
  // Never closed: CUDA has threads and exit handlers.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = module != nullptr ? dlsym(module, "tutti_cuda_open") : nullptr;
  if (symbol == nullptr) {
    fail(TUTTI_ERROR_UNSUPPORTED, "cannot load Tutti's CUDA module: {}. Check TUTTI_CUDA_MODULE.",
         dlerror());
  }
  Runtime* opened = reinterpret_cast<decltype(&tutti_cuda_open)>(symbol)(
      kModuleVersion,
      [](tutti_status status, const char* message) { throw Error(status, message); });
  if (opened == nullptr) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} is from another version of Tutti. Build the two together.",
         path);
  }
  return *opened;
}

}  // namespace

Runtime& runtime() {
  static Runtime& opened = open_module();
  return opened;
}

}  // namespace tutti::cuda
