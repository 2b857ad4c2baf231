#include "acl/device.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <sstream>

#include "acl/codes.hpp"

namespace tutti::cann {
namespace {

struct Devices {
  std::mutex mutex;
  std::map<int, Device> by_id;
};

struct Selection {
  aclrtContext context = nullptr;
  int device = -1;
  unsigned generation = 0;
};
thread_local Selection selection;

std::atomic<uint64_t> devices_made{0};
std::atomic<int> contexts_made{0};

}  // namespace

Device::Device(int id)
    : id_(id),
      serial_(++devices_made),
      name_(id < 0 ? "this thread" : fmt::format("device {}", id)),
      default_context_(std::make_shared<DeviceContext>(*this, "default of " + name_)) {
  if (id >= 0) Handles<DeviceContext>::add(default_context_);
}

// The visible devices are numbered from 0, and all devices are alike. So only their number counts.
int Device::count() {
  const int all = static_cast<int>(setting("TUTTI_DEVICE_COUNT"));
  const std::string list = environment("ASCEND_RT_VISIBLE_DEVICES");
  if (list.empty()) return all;
  std::set<int> visible;
  std::istringstream items(list);
  for (std::string item; std::getline(items >> std::ws, item, ',');) {
    int id = -1;
    const char* end = item.data() + item.find_last_not_of(' ') + 1;
    if (std::from_chars(item.data(), end, id).ptr != end || id < 0 || id >= all ||
        !visible.insert(id).second) {
      fail_argument(
          "ASCEND_RT_VISIBLE_DEVICES is \"{}\". List distinct devices from 0 to {}, with commas "
          "between them; TUTTI_DEVICE_COUNT makes more.",
          list, all - 1);
    }
  }
  return static_cast<int>(visible.size());
}

void Device::check_id(int id) {
  if (id >= 0 && id < count()) return;
  fail_with(ACL_ERROR_RT_INVALID_DEVICEID,
            "there is no device {} of {}. They count from 0, and {} makes more.", id, count(),
            environment("ASCEND_RT_VISIBLE_DEVICES").empty() ? "TUTTI_DEVICE_COUNT"
                                                             : "ASCEND_RT_VISIBLE_DEVICES");
}

void Device::check_distinct(const int32_t* ids, uint32_t count) {
  if (count == 0) fail_argument("the list of devices is empty.");
  required(ids, "the list of devices");
  for (uint32_t at = 0; at < count; ++at) {
    check_id(ids[at]);
    if (std::count(ids, ids + at, ids[at]) != 0) {
      fail_argument("the list holds device {} twice.", ids[at]);
    }
  }
}

Device& Device::numbered(int id) {
  check_id(id);
  Devices& all = per_process<Devices>();
  const std::lock_guard lock(all.mutex);
  return all.by_id.try_emplace(id, id).first->second;
}

Device& Device::current() { return DeviceContext::current()->device(); }

int Device::current_id() {
  return Handles<DeviceContext>::find(DeviceContext::selected())->device().id();
}

int Device::id_for_memory() { return DeviceContext::find_selected() ? selection.device : 0; }

void Device::select(int id) {
  Device& device = numbered(id);
  const std::lock_guard lock(device.mutex_);
  ++device.selections_;
  selection = {device.default_context_.get(), id, fork_generation()};
}

void Device::reset(int id) {
  Device& device = numbered(id);
  DeviceContext::find_selected();  // A forked child's inherited selection counts.
  std::unique_lock lock(device.mutex_);
  if (device.selections_ > 0) --device.selections_;
  if (device.selections_ > 0) return;
  lock.unlock();
  if (selection.context == device.default_context_.get()) selection = {};
  device.default_context_->release();
}

std::shared_ptr<Stream> Device::create_stream() {
  return Stream::create(fmt::format("#{} of {}", streams_made_++, name_), *this);
}

bool Device::synchronize_within(double seconds) const {
  using Time = std::chrono::steady_clock;
  const Time::time_point start = Time::now();
  bool in_time = true;
  for_all(Stream::all(this), [&](const std::shared_ptr<Stream>& stream) {
    const std::chrono::duration<double> spent = Time::now() - start;
    in_time &= stream->synchronize_within(seconds - spent.count());
  });
  return in_time;
}

// Destroying a stream waits for its tasks, and a stuck one must not keep a thread from ending.
DeviceContext::~DeviceContext() {
  if (default_stream_) acl([&] { default_stream_->abandon(); });
}

bool DeviceContext::is_released() const {
  return this == device_.default_context_.get() && device_.selections_ == 0;
}

std::shared_ptr<DeviceContext> DeviceContext::find_selected() {
  if (selection.context == nullptr) return nullptr;
  // A forked child keeps the device, but cannot use its parent's streams.
  if (selection.generation != fork_generation()) Device::select(selection.device);
  std::shared_ptr<DeviceContext> context = Handles<DeviceContext>::find_if_live(selection.context);
  return context && !context->is_released() ? context : nullptr;
}

std::shared_ptr<DeviceContext> DeviceContext::current() {
  if (std::shared_ptr<DeviceContext> context = find_selected()) return context;
  thread_local std::map<unsigned, Device> own;  // by fork, for the same reason
  return own.try_emplace(fork_generation(), -1).first->second.default_context_;
}

aclrtContext DeviceContext::selected() {
  if (find_selected()) return selection.context;
  fail_with(ACL_ERROR_RT_INVALID_DEVICEID,
            "this thread has no device. Call aclrtSetDevice or aclrtSetCurrentContext.");
}

void DeviceContext::select(aclrtContext handle) {
  const std::shared_ptr<DeviceContext> context = Handles<DeviceContext>::find(handle);
  if (context->is_released()) {
    fail_argument("the context is that of {}, which has been reset. Call aclrtSetDevice.",
                  context->device_.name());
  }
  selection = {handle, context->device_.id(), fork_generation()};
}

aclrtContext DeviceContext::create(int device) {
  aclrtContext handle = Handles<DeviceContext>::add(std::make_shared<DeviceContext>(
      Device::numbered(device),
      fmt::format("default of context {} of device {}", ++contexts_made, device)));
  select(handle);
  return handle;
}

void DeviceContext::destroy(aclrtContext handle) {
  const std::shared_ptr<DeviceContext> context = Handles<DeviceContext>::find(handle);
  if (context == context->device_.default_context_) {
    fail_argument("the context is the default one of {}. Call aclrtResetDevice to release it.",
                  context->device_.name());
  }
  Handles<DeviceContext>::remove(handle);
  if (selection.context == handle) selection = {};
  context->release();
}

std::shared_ptr<Stream> DeviceContext::default_stream() {
  const std::lock_guard lock(mutex_);
  if (!default_stream_) default_stream_ = Stream::create(stream_name_, device_);
  return default_stream_;
}

void DeviceContext::release() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Stream> stream = std::move(default_stream_);
  lock.unlock();
  if (stream) stream->synchronize();
}

}  // namespace tutti::cann
