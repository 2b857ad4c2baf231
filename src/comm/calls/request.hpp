#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/catalog.hpp"
#include "base/deadline.hpp"
#include "base/stream_scope.hpp"
#include "comm/calls/call.hpp"

namespace tutti {

/// A turn in a communicator's order of collectives. Several calls may share one, as a graph's do.
struct SequenceSlot {
  uint64_t position;
  Algorithm forced;  ///< as it was set when the turn was taken
  bool ends = true;  ///< the next slot is served after this call
};

struct Request;
struct WindowAccess;

/// One call of a request. Once issued, it is the driver's alone.
struct Operation {
  enum class Role : uint8_t {
    call,
    refusal,  ///< tells the peers that the call was refused here
    pass,     ///< only ends a turn
  };

  Call call;
  Role role = Role::call;

  SequenceSlot sequence_slot{};
  std::string refusal;                   ///< what the peers read after this rank's name
  std::shared_ptr<WindowAccess> access;  ///< of a call on a window

  Request* request = nullptr;
  uint64_t sequence = 0;  ///< of a collective that has started
  uint64_t progress = 0;  ///< of a message or a kernel
  int source = -1;        ///< of a matched receive; the rank that a kernel waits for
  double timeout = 0;     ///< the communicator's when it was issued, unless that has been raised
  StallClock stall;
  std::optional<Operation*> next_to_fail;  ///< a list that needs no memory of its own
  std::optional<Time> diagnosis_since;     ///< when the other hosts were all asked about it
  StallClock answers;                      ///< to that
  std::optional<Time> first_seen;          ///< by Recorder::show_waits()
  uint64_t traced_as = 0;                  ///< its number in the trace, until it ends

  /// A longer timeout counts from now, so that the wait which brought it gets its whole time.
  void raise_timeout(double seconds) {
    if (seconds <= timeout) return;
    timeout = seconds;
    stall.stop();
  }
};

/// A batch of calls in flight.
struct Request {
  std::vector<Operation> operations;
  std::atomic<int> waiters{0};
  LongestWait longest_wait;
  /// Release, paired with the waiters' acquire: the buffers and `error` are theirs to read.
  std::atomic<bool> done{false};
  std::optional<Error> error;

  size_t unfinished = 0;
  std::shared_ptr<Request> self;  ///< keeps it alive until it is done
};

}  // namespace tutti
