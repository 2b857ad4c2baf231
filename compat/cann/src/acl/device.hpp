// What lies behind ACL's devices and contexts.
#pragma once

#include "acl/event.hpp"

namespace tutti::cann {

class DeviceContext;

/// A rank's place on this host.
class Device {
 public:
  /// -1 is the device of one thread.
  explicit Device(int id);

  static int count();
  static void check_id(int id);
  /// For a call that makes one rank for each device.
  static void check_distinct(const int32_t* ids, uint32_t count);

  /// A thread that has selected none gets one of its own, so that such ranks share no stream.
  static Device& current();
  static int current_id();
  /// A thread that has selected no device takes memory from the first.
  static int id_for_memory();
  static Device& numbered(int id);
  static void select(int id);
  static void reset(int id);

  int id() const { return id_; }
  /// Unlike the id, it tells threads' own devices apart.
  uint64_t serial() const { return serial_; }
  const std::string& name() const { return name_; }
  std::shared_ptr<Stream> create_stream();
  /// Waits for all streams, and throws the first failure. False if the time ran out.
  bool synchronize_within(double seconds) const;

 private:
  friend class DeviceContext;

  int id_;
  uint64_t serial_;
  std::string name_;
  std::shared_ptr<DeviceContext> default_context_;
  std::mutex mutex_;
  std::atomic<int> selections_{0};
  std::atomic<int> streams_made_{0};
};

/// A device and a default stream.
class DeviceContext {
 public:
  static constexpr const char* kNoun = "the context";

  DeviceContext(Device& device, std::string stream_name)
      : device_(device), stream_name_(std::move(stream_name)) {}
  ~DeviceContext();

  static std::shared_ptr<DeviceContext> current();
  /// The handle of the context that this thread has selected. Throws if there is none.
  static aclrtContext selected();
  static void select(aclrtContext handle);
  static aclrtContext create(int device);
  static void destroy(aclrtContext handle);

  Device& device() const { return device_; }
  std::shared_ptr<Stream> default_stream();

 private:
  friend class Device;
  static std::shared_ptr<DeviceContext> find_selected();
  bool is_released() const;
  /// Waits for the default stream, and destroys it.
  void release();

  Device& device_;
  std::string stream_name_;
  std::mutex mutex_;
  std::shared_ptr<Stream> default_stream_;
};

}  // namespace tutti::cann
