#include "transport/ucx/worker.hpp"

#include "base/thread.hpp"
#include "transport/ucx/ucx_wire.hpp"

namespace tutti::ucx {
namespace {

// UCX's timers run only while the worker is advanced.
constexpr std::chrono::milliseconds kAdvanceEvery{100};
constexpr std::chrono::milliseconds kFlushWithin{500};

using Config = std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)>;

// Before 1.14, UCX fails an assertion if an endpoint ends while its reply to a wire-up request is
// still queued: at a close, at the peer's death, or with the worker. Such requests are made for
// keep-alives and for the rendezvous protocol, and a wire can do without both.
Config read_config(const Library& ucx) {
  ucp_config_t* read = nullptr;
  check(ucx.ucp_config_read(nullptr, nullptr, &read), "read its settings");
  Config config(read, ucx.ucp_config_release);
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  ucx.ucp_get_version(&major, &minor, &patch);
  if (std::pair(major, minor) >= std::pair(1U, 14U)) return config;
  // A version that does not know one of these settings does not need it.
  ucx.ucp_config_modify(read, "KEEPALIVE_INTERVAL", "inf");
  ucx.ucp_config_modify(read, "RESOLVE_REMOTE_EP_ID", "off");
  ucx.ucp_config_modify(read, "RNDV_THRESH", "inf");
  return config;
}

}  // namespace

Worker::Worker() {
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                              .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  check(ucx_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &features, read_config(ucx_).get(),
                              &context),
        "start");
  context_.reset(context);

  const ucp_worker_params_t threading{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucx_.ucp_worker_create(context, &threading, &worker), "make a worker");
  worker_.reset(worker);
  check(ucx_.ucp_worker_get_efd(worker, &events_), "wait for events");

  ucp_address_t* address = nullptr;
  size_t length = 0;
  check(ucx_.ucp_worker_get_address(worker, &address, &length), "tell its address");
  address_.assign(reinterpret_cast<const char*>(address), length);
  ucx_.ucp_worker_release_address(worker, address);
  thread_ = start_background_thread("tutti-ucx", [this] { run(); });
}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    ucx_.ucp_worker_signal(worker_.get());
  }
  thread_.join();
  for (Deadline deadline(kFlushWithin); !closing_.empty() && !frozen_ && !deadline.has_passed();
       sched_yield()) {
    progress();
  }
  for (const Closing& closing : closing_) ucx_.ucp_request_free(closing.request);
  // Last acknowledgements, which UCX would warn of. Receiving none of their bytes drops them.
  ucp_tag_recv_info_t found{};
  while (ucp_tag_message_h message = ucx_.ucp_tag_probe_nb(worker_.get(), 0, 0, 1, &found)) {
    const ucp_request_param_t plain{};
    void* request = ucx_.ucp_tag_msg_recv_nbx(worker_.get(), nullptr, 0, message, &plain);
    if (UCS_PTR_IS_PTR(request)) ucx_.ucp_request_free(request);
  }
}

std::unique_ptr<Wire> Worker::make(std::unique_ptr<Wire> flow) {
  return std::make_unique<UcxWire>(*this, std::move(flow));
}

void Worker::progress() {
  bool moved = false;
  while (!frozen_ && ucx_.ucp_worker_progress(worker_.get()) != 0) moved = true;
  if (moved) std::erase_if(sleepers_, [](UcxWire* wire) { return wire->wake_if_ready(); });
  closing_.remove_if([&](const Closing& closing) {
    if (ucx_.ucp_request_check_status(closing.request) == UCS_INPROGRESS) return false;
    ucx_.ucp_request_free(closing.request);
    return true;
  });
}

bool Worker::await(void* request, Deadline deadline) {
  for (; ucx_.ucp_request_check_status(request) == UCS_INPROGRESS; progress()) {
    if (frozen_ || deadline.has_passed()) return false;
  }
  return true;
}

// UCX signals only what happens after the worker was drained and then armed.
void Worker::run() {
  for (std::unique_lock lock(mutex_); !stopping_; lock.lock()) {
    progress();
    std::erase_if(sleepers_, [](UcxWire* wire) { return wire->wake_if_ready(); });
    pollfd line{frozen_ ? -1 : events_, POLLIN};
    const bool is_busy = !frozen_ && ucx_.ucp_worker_arm(worker_.get()) == UCS_ERR_BUSY;
    lock.unlock();
    if (is_busy) {
      sched_yield();
    } else {
      poll_until({&line, 1}, now() + kAdvanceEvery);
    }
  }
}

}  // namespace tutti::ucx
