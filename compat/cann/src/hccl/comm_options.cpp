#include "hccl/comm_options.hpp"

#include <arpa/inet.h>
#include <hccl/hccl_comm.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <strings.h>

#include <charconv>
#include <climits>
#include <cmath>
#include <cstring>
#include <optional>
#include <set>
#include <sstream>
#include <tuple>

namespace tutti::cann {
namespace {

// Clients with an older, shorter configuration keep other data behind it. So this takes only the
// fields that lie wholly within the stated size, and leaves the rest unset.
HcclCommConfig read_config(const HcclCommConfig* given) {
  struct {
    size_t size;
    uint32_t magic;
  } header{};
  std::memcpy(&header, given, sizeof header);
  if (header.magic != HCCL_COMM_CONFIG_MAGIC_WORD || header.size < HCCL_COMM_CONFIG_INFO_BYTES) {
    fail_argument("the configuration is not initialised. Pass it to HcclCommConfigInit first.");
  }
  HcclCommConfig config;
  HcclCommConfigInit(&config);
  const auto take = [&](auto& field) {
    const size_t offset = reinterpret_cast<char*>(&field) - config.reserved;
    if (offset + sizeof field > header.size) return;
    std::memcpy(&field, reinterpret_cast<const char*>(given) + offset, sizeof field);
  };
  take(config.hcclBufferSize);
  take(config.hcclDeterministic);
  take(config.hcclCommName);
  take(config.hcclExecTimeOut);
  return config;
}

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

// A list of prefixes. A leading ^ excludes them, and a leading = takes them as whole names.
bool admits(std::string filter, const std::string& interface) {
  if (filter.empty()) return true;
  const bool excluding = filter.starts_with('^');
  if (excluding) filter.erase(0, 1);
  const bool exact = filter.starts_with('=');
  std::istringstream names(filter.substr(exact ? 1 : 0));
  for (std::string name; std::getline(names, name, ',');) {
    if (exact ? interface == name : !name.empty() && interface.starts_with(name)) return !excluding;
  }
  return excluding;
}

}  // namespace

CommOptions CommOptions::from_hccl_environment() {
  // Every reduction has one fixed order, which satisfies all three.
  check_choice("HCCL_DETERMINISTIC", {"false", "true", "strict"});
  check_network_variables();
  const int64_t megabytes =
      number_in("HCCL_BUFFSIZE", 1, INT_MAX).value_or(HCCL_COMM_DEFAULT_BUFFSIZE);
  return {.staging_bytes = staging_bytes_of(megabytes, "HCCL_BUFFSIZE"),
          .timeout = timeout_in("HCCL_EXEC_TIMEOUT", 0, INT_MAX, 1836),
          .setup_timeout = timeout_in("HCCL_CONNECT_TIMEOUT", 120, 7200, 120)};
}

CommOptions CommOptions::overridden_by(const HcclCommConfig* given) const {
  CommOptions options = *this;
  if (given == nullptr) return options;
  const HcclCommConfig config = read_config(given);
  if (config.hcclBufferSize != HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET) {
    options.staging_bytes = staging_bytes_of(config.hcclBufferSize, "hcclBufferSize");
  }
  if (config.hcclDeterministic != HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET &&
      config.hcclDeterministic > 2) {
    fail_argument("hcclDeterministic is {}, but must be 0, 1 or 2.", config.hcclDeterministic);
  }
  if (config.hcclExecTimeOut < -1) {
    fail_argument("hcclExecTimeOut is {}, but must not be negative.", config.hcclExecTimeOut);
  }
  if (config.hcclExecTimeOut >= 0) options.timeout = timeout_of(config.hcclExecTimeOut);
  if (strnlen(config.hcclCommName, COMM_NAME_MAX_LENGTH) == COMM_NAME_MAX_LENGTH) {
    fail_argument("hcclCommName does not end within {} bytes.", COMM_NAME_MAX_LENGTH);
  }
  if (config.hcclCommName[0] != '\0') options.name = config.hcclCommName;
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

std::string chosen_address() {
  if (std::string given = environment("HCCL_IF_IP"); !given.empty()) return given;
  const std::string filter = environment("HCCL_SOCKET_IFNAME");
  const std::string version = environment("HCCL_SOCKET_FAMILY");
  ifaddrs* all = nullptr;
  if ((filter.empty() && version.empty()) || getifaddrs(&all) != 0) return "";
  const Owned<ifaddrs, freeifaddrs> owner(all);

  const int family = strcasecmp(version.c_str(), "AF_INET6") == 0 ? AF_INET6 : AF_INET;
  // By name, but with Docker's interfaces and then loopback last.
  std::set<std::tuple<bool, bool, std::string, std::string>> ranked;
  for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
    const std::string name = one->ifa_name;
    if (one->ifa_addr == nullptr || one->ifa_addr->sa_family != family) continue;
    if ((one->ifa_flags & IFF_UP) == 0 || !admits(filter, name)) continue;
    const socklen_t length = family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
    char text[NI_MAXHOST];
    if (getnameinfo(one->ifa_addr, length, text, sizeof text, nullptr, 0, NI_NUMERICHOST) != 0)
      continue;
    // A link-local address names one of this host's interfaces, and means nothing to another.
    if (std::string_view(text).find('%') != std::string_view::npos) continue;
    ranked.emplace((one->ifa_flags & IFF_LOOPBACK) != 0, name.starts_with("docker"), name, text);
  }
  return ranked.empty() ? "" : std::get<3>(*ranked.begin());
}

}  // namespace tutti::cann
