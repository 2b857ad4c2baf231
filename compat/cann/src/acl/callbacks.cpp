#include "acl/callbacks.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <utility>

#include "acl/codes.hpp"

namespace tutti::cann {
namespace {

/// A callback whose turn has come, and which its stream does not run itself.
struct Callback {
  std::function<void()> function;
  uint64_t stream;
  int device;
  uint64_t newest_block = Block::newest_serial();
  std::vector<BlockPtr> kept;
  bool done = false;
};
using CallbackPtr = std::shared_ptr<Callback>;

struct Callbacks {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<uint64_t, uint64_t> subscribers;  // by stream
  std::map<uint64_t, uint64_t> departures;   // by thread: how many of its subscriptions have ended
  std::list<CallbackPtr> unclaimed;
  std::list<std::weak_ptr<Callback>> handed_on;

  bool await(std::unique_lock<std::mutex>& lock, double seconds, const auto& condition) {
    constexpr double kForEver = 1e9;
    return changed.wait_for(lock, std::chrono::duration<double>(std::min(seconds, kForEver)),
                            condition);
  }
};

void run_report(Callback& report) {
  const std::shared_ptr<void> ends(nullptr, [&](void*) {
    std::vector<BlockPtr> kept;
    Callbacks& all = per_process<Callbacks>();
    const std::lock_guard lock(all.mutex);
    kept.swap(report.kept);
    report.done = true;
    all.changed.notify_all();
  });
  report.function();
}

// Clients name a thread by its pthread_t, or by its id in the kernel.
bool is_this_thread(uint64_t thread) {
  return thread == pthread_self() || std::cmp_equal(thread, gettid());
}

/// Runs as a task of the stream. `side` is null if the callback may not be left to it.
void hand_on(const Callback& callback, bool blocks, tutti_stream* side) {
  Callbacks& all = per_process<Callbacks>();
  const auto report =
      std::make_shared<Callback>(Callback{callback.function, callback.stream, callback.device});
  std::unique_lock lock(all.mutex);
  const bool subscribed = all.subscribers.contains(report->stream);
  if (!subscribed && (blocks || side == nullptr)) {
    lock.unlock();
    return report->function();
  }
  while (!all.handed_on.empty() && all.handed_on.front().expired()) all.handed_on.pop_front();
  all.handed_on.push_back(report);
  if (!subscribed) {
    lock.unlock();
    return run_on(side, [report] { run_report(*report); });
  }
  all.unclaimed.push_back(report);
  all.changed.notify_all();
  if (!blocks) return;
  const double timeout = setting("TUTTI_TIMEOUT");
  const auto done = [&] { return report->done; };
  if (!all.await(lock, timeout == 0 ? HUGE_VAL : timeout, done) &&
      all.unclaimed.remove(report) != 0) {
    throw logged(
        TUTTI_ERROR_TIMEOUT,
        fmt::format("a callback has waited {:g} s for the thread that is subscribed to its "
                    "stream. That thread must keep calling aclrtProcessReport.",
                    timeout));
  }
  all.changed.wait(lock, done);
}

void launch_callback(const Stream& stream, aclrtCallback function, void* data,
                     aclrtCallbackBlockType type) {
  if (function == nullptr) fail_null("the callback");
  if (type != ACL_CALLBACK_NO_BLOCK && type != ACL_CALLBACK_BLOCK) {
    fail_argument("{} is not an aclrtCallbackBlockType.", static_cast<int>(type));
  }
  // A replay may outlive the stream that was captured.
  tutti_stream* const side = stream.capture() ? nullptr : stream.side();
  stream.run(std::bind_front(
      hand_on, Callback{std::bind_front(function, data), stream.queue().id, stream.device_id()},
      type == ACL_CALLBACK_BLOCK, side));
}

}  // namespace

void keep_for_callbacks(const BlockPtr& block) {
  std::vector<CallbackPtr> seen;  // the last owner frees blocks, which must happen outside the lock
  Callbacks& all = per_process<Callbacks>();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.handed_on, [&](const std::weak_ptr<Callback>& known) {
    const CallbackPtr& report = seen.emplace_back(known.lock());
    if (!report || report->done) return true;
    if (block->may_be_used_by(report->newest_block, report->device)) report->kept.push_back(block);
    return false;
  });
}

// Nobody would come for the callbacks that the subscriber has left, so they run here.
void end_subscription(const Stream& stream) {
  Callbacks& all = per_process<Callbacks>();
  std::unique_lock lock(all.mutex);
  const auto subscription = all.subscribers.extract(stream.queue().id);
  if (!subscription) return;
  ++all.departures[subscription.mapped()];
  std::vector<CallbackPtr> left;
  std::erase_if(all.unclaimed, [&](const CallbackPtr& report) {
    return report->stream == subscription.key() && left.emplace_back(report);
  });
  all.changed.notify_all();
  lock.unlock();
  for (const CallbackPtr& report : left) run_report(*report);
}

}  // namespace tutti::cann

using namespace tutti::cann;

aclError aclrtLaunchCallback(aclrtCallback fn, void* userData, aclrtCallbackBlockType blockType,
                             aclrtStream stream) {
  return acl([&] { launch_callback(*Stream::of(stream), fn, userData, blockType); });
}

aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void* args) {
  return acl([&] {
    if (fn == nullptr) fail_null("the function");
    Stream::of(stream)->run(std::bind_front(fn, args));
  });
}

aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream) {
  return acl([&] {
    const std::shared_ptr<Stream> on = Stream::of(stream);
    Callbacks& all = per_process<Callbacks>();
    const std::lock_guard lock(all.mutex);
    if (all.subscribers.try_emplace(on->queue().id, threadId).first->second == threadId) return;
    fail_argument("stream \"{}\" has another subscriber. Call aclrtUnSubscribeReport first.",
                  on->queue().name);
  });
}

aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream) {
  return acl([&] {
    const std::shared_ptr<Stream> on = Stream::of(stream);
    Callbacks& all = per_process<Callbacks>();
    std::unique_lock lock(all.mutex);
    const auto found = all.subscribers.find(on->queue().id);
    if (found == all.subscribers.end() || found->second != threadId) {
      fail_argument("thread {} is not subscribed to stream \"{}\".", threadId, on->queue().name);
    }
    lock.unlock();
    end_subscription(*on);
  });
}

// It is called in a loop, so a wait that ends with nothing to do leaves no message.
aclError aclrtProcessReport(int32_t timeout) {
  CallbackPtr report;
  const aclError code = acl([&] {
    Callbacks& all = per_process<Callbacks>();
    std::unique_lock lock(all.mutex);
    const auto departures = [&] {
      return all.departures[pthread_self()] + all.departures[gettid()];
    };
    const auto mine = [&] {
      return std::ranges::find_if(all.unclaimed, [&](const CallbackPtr& one) {
        return is_this_thread(all.subscribers.at(one->stream));
      });
    };
    const uint64_t before = departures();
    all.await(lock, seconds_of(timeout),
              [&] { return mine() != all.unclaimed.end() || departures() != before; });
    const auto found = mine();
    if (found == all.unclaimed.end()) return;
    report = *found;
    all.unclaimed.erase(found);
    lock.unlock();
    run_report(*report);
  });
  return code == ACL_SUCCESS && !report ? ACL_ERROR_RT_WAIT_TIMEOUT : code;
}
