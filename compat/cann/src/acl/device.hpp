// What lies behind ACL's handles: devices, streams and events.
#pragma once

#include <acl/acl.h>

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "boundary.hpp"

namespace tutti::cann {

/// Memory that an operation touches. `name` is the user's word for it, such as "the send buffer".
struct Access {
  const char* name;
  const void* data;
  size_t bytes;
  bool writes;
};

class Stream {
 public:
  static constexpr const char* kNoun = "the stream";

  explicit Stream(const std::string& name);
  /// Null is the default stream of this thread's device.
  static std::shared_ptr<Stream> of(aclrtStream handle);

  tutti_stream* native() const { return native_.get(); }
  /// Queues a host function. An exception from it fails the stream.
  void run(std::function<void()> function) const;
  /// Declares the device memory of an operation that is about to be queued, and throws to refuse
  /// it. The names are copied. Declaring the same memory twice on one stream does no harm.
  void use(std::string_view operation, std::span<const Access> accesses) const;

 private:
  Owned<tutti_stream, tutti_stream_destroy> native_;
};

/// A rank's place on this host. All that it holds is streams.
class Device {
 public:
  explicit Device(std::string name) : name_(std::move(name)) {}
  ~Device();

  static int count();
  static void check_id(int id);
  /// For a call that makes one rank for each device.
  static void check_distinct(const int32_t* ids, uint32_t count);

  /// A thread that has selected none gets one of its own, so that such ranks share no stream.
  static Device& current();
  static int current_id();
  static void select(int id);
  static void reset(int id);

  std::shared_ptr<Stream> default_stream();
  std::shared_ptr<Stream> create_stream();
  /// Waits for all streams, and throws the first failure.
  void synchronize();

 private:
  static Device& numbered(int id);
  std::shared_ptr<Stream> add_stream(const std::string& name);

  std::string name_;
  std::mutex mutex_;
  std::shared_ptr<Stream> default_stream_;
  std::vector<std::weak_ptr<Stream>> streams_;
  int created_ = 0;
};

class Event {
 public:
  static constexpr const char* kNoun = "the event";

  explicit Event(uint32_t flags);
  /// For later waits, on all events. 0 means never.
  static void set_wait_timeout(uint32_t seconds);

  tutti_event* native() const { return native_.get(); }
  void record(const Stream& stream);
  void wait(const Stream& stream, bool then_reset);
  void reset();

 private:
  void retire();

  Owned<tutti_event, tutti_event_destroy> native_;
  bool paired_;
  std::mutex mutex_;
  int64_t records_ = 0;  // not yet retired; negative while waits are ahead of their records
  bool waited_ = false;  // since the last reset
};

}  // namespace tutti::cann
