#include "acl/device.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <map>

namespace tutti::cann {
namespace {

struct Devices {
  std::mutex mutex;
  std::map<int, Device> by_id;
  std::list<std::shared_ptr<Stream>> abandoned;
};

thread_local std::optional<int> selected;
std::atomic<uint32_t> wait_timeout{0};

}  // namespace

Stream::Stream(const std::string& name) {
  tutti_stream* made = nullptr;
  check(tutti_stream_create(name.c_str(), &made));
  native_.reset(made);
}

std::shared_ptr<Stream> Stream::of(aclrtStream handle) {
  return handle == nullptr ? Device::current().default_stream() : Handles<Stream>::find(handle);
}

void Stream::run(std::function<void()> function) const {
  using Function = std::function<void()>;
  const auto call = [](void* context) {
    try {
      (*static_cast<Function*>(context))();
      return TUTTI_OK;
    } catch (const std::exception&) {
      return current_failure().status;
    }
  };
  const auto release = [](void* context) { delete static_cast<Function*>(context); };
  auto* context = new Function(std::move(function));
  const tutti_status status = tutti_stream_run(native(), call, context, release);
  if (status != TUTTI_OK) release(context);
  check(status);
}

void Stream::use(std::string_view operation, std::span<const Access> accesses) const {
  for (const Access& access : accesses) {
    if (access.bytes == 0 || access.data != nullptr) continue;
    fail_null(fmt::format("{}: {}", operation, access.name).c_str());
  }
}

// Destroying a stream waits for its tasks, and a stuck one must not keep a thread from ending.
Device::~Device() {
  int idle = 0;
  if (!default_stream_) return;
  if (tutti_stream_query(default_stream_->native(), &idle) == TUTTI_OK && idle != 0) return;
  Devices& all = per_process<Devices>();
  const std::lock_guard lock(all.mutex);
  all.abandoned.push_back(std::move(default_stream_));
}

int Device::count() { return static_cast<int>(setting("TUTTI_DEVICE_COUNT")); }

void Device::check_id(int id) {
  if (id >= 0 && id < count()) return;
  fail_with(ACL_ERROR_RT_INVALID_DEVICEID,
            "there is no device {} of {}. They count from 0, and TUTTI_DEVICE_COUNT makes more.",
            id, count());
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
  Devices& all = per_process<Devices>();
  const std::lock_guard lock(all.mutex);
  const auto found = all.by_id.find(id);
  if (found != all.by_id.end()) return found->second;
  return all.by_id.try_emplace(id, fmt::format("device {}", id)).first->second;
}

Device& Device::current() {
  if (selected) return numbered(*selected);
  thread_local std::map<unsigned, Device> own;  // by fork: a child cannot use its parent's streams
  return own.try_emplace(fork_generation(), "this thread").first->second;
}

int Device::current_id() {
  if (selected) return *selected;
  fail_with(ACL_ERROR_RT_INVALID_DEVICEID, "this thread has no device. Call aclrtSetDevice.");
}

void Device::select(int id) {
  check_id(id);
  selected = id;
}

void Device::reset(int id) {
  check_id(id);
  if (selected == id) selected.reset();
  Device& device = numbered(id);
  std::unique_lock lock(device.mutex_);
  const std::shared_ptr<Stream> stream = std::move(device.default_stream_);
  lock.unlock();
  if (stream) check(tutti_stream_synchronize(stream->native()));
}

std::shared_ptr<Stream> Device::add_stream(const std::string& name) {
  std::erase_if(streams_, [](const auto& stream) { return stream.expired(); });
  auto stream = std::make_shared<Stream>(fmt::format("{} of {}", name, name_));
  streams_.push_back(stream);
  return stream;
}

std::shared_ptr<Stream> Device::default_stream() {
  const std::lock_guard lock(mutex_);
  if (!default_stream_) default_stream_ = add_stream("default");
  return default_stream_;
}

std::shared_ptr<Stream> Device::create_stream() {
  const std::lock_guard lock(mutex_);
  return add_stream(fmt::format("#{}", created_++));
}

void Device::synchronize() {
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<Stream>> streams = streams_;
  lock.unlock();
  std::optional<Failure> first;
  for (const auto& known : streams) {
    const std::shared_ptr<Stream> stream = known.lock();
    const tutti_status status = stream ? tutti_stream_synchronize(stream->native()) : TUTTI_OK;
    if (status != TUTTI_OK && !first) first.emplace(status, tutti_last_error());
  }
  if (first) fail_again(*first);
}

Event::Event(uint32_t flags) : paired_((flags & ACL_EVENT_SYNC) != 0) {
  if ((flags & ~(ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE)) != 0) {
    fail_argument("the flags are {:#x}. Pass ACL_EVENT_SYNC, ACL_EVENT_TIME_LINE or both.", flags);
  }
  // A user knows an event only by its handle.
  const std::string name = fmt::format("{}", static_cast<void*>(this));
  tutti_event* made = nullptr;
  check(tutti_event_create(name.c_str(), paired_ ? TUTTI_EVENT_PAIRED : 0, &made));
  native_.reset(made);
}

void Event::set_wait_timeout(uint32_t seconds) { wait_timeout = seconds; }

void Event::record(const Stream& stream) {
  const std::lock_guard lock(mutex_);
  check(tutti_stream_record(stream.native(), native()));
  ++records_;
}

void Event::wait(const Stream& stream, bool then_reset) {
  const std::lock_guard lock(mutex_);
  if (!paired_ && records_ == 0) return;
  // A program that records again without a reset means the new record, not the one it has had.
  if (paired_ && waited_ && records_ > 1) retire();
  const uint32_t seconds = wait_timeout;
  check(tutti_stream_wait(stream.native(), native(), seconds == 0 ? HUGE_VAL : seconds));
  waited_ = true;
  if (then_reset) retire();
}

void Event::reset() {
  const std::lock_guard lock(mutex_);
  retire();
}

void Event::retire() {
  check(tutti_event_reset(native()));
  records_ = paired_ && waited_ ? records_ - 1 : std::min<int64_t>(records_, 0);
  waited_ = false;
}

}  // namespace tutti::cann
