#pragma once

#include <deque>
#include <map>
#include <optional>

#include "transport/net/rma.hpp"
#include "transport/ucx/worker.hpp"

namespace tutti::ucx {

/// UCX's puts and gets on a wire's endpoint, where an RDMA card carries them out.
///
/// Elsewhere UCX emulates them, and its emulation aborts the target if it cannot answer because the
/// other end has died. Between processes of one machine it may copy in a way that nothing revokes.
class UcxRma final : public Rma {
 public:
  /// `endpoint` is the wire's, and null while that has none.
  UcxRma(Worker& worker, const ucp_ep_h& endpoint) : worker_(worker), endpoint_(endpoint) {}

  /// It is false until there is an endpoint, and then never changes.
  bool is_available();

  std::unique_ptr<Exposure> expose(std::span<std::byte> memory) override;
  void learn(uint64_t region, std::string_view key) override;
  bool reaches(RemoteAddress at, size_t bytes) const override;
  void start(RemoteAddress at, std::span<std::byte> local, bool writes) override;
  size_t count_finished() override;

  // These are for the wire, under the worker's lock, and mean what a MessageQueue's do.
  bool has_news() const { return !accesses_.empty() && !accesses_.front().is_pending(); }
  bool has_failed() const { return has_failed_; }
  bool is_busy() const;
  void clear();
  /// UCX can crash if an access starts on an endpoint that has failed.
  void note_endpoint_failure() { endpoint_has_failed_ = true; }

 private:
  struct Region {
    uint64_t address;
    uint64_t bytes;
    std::shared_ptr<ucp_rkey> key;
  };

  struct Access {
    std::shared_ptr<ucp_rkey> key;  // it must outlive the requests
    Request transfer;
    Request flush;

    bool is_pending() const { return transfer.is_pending() || flush.is_pending(); }
  };

  const Region* find(RemoteAddress at, size_t bytes) const;

  const Library& ucx_ = library();
  Worker& worker_;
  const ucp_ep_h& endpoint_;
  std::map<uint64_t, Region> regions_;
  std::deque<Access> accesses_;
  std::optional<bool> is_available_;
  bool endpoint_has_failed_ = false;
  bool has_failed_ = false;
};

}  // namespace tutti::ucx
