// What the tests of streams and graphs share. They take handles and lambdas from tutti.hpp, and
// use the C API wherever they judge a status.
#pragma once

#include <latch>
#include <tutti/tutti.hpp>

#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

inline constexpr tutti_status kBad = TUTTI_ERROR_INVALID_ARGUMENT;

/// Runs `body` in a child, like all that starts threads or could hang.
inline void alone(const std::function<void()>& body) {
  expect_all_passed(run_forked(1, [&](int) { body(); }));
}

inline void on_ranks(const Job& job, const std::function<void(const Comm&)>& body) {
  expect_ranks_pass(job, [&](tutti_comm*& comm) { body(Comm(std::exchange(comm, nullptr))); });
}

inline tutti_status sync(const Stream& stream) { return tutti_stream_synchronize(stream.get()); }

inline void sum(const Comm& comm, Out data, On on = {}) {
  comm.all_reduce({data.data, data.count, data.dtype}, data, TUTTI_SUM, on);
}

inline Failure failure_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Failure& failure) {
    return failure;
  }
  return {TUTTI_OK, ""};
}

inline void throw_disk_full() { throw Failure(TUTTI_ERROR_SYSTEM, "the disk is full"); }

/// Holds a stream up until it is opened.
class Gate {
 public:
  explicit Gate(const Stream& stream) {
    stream.run([latch = latch_] { latch->wait(); });
  }
  void open() { latch_->count_down(); }

 private:
  std::shared_ptr<std::latch> latch_ = std::make_shared<std::latch>(1);
};

}  // namespace tutti::test
