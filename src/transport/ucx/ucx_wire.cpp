#include "transport/ucx/ucx_wire.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/types.hpp"

namespace tutti::ucx {
namespace {

constexpr size_t kGatherUpTo = 8 * kKiB;
constexpr size_t kLongestMessage = kMiB;
// UCX stores any number of eager messages that nobody has asked for yet, so the sender holds back.
constexpr size_t kMostUntaken = 4 * kLongestMessage;
constexpr ucp_tag_t kWholeTag = ~ucp_tag_t{0};
// A process that exits closes the socket at once, perhaps ahead of its last message.
constexpr std::chrono::milliseconds kLastMessageWithin{300};
constexpr std::chrono::milliseconds kCancelWithin{100};

constexpr ucp_request_param_t kPlain{};

enum Kind : uint32_t {
  kGreeting,  // `value` is the sender's tag, and the payload its worker's address
  kTotal,
  kTaken,
};

}  // namespace

UcxWire::UcxWire(Worker& worker, std::unique_ptr<Wire> flow)
    : worker_(worker), ucx_(worker.ucx_), flow_(flow.get()) {
  line_->attach(std::move(flow));
  const std::lock_guard lock(worker_.mutex_);
  own_tag_ = ++worker_.last_tag_;
  tell({.kind = kGreeting, .value = own_tag_}, worker_.address_);
}

void UcxWire::set_waker(const std::function<void()>& waker) {
  const std::lock_guard lock(worker_.mutex_);
  waker_ = waker;
  if (line_->attached()) flow_->set_waker(waker);
}

void UcxWire::tell(Frame frame, std::string payload) {
  line_->post_copy(frame, std::move(payload));
  line_->send();
}

UcxWire::~UcxWire() {
  const std::lock_guard lock(worker_.mutex_);
  worker_.sleepers_.erase(this);
  // Only a forced close ends a send that the peer is not taking.
  const bool force = outgoing_.request != nullptr || incoming_.request != nullptr || broken_;
  // Either way the peer hears of it before UCX closes anything.
  if (force || !if_memory_allows([&] { tell({.kind = kTotal, .value = sent_}); })) line_->close();
  const ucp_request_param_t how{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                .flags = force ? uint32_t{UCP_EP_CLOSE_FLAG_FORCE} : 0};
  void* closing = endpoint_ != nullptr ? ucx_.ucp_ep_close_nbx(endpoint_, &how) : nullptr;
  give_up(outgoing_);
  give_up(incoming_);
  if (!UCS_PTR_IS_PTR(closing)) return;
  worker_.closing_.push_back({closing, std::move(line_)});
  ucx_.ucp_worker_signal(worker_.worker_.get());
}

void UcxWire::give_up(Message& message) {
  if (message.request == nullptr) return;
  ucx_.ucp_request_cancel(worker_.worker_.get(), message.request);
  if (!worker_.await(message.request, Deadline(kCancelWithin))) worker_.frozen_ = true;
  ucx_.ucp_request_free(message.request);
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
  } else if (greeting_ && endpoint_ == nullptr) {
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
  peer.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {};
  connecting_ = ucx_.ucp_ep_create(worker_.worker_.get(), &peer, &endpoint_);
  if (connecting_ != UCS_OK) {
    // UCX gives the same error for a peer that has gone since its greeting as for a wrong setting.
    endpoint_ = nullptr;
    peer_explains_.emplace(kLastMessageWithin);
  }
  ucx_.ucp_worker_signal(worker_.worker_.get());
}

// A message that has failed counts as none, and breaks the wire.
bool UcxWire::is_complete(Message& message) {
  ucs_status_t status = UCS_PTR_STATUS(message.request);
  if (UCS_PTR_IS_PTR(message.request)) {
    status = ucx_.ucp_request_check_status(message.request);
    if (status == UCS_INPROGRESS) return false;
    ucx_.ucp_request_free(message.request);
  }
  message.request = nullptr;
  if (status == UCS_OK) return message.bytes != 0;
  message.bytes = 0;
  broken_ = true;
  ended_ |= &message == &incoming_;
  return false;
}

void UcxWire::start_send(std::span<const iovec> parts) {
  gathered_.clear();
  for (const iovec& part : parts) {
    if (gathered_.size() + part.iov_len > kGatherUpTo) break;
    gathered_.append(static_cast<const char*>(part.iov_base), part.iov_len);
  }
  const void* data = gathered_.empty() ? parts[0].iov_base : gathered_.data();
  outgoing_.bytes =
      gathered_.empty() ? std::min(parts[0].iov_len, kLongestMessage) : gathered_.size();
  outgoing_.request = ucx_.ucp_tag_send_nbx(endpoint_, data, outgoing_.bytes, peer_tag_, &kPlain);
}

size_t UcxWire::send(std::span<const iovec> parts) {
  const std::lock_guard lock(worker_.mutex_);
  if (endpoint_ == nullptr || outgoing_.bytes != 0 || !has_room()) {
    look_at_line();
    worker_.progress();
  }
  if (outgoing_.bytes == 0 && endpoint_ != nullptr && has_room() && !broken_ && !worker_.frozen_)
    start_send(parts);
  if (is_complete(outgoing_)) {
    sent_ += outgoing_.bytes;
    return std::exchange(outgoing_.bytes, 0);
  }
  broken_ |= is_too_late();
  return 0;
}

void UcxWire::start_receive(const iovec& first) {
  ucp_tag_recv_info_t found{};
  ucp_tag_message_h message =
      ucx_.ucp_tag_probe_nb(worker_.worker_.get(), own_tag_, kWholeTag, 1, &found);
  if (message == nullptr) return;
  // A longer one is no message of ours. Its receive fails as truncated.
  const size_t bytes = std::min(found.length, kLongestMessage);
  held_.resize(bytes <= first.iov_len ? 0 : bytes);
  handed_over_ = 0;
  incoming_ = {ucx_.ucp_tag_msg_recv_nbx(worker_.worker_.get(),
                                         held_.empty() ? first.iov_base : held_.data(), bytes,
                                         message, &kPlain),
               bytes};
}

size_t UcxWire::hand_over(std::span<const iovec> parts) {
  if (held_.empty()) return std::exchange(incoming_.bytes, 0);
  const size_t before = handed_over_;
  for (const iovec& part : parts) {
    const size_t bytes = std::min(part.iov_len, held_.size() - handed_over_);
    std::memcpy(part.iov_base, held_.data() + handed_over_, bytes);
    handed_over_ += bytes;
  }
  if (handed_over_ == held_.size()) incoming_.bytes = 0;
  return handed_over_ - before;
}

size_t UcxWire::receive(std::span<const iovec> parts) {
  const std::lock_guard lock(worker_.mutex_);
  if (ended_) return 0;
  worker_.progress();
  if (incoming_.bytes == 0 && !worker_.frozen_) start_receive(parts[0]);
  if (is_complete(incoming_)) {
    const size_t bytes = hand_over(parts);
    received_ += bytes;
    if (received_ - told_ >= kLongestMessage) tell({.kind = kTaken, .value = told_ = received_});
    // Messages that keep coming are no sign of a flow's end, however long ago the line closed.
    if (last_message_) last_message_.emplace(kLastMessageWithin);
    return bytes;
  }
  look_at_line();
  ended_ |= is_over();
  broken_ |= ended_;
  return 0;
}

bool UcxWire::has_room() const { return sent_ - taken_ < kMostUntaken; }

bool UcxWire::is_too_late() { return last_message_ && last_message_->has_passed(); }

bool UcxWire::is_over() { return total_ ? received_ >= *total_ : is_too_late(); }

bool UcxWire::is_ready() {
  const auto has_finished = [&](const Message& message) {
    return message.request == nullptr ||
           ucx_.ucp_request_check_status(message.request) != UCS_INPROGRESS;
  };
  if (peer_explains_ && peer_explains_->has_passed()) return true;
  if ((awaited_ & POLLIN) != 0 && is_over()) return true;
  if ((awaited_ & POLLOUT) != 0 && is_too_late()) return true;
  if (worker_.frozen_) return false;
  if ((awaited_ & POLLOUT) != 0 && endpoint_ != nullptr && has_room() && has_finished(outgoing_))
    return true;
  if ((awaited_ & POLLIN) == 0) return false;
  if (incoming_.bytes != 0) return has_finished(incoming_);
  ucp_tag_recv_info_t found{};
  return ucx_.ucp_tag_probe_nb(worker_.worker_.get(), own_tag_, kWholeTag, 0, &found) != nullptr;
}

bool UcxWire::wake_if_ready() {
  if (!is_ready()) return false;
  if (waker_) waker_();
  return true;
}

bool UcxWire::watch(short events, std::vector<pollfd>& /*fds*/) {
  const std::lock_guard lock(worker_.mutex_);
  awaited_ = events;
  look_at_line();
  if (is_ready()) return false;
  worker_.sleepers_.insert(this);
  // What we have started since the worker was armed may raise no event by itself.
  if (outgoing_.bytes != 0 || incoming_.bytes != 0) ucx_.ucp_worker_signal(worker_.worker_.get());
  return true;
}

}  // namespace tutti::ucx
