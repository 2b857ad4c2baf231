#include "bootstrap/rank_table.hpp"

#include <arpa/inet.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/number.hpp"
#include "base/settings.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {
namespace {

constexpr int kPortsFromBase = 32;

int base_port() {
  const std::string text = environment("HCCL_IF_BASE_PORT");
  if (text.empty()) return 60000;
  const int port = parse_number<int>(text).value_or(0);
  if (port < 1024 || port > 65520) {
    fail_argument("HCCL_IF_BASE_PORT is \"{}\". Set it to a whole number from 1024 to 65520.",
                  text);
  }
  return port;
}

}  // namespace

std::string RankTable::digest() const {
  std::string content;
  for (const Rank& rank : ranks) {
    const Host& host = hosts[rank.host];
    content += fmt::format("{} {} {} {}\n", host.name, host.address, rank.device, rank.port);
  }
  return JobKey::from_name(content).hex();
}

std::string RankTable::rendezvous(int rank) const {
  const std::string& own = ranks[rank].address;
  const std::string& address = own.empty() ? hosts[ranks[rank].host].address : own;
  if (address.empty()) return "";
  int port = ranks[rank].port;
  if (port == 0) {
    // A port for each of a host's ranks, since several may be leading groups at once.
    const int base = base_port();
    port = base + rank % std::min(kPortsFromBase, 65536 - base);
  }
  const bool ipv6 = address.find(':') != std::string::npos;
  return ipv6 ? fmt::format("[{}]:{}", address, port) : fmt::format("{}:{}", address, port);
}

RankTable read_rank_table(const std::string& path) {
  const std::string bytes = read_file(path, kMostTableBytes);
  try {
    return parse_rank_table(bytes);
  } catch (const Error& error) {
    throw error.within(fmt::format("rank table \"{}\"", path));
  }
}

std::string canonical_address(const std::string& text) {
  if (text.find('\0') != std::string::npos) return "";
  for (const int family : {AF_INET, AF_INET6}) {
    in6_addr bits{};
    char spelt[INET6_ADDRSTRLEN];
    if (inet_pton(family, text.c_str(), &bits) == 1) {
      return inet_ntop(family, &bits, spelt, sizeof spelt);
    }
  }
  return "";
}

}  // namespace tutti
