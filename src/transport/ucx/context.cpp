#include "transport/ucx/context.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/thread.hpp"
#include "transport/ucx/worker.hpp"

namespace tutti::ucx {
namespace {

// UCX's timers run only while a worker is advanced.
constexpr std::chrono::milliseconds kAdvanceEvery{100};

using Config = std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)>;

std::pair<unsigned, unsigned> version_of(const Library& ucx) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  ucx.ucp_get_version(&major, &minor, &patch);
  return {major, minor};
}

Config read_config(const Library& ucx, bool may_wire_up) {
  ucp_config_t* read = nullptr;
  check(ucx.ucp_config_read(nullptr, nullptr, &read), "read its settings");
  Config config(read, ucx.ucp_config_release);
  if (may_wire_up) return config;
  // A version that does not know one of these settings does not need it.
  ucx.ucp_config_modify(read, "KEEPALIVE_INTERVAL", "inf");
  ucx.ucp_config_modify(read, "RESOLVE_REMOTE_EP_ID", "off");
  ucx.ucp_config_modify(read, "RNDV_THRESH", "inf");
  // If a connection is reset during a zero-copy send, its TCP transport completes that send twice,
  // and aborts the process.
  ucx.ucp_config_modify(read, "ZCOPY_THRESH", "inf");
  return config;
}

}  // namespace

std::shared_ptr<Context> Context::of_this_process() {
  struct Current {
    std::mutex mutex;
    std::weak_ptr<Context> context;
  };
  auto& current = per_process<Current>();
  const std::lock_guard lock(current.mutex);
  std::shared_ptr<Context> context = current.context.lock();
  if (!context) current.context = context = std::make_shared<Context>();
  return context;
}

Context::Context()
    : may_wire_up_(TUTTI_UCX_TAKES_REGISTRATIONS && version_of(ucx_) >= std::pair(1U, 14U)),
      has_own_threshold_(std::getenv("UCX_RNDV_THRESH") != nullptr),
      poller_(epoll_create1(EPOLL_CLOEXEC), "wait for UCX's events"),
      stop_(eventfd(0, EFD_CLOEXEC), "wait for UCX's events") {
  ucp_params_t wanted{};
  wanted.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  if (may_wire_up_) wanted.features |= UCP_FEATURE_RMA;
  wanted.mt_workers_shared = 1;
  ucp_context_h context = nullptr;
  check(ucx_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted,
                              read_config(ucx_, may_wire_up_).get(), &context),
        "start");
  context_.reset(context);
  watch(stop_.get(), nullptr);
  thread_ = start_background_thread("tutti-ucx", [this] { run(); });
}

Context::~Context() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Context::watch(int descriptor, Worker* worker) {
  epoll_event event{EPOLLIN, {.ptr = worker}};
  if (epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    fail_errno("wait for UCX's events");
  }
}

void Context::add(Worker& worker, int events) {
  const std::lock_guard lock(mutex_);
  // If the insertion throws, the worker's descriptor closes, and run() skips what it had reported.
  watch(events, &worker);
  workers_.emplace(&worker, false);
}

void Context::stop_watching(int events) {
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, events, nullptr);
}

void Context::remove(Worker& worker) {
  const std::lock_guard lock(mutex_);
  workers_.erase(&worker);
}

void Context::run() {
  std::array<epoll_event, 64> events{};
  Time next_round = now();
  for (bool is_busy = false;;) {
    if (is_busy) sched_yield();
    const int count = epoll_wait(poller_.get(), events.data(), static_cast<int>(events.size()),
                                 is_busy ? 0 : static_cast<int>(kAdvanceEvery.count()));
    const std::lock_guard lock(mutex_);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (event.data.ptr == nullptr) return;
      const auto found = workers_.find(static_cast<Worker*>(event.data.ptr));
      if (found != workers_.end()) found->second = true;
    }
    const bool all_are_due = now() >= next_round;
    if (all_are_due) next_round = now() + kAdvanceEvery;
    is_busy = false;
    for (auto& [worker, is_due] : workers_) {
      is_due = (is_due || all_are_due) && worker->serve();
      is_busy |= is_due;
    }
  }
}

}  // namespace tutti::ucx
