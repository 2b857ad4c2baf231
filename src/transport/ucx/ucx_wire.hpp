#pragma once

#include "transport/ucx/worker.hpp"

namespace tutti::ucx {

/// A flow made of tagged messages. A long part is a message of its own, which UCX can move by
/// RDMA from one user's buffer to the other's; short ones are gathered.
///
/// A flow over TCP, its line, brings each end the other's address and tag, how much that has
/// received, and by closing, the flow's end.
class UcxWire final : public Wire, Link::Receiver {
 public:
  UcxWire(Worker& worker, std::unique_ptr<Wire> flow);
  UcxWire(const UcxWire&) = delete;
  ~UcxWire() override;

  size_t send(std::span<const iovec> parts) override;
  size_t receive(std::span<const iovec> parts) override;
  bool ended() const override { return ended_; }
  bool broken() const override { return broken_; }
  bool watch(short events, std::vector<pollfd>& fds) override;
  void set_waker(const std::function<void()>& waker) override;

  /// For the worker, under its lock. Says whether it woke the wire's user.
  bool wake_if_ready();

 private:
  struct Message {
    void* request = nullptr;  // null once complete
    size_t bytes = 0;         // 0 if there is no message
  };

  bool take(const Frame& frame, std::span<std::byte> payload) override;
  void tell(Frame frame, std::string payload = {});
  void look_at_line();
  void connect(std::string_view address);
  bool is_complete(Message& message);
  void start_send(std::span<const iovec> parts);
  void start_receive(const iovec& first);
  size_t hand_over(std::span<const iovec> parts);
  bool has_room() const;
  bool is_too_late();
  bool is_over();
  bool is_ready();
  void give_up(Message& message);

  Worker& worker_;
  const Library& ucx_;
  std::unique_ptr<Link> line_ = std::make_unique<Link>();
  Wire* flow_;  // the line's, until that closes
  std::function<void()> waker_;
  std::optional<std::string> greeting_;
  ucs_status_t connecting_ = UCS_OK;
  std::optional<Deadline> peer_explains_;  // a failure to connect, by closing the line
  ucp_tag_t own_tag_ = 0;
  ucp_tag_t peer_tag_ = 0;
  ucp_ep_h endpoint_ = nullptr;
  short awaited_ = 0;
  std::optional<Deadline> last_message_;  // from when the line has closed
  uint64_t sent_ = 0;
  uint64_t taken_ = 0;  // of those, as far as the other end has told
  uint64_t received_ = 0;
  uint64_t told_ = 0;              // of those
  std::optional<uint64_t> total_;  // that the other end had sent when it closed in good order
  bool ended_ = false;
  bool broken_ = false;

  Message outgoing_;
  std::string gathered_;
  Message incoming_;
  std::vector<std::byte> held_;  // the incoming message, unless it goes straight to its place
  size_t handed_over_ = 0;
};

}  // namespace tutti::ucx
