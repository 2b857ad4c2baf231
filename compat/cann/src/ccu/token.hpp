// A token grants nothing: the engine bounds each remote access by the peer's registrations. It is
// a mark, a name and a stamp, so that a check can tell whose it is.
#pragma once

#include <cstdint>

namespace tutti::cann::ccu::token {

inline constexpr unsigned kMarkShift = 48;
inline constexpr uint64_t kMark = 0xcc70;
inline constexpr uint64_t kNameMask = 0xfffffffff000;

/// A check sees a stamp on those of a launch's arguments that are tokens of its own rank.
inline constexpr uint64_t kStampMask = 0xfff;
inline constexpr uint64_t kUnstamped = 0;
inline constexpr uint64_t kStale = kStampMask;
constexpr uint64_t stamp_of(int rank) { return rank + 1; }

}  // namespace tutti::cann::ccu::token
