#include "communicator.hpp"

#include <arpa/inet.h>
#include <hccl/hccl_comm.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <cstring>
#include <future>
#include <optional>
#include <vector>

namespace tutti::cann {
namespace {

constexpr uint32_t kUnset = 0xffffffff;
constexpr char kConfigMark[] = "tutti HcclCommConfig 1";

std::optional<int64_t> number_in(const char* variable, int64_t least, int64_t most) {
  const std::string text = environment(variable);
  if (text.empty()) return {};
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < least || value > most) {
    fail_argument("{} is \"{}\". Set it to a whole number from {} to {}.", variable, text, least,
                  most);
  }
  return value;
}

void check_choice(const char* variable, std::initializer_list<const char*> choices) {
  const std::string text = environment(variable);
  if (text.empty()) return;
  std::string listed;
  for (const char* choice : choices) {
    if (strcasecmp(text.c_str(), choice) == 0) return;
    listed += (listed.empty() ? "" : ", ") + std::string(choice);
  }
  fail_argument("{} is \"{}\". Set it to one of {}.", variable, text, listed);
}

// Ranks on one host use no network, but a mistake here should not wait for a second host to show.
void check_network_variables() {
  check_choice("HCCL_SOCKET_FAMILY", {"AF_INET", "AF_INET6"});
  number_in("HCCL_IF_BASE_PORT", 1024, 65520);

  const std::string address = environment("HCCL_IF_IP");
  const std::string unscoped = address.substr(0, address.find('%'));
  in6_addr parsed{};
  if (!address.empty() && inet_pton(AF_INET, address.c_str(), &parsed) != 1 &&
      inet_pton(AF_INET6, unscoped.c_str(), &parsed) != 1) {
    fail_argument("HCCL_IF_IP is \"{}\". Set it to an IPv4 or IPv6 address.", address);
  }

  const std::string interfaces = environment("HCCL_SOCKET_IFNAME");
  if (!interfaces.empty() && interfaces.find_first_not_of("^=,") == std::string::npos) {
    fail_argument("HCCL_SOCKET_IFNAME is \"{}\", which names no interface.", interfaces);
  }
}

double timeout_of(int64_t seconds) {
  return seconds == 0 ? HUGE_VAL : static_cast<double>(seconds);
}

// HCCL's default holds unless the user has set Tutti's own variable.
double timeout_in(const char* variable, int64_t least, int64_t most, double fallback) {
  if (const auto seconds = number_in(variable, least, most)) return timeout_of(*seconds);
  return environment("TUTTI_TIMEOUT").empty() ? fallback : 0;
}

}  // namespace

CommOptions CommOptions::from_hccl_environment() {
  // Every reduction has one fixed order, which satisfies all three.
  check_choice("HCCL_DETERMINISTIC", {"false", "true", "strict"});
  check_network_variables();
  const int64_t megabytes = number_in("HCCL_BUFFSIZE", 1, INT_MAX).value_or(200);
  return {.staging_bytes = staging_bytes_of(megabytes, "HCCL_BUFFSIZE"),
          .timeout = timeout_in("HCCL_EXEC_TIMEOUT", 0, INT_MAX, 1836),
          .setup_timeout = timeout_in("HCCL_CONNECT_TIMEOUT", 120, 7200, 120)};
}

CommOptions CommOptions::overridden_by(const HcclCommConfig* config) const {
  CommOptions options = *this;
  if (config == nullptr) return options;
  if (std::memcmp(config->reserved, kConfigMark, sizeof kConfigMark) != 0) {
    fail_argument("the configuration is not initialised. Pass it to HcclCommConfigInit first.");
  }
  if (config->hcclBufferSize != kUnset) {
    options.staging_bytes = staging_bytes_of(config->hcclBufferSize, "hcclBufferSize");
  }
  if (config->hcclDeterministic != kUnset && config->hcclDeterministic > 2) {
    fail_argument("hcclDeterministic is {}, but must be 0, 1 or 2.", config->hcclDeterministic);
  }
  if (config->hcclExecTimeOut < -1) {
    fail_argument("hcclExecTimeOut is {}, but must not be negative.", config->hcclExecTimeOut);
  }
  if (config->hcclExecTimeOut >= 0) options.timeout = timeout_of(config->hcclExecTimeOut);
  if (strnlen(config->hcclCommName, COMM_NAME_MAX_LENGTH) == COMM_NAME_MAX_LENGTH) {
    fail_argument("hcclCommName does not end within {} bytes.", COMM_NAME_MAX_LENGTH);
  }
  if (config->hcclCommName[0] != '\0') options.name = config->hcclCommName;
  return options;
}

size_t staging_bytes_of(int64_t megabytes, const char* what) {
  if (megabytes < 1) fail_argument("{} is {} MB, but must be at least 1.", what, megabytes);
  return static_cast<size_t>(megabytes) << 20;
}

tutti_comm_options CommOptions::native(const tutti_unique_id& id, int rank, int size) const {
  return {.struct_size = sizeof(tutti_comm_options),
          .id = &id,
          .rank = rank,
          .size = size,
          .name = name.c_str(),
          .timeout = timeout,
          .setup_timeout = setup_timeout,
          .max_staging_bytes = staging_bytes,
          .rendezvous = rendezvous.empty() ? nullptr : rendezvous.c_str(),
          .local_size = local_size};
}

tutti_unique_id id_named(const std::string& name) {
  tutti_unique_id id{};
  check(tutti_unique_id_from_name(name.c_str(), &id));
  return id;
}

tutti_unique_id id_in_job(const std::string& purpose) {
  std::string name = "cann\n" + environment("ATB_SHARE_MEMORY_NAME_SUFFIX") + '\n';
  name += environment("TUTTI_JOB_ID");
  if (environment("TUTTI_JOB_ID").empty()) {
    for (const char* variable :
         {"MASTER_PORT", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID"}) {
      name += '\n' + environment(variable);
    }
  }
  return id_named(name + '\n' + purpose);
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

void HcclCommConfigInit(HcclCommConfig* config) {
  using namespace tutti::cann;
  if (config == nullptr) return;
  *config = {.hcclBufferSize = kUnset, .hcclDeterministic = kUnset, .hcclExecTimeOut = -1};
  std::memcpy(config->reserved, kConfigMark, sizeof kConfigMark);
}
