// The way from a failure to ACL's codes.
#pragma once

#include <acl/acl.h>

#include <cmath>

#include "boundary.hpp"

namespace tutti::cann {

aclError acl_code(const Failure& failure);
aclError acl(auto body) { return guarded<acl_code>(body); }

/// ACL's timeouts are in milliseconds, and -1 means never.
inline double seconds_of(int32_t ms) {
  if (ms < -1) fail_argument("the timeout is {} ms. Pass 0 or more, or -1 to wait for ever.", ms);
  return ms == -1 ? HUGE_VAL : ms / 1000.0;
}

}  // namespace tutti::cann
