#include "comm/cuda/device_calls.hpp"

#include <numeric>
#include <set>

#include "comm/cuda/hierarchical_route.hpp"
#include "comm/recorder/device_recorder.hpp"

namespace tutti {

using cuda::Queue;
using cuda::Route;
using cuda::runtime;

namespace {

// How long a rank that leaves gives other processes to unmap its window. Its exit might take it.
constexpr std::chrono::seconds kUnmapWithin{1};

Queue queue_of(void* given) {
  const auto stream = static_cast<cuda::Stream>(given);
  return {stream, runtime().capture_of(stream)};
}

void check_device_message(const Call& call) {
  if (call.peer == TUTTI_ANY_SOURCE || call.envelope != nullptr) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "a receive on a CUDA stream must name its source, and gets no envelope.");
  }
}

// A kernel that touched such memory would end the process's use of the device.
void check_reach(std::span<const std::byte> buffer, const char* name) {
  if (!buffer.empty() && !runtime().can_reach(buffer.data())) {
    fail_argument(
        "the {} buffer is not memory of this rank's device. A call on a CUDA stream takes "
        "device, managed or pinned memory.",
        name);
  }
}

std::vector<Call> check_for_device(const CallChecker& checker, std::span<const tutti_call> batch) {
  std::vector<Call> calls;
  for (const tutti_call& given : batch) {
    if (given.kind == TUTTI_KERNEL) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "a TUTTI_KERNEL names host memory by its address, so it cannot run on a CUDA stream.");
    }
    const Call& call = calls.emplace_back(checker.check(given));
    check_reach(call.launch.input, "input");
    check_reach(call.launch.output, "output");
    if (call.is_unordered()) check_device_message(call);
  }
  return calls;
}

void poll_until(const std::function<bool()>& done) {
  while (!done()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

}  // namespace

/// All that a rank has once it is bound to a device.
class DeviceCalls::Attachment {
 public:
  using Plans = std::vector<std::optional<cuda::KernelRoute::DevicePlan>>;

  explicit Attachment(Communicator& communicator)
      : communicator_(communicator),
        checker_(communicator.checker().for_device()),
        resources_(cuda::Resources::make(communicator.ranks_in_process() > 1)),
        gpu_topology_(cuda::GpuTopology::survey(communicator, *resources_)),
        side_(cuda::waits_in_streams(route()) ? make_side() : nullptr),
        rails_(route() == Route::hierarchical ? cuda::HierarchicalRoute::make_rails(communicator)
                                              : cuda::HierarchicalRoute::Rails()),
        watcher_(communicator, gpu_topology_, helpers()) {
    if (gpu_topology_.has_kernels())
      kernels_.emplace(communicator, gpu_topology_, *resources_, watcher_);
    if (side_) host_.emplace(communicator, side_, *resources_, gpu_topology_.half_bytes / 4);
    if (!kernels_reach_all()) host_->reserve_for_collectives();
    if (!rails_.empty()) hierarchical_.emplace(communicator, rails_, *kernels_, *host_, watcher_);
    cuda::meet(communicator);
  }

  int device() const { return resources_->device(); }
  const CallChecker& checker() const { return checker_; }
  void poll() { watcher_.poll(); }

  /// Gives the calls that are about to be queued the communicator's present timeout. A replay has
  /// the one of its own time, or a longer one that such calls were given.
  void keep_timeout(const Queue& queue) {
    if (queue.capture == 0) watcher_.keep_timeout([&] { return is_idle(); });
  }

  /// For each collective that has a kernel. Throws if one cannot run.
  Plans plan(const std::vector<Call>& calls) {
    Plans plans(calls.size());
    for (size_t index = 0; index < calls.size(); ++index) {
      const Call& call = calls[index];
      if (call.is_unordered()) continue;
      if (!kernels_reach_all()) {
        host_->check(call);
      } else {
        plans[index] = goes_by_host(call) ? kernels_->plan_agreement(call) : kernels_->plan(call);
      }
    }
    return plans;
  }

  /// It is several kernels, and each stands in the queue until the one before it has ended.
  Plans plan_quantised() const {
    if (gpu_topology_.queues != 1) return {};
    fail(TUTTI_ERROR_UNSUPPORTED,
         "a quantised call is several kernels, so with CUDA_DEVICE_MAX_CONNECTIONS=1 it would hold "
         "up every other stream while it waits. Unset that variable, or make the plain call.");
  }

  void enqueue(const Queue& queue, const std::vector<Call>& calls, const Plans& plans) {
    std::vector<const Call*> messages;
    std::set<size_t> flows;
    for (size_t index = 0; index < calls.size(); ++index) {
      const Call& call = calls[index];
      if (call.is_unordered()) {
        messages.push_back(&call);
        flows.insert(cuda::flow_of(call));
        continue;
      }
      in_order(queue, [&] {
        if (const auto& plan = plans[index]) kernels_->launch(queue.stream, *plan);
        if (!goes_by_host(call)) return;
        hierarchical_ && hierarchical_->serves(call) ? hierarchical_->enqueue(queue, call)
                                                     : host_->enqueue(queue, call, nullptr);
      });
    }
    if (messages.empty()) return;
    for (const size_t flow : flows) order(flow).enter(queue);
    host_ ? host_->enqueue_messages(queue, messages) : kernels_->launch_messages(queue, messages);
    for (const size_t flow : flows) order(flow).leave(queue);
  }

  void enqueue_quantised(const Queue& queue, const Call& call,
                         const DeviceQuantisation& quantisation) {
    in_order(queue, [&] {
      kernels_reach_all() ? kernels_->launch_quantised(queue.stream, call, quantisation)
                          : host_->enqueue(queue, call, &quantisation);
    });
  }

  void enqueue_refusal(const Queue& queue, const std::string& reason) {
    in_order(queue, [&] {
      kernels_reach_all() ? kernels_->launch(queue.stream, kernels_->plan_refusal(reason))
                          : host_->enqueue_refusal(queue, reason);
    });
  }

  void drain() {
    const cuda::OnDevice on_device(device());
    if (!is_idle()) {
      communicator_.abort(TUTTI_ERROR_ABORTED,
                          "destroyed the communicator before its device calls had finished.");
      poll_until([&] { return is_idle(); });
    }
    poll();
    const bool expects_peers = resources_->detach();
    Deadline deadline(kUnmapWithin);
    poll_until([&] {
      resources_->write_off(watcher_.ended_processes());
      return !expects_peers || resources_->peers_have_detached() || deadline.has_passed() ||
             communicator_.fabric().host().failed();
    });
  }

 private:
  Route route() const { return gpu_topology_.route; }
  bool kernels_reach_all() const { return route() <= Route::time_sliced; }

  std::vector<Communicator*> helpers() const {
    std::vector<Communicator*> all{side_.get()};
    for (const auto& rail : rails_) all.push_back(rail.get());
    std::erase(all, nullptr);
    return all;
  }

  bool is_idle() const {
    return std::ranges::all_of(orders_, [](const auto& entry) { return entry.second.is_idle(); });
  }

  // Host calls for device buffers run whenever a stream gets to them, so they cannot share the
  // order of the caller's own.
  std::shared_ptr<Communicator> make_side() const {
    std::vector<int> all(communicator_.size());
    std::iota(all.begin(), all.end(), 0);
    return communicator_.subgroup(all);
  }

  // Nobody can count the rounds of an uneven all-to-all, since no rank knows all of its blocks.
  bool goes_by_host(const Call& call) const {
    return host_ && (!kernels_reach_all() || (call.collective().uneven &&
                                              call.collective().pattern == Pattern::all_to_all));
  }

  cuda::Order& order(size_t flow) { return orders_.try_emplace(flow, *resources_).first->second; }

  void in_order(const Queue& queue, const auto& enqueue_collective) {
    order(cuda::kCollectiveFlow).enter(queue);
    enqueue_collective();
    order(cuda::kCollectiveFlow).leave(queue);
  }

  Communicator& communicator_;
  CallChecker checker_;
  cuda::Resources::Owner resources_;
  cuda::GpuTopology gpu_topology_;
  std::shared_ptr<Communicator> side_;
  cuda::HierarchicalRoute::Rails rails_;
  cuda::Watcher watcher_;
  std::optional<cuda::KernelRoute> kernels_;
  std::optional<cuda::HostRoute> host_;
  std::optional<cuda::HierarchicalRoute> hierarchical_;
  std::map<size_t, cuda::Order> orders_;
};

DeviceCalls::DeviceCalls(Communicator& communicator) : communicator_(communicator) {}

DeviceCalls::~DeviceCalls() { close(); }

void DeviceCalls::close() {
  const std::lock_guard lock(mutex_);
  if (!attachment_) return;
  try {
    attachment_->drain();
  } catch (const Error& error) {
    communicator_.fabric().fail(error);  // the context is broken, so none of its work runs any more
    attachment_->poll();
  }
  std::unique_lock poll_lock(poll_mutex_);
  const std::unique_ptr<Attachment> doomed = std::move(attachment_);
  poll_lock.unlock();
}

void DeviceCalls::poll_attached() {
  const std::lock_guard lock(poll_mutex_);
  if (attachment_) attachment_->poll();
}

void DeviceCalls::attach() {
  const std::lock_guard lock(mutex_);
  communicator_.check_alive();
  attach_locked();
}

void DeviceCalls::attach_locked() {
  if (attachment_) return;
  try {
    auto made = std::make_unique<Attachment>(communicator_);
    const std::lock_guard lock(poll_mutex_);
    device_ = made->device();
    attachment_ = std::move(made);
    attached_.store(true, std::memory_order_release);
  } catch (const std::exception&) {
    const Error error = current_error();
    if (communicator_.fabric().host().failed()) throw;
    communicator_.decline({TUTTI_ALL_GATHER}, fmt::format("cannot use its GPU: {}", error.what()),
                          {});
    throw communicator_.explain(error, "attaching to CUDA");
  }
}

// A call that was only being captured has no place in the order yet.
void DeviceCalls::tell_peers(size_t collectives, const Error& error, void* stream) {
  const std::string reason = fmt::format("had its call refused: {}", error.what());
  try {
    std::optional<cuda::OnDevice> on_device;
    if (attachment_) on_device.emplace(attachment_->device());
    const Queue queue = queue_of(stream);
    if (queue.capture != 0) return;
    for (; attachment_ && collectives != 0; --collectives)
      attachment_->enqueue_refusal(queue, reason);
  } catch (const Error& failure) {
    if (attachment_) communicator_.abort(failure.status(), reason);
  }
  // Its peers are attaching, which is a host collective.
  if (!attachment_ && collectives != 0) communicator_.decline({TUTTI_ALL_GATHER}, reason, {});
}

void DeviceCalls::refuse(const char* name, const Error& error, void* stream) {
  const std::lock_guard lock(mutex_);
  tell_peers(1, error, stream);
  throw communicator_.explain(error, name);
}

void DeviceCalls::submit(std::span<const tutti_call> batch, void* stream) {
  if (!batch.empty()) submit(batch, nullptr, stream);
}

void DeviceCalls::submit_quantised(const EvenCall& plain, const DeviceQuantisation& quantisation,
                                   void* stream) {
  const tutti_call call{0, plain.kind, plain.dtype, plain.op, 0, plain.in, plain.out, plain.count};
  submit({&call, 1}, &quantisation, stream);
}

void DeviceCalls::submit(std::span<const tutti_call> batch, const DeviceQuantisation* quantisation,
                         void* stream) {
  const std::lock_guard lock(mutex_);
  communicator_.check_alive();
  const char* name = batch.size() == 1 ? name_of(batch[0].kind) : "a batch";
  const auto or_refuse = [&](const auto& action) {
    try {
      return action();
    } catch (const Error& error) {
      const auto is_collective = [](const tutti_call& call) { return !is_unordered(call.kind); };
      tell_peers(std::ranges::count_if(batch, is_collective), error, stream);
      throw communicator_.explain(error, name);
    }
  };

  std::optional<cuda::OnDevice> on_device;
  Queue queue{};
  const std::vector<Call> calls = or_refuse([&] {
    if (attachment_) on_device.emplace(attachment_->device());
    queue = queue_of(stream);
    if (attachment_) return check_for_device(attachment_->checker(), batch);
    if (queue.capture != 0) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "a communicator's first device call cannot be captured. Call tutti_comm_attach_cuda "
           "first.");
    }
    // Before that a new thread may have no context, in which to look its buffers up.
    runtime().set_device(runtime().current_device());
    return check_for_device(communicator_.checker().for_device(), batch);
  });
  attach_locked();
  const Attachment::Plans plans = or_refuse([&] {
    return quantisation != nullptr ? attachment_->plan_quantised() : attachment_->plan(calls);
  });
  try {
    for (const Call& call : calls) record_device_call(communicator_.recorder_state(), call);
    attachment_->keep_timeout(queue);
    quantisation != nullptr ? attachment_->enqueue_quantised(queue, calls[0], *quantisation)
                            : attachment_->enqueue(queue, calls, plans);
  } catch (const std::exception&) {
    const Error error = current_error();
    communicator_.abort(error.status(),
                        fmt::format("could not queue a device call: {}", error.what()));
    throw communicator_.explain(error, name);
  }
}

}  // namespace tutti
