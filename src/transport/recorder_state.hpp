// What a rank tells of itself in shared memory: to its peers when a call fails, and to
// `tutti inspect` at any time. Times are nanoseconds of the host's monotonic clock.
#pragma once

#include <vector>

#include "base/clock.hpp"
#include "base/published.hpp"
#include "base/types.hpp"

namespace tutti {

/// `unreachable`: a rank on another host whose connections fail, with no word of why.
enum class Liveness : uint32_t { present, left, exited, died, unreachable };

inline uint64_t nanoseconds_of(Time time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

struct CallWords {
  uint64_t sequence;  ///< 0 unless it is a collective that has begun on the host
  uint64_t signature;
  uint64_t count;

  bool operator==(const CallWords&) const = default;
};

/// One entry in the ring of last calls. Atomic, because anyone may read it at any time.
struct CallSlot {
  std::atomic<uint64_t> sequence;
  std::atomic<uint64_t> signature;
  std::atomic<uint64_t> count;
  std::atomic<uint64_t> start_ns;

  CallWords words() const { return {sequence.load(), signature.load(), count.load()}; }
};

/// A call that has taken long enough to be looked at on the slow path.
struct PendingCall {
  enum class Kind : uint16_t {
    none,
    blocking,
    posted,  ///< a message or a kernel that no caller waits for yet
    queued,  ///< a collective behind an earlier turn of the same rank
    shrink,  ///< its `call` is zeros
  };

  CallWords call;
  uint64_t since;
  uint64_t moved;  ///< when it last got any further
  int32_t tag;
  int16_t awaited;  ///< a rank, or -1 for any
  Kind kind;
};

struct PendingCalls {
  uint64_t unfinished;               ///< how many calls there are in all
  std::array<PendingCall, 3> first;  ///< the collective, and then messages that callers wait for
};

struct Identity {
  uint64_t pid;
  uint64_t pid_namespace;  ///< its inode, or 0 without /proc
  uint64_t created;
  std::array<char, 128> name;
};

struct DeviceSlot {
  std::atomic<uint64_t> host_calls;  ///< how many of those came before it
  std::atomic<uint64_t> signature;
  std::atomic<uint64_t> count;
};

/// The calls on CUDA streams. They pass the driver by, so they have a ring of their own.
struct DeviceState {
  using RouteText = std::array<char, 160>;

  std::atomic<uint64_t> calls;
  std::atomic<uint64_t> bytes;
  std::array<DeviceSlot, 2 * TUTTI_HISTORY_LENGTH> ring;
  Published<RouteText> route;   ///< how they travel, and why; empty until the rank has attached
  Published<PendingCall> wait;  ///< the one that a kernel or the stream has waited in for a while
};

struct alignas(2 * kCacheLine) RecorderState {
  std::atomic<uint64_t> finished;  ///< the last collective that this rank has left for good
  std::atomic<uint64_t> calls;
  std::atomic<uint64_t> bytes;
  std::atomic<uint64_t> closed;  ///< the rank has destroyed the communicator
  /// Twice what is shown, so that a reader is seldom overtaken.
  std::array<CallSlot, 2 * TUTTI_HISTORY_LENGTH> ring;
  Published<PendingCalls> waits;
  Published<Identity> identity;
  Published<PendingCall> shrink;        ///< apart from `waits`, since the driver does not write it
  std::atomic<uint64_t> single_copies;  ///< its calls that read a peer's buffer by choice
  std::atomic<uint8_t> staging;         ///< 1 + the CopyMethod that it last staged with, or 0
  std::atomic<uint64_t> attended;       ///< when its driver last looked at a waiting collective
  DeviceState device;

  uint64_t all_calls() const { return calls + device.calls; }
  uint64_t all_bytes() const { return bytes + device.bytes; }
  bool attended_since(Time time) const { return attended.load() >= nanoseconds_of(time); }
  void count_single_copy() { single_copies.fetch_add(1, std::memory_order_relaxed); }
};

/// Adds the waits that the driver does not know of, if there are any. A shrink comes first.
PendingCalls all_waits(PendingCalls waits, const PendingCall& shrink, const PendingCall& on_device);

struct TimedCall : CallWords {
  uint64_t start_ns;
};
/// Up to `most` of the last calls, on the host and on devices, newest first. A rank that is busy
/// may overwrite them meanwhile. `total` gets the calls up to the newest.
std::vector<TimedCall> last_calls(const RecorderState& recorder_state, size_t most,
                                  uint64_t& total);

/// A RecorderState in brief.
struct RankStatus {
  uint64_t time;
  uint64_t calls;
  uint64_t bytes;
  uint64_t finished;
  CallWords last;
  CallWords last_collective;  ///< zeros if the ring holds none
  PendingCalls waits;
};

RankStatus status_of(const RecorderState& recorder_state, Time time);

inline constexpr size_t kMostNotableCalls = 6;
/// What an error quotes, oldest first: the last four calls, and the last two collectives if
/// messages have pushed those out.
std::vector<CallWords> notable_calls(const RecorderState& recorder_state);

/// What has been heard of a rank on another host, with its times on this host's clock.
struct GossipEntry {
  RankStatus status;
  uint32_t edition;  ///< its rank counts them from 1
  Liveness liveness;
};

/// The first bytes of a host's segment, which lead an outsider to the rest. Every rank stores the
/// same values, so that none has to be running.
struct SegmentHeader {
  static constexpr uint64_t kMagic = 0x6765'7369'7474'7574;  // "tuttiseg"
  /// Changes with the meaning of anything in this file, or of a Signature.
  static constexpr uint64_t kVersion = 2;

  struct Facts {
    uint64_t version;
    uint64_t communicator;  ///< the same on every host
    uint32_t size;
    uint32_t host;
    // Offsets in the segment; a window's members are those of the first window.
    uint64_t first_to_fail_at;
    uint64_t recorder_state_at;
    uint64_t gossip_at;
    uint64_t failure_at;
    uint64_t window_bytes;
    std::array<uint16_t, kMaxRanks> host_of;
  };

  std::atomic<uint64_t> magic;  ///< stored last
  AtomicWords<Facts> facts;
};

}  // namespace tutti
