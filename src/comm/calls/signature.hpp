#pragma once

#include <cstdint>

#include "algorithms/selection.hpp"
#include "transport/window.hpp"

namespace tutti {

/// All that ranks must agree on besides the count and the digests. It travels as one word, so that
/// one comparison checks it.
struct Signature {
  tutti_call_kind kind{};
  tutti_dtype dtype{};
  tutti_op op{};
  int peer = -1;  ///< the root or the other rank
  Choice staged{};
  /// The one field that may differ. If it does, all ranks fall back on `staged`.
  bool offers_zero_copy = false;
  bool user_program = false;
  bool refused = false;
  bool on_device = false;  ///< only the flight recorder sets it

  // Shifts, because compilers assemble bit-fields in memory and stall on reading them back.
  [[gnu::always_inline]] uint64_t word() const {
    const auto byte = [](auto field) -> uint64_t { return static_cast<uint8_t>(field); };
    return byte(kind) | byte(dtype) << 8 | byte(op) << 16 | byte(on_device) << 23 |
           uint64_t{static_cast<uint16_t>(peer)} << 24 | staged.slot_bytes / kKiB << 40 |
           byte(staged.algorithm) << 56 | byte(offers_zero_copy) << 61 | byte(user_program) << 62 |
           byte(refused) << 63;
  }

  static Signature from(uint64_t word) {
    return {static_cast<tutti_call_kind>(word & 0xff),
            static_cast<tutti_dtype>(word >> 8 & 0xff),
            static_cast<tutti_op>(word >> 16 & 0x7f),
            static_cast<int16_t>(word >> 24),
            {static_cast<Algorithm>(word >> 56 & 0x1f),
             static_cast<uint32_t>((word >> 40 & 0xffff) * kKiB)},
            (word >> 61 & 1) != 0,
            (word >> 62 & 1) != 0,
            word >> 63 != 0,
            (word >> 23 & 1) != 0};
  }
  static_assert(Header::kOffersZeroCopy == uint64_t{1} << 61 && kAlgorithmNames.size() <= 0x1f);
};

}  // namespace tutti
