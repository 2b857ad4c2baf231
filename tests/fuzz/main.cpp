// libFuzzer's entry points. It leaves alone the flag that chooses the target, for its two dashes.

#include <cstdio>
#include <cstdlib>
#include <span>

#include "fuzz/targets.hpp"

namespace {

const tutti::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter)
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const char* argument : std::span(*argv, *argc)) {
    for (const tutti::fuzz::Target& target : tutti::fuzz::kTargets) {
      if (argument == "--target=" + std::string(target.name)) chosen = &target;
    }
  }
  if (chosen != nullptr) return 0;
  std::fputs("Pass --target=NAME, with the name of a folder in tests/fuzz/inputs.\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
