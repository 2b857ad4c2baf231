#include "transport/ucx/ucx_wire.hpp"

#include "base/error.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti::ucx {
namespace {

// UCX stores any number of eager messages that nobody has asked for yet, so the sender holds back.
constexpr size_t kMostUntaken = Wire::kMostDepth * kLongestMessage;
// A process that exits closes the socket at once, perhaps ahead of its last message.
constexpr std::chrono::milliseconds kLastMessageWithin{300};
// The thread that destroys a wire may have other communicators to serve, so it does not wait long.
constexpr int kTurnsToCancel = 16;

enum Kind : uint32_t {
  kGreeting,  // `value` is the sender's tag, and the payload its worker's address
  kTotal,
  kTaken,
};

}  // namespace

UcxWire::UcxWire(Worker& worker, std::unique_ptr<Wire> flow) : worker_(worker), flow_(flow.get()) {
  line_->attach(std::move(flow));
  const auto lock = worker_.lock();
  // Only a peer that has proved the secret hears it, and nobody else can guess it.
  own_tag_ = JobKey::random().words[0];
  tell({.kind = kGreeting, .value = own_tag_}, worker_.address());
  worker_.add(*this);
}

void UcxWire::set_waker(const std::function<void()>& waker) {
  const auto lock = worker_.lock();
  waker_ = waker;
  if (line_->attached()) flow_->set_waker(waker);
}

void UcxWire::tell(Frame frame, std::string payload) {
  line_->post_copy(frame, std::move(payload));
  line_->send();
}

UcxWire::~UcxWire() {
  const auto lock = worker_.lock();
  awaited_ = 0;
  // A receive that has begun cannot be cancelled, and the peer may hold a key to its buffer.
  const bool was_receiving = receives_.is_busy();
  // Only a forced close ends a send that the peer is not taking.
  const bool force = is_busy() || broken_ || worker_.handle() == nullptr;
  // Either way the peer hears of it before UCX closes anything.
  if (force || !if_memory_allows([&] { tell({.kind = kTotal, .value = sent_}); })) line_->close();
  if (!rma_.is_busy()) rma_.clear();  // its keys should end before their endpoint
  if (endpoint_ != nullptr) {
    const ucp_request_param_t how{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = force ? uint32_t{UCP_EP_CLOSE_FLAG_FORCE} : 0};
    worker_.see_out(Request(ucx_.ucp_ep_close_nbx(endpoint_, &how)), std::move(line_));
  }
  for (int turn = 0; turn < kTurnsToCancel && is_busy(); ++turn) worker_.progress();
  if (was_receiving || is_busy()) worker_.shut_down();
  let_go();
  worker_.remove(*this);
}

bool UcxWire::is_busy() const { return sends_.is_busy() || receives_.is_busy() || rma_.is_busy(); }

void UcxWire::let_go() {
  sends_.abandon();
  receives_.abandon();
  rma_.clear();
  endpoint_ = nullptr;
}

bool UcxWire::take(const Frame& frame, std::span<std::byte> payload) {
  if (frame.kind == kTotal) total_ = frame.value;
  if (frame.kind == kTaken) taken_ = frame.value;
  if (frame.kind == kGreeting) {
    peer_tag_ = frame.value;
    greeting_.emplace(reinterpret_cast<const char*>(payload.data()), payload.size());
  }
  return frame.kind <= kTaken;
}

void UcxWire::look_at_line() {
  while (line_->receive(*this)) {
  }
  if (line_->closed() && !last_message_) last_message_.emplace(kLastMessageWithin);
  if (total_ || last_message_) {
    // Receiving needs no endpoint, and UCX's TCP transport can abort on one whose peer had closed.
    peer_explains_.reset();
  } else if (peer_explains_ && peer_explains_->has_passed()) {
    peer_explains_.reset();
    check(connecting_, "reach another rank");
  } else if (greeting_ && endpoint_ == nullptr && worker_.handle() != nullptr) {
    connect(*std::exchange(greeting_, std::nullopt));
  }
}

void UcxWire::connect(std::string_view address) {
  broken_ |= address.empty();
  if (broken_) return;
  // A forced close needs this mode at both ends. Errors then come as failed requests.
  ucp_ep_params_t peer{};
  peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER;
  peer.address = reinterpret_cast<const ucp_address_t*>(address.data());
  peer.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  peer.err_handler.cb = [](void* rma, ucp_ep_h, ucs_status_t) {
    static_cast<UcxRma*>(rma)->note_endpoint_failure();
  };
  peer.err_handler.arg = &rma_;  // UCX calls no handler once the endpoint is being closed
  connecting_ = ucx_.ucp_ep_create(worker_.handle(), &peer, &endpoint_);
  if (connecting_ != UCS_OK) {
    // UCX gives the same error for a peer that has gone since its greeting as for a wrong setting.
    endpoint_ = nullptr;
    peer_explains_.emplace(kLastMessageWithin);
  }
  worker_.signal();
}

size_t UcxWire::send(std::span<const iovec> parts) {
  const auto lock = worker_.lock();
  if (endpoint_ == nullptr || !sends_.empty() || room() == 0) {
    look_at_line();
    worker_.progress();
  }
  if (endpoint_ != nullptr && !broken_) sends_.start(endpoint_, peer_tag_, parts, room());
  const size_t bytes = sends_.count();
  sent_ += bytes;
  if (bytes == 0) broken_ |= sends_.has_failed() || is_too_late();
  return bytes;
}

size_t UcxWire::receive(std::span<const iovec> parts) {
  const auto lock = worker_.lock();
  if (ended_) return 0;
  worker_.progress();
  if (worker_.handle() != nullptr) receives_.start(worker_.handle(), own_tag_, parts);
  if (const size_t bytes = receives_.count(parts)) {
    received_ += bytes;
    if (received_ - told_ >= kLongestMessage) tell({.kind = kTaken, .value = told_ = received_});
    // Messages that keep coming are no sign of a flow's end, however long ago the line closed.
    if (last_message_) last_message_.emplace(kLastMessageWithin);
    return bytes;
  }
  look_at_line();
  ended_ |= receives_.has_failed() || rma_.has_failed() || is_over();
  broken_ |= ended_;
  return 0;
}

// The peer may have taken what has yet to be counted here.
size_t UcxWire::room() const { return std::max(taken_ + kMostUntaken, sent_) - sent_; }

bool UcxWire::is_too_late() { return last_message_ && last_message_->has_passed(); }

bool UcxWire::is_over() { return total_ ? received_ >= *total_ : is_too_late(); }

bool UcxWire::is_ready() {
  if (peer_explains_ && peer_explains_->has_passed()) return true;
  if ((awaited_ & POLLIN) != 0 && is_over()) return true;
  if ((awaited_ & POLLOUT) != 0 && is_too_late()) return true;
  if (worker_.handle() == nullptr) return false;
  if ((awaited_ & POLLOUT) != 0 &&
      (sends_.empty() ? endpoint_ != nullptr && room() != 0 : sends_.has_news())) {
    return true;
  }
  if ((awaited_ & POLLIN) == 0) return false;
  if (rma_.has_news() || rma_.has_failed()) return true;
  return receives_.empty() ? Receives::announced(worker_.handle(), own_tag_).has_value()
                           : receives_.has_news();
}

void UcxWire::wake_if_ready() {
  if (awaited_ == 0 || !is_ready()) return;
  awaited_ = 0;
  if (waker_) waker_();
}

bool UcxWire::watch(short events, std::vector<pollfd>& /*fds*/) {
  const auto lock = worker_.lock();
  awaited_ = events;
  look_at_line();
  if (is_ready()) {
    awaited_ = 0;
    return false;
  }
  if (!sends_.empty() || !receives_.empty()) worker_.signal();
  return true;
}

}  // namespace tutti::ucx
