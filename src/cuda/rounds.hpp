// Cutting a program at its waits, for processes that share a card.
//
// Their kernels take turns, so one that spins for another's wastes its whole time slice. Instead
// each kernel runs until it would have to wait, and the streams meet at a barrier before the next.
#pragma once

#include "program/program.hpp"

namespace tutti::cuda {

/// How many such rounds take every rank to its end, found by running all parts with no data. A real
/// kernel may get further in a round, but never less far. Throws if the answer depends on data.
uint32_t count_rounds(const program::Program& program, uint64_t bytes, uint64_t root,
                      uint64_t slot_bytes);

}  // namespace tutti::cuda
