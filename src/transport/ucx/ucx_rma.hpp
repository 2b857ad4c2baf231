#pragma once

#include <deque>
#include <map>

#include "transport/net/rma.hpp"
#include "transport/ucx/worker.hpp"

namespace tutti::ucx {

/// UCX's puts and gets on a wire's endpoint. Where UCX emulates them, as over TCP, the target
/// checks neither key nor address. So the bounds are checked here, and revoking shuts the worker
/// down.
class UcxRma final : public Rma {
 public:
  /// `endpoint` is the wire's, and null while that has none.
  UcxRma(Worker& worker, const ucp_ep_h& endpoint) : worker_(worker), endpoint_(endpoint) {}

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
  bool has_failed_ = false;
};

}  // namespace tutti::ucx
