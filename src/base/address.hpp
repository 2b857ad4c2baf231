#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tutti {

/// An IPv6 address, or an IPv4 one in its mapped form. All zeros is "any".
struct IpAddress {
  std::array<uint8_t, 16> bytes{};

  static IpAddress v4(const uint8_t* octets);
  static IpAddress loopback();
  /// Empty unless `text` is an address in numbers.
  static std::optional<IpAddress> parse(const std::string& text);

  bool is_v4() const;
  bool is_any() const { return *this == IpAddress(); }
  bool is_loopback() const;
  std::string text() const;
  bool operator==(const IpAddress&) const = default;
};

/// Whether a connection with these ends leaves this machine. Linux carries one to any of the
/// machine's own addresses over loopback, from that same address.
inline bool crosses_machines(const IpAddress& local, const IpAddress& remote) {
  return !local.is_loopback() && local != remote;
}

struct SocketAddress {
  IpAddress ip;
  uint16_t port = 0;

  /// All zeros for a family other than IPv4 and IPv6.
  static SocketAddress from(const sockaddr& address);
  /// Returns the length that it used.
  socklen_t to(sockaddr_storage& address) const;
  std::string text() const;
  bool operator==(const SocketAddress&) const = default;
};

/// Empty if the name is unknown, for now at least.
std::vector<IpAddress> resolve(const std::string& host);

/// The addresses at which other machines might reach this one, IPv4 first.
std::vector<IpAddress> own_addresses();
/// Those of one interface, given by its name or by an address of its. Throws if there are none.
std::vector<IpAddress> interface_addresses(const std::string& interface);

}  // namespace tutti
