// A rank's trace of one communicator, as it is stored: a head, and then a ring of events. Numbers
// are little-endian. Files of every version must stay readable.
#pragma once

#include <tutti/recorder.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.hpp"

namespace tutti {

inline constexpr std::string_view kTraceExtension = ".tutti-trace";
inline constexpr size_t kMostTraceBytes = 1024 * kMiB;

struct TraceEvent {
  uint64_t time;
  uint64_t number;
  uint64_t count;
  // As the public enumerations have them.
  uint8_t type;
  uint8_t kind;
  uint8_t dtype;
  uint8_t op;
  int16_t peer;
  uint8_t algorithm;  ///< an index into the head's list
  uint8_t status;
};

struct TraceHead {
  static constexpr std::array<char, 8> kMagic = {'t', 'u', 't', 't', 'i', 't', 'r', 'c'};
  static constexpr uint32_t kVersion = 1;

  std::array<char, 8> magic;
  uint32_t version;
  uint32_t closed;  ///< 1 once the rank has destroyed the communicator
  /// Event n lies in slot n % slots. The oldest slot of a full ring may be half overwritten.
  uint64_t written;
  uint64_t slots;

  uint64_t communicator;
  uint64_t process;  ///< random
  uint64_t clock;    ///< equal for processes that read the same monotonic clock
  uint64_t started;  ///< on that clock
  uint64_t started_on_wall;
  uint32_t pid;
  uint32_t rank;
  uint32_t size;
  uint32_t host;
  // Text, padded with zeros.
  std::array<char, 128> name;
  std::array<char, 72> machine;
  std::array<char, 224> algorithms;  ///< with commas between
  std::array<char, 512> failure;
};
static_assert(sizeof(TraceEvent) == 32 && sizeof(TraceHead) == 1024);

template <size_t N>
std::string text_in(const std::array<char, N>& field) {
  const std::string_view all(field.data(), N);
  return std::string(all.substr(0, all.find('\0')));
}

/// One call, as its events tell it. begin <= agreed <= end, and the waits lie in order between.
struct TracedCall {
  struct Pause {
    uint64_t begin;
    uint64_t end;
    int peer;  ///< -1 if unknown
  };

  tutti_call_kind kind;
  tutti_dtype dtype;
  tutti_op op;
  int peer;
  uint8_t algorithm;
  uint64_t number;
  uint64_t count;
  uint64_t begin;
  uint64_t agreed;  ///< its end, if it never got that far
  uint64_t end;     ///< the trace's last event, if it never ended
  bool ended;
  tutti_status status;
  std::vector<Pause> waits;
};

struct RankTrace {
  TraceHead head;
  std::vector<std::string> algorithms;
  std::vector<TracedCall> calls;  ///< in the order begun
  uint64_t overwritten;           ///< events
};

/// Takes any bytes. Afterwards ranks are in range, and times are below 2^62. A call whose beginning
/// was overwritten is left out.
RankTrace read_trace(std::string_view bytes);

}  // namespace tutti
