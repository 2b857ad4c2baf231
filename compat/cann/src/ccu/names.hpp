// The user's words for what a kernel uses, so that reports speak of notifies, events and buffers.
#pragma once

#include "ccu/kernel.hpp"

namespace tutti::cann::ccu {

/// The kernel's events and buffers must start the program's flags and scratch.
void give_names(const Kernel& kernel, Instance& instance, program::Builder& builder);

}  // namespace tutti::cann::ccu
