#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/catalog.hpp"
#include "base/clock.hpp"
#include "base/errand.hpp"
#include "comm/call.hpp"

namespace tutti {

/// A place in a communicator's order of collectives. Several calls may share one, as a graph's do.
struct Turn {
  uint64_t ticket;
  Algorithm forced;  ///< as it was set when the turn was taken
  bool ends = true;  ///< the next ticket is served after this call
};

/// Measures how long something has stood still, by looking at it now and then.
class StallClock {
 public:
  double seconds_at(uint64_t progress, Time time) {
    const bool stalls = last_look_ && progress == seen_;
    seconds_ = stalls ? seconds_ + std::min(seconds_between(*last_look_, time), kLongestGap) : 0;
    last_look_ = time;
    seen_ = progress;
    return seconds_;
  }
  void stop() { last_look_.reset(); }
  /// At the last look.
  double seconds() const { return last_look_ ? seconds_ : 0; }

 private:
  // A longer one means that we were suspended, most likely with the peers: no fault of theirs.
  static constexpr double kLongestGap = 0.5;

  std::optional<Time> last_look_;
  double seconds_ = 0;
  uint64_t seen_ = 0;
};

struct Request;

/// One call of a request. Once issued, it is the driver's alone.
struct Operation {
  enum class Role : uint8_t {
    call,
    refusal,  ///< tells the peers that the call was refused here
    pass,     ///< only ends a turn
  };

  Call call;
  Role role = Role::call;

  Turn turn{};
  std::string refusal;  ///< what the peers read after this rank's name

  Request* request = nullptr;
  uint64_t sequence = 0;  ///< of a collective that has started
  uint64_t progress = 0;  ///< of a message or a kernel
  int source = -1;        ///< of a matched receive; the rank that a kernel waits for
  double timeout = 0;     ///< the communicator's when it was issued, unless that has been raised
  StallClock stall;
  std::optional<Operation*> next_to_fail;  ///< a list that needs no memory of its own
  std::optional<Time> census_since;        ///< when the other hosts were all asked about it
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
