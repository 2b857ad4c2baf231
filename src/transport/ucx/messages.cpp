#include "transport/ucx/messages.hpp"

#include <algorithm>

namespace tutti::ucx {
namespace {

constexpr size_t kMostMessages = 16;
constexpr ucp_tag_t kWholeTag = ~ucp_tag_t{0};

// The rest of the part in which `offset` lies. It is empty beyond the last.
std::span<std::byte> part_from(std::span<const iovec> parts, size_t offset) {
  for (const iovec& part : parts) {
    if (offset < part.iov_len) {
      return {static_cast<std::byte*>(part.iov_base) + offset, part.iov_len - offset};
    }
    offset -= part.iov_len;
  }
  return {};
}

std::vector<std::byte> gather(std::span<const iovec> parts, size_t offset) {
  std::vector<std::byte> gathered;
  for (;;) {
    const std::span<std::byte> part = part_from(parts, offset + gathered.size());
    if (part.empty() || gathered.size() + part.size() > Wire::kShortPart) return gathered;
    gathered.insert(gathered.end(), part.begin(), part.end());
  }
}

}  // namespace

bool MessageQueue::is_busy() const {
  return std::ranges::any_of(messages_,
                             [](const Message& message) { return message.request.is_pending(); });
}

void MessageQueue::abandon() {
  if (empty()) return;
  for (Message& message : messages_) message.request = {};
  abandoned_.swap(messages_);
  uncounted_ = 0;
}

ucp_request_param_t MessageQueue::prepare(std::byte* data, bool is_written) {
  Message& message = messages_.back();
  ucp_request_param_t operation{};
  if (context_.must_register(message.bytes)) {
    try {
      message.registration =
          std::make_unique<Registration>(context_, std::span(data, message.bytes), is_written);
    } catch (...) {
      messages_.pop_back();
      throw;
    }
    message.registration->lend_to(operation);
  }
  return operation;
}

MessageQueue::Message* MessageQueue::first_whole() {
  if (!has_news()) return nullptr;
  has_failed_ = !messages_.front().request.has_succeeded();
  return has_failed_ ? nullptr : &messages_.front();
}

// Each message is listed before it starts, so that no exception loses a request.

void Sends::start(ucp_ep_h endpoint, ucp_tag_t tag, std::span<const iovec> parts, size_t room) {
  while (messages_.size() < kMostMessages && uncounted_ < room) {
    std::span<std::byte> data = part_from(parts, uncounted_);
    if (data.empty()) return;
    Message& message = messages_.emplace_back(Message{.copy = gather(parts, uncounted_)});
    if (!message.copy.empty()) data = message.copy;
    message.bytes = std::min(data.size(), kLongestMessage);
    ucp_request_param_t how = prepare(data.data(), false);
    // This keeps a short one from the rendezvous protocol, unless the user has set a threshold.
    if (!message.copy.empty()) how.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
    message.request =
        Request(library().ucp_tag_send_nbx(endpoint, data.data(), message.bytes, tag, &how));
    uncounted_ += message.bytes;
  }
}

size_t Sends::count() {
  size_t bytes = 0;
  for (; const Message* message = first_whole(); messages_.pop_front()) bytes += message->bytes;
  uncounted_ -= bytes;
  return bytes;
}

std::optional<size_t> Receives::announced(ucp_worker_h worker, ucp_tag_t tag) {
  ucp_tag_recv_info_t found{};
  if (library().ucp_tag_probe_nb(worker, tag, kWholeTag, 0, &found) == nullptr) return std::nullopt;
  // A longer one is no message of ours. Its receive fails as truncated.
  return std::min(found.length, kLongestMessage);
}

void Receives::start(ucp_worker_h worker, ucp_tag_t tag, std::span<const iovec> parts) {
  while (messages_.size() < kMostMessages) {
    const std::span<std::byte> place = part_from(parts, uncounted_);
    const std::optional<size_t> bytes = place.empty() ? std::nullopt : announced(worker, tag);
    if (!bytes) return;
    const bool is_long = *bytes > Wire::kShortPart;
    const bool goes_in_place = *bytes <= place.size() && (is_long || empty());
    // Those before it may tell the caller where it belongs, which saves a copy.
    if (is_long && !goes_in_place && !empty()) return;
    Message& message =
        messages_.emplace_back(Message{*bytes, std::vector<std::byte>(goes_in_place ? 0 : *bytes)});
    std::byte* data = goes_in_place ? place.data() : message.copy.data();
    const ucp_request_param_t how = prepare(data, true);
    ucp_tag_recv_info_t found{};
    ucp_tag_message_h matched = library().ucp_tag_probe_nb(worker, tag, kWholeTag, 1, &found);
    message.request = Request(library().ucp_tag_msg_recv_nbx(worker, data, *bytes, matched, &how));
    uncounted_ += *bytes;
  }
}

size_t Receives::count(std::span<const iovec> parts) {
  size_t total = 0;
  while (Message* message = first_whole()) {
    const std::span<std::byte> place = part_from(parts, total);
    if (place.empty()) break;
    const size_t bytes = std::min(place.size(), message->bytes - message->counted);
    if (!message->copy.empty()) std::copy_n(&message->copy[message->counted], bytes, place.data());
    total += bytes;
    message->counted += bytes;
    if (message->counted == message->bytes) messages_.pop_front();
  }
  uncounted_ -= total;
  return total;
}

}  // namespace tutti::ucx
