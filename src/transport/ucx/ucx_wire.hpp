#pragma once

#include "transport/ucx/messages.hpp"
#include "transport/ucx/ucx_rma.hpp"

namespace tutti::ucx {

/// A flow made of tagged messages on one endpoint.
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
  size_t depth() const override { return kMostDepth; }
  Rma* rma() override { return rma_.is_available() ? &rma_ : nullptr; }
  bool ended() const override { return ended_; }
  bool broken() const override { return broken_; }
  bool watch(short events, std::vector<pollfd>& fds) override;
  void set_waker(const std::function<void()>& waker) override;

  // These are for the worker, under its lock.
  void wake_if_ready();
  /// Forgets all that belongs to the worker, which is about to be destroyed.
  void let_go();

 private:
  bool take(const Frame& frame, std::span<std::byte> payload) override;
  void tell(Frame frame, std::string payload = {});
  void look_at_line();
  void connect(std::string_view address);
  size_t room() const;
  bool is_too_late();
  bool is_over();
  bool is_ready();
  bool is_busy() const;

  Worker& worker_;
  const Library& ucx_ = library();
  std::unique_ptr<Link> line_ = std::make_unique<Link>();
  Wire* flow_;  // the line's, until that closes
  std::function<void()> waker_;
  std::optional<std::string> greeting_;
  ucs_status_t connecting_ = UCS_OK;
  std::optional<Deadline> peer_explains_;  // a failure to connect, by closing the line
  ucp_tag_t own_tag_ = 0;
  ucp_tag_t peer_tag_ = 0;
  ucp_ep_h endpoint_ = nullptr;
  short awaited_ = 0;                     // by a user who sleeps
  std::optional<Deadline> last_message_;  // from when the line has closed
  uint64_t sent_ = 0;
  uint64_t taken_ = 0;  // of those, as far as the other end has told
  uint64_t received_ = 0;
  uint64_t told_ = 0;              // of those
  std::optional<uint64_t> total_;  // that the other end had sent when it closed in good order
  bool ended_ = false;
  bool broken_ = false;

  Sends sends_{worker_.context()};
  Receives receives_{worker_.context()};
  UcxRma rma_{worker_, endpoint_};
};

}  // namespace tutti::ucx
