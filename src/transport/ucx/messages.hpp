// A stream of bytes as tagged messages, of which several are in flight. A long part is cut into
// messages of its own, which UCX can move by RDMA from one user's buffer to the other's. Short
// parts are gathered. All of this needs the worker's lock.
#pragma once

#include <deque>

#include "base/types.hpp"
#include "base/wire.hpp"
#include "transport/ucx/registration.hpp"
#include "transport/ucx/request.hpp"

namespace tutti::ucx {

inline constexpr size_t kLongestMessage = kMiB;

/// The messages in flight in one direction, in the order of the stream.
class MessageQueue {
 public:
  explicit MessageQueue(const Context& context) : context_(context) {}

  bool empty() const { return messages_.empty(); }
  /// The first has arrived or failed.
  bool has_news() const { return !empty() && !messages_.front().request.is_pending(); }
  bool has_failed() const { return has_failed_; }
  /// UCX is still using some buffer.
  bool is_busy() const;
  /// Ends the requests, and leaves the queue empty. Nothing may be started afterwards.
  void abandon();

 protected:
  struct Message {
    size_t bytes = 0;
    std::vector<std::byte> copy;  // it is empty if UCX uses the caller's buffer
    size_t counted = 0;
    std::unique_ptr<Registration> registration;
    Request request;
  };

  /// Returns the parameters for the operation that moves the last message at `data`.
  ucp_request_param_t prepare(std::byte* data, bool is_written);
  /// Null unless the first has succeeded.
  Message* first_whole();

  const Context& context_;
  std::deque<Message> messages_;
  std::deque<Message> abandoned_;  // UCX looks at their registrations when their worker ends
  size_t uncounted_ = 0;           // of their bytes
  bool has_failed_ = false;
};

/// In both classes, `parts` begin with the first byte that count() has not yet counted.
class Sends : public MessageQueue {
 public:
  using MessageQueue::MessageQueue;

  /// Starts messages until `room` bytes are in flight.
  void start(ucp_ep_h endpoint, ucp_tag_t tag, std::span<const iovec> parts, size_t room);
  /// Returns how many more bytes have gone.
  size_t count();
};

class Receives : public MessageQueue {
 public:
  using MessageQueue::MessageQueue;

  /// Starts to receive those messages that have been announced.
  void start(ucp_worker_h worker, ucp_tag_t tag, std::span<const iovec> parts);
  /// Returns how many more bytes are in the parts.
  size_t count(std::span<const iovec> parts);
  /// The length of the next message, if it has been announced.
  static std::optional<size_t> announced(ucp_worker_h worker, ucp_tag_t tag);
};

}  // namespace tutti::ucx
