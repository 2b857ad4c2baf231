// What lies behind an HcclComm, and how ranks come to have one.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "hccl/comm_options.hpp"
#include "hccl/registrations.hpp"

namespace tutti::cann {

/// Ids for ranks that exchange none. `purpose` tells one job's groups apart.
tutti_unique_id id_in_job(const std::string& purpose);
tutti_unique_id id_in_process(const std::string& purpose);
tutti_unique_id id_named(const std::string& name);
tutti_unique_id fresh_id();
/// A communicator's name, the same on every rank.
std::string name_of(const tutti_unique_id& id);

/// Runs join(0) to join(count - 1) at once, since each waits for the others.
void join_all(int count, const std::function<void(int rank)>& join);

class Communicator {
 public:
  static constexpr const char* kNoun = "the communicator";

  Communicator(const tutti_unique_id& id, int rank, int size, CommOptions options);
  Communicator(tutti_comm* native, CommOptions options)
      : native_(native), options_(std::move(options)) {}
  static std::shared_ptr<Communicator> of(HcclComm handle) {
    return Handles<Communicator>::find(handle);
  }

  tutti_comm* native() const { return native_.get(); }
  int rank() const { return tutti_comm_rank(native()); }
  int size() const { return tutti_comm_size(native()); }
  int host_of(int rank) const { return tutti_comm_host(native(), rank); }
  /// How many of the ranks below `end` are on this host.
  int local_ranks_below(int end) const;
  int local_size() const { return local_ranks_below(size()); }
  const std::string& name() const { return options_.name; }

  /// Every rank calls, and gets the same new id from `root`.
  tutti_unique_id agree_on_id(int root) const;
  void rename(std::string name) { options_.name = std::move(name); }

  Registrations& registrations() { return registrations_; }

  void mark_as_subgroup() { is_subgroup_ = true; }

  /// Only the members call. `config` may be null.
  std::shared_ptr<Communicator> subgroup(std::span<const uint32_t> members, uint64_t id,
                                         const HcclCommConfig* config);

 private:
  Owned<tutti_comm, tutti_comm_destroy> native_;
  CommOptions options_;
  Registrations registrations_;
  bool is_subgroup_ = false;
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<Communicator>> subgroups_;
};

HcclResult hccl_code(const Failure& failure);
HcclResult hccl(auto body) { return guarded<hccl_code>(body); }

}  // namespace tutti::cann
