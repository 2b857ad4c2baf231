#pragma once

#include <sched.h>

namespace tutti {

/// The cores that this thread may run on.
cpu_set_t allowed_cores();

/// How many of `cores` can be busy at once, given the control group's CPU quota.
int usable_cores(const cpu_set_t& cores);

}  // namespace tutti
