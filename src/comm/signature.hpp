#pragma once

#include <bit>
#include <cstdint>

#include "algorithms/selection.hpp"

namespace tutti {

/// All that ranks must agree on besides the count, in one word, so that one comparison checks it.
struct Signature {
  uint64_t kind : 8;
  uint64_t dtype : 8;
  uint64_t op : 8;
  int64_t peer : 16;  ///< the root or the other rank, else -1
  uint64_t algorithm : 6;
  uint64_t slot_kib : 16;
  /// The one field that may differ. If it does, all ranks fall back on `algorithm`.
  uint64_t offers_zero_copy : 1;
  uint64_t refused : 1;

  uint64_t word() const { return std::bit_cast<uint64_t>(*this); }
  static Signature from(uint64_t word) { return std::bit_cast<Signature>(word); }
};

}  // namespace tutti
