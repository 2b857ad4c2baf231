#include "base/address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "base/error.hpp"

namespace tutti {
namespace {

constexpr std::array<uint8_t, 12> kV4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

struct Interface {
  std::string name;
  IpAddress address;
};

std::vector<Interface> interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const IpAddress address = SocketAddress::from(*entry->ifa_addr).ip;
    // A link-local address means nothing without the other end's name for the link.
    const bool link_local = address.bytes[0] == 0xfe && (address.bytes[1] & 0xc0) == 0x80;
    if (!address.is_any() && !link_local) found.push_back({entry->ifa_name, address});
  }
  std::stable_partition(found.begin(), found.end(),
                        [](const Interface& i) { return i.address.is_v4(); });
  return found;
}

}  // namespace

IpAddress IpAddress::v4(const uint8_t* octets) {
  IpAddress address;
  std::copy_n(octets, 4, std::ranges::copy(kV4Prefix, address.bytes.begin()).out);
  return address;
}

IpAddress IpAddress::loopback() { return v4(std::array<uint8_t, 4>{127, 0, 0, 1}.data()); }

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  IpAddress address;
  if (inet_pton(AF_INET, text.c_str(), address.bytes.data()) == 1) return v4(address.bytes.data());
  if (inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

bool IpAddress::is_v4() const {
  return std::equal(kV4Prefix.begin(), kV4Prefix.end(), bytes.data());
}

bool IpAddress::is_loopback() const {
  if (is_v4()) return bytes[kV4Prefix.size()] == 127;
  return std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_v4() ? inet_ntop(AF_INET, &bytes[kV4Prefix.size()], text.data(), text.size())
                 : inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

SocketAddress SocketAddress::from(const sockaddr& address) {
  SocketAddress result;
  if (address.sa_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
    result = {IpAddress::v4(reinterpret_cast<const uint8_t*>(&v4.sin_addr)), ntohs(v4.sin_port)};
  } else if (address.sa_family == AF_INET6) {
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
    std::memcpy(result.ip.bytes.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
    result.port = ntohs(v6.sin6_port);
  }
  return result;
}

socklen_t SocketAddress::to(sockaddr_storage& address) const {
  if (ip.is_v4()) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, &ip.bytes[kV4Prefix.size()], sizeof v4.sin_addr);
    std::memcpy(&address, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v6.sin6_addr, ip.bytes.data(), sizeof v6.sin6_addr);
  std::memcpy(&address, &v6, sizeof v6);
  return sizeof v6;
}

std::string SocketAddress::text() const {
  return ip.is_v4() ? fmt::format("{}:{}", ip.text(), port)
                    : fmt::format("[{}]:{}", ip.text(), port);
}

std::vector<IpAddress> resolve(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<IpAddress> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const IpAddress address = SocketAddress::from(*entry->ai_addr).ip;
    if (std::ranges::find(found, address) == found.end()) found.push_back(address);
  }
  return found;
}

std::vector<IpAddress> own_addresses() {
  std::vector<IpAddress> found;
  for (const auto& [name, address] : interfaces()) {
    if (!address.is_loopback()) found.push_back(address);
  }
  return found;
}

std::vector<IpAddress> interface_addresses(const std::string& interface) {
  const std::optional<IpAddress> literal = IpAddress::parse(interface);
  if (literal && literal->is_loopback()) return {*literal};
  std::vector<IpAddress> found;
  std::set<std::string> names;
  for (const auto& [name, address] : interfaces()) {
    if (name == interface || literal == address) found.push_back(address);
    names.insert(name);
  }
  if (found.empty()) {
    fail_argument(
        "TUTTI_INTERFACE is \"{}\", but this host has no such interface or address. It has: {}.",
        interface, fmt::join(names, ", "));
  }
  return found;
}

}  // namespace tutti
