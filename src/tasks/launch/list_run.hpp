// One run of a loaded list.
#pragma once

#include "tasks/launch/loader.hpp"

namespace tutti::launch {

/// Lays out the arguments, with the bindings of the graph launch that this thread is running.
std::unique_ptr<Ensemble> begin_run(const LoadedList& list, const Ensemble::Turns& sequence_slots);

/// `worker` is the one that a run gave to a function.
void barrier(const tutti_worker& worker);

/// The launch of a role's TUTTI_KERNEL.
tutti_call kernel_call(const Role& role, const ArgsBlock& block);

}  // namespace tutti::launch
