#include "hccl/communicator.hpp"

#include <hccl/hccl_comm.h>

#include <future>
#include <vector>

namespace tutti::cann {

tutti_unique_id id_named(const std::string& name) {
  tutti_unique_id id{};
  check(tutti_unique_id_from_name(name.c_str(), &id));
  return id;
}

tutti_unique_id id_in_job(const std::string& purpose) {
  const std::string name = "cann\n" + environment("ATB_SHARE_MEMORY_NAME_SUFFIX") + '\n' + purpose;
  tutti_unique_id id{};
  check(tutti_unique_id_in_job(name.c_str(), &id));
  return id;
}

// A random name and not the process id, which containers that share a network may have in common.
tutti_unique_id id_in_process(const std::string& purpose) {
  struct Secret {
    std::string name = name_of(fresh_id());
  };
  return id_named(per_process<Secret>().name + '\n' + purpose);
}

tutti_unique_id fresh_id() {
  tutti_unique_id id{};
  check(tutti_unique_id_create(&id));
  return id;
}

std::string name_of(const tutti_unique_id& id) {
  const std::string_view bytes(reinterpret_cast<const char*>(id.bytes), sizeof id.bytes);
  return fmt::format("hccl_{:016x}", std::hash<std::string_view>()(bytes));
}

void join_all(int count, const std::function<void(int rank)>& join) {
  std::vector<std::future<void>> joins;
  joins.reserve(count);
  for (int rank = 0; rank < count; ++rank)
    joins.push_back(std::async(std::launch::async, join, rank));
  try {
    for (std::future<void>& one : joins) one.get();
  } catch (const Failure& failure) {
    fail_again(failure);
  }
}

Communicator::Communicator(const tutti_unique_id& id, int rank, int size, CommOptions options)
    : options_(std::move(options)) {
  const tutti_comm_options given = options_.native(id, rank, size);
  tutti_comm* made = nullptr;
  check(tutti_comm_init_with(&given, &made));
  native_.reset(made);
  if (options_.name.empty()) options_.name = name_of(id);
}

int Communicator::local_ranks_below(int end) const {
  int count = 0;
  for (int other = 0; other < end; ++other) count += host_of(other) == host_of(rank()) ? 1 : 0;
  return count;
}

tutti_unique_id Communicator::agree_on_id(int root) const {
  tutti_unique_id id = fresh_id();
  check(tutti_broadcast(native(), &id, sizeof id, TUTTI_UINT8, root, nullptr));
  return id;
}

std::shared_ptr<Communicator> Communicator::subgroup(std::span<const uint32_t> members, uint64_t id,
                                                     const HcclCommConfig* config) {
  if (is_subgroup_) fail_argument("\"{}\" is a subgroup. Split its parent instead.", name());
  CommOptions options = options_;
  options.name = fmt::format("{}_sub_{}", name(), id);
  options = options.overridden_by(config);
  if (options.name.size() >= COMM_NAME_MAX_LENGTH) {
    fail_argument("the name \"{}\" is too long. Set hcclCommName.", options.name);
  }
  std::unique_lock lock(mutex_);
  if (!subgroups_[id].expired()) fail_argument("\"{}\" has a subgroup {} already.", name(), id);
  lock.unlock();  // other threads may make other subgroups while this one waits for its members

  const std::vector<int> ranks(members.begin(), members.end());
  tutti_comm* made = nullptr;
  check(tutti_comm_subgroup(native(), ranks.data(), static_cast<int>(ranks.size()), &made));
  auto child = std::make_shared<Communicator>(made, options);
  if (options.staging_bytes < options_.staging_bytes) {
    // A native subgroup has its parent's staging memory, so the members meet again with less.
    options.local_size = child->local_size();
    options.rendezvous.clear();
    child = std::make_shared<Communicator>(child->agree_on_id(0), child->rank(), child->size(),
                                           options);
  } else if (options.timeout != 0) {
    check(tutti_comm_set_timeout(made, options.timeout));
  }
  child->mark_as_subgroup();
  lock.lock();
  subgroups_[id] = child;
  return child;
}

HcclResult hccl_code(const Failure& failure) {
  if (failure.unreadable_file) return HCCL_E_OPEN_FILE_FAILURE;
  switch (failure.status) {
    case TUTTI_OK:
      return HCCL_SUCCESS;
    case TUTTI_ERROR_INVALID_ARGUMENT:
    case TUTTI_ERROR_MISMATCH:
      return failure.null_pointer ? HCCL_E_PTR : HCCL_E_PARA;
    case TUTTI_ERROR_UNSUPPORTED:
      return HCCL_E_NOT_SUPPORT;
    case TUTTI_ERROR_PEER_LOST:
    case TUTTI_ERROR_ABORTED:
      return HCCL_E_REMOTE;
    case TUTTI_ERROR_TIMEOUT:
      return HCCL_E_TIMEOUT;
    case TUTTI_ERROR_RESOURCES:
      return HCCL_E_MEMORY;
    case TUTTI_ERROR_SYSTEM:
      return HCCL_E_SYSCALL;
    default:
      return HCCL_E_INTERNAL;
  }
}

}  // namespace tutti::cann
