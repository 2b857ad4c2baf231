// What lies behind an LcalComm: a communicator, and the CommArgs that show it.
#pragma once

#include <lcal_comm.h>
#include <tutti/quantised.h>
#include <tutti/recorder.h>

#include <optional>

#include "acl/memory.hpp"
#include "hccl/communicator.hpp"

namespace tutti::cann {

int lcal_code(const Failure& failure);
int lcal(auto body) { return guarded<lcal_code>(body); }

void check_lcal_domain(int domain);

class LcalRank : public std::enable_shared_from_this<LcalRank> {
 public:
  struct Request {
    int rank;
    int size;
    int domain = 0;
    int megabytes = Lcal::LCAL_COMM_BUFFER_SIZE;
    std::optional<LcalUniqueId> id;
    std::optional<std::vector<int>> members;
  };

  explicit LcalRank(Request request) : request_(std::move(request)) {}
  ~LcalRank();
  static LcalRank& of(const Lcal::LcalComm& comm) { return *comm.state_; }

  /// With a `uid`, the ranks are threads of this process.
  void join(const std::string* uid);

  const Request& request() const { return request_; }
  const Communicator& communicator() const;
  Lcal::CommArgs& args() { return args_; }
  tutti_quant_state* delayed_scales() const { return delayed_scales_.get(); }

  /// Brings dfx, magics and the dump up to date with the communicator's flight recorder.
  void refresh();
  std::string describe();

 private:
  /// The caller's last calls, oldest first. `total` gets how many it has made.
  std::vector<tutti_call_record> last_calls(uint64_t& total) const;
  std::vector<tutti_trace_event> phases_since(uint64_t sequence) const;
  void write_dump(std::span<const tutti_trace_event> phases);

  Request request_;
  std::unique_ptr<Communicator> communicator_;
  Lcal::CommArgs args_;
  std::vector<GM_ADDR> buffers_;  // peerMems, where the caller cannot overwrite them
  std::vector<BlockPtr> lent_;    // what ACL takes for device memory
  unsigned generation_ = fork_generation();
  Owned<void, tutti_free> dump_;
  Owned<tutti_quant_state, tutti_quant_state_destroy> delayed_scales_;
  uint64_t setup_calls_ = 0;  // ours, which the caller does not see
  uint64_t setup_bytes_ = 0;
  std::mutex mutex_;  // several streams may refresh
};

}  // namespace tutti::cann
