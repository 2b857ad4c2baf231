#include "acl/stream.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "acl/callbacks.hpp"
#include "acl/capture.hpp"
#include "acl/device.hpp"

namespace tutti::cann {
namespace {

struct Streams {
  std::mutex mutex;
  std::vector<std::weak_ptr<Stream>> live;
  std::vector<std::shared_ptr<Stream>> abandoned;
};

std::atomic<uint64_t> streams_made{0};

Owned<tutti_stream, tutti_stream_destroy> native_stream(const std::string& name) {
  tutti_stream* made = nullptr;
  check(tutti_stream_create(name.c_str(), &made));
  return Owned<tutti_stream, tutti_stream_destroy>(made);
}

bool is_idle(tutti_stream* stream) {
  int idle = 0;
  return tutti_stream_query(stream, &idle) == TUTTI_OK && idle != 0;
}

bool drains_within(tutti_stream* stream, double seconds) {
  if (is_idle(stream)) return true;
  if (seconds <= 0) return false;
  const NativeEvent end = native_event("the end of the stream's work");
  check(tutti_stream_record(stream, end.get()));
  return reached_within(end.get(), seconds);
}

}  // namespace

void run_on(tutti_stream* stream, std::function<void()> function) {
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
  const tutti_status status = tutti_stream_run(stream, call, context, release);
  if (status != TUTTI_OK) release(context);
  check(status);
}

Stream::Stream(const std::string& name, const Device& device)
    : queue_{++streams_made, name, device.serial()},
      device_id_(device.id()),
      side_(native_stream("callbacks of " + name)),
      native_(native_stream(name)) {}

Stream::~Stream() {
  Races::of_process().forget(queue_);
  end_subscription(*this);
}

std::shared_ptr<Stream> Stream::create(const std::string& name, const Device& device) {
  auto stream = std::make_shared<Stream>(name, device);
  std::vector<std::shared_ptr<Stream>> ended;  // they are destroyed after the lock is released
  Streams& streams = per_process<Streams>();
  const std::lock_guard lock(streams.mutex);
  for (std::shared_ptr<Stream>& one : streams.abandoned) {
    if (is_idle(one->native_.get()) && is_idle(one->side_.get())) ended.push_back(std::move(one));
  }
  std::erase(streams.abandoned, nullptr);
  std::erase_if(streams.live, [](const auto& known) { return known.expired(); });
  streams.live.push_back(stream);
  return stream;
}

std::shared_ptr<Stream> Stream::of(aclrtStream handle) {
  return handle == nullptr ? DeviceContext::current()->default_stream()
                           : Handles<Stream>::find(handle);
}

std::vector<std::shared_ptr<Stream>> Stream::all(const Device* device) {
  std::vector<std::shared_ptr<Stream>> found;
  Streams& streams = per_process<Streams>();
  std::unique_lock lock(streams.mutex);
  for (const std::weak_ptr<Stream>& known : streams.live) found.push_back(known.lock());
  lock.unlock();
  std::erase_if(found, [&](const std::shared_ptr<Stream>& one) {
    return !one ||
           (device != nullptr && (one->queue_.device != device->serial() || one->abandoned_));
  });
  return found;
}

void Stream::enter(bool blocks) const {
  ++entries_;
  Launches* launches = Launches::current();
  if (launches != nullptr && launches->add(*this, blocks)) ++callers_;
}

void Stream::leave() const {
  const std::lock_guard lock(mutex_);
  --callers_;
  queue_keepers();
}

void Stream::use(std::string_view operation, std::span<const Access> accesses, Side side) const {
  declare(operation, accesses, side, false);
}

void Stream::use_in_call(const char* operation, std::span<const Access> accesses) const {
  Launches* const group = Launches::group();
  declare(operation, accesses, Side::device, group != nullptr);
  if (group == nullptr || !strict()) return;
  group->defer([stream = shared_from_this(), operation,
                kept = std::vector<Access>(accesses.begin(), accesses.end())]() mutable {
    // The addresses of a block that has been freed meanwhile will go to another.
    std::erase_if(kept, [](const Access& access) {
      const BlockPtr block = block_at(access.data);
      return block && block->freed;
    });
    stream->check_races(operation, kept);
  });
}

void Stream::check_races(std::string_view operation, std::span<const Access> accesses) const {
  const std::shared_ptr<Capture> captured = capture();
  (captured ? captured->races() : Races::of_process()).touch(queue_, operation, accesses);
}

void Stream::declare(std::string_view operation, std::span<const Access> accesses, Side side,
                     bool is_gathered) const {
  std::vector<BlockPtr> blocks;
  blocks.reserve(accesses.size());
  for (const Access& access : accesses) check_access(operation, access, side, &blocks);
  if (!is_gathered && strict()) check_races(operation, accesses);
  if (const std::shared_ptr<Capture> captured = capture())
    return captured->use(operation, accesses);
  const std::lock_guard lock(mutex_);
  enter(false);
  for (const BlockPtr& block : blocks) {
    const auto place = std::ranges::lower_bound(declared_, block->serial);
    if (place == declared_.end() || *place != block->serial) declared_.insert(place, block->serial);
  }
}

tutti_stream* Stream::native() const {
  for_call();
  const std::lock_guard lock(mutex_);
  undeclared_up_to_ = Block::newest_serial();
  return native_.get();
}

tutti_stream* Stream::for_call() const {
  if (strict()) Races::of_process().communicates(queue_);
  return for_declared();
}

tutti_stream* Stream::for_declared() const {
  const std::lock_guard lock(mutex_);
  enter(true);
  return native_.get();
}

tutti_stream* Stream::for_ordering() const {
  const std::lock_guard lock(mutex_);
  enter(false);
  return native_.get();
}

tutti_stream* Stream::side() const {
  side_is_used_ = true;
  return side_.get();
}

void Stream::keep_for_queued_work(const BlockPtr& block) {
  // A stream may hand callbacks on until it lets go of the block, so they are asked only then.
  const std::shared_ptr<void> keeper(nullptr, [block](void*) { keep_for_callbacks(block); });
  for (const std::shared_ptr<Stream>& stream : all(nullptr)) stream->keep(*block, keeper);
}

void Stream::keep(const Block& block, const std::shared_ptr<void>& keeper) const {
  const std::lock_guard lock(mutex_);
  const bool declared = std::erase(declared_, block.serial) != 0;
  if (!declared && !block.may_be_used_by(undeclared_up_to_, device_id_)) return;
  keepers_.push_back(keeper);
  queue_keepers();
}

// A task that does nothing holds the blocks. Its context is released even if it is skipped.
void Stream::queue_keepers() const {
  if (keepers_.empty() || callers_ != 0 || capture_) return;
  try {
    if (!is_idle(native_.get())) {
      run_on(native_.get(), [kept = keepers_] {});
      has_queued_keepers_ = true;
    }
    keepers_.clear();
  } catch (const std::exception&) {
    return;  // They are safe here, and the next call tries again.
  }
}

Races::Mark Stream::mark() const {
  if (!strict()) return nullptr;
  Races::Mark here = Races::new_mark();
  Races::of_process().record(queue_, here);
  return here;
}

void Stream::check_not_captured() const {
  if (!capture()) return;
  fail_argument("stream \"{}\" is being captured. Call aclmdlRICaptureEnd first.", queue_.name);
}

void Stream::synchronize() const {
  check_not_captured();
  const Races::Mark here = mark();
  std::unique_lock lock(mutex_);
  const bool was_alone = callers_ == 0;
  const uint64_t entries = entries_;
  lock.unlock();

  std::optional<Failure> failure;
  const auto drain = [&](tutti_stream* stream) {
    const tutti_status status = tutti_stream_synchronize(stream);
    if (status != TUTTI_OK && !failure) failure.emplace(status, tutti_last_error());
  };
  drain(native_.get());
  if (side_is_used_) drain(side_.get());

  // A synchronise that was refused has waited for nothing.
  const bool drained = !failure || is_idle(native_.get());
  lock.lock();
  const bool settled = drained && was_alone && entries == entries_;
  if (settled) {
    declared_.clear();
    undeclared_up_to_ = 0;
  }
  // Another thread's free must not make a stream look busy after its synchronise.
  const bool has_keepers = settled && std::exchange(has_queued_keepers_, false);
  lock.unlock();
  if (has_keepers) drain(native_.get());

  if (here) Races::of_process().reached(here);
  const char* const hint = timeout_hint_.exchange(nullptr);
  if (failure && hint != nullptr && failure->status == TUTTI_ERROR_TIMEOUT) {
    throw logged(failure->status, fmt::format("{} {}", failure->what(), hint));
  }
  if (failure) fail_again(*failure);
  if (here) Races::of_process().report(queue_);
}

bool Stream::synchronize_within(double seconds) const {
  using Time = std::chrono::steady_clock;
  if (std::isfinite(seconds)) {
    check_not_captured();
    const Time::time_point start = Time::now();
    const auto left = [&] {
      return seconds - std::chrono::duration<double>(Time::now() - start).count();
    };
    const auto entries = [&] {
      const std::lock_guard lock(mutex_);
      return entries_;
    };
    // The synchronise that collects a failure has no limit, so nothing may be left for it.
    for (uint64_t seen = UINT64_MAX; seen != entries();) {
      seen = entries();
      if (!drains_within(native_.get(), left()) || !drains_within(side_.get(), left()))
        return false;
    }
  }
  synchronize();
  return true;
}

bool Stream::idle() const {
  const auto both_idle = [&] { return is_idle(native_.get()) && is_idle(side_.get()); };
  if (!both_idle()) return false;
  const Races::Mark here = mark();
  if (here && both_idle()) Races::of_process().reached(here);
  return true;
}

void Stream::continue_on_failure(bool enable) const {
  check(tutti_stream_continue_on_failure(native_.get(), enable ? 1 : 0));
}

void Stream::abandon() {
  abandoned_ = true;
  if (is_idle(native_.get()) && is_idle(side_.get())) return;
  Streams& streams = per_process<Streams>();
  const std::lock_guard lock(streams.mutex);
  streams.abandoned.push_back(shared_from_this());
}

void Stream::cancel() {
  check(tutti_stream_cancel(native_.get()));
  check(tutti_stream_cancel(side_.get()));
  Races::of_process().forget(queue_);
  abandon();
}

std::shared_ptr<Capture> Stream::capture() const {
  const std::lock_guard lock(mutex_);
  return capture_;
}

void Stream::join(const std::shared_ptr<Capture>& capture, tutti_graph* graph) const {
  const std::lock_guard lock(mutex_);
  tutti_stream* const own = native_.get();
  check(tutti_graph_begin_capture(graph, &own, 1));
  capture_ = capture;
}

void Stream::leave_capture() const {
  const std::lock_guard lock(mutex_);
  capture_.reset();
  queue_keepers();
}

}  // namespace tutti::cann
