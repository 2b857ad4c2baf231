#include "cuda/module/links.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <string>

namespace tutti::cuda {
namespace {

// Not every toolkit has nvml.h, and these few numbers and signatures are part of NVML's stable ABI.
using NvmlDevice = struct OpaqueNvmlDevice*;
constexpr int kNvmlOk = 0;  // as a result, and as the status of a capability
constexpr int kCanWrite = 1;
constexpr int kHasNvlink = 2;
constexpr int kMeetOnlyInTheSystem = 50;

/// Calls one of its functions. False if that fails, or if there is no NVML.
template <class... Arguments>
bool ask_nvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == kNvmlOk;
}

NvmlDevice nvml_device(const CardId& card) {
  std::string uuid = "GPU";
  for (size_t at = 0; at < card.size(); ++at) {
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", static_cast<uint8_t>(card[at]));
    if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) uuid += '-';
    uuid += digits;
  }
  static const bool is_ready = ask_nvml("nvmlInit_v2");
  NvmlDevice device = nullptr;
  return is_ready && ask_nvml("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) ? device
                                                                                  : nullptr;
}

}  // namespace

CardLink find_link(const CardId& one, const CardId& other) {
  if (one == other) return CardLink::same_card;
  const NvmlDevice a = nvml_device(one);
  const NvmlDevice b = nvml_device(other);
  if (a == nullptr || b == nullptr) return CardLink::unknown;
  int answer = 0;
  if (ask_nvml("nvmlDeviceGetP2PStatus", a, b, kHasNvlink, &answer) && answer == kNvmlOk) {
    return CardLink::nvlink;
  }
  if (ask_nvml("nvmlDeviceGetP2PStatus", a, b, kCanWrite, &answer) && answer != kNvmlOk) {
    return CardLink::none;
  }
  if (!ask_nvml("nvmlDeviceGetTopologyCommonAncestor", a, b, &answer)) return CardLink::unknown;
  return answer >= kMeetOnlyInTheSystem ? CardLink::across_sockets : CardLink::pcie;
}

}  // namespace tutti::cuda
