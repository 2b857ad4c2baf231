// Which line of a kernel has called the C layer, whose functions have no parameter for it.
#pragma once

#include <map>
#include <string_view>

#include "ccu/kernel.hpp"

namespace tutti::cann::ccu {

/// A call into this library. As a default argument, it fills itself in.
struct EntryPoint {
  EntryPoint(const char* function = __builtin_FUNCTION(),
             const void* caller = __builtin_return_address(0))
      : name(function), returns_to(caller) {}
  std::string_view name;
  const void* returns_to;
};

/// Of one kernel. Most primitives announce their line, which the compiler has told them. For the
/// others it is in the caller's debug information. Without that, a call is named by the last line
/// that is known: "NotifyWait 2 after ring.cpp:41".
class CallSites {
 public:
  void announce(const Site& site) { announced_ = site; }
  Site site_of(const EntryPoint& entry);
  /// Something has been recorded there.
  void pass(const Site& site);

 private:
  Site announced_{nullptr, 0};
  Site last_known_{nullptr, 0};
  const char* last_counted_ = nullptr;           // the text of the last site that is no line
  std::map<std::string_view, int> calls_since_;  // last_known_, by name
};

}  // namespace tutti::cann::ccu
