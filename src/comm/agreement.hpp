// Whether the ranks made the same call, and if not, how to say so.
#pragma once

#include "comm/call.hpp"

namespace tutti {

/// Throws if any two headers that have been posted so far disagree.
void check_headers(const Engine& engine, int size);

/// Throws if a peer sends this rank other than it expects, or expects other than it sends. All
/// headers are in.
void check_pairs(const Engine& engine, const Call& call, int rank, int size);

}  // namespace tutti
