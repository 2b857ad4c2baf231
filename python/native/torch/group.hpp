// A communicator, with the transfers that are in flight on it.
#pragma once

#include <cmath>
#include <deque>
#include <set>

#include "completer.hpp"
#include "device_queue.hpp"
#include "transfer.hpp"

namespace tutti::python {

/// Dropping a tensor may take the GIL, so no transfer is ever released under the mutex.
class Group {
 public:
  /// With a null `comm`, it refuses all calls.
  static std::shared_ptr<Group> adopt(SharedComm comm, double timeout,
                                      std::shared_ptr<Observers> observers) {
    auto group = std::make_shared<Group>(std::move(comm), timeout, std::move(observers));
    Registry& all = registry();
    const std::lock_guard lock(all.mutex);
    std::erase_if(all.groups, [](const auto& known) { return known.expired(); });
    all.groups.push_back(group);
    return group;
  }

  /// Python is about to shut down, after which no callback may run. Groups stay open where they
  /// can, for the exit handlers that follow.
  static void prepare_for_exit() {
    Completer::prepare_for_exit();
    std::unique_lock lock(registry().mutex);
    const auto groups = registry().groups;
    lock.unlock();
    for (const auto& known : groups) {
      const std::shared_ptr<Group> group = known.lock();
      if (!group || group->inherited()) continue;
      group->drain();
      if (!group->completer_->finish_within(std::chrono::milliseconds(100))) group->close();
    }
  }

  Group(SharedComm comm, double timeout, std::shared_ptr<Observers> observers)
      : observers_(std::move(observers)),
        is_unconnected_(comm == nullptr),
        comm_(std::move(comm)),
        timeout_(timeout) {}

  bool inherited() const { return process_ != getpid(); }
  Observers& observers() const { return *observers_; }
  Completer& completer() { return *completer_; }
  uint64_t collectives_issued() const { return issued_; }
  uint64_t count_collective() { return ++issued_; }
  double timeout() const { return timeout_; }

  SharedComm comm_if_open() const {
    const std::lock_guard lock(mutex_);
    return comm_;
  }

  SharedComm comm() const {
    SharedComm comm = comm_if_open();
    TORCH_CHECK_WITH(DistBackendError, comm,
                     is_unconnected_ ? "the process group has no members yet. Reconfigure it first."
                                     : "the process group has been destroyed.");
    return comm;
  }

  /// The failure that ended the communicator, if any.
  std::exception_ptr failure() const {
    const SharedComm held = comm_if_open();
    if (held && tutti_comm_status(held.get()) != TUTTI_OK) {
      return std::make_exception_ptr(C10_BUILD_ERROR(DistBackendError, last_error()));
    }
    const std::lock_guard lock(mutex_);
    return failure_at_close_;
  }

  /// Call it before an error is passed on.
  void run_abort_hooks_if_failed() const {
    if (failure()) observers_->run_abort_hooks();
  }

  /// Null until the first call on a device. It lives as long as the group.
  DeviceQueue* device_queue() const {
    const std::lock_guard lock(mutex_);
    return device_queue_.get();
  }

  DeviceQueue& attach(c10::Device device) {
    if (DeviceQueue* const queue = device_queue()) return *queue;
    await_deferred();
    const auto made = DeviceQueue::attach(comm().get(), device);
    const std::lock_guard lock(mutex_);
    if (!device_queue_) device_queue_ = made;
    return *device_queue_;
  }

  void check_device(c10::Device device) const {
    const DeviceQueue* const queue = device.is_cpu() ? nullptr : device_queue();
    TORCH_CHECK_VALUE(queue == nullptr || queue->device() == device, "a tensor is on ", device,
                      ", but this rank of the group uses ", queue->device(),
                      ". Make a group for each device.");
  }

  /// Before the first call on a device, peers wait on the host, where they attach.
  void refuse(tutti_call_kind kind, bool on_device) {
    const SharedComm held = comm();
    if (const DeviceQueue* const queue = on_device ? device_queue() : nullptr) {
      return queue->refuse(held.get(), kind);
    }
    if (!order_.is_deferring()) return python::refuse(held.get(), kind);
    order_.defer([weak = std::weak_ptr(held), kind] {
      if (const SharedComm later = weak.lock()) python::refuse(later.get(), kind);
    });
  }

  void set_timeout(double seconds) {
    const SharedComm held = is_unconnected_ ? nullptr : comm();
    timeout_ = seconds;
    raise_on_failure(apply_timeout());
  }

  /// While it lives, the communicator has this timeout in place of the group's, if one is given.
  /// Calls keep the timeout that they were made with.
  class OwnTimeout {
   public:
    OwnTimeout(Group& group, std::optional<double> seconds) : group_(group), seconds_(seconds) {
      if (seconds_) group_.apply_timeout([&](auto& all) { all.insert(*seconds_); });
    }
    OwnTimeout(const OwnTimeout&) = delete;
    ~OwnTimeout() {
      if (seconds_) group_.apply_timeout([&](auto& all) { all.erase(all.find(*seconds_)); });
    }

   private:
    Group& group_;
    std::optional<double> seconds_;
  };

  /// Returns when the collectives so far have ended, with their results in their tensors. A call
  /// that has a timeout of its own waits no longer than that.
  void await_collectives(std::optional<double> timeout = {}) {
    order_.await(comm(), timeout.value_or(INFINITY));
    raise_if_interrupted();
  }

  /// Runs collectives on this thread.
  void run(Batch& batch, std::optional<double> timeout = {}) {
    const SharedComm held = comm();
    ++issued_;
    if (timeout || batch.steps || batch.has_copies() || order_.is_unpacking()) {
      await_collectives(timeout);
    }
    batch.run(held.get());
    retire();
  }

  /// `longer` is the call's own timeout, if that is above the group's.
  std::shared_ptr<Transfer> start(Batch batch, Span span, bool message,
                                  std::optional<double> longer) {
    const auto run_later = [this, longer](Batch& deferred) {
      const OwnTimeout own_timeout(*this, longer);
      deferred.run(comm().get());
    };
    auto transfer = std::make_shared<Transfer>(comm(), order_, *observers_, std::move(batch),
                                               std::move(span), message ? 0 : ++issued_, run_later);
    if (!transfer->finish_within(0)) {
      const std::lock_guard lock(mutex_);
      (message ? messages_ : collectives_).push_back(transfer);
      in_flight_ = true;
    }
    retire();
    return transfer;
  }

  /// Delivers and releases the transfers that have ended, also those that nobody waits for.
  void retire() {
    if (!in_flight_) return;
    while (const auto first = oldest(collectives_)) {
      if (!first->finish_within(0)) break;
      remove_oldest(collectives_, first);
    }
    // Messages end in any order. Looking at a few in rotation keeps each call's cost constant.
    for (int looks = 0; looks < kMessagesPerLook; ++looks) {
      const auto first = oldest(messages_);
      if (!first) break;
      remove_oldest(messages_, first, /*requeue=*/!first->finish_within(0));
    }
  }

  void abort(const char* reason) const {
    if (const SharedComm held = comm_if_open()) tutti_comm_abort(held.get(), reason);
  }

  /// Like close(), but it fails what has not finished. Otherwise peers may still end their calls.
  void cancel_and_close() {
    const auto has_ended = [](const auto& transfer) { return transfer->finish_within(0); };
    if (!std::ranges::all_of(in_flight(), has_ended)) abort("it is being reconfigured");
    close();
  }

  /// Lets collectives and sends finish, fails the receives, and leaves the communicator.
  void close() {
    drain();
    const std::exception_ptr failed = failure();
    std::unique_lock lock(mutex_);
    failure_at_close_ = failed;
    SharedComm last = std::move(comm_);
    lock.unlock();
    last.reset();
    // If another thread is inside a call, the communicator lives on and so must the tensors.
    for (const auto& transfer : in_flight()) transfer->finish_within(0);
    retire();
    completer_->finish_within(kGrace);
  }

  ~Group() {
    comm_.reset();  // ends the transfers before their tensors go
  }

 private:
  using Queue = std::deque<std::shared_ptr<Transfer>>;

  struct Registry {
    std::mutex mutex;
    std::vector<std::weak_ptr<Group>> groups;
  };

  // How long a group that is being closed waits for its next transfer.
  static constexpr std::chrono::duration<double> kGrace{5};
  static constexpr int kMessagesPerLook = 4;

  static Registry& registry() {
    static Registry all;
    return all;
  }

  /// Of several threads' own timeouts, the longest holds.
  tutti_status apply_timeout(c10::function_ref<void(std::multiset<double>&)> change = nullptr) {
    const std::lock_guard lock(mutex_);
    if (change) change(own_timeouts_);
    const double seconds = own_timeouts_.empty() ? timeout() : *own_timeouts_.rbegin();
    return comm_ ? tutti_comm_set_timeout(comm_.get(), seconds) : TUTTI_OK;
  }

  void await_deferred() {
    if (order_.is_deferring()) await_collectives();
  }

  void drain() {
    constexpr const char* kReason =
        "it was closing the group, and a call had still not finished after 5 s";
    for (const auto& transfer : in_flight()) {
      if (!transfer->receives() && !transfer->finish_within(kGrace.count())) abort(kReason);
    }
    using enum DeviceQueue::Lane;
    const auto passes = [queue = device_queue()](double seconds) {
      return queue == nullptr ||
             queue->finish_within(seconds, {kSynchronous, kCollectives, kMessages});
    };
    if (passes(kGrace.count())) return;
    abort(kReason);
    passes(INFINITY);  // kernels now stop waiting, but use the communicator until they end
  }

  Transfers in_flight() const {
    const std::lock_guard lock(mutex_);
    Transfers all(collectives_.begin(), collectives_.end());
    all.append(messages_.begin(), messages_.end());
    return all;
  }

  std::shared_ptr<Transfer> oldest(const Queue& queue) const {
    const std::lock_guard lock(mutex_);
    return queue.empty() ? nullptr : queue.front();
  }

  void remove_oldest(Queue& queue, const std::shared_ptr<Transfer>& seen, bool requeue = false) {
    const std::lock_guard lock(mutex_);
    if (queue.empty() || queue.front() != seen) return;  // another thread was quicker
    queue.pop_front();
    if (requeue) queue.push_back(seen);
    in_flight_ = !collectives_.empty() || !messages_.empty();
  }

  const pid_t process_ = getpid();
  const std::shared_ptr<Completer> completer_ = std::make_shared<Completer>();
  const std::shared_ptr<Observers> observers_;
  const bool is_unconnected_;
  mutable std::mutex mutex_;
  SharedComm comm_;
  std::exception_ptr failure_at_close_;
  std::shared_ptr<DeviceQueue> device_queue_;
  std::multiset<double> own_timeouts_;
  CallOrder order_;
  Queue collectives_;
  Queue messages_;
  std::atomic<bool> in_flight_{false};
  std::atomic<uint64_t> issued_{0};
  std::atomic<double> timeout_;
};

}  // namespace tutti::python
