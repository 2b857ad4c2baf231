#include "interface.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <strings.h>

#include <set>
#include <sstream>
#include <tuple>

#include "boundary.hpp"

namespace tutti::cann {
namespace {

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
