#include "transport/ucx/worker.hpp"

#include "base/error.hpp"
#include "transport/ucx/ucx_wire.hpp"

namespace tutti::ucx {
namespace {

constexpr std::chrono::milliseconds kFlushWithin{500};
// These two keep a worker that is flooded, or in use, from holding up the others.
constexpr int kMostRounds = 16;
constexpr std::chrono::microseconds kLockWithin{200};

}  // namespace

Worker::Worker() {
  const ucp_worker_params_t threading{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucx_.ucp_worker_create(context_->handle(), &threading, &worker), "make a worker");
  worker_.reset(worker);
  check(ucx_.ucp_worker_get_efd(worker, &events_), "wait for events");

  ucp_address_t* address = nullptr;
  size_t length = 0;
  check(ucx_.ucp_worker_get_address(worker, &address, &length), "tell its address");
  address_.assign(reinterpret_cast<const char*>(address), length);
  ucx_.ucp_worker_release_address(worker, address);
  signal();  // so that the thread arms it
  context_->add(*this, events_);
}

Worker::~Worker() {
  context_->remove(*this);
  if (worker_) context_->stop_watching(events_);
  for (Deadline deadline(kFlushWithin); !closing_.empty() && !deadline.has_passed();
       sched_yield()) {
    progress();
  }
  shut_down();
}

std::unique_ptr<Wire> Worker::make(std::unique_ptr<Wire> flow) {
  return std::make_unique<UcxWire>(*this, std::move(flow));
}

void Worker::wake_wires() {
  for (UcxWire* wire : wires_) wire->wake_if_ready();
}

bool Worker::progress() {
  int rounds = 0;
  while (worker_ && rounds < kMostRounds && ucx_.ucp_worker_progress(handle()) != 0) ++rounds;
  if (rounds != 0) wake_wires();
  closing_.remove_if([](const Closing& closing) { return !closing.request.is_pending(); });
  return rounds < kMostRounds;
}

void Worker::signal() {
  if (worker_) ucx_.ucp_worker_signal(handle());
}

// UCX signals only what happens after the worker was drained and then armed.
bool Worker::serve() {
  const std::unique_lock lock(mutex_, kLockWithin);
  if (!lock) return true;
  if (end_ && end_->has_passed()) shut_down();
  const bool is_drained = progress();
  wake_wires();  // their time limits raise no event
  if (!worker_ || !is_drained) return worker_ != nullptr;
  if (ucx_.ucp_worker_arm(handle()) != UCS_ERR_BUSY) return false;
  // Most often that was only our own signal, which the attempt has cleared.
  return !progress() || ucx_.ucp_worker_arm(handle()) == UCS_ERR_BUSY;
}

void Worker::see_out(Request closing, std::unique_ptr<Link> line) {
  if (!worker_ || !closing.is_pending()) return;
  if_memory_allows([&] { closing_.push_back({std::move(closing), std::move(line)}); });
  signal();
}

void Worker::shut_down() {
  if (!worker_) return;
  context_->stop_watching(events_);
  for (UcxWire* wire : wires_) wire->let_go();
  closing_.clear();
  // UCX would warn of messages that nobody has taken. Receiving none of their bytes drops them.
  ucp_tag_recv_info_t found{};
  while (ucp_tag_message_h message = ucx_.ucp_tag_probe_nb(handle(), 0, 0, 1, &found)) {
    const Request dropped(ucx_.ucp_tag_msg_recv_nbx(handle(), nullptr, 0, message, &kPlain));
  }
  worker_.reset();
}

void Worker::shut_down_soon() {
  if (!end_) end_.emplace(kFlushWithin);
}

}  // namespace tutti::ucx
