#include "table/table.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.hpp"
#include "base/number.hpp"
#include "text/text.hpp"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

std::vector<int> devices_of(const RankTable& table, const RankTable::Host& host) {
  std::vector<int> devices;
  devices.reserve(host.ranks.size());
  for (const int rank : host.ranks) devices.push_back(table.ranks[rank].device);
  return devices;
}

// What stands between a valid table and a communicator of all its ranks.
std::vector<std::string> warnings(const RankTable& table) {
  std::vector<std::string> all;
  if (table.hosts.size() > 1 && table.rendezvous(0).empty()) {
    all.emplace_back(
        "The host of rank 0 has no IP address. Give it one (host_ip), or set TUTTI_RENDEZVOUS.");
  }
  const auto oversubscribed = [](const auto& host) {
    return host.ranks.size() > TUTTI_MAX_RANKS_PER_HOST;
  };
  if (table.ranks.size() > TUTTI_MAX_RANKS || std::ranges::any_of(table.hosts, oversubscribed)) {
    all.push_back(fmt::format("A communicator can have {} of these ranks, and {} on each host.",
                              TUTTI_MAX_RANKS, TUTTI_MAX_RANKS_PER_HOST));
  }
  return all;
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

struct Listed {
  std::string name;
  int ranks = 1;
};

Listed read_entry(const std::string& entry) {
  if (!canonical_address(entry).empty()) return {entry};
  const size_t colon = entry.ends_with(']') ? std::string::npos : entry.rfind(':');
  Listed host{entry.substr(0, colon)};
  if (host.name.starts_with('[') && host.name.ends_with(']')) {
    host.name = host.name.substr(1, host.name.size() - 2);
  }
  if (colon != std::string::npos) {
    host.ranks = parse_number<int>(entry.substr(colon + 1)).value_or(0);
  }
  if (host.name.empty() || host.ranks < 1 || host.ranks > TUTTI_MAX_RANKS_PER_HOST) {
    fail_argument("{} is not HOST or HOST:RANKS, with 1 to {} ranks. An IPv6 address goes in [].",
                  quoted_for_terminal(entry), TUTTI_MAX_RANKS_PER_HOST);
  }
  return host;
}

// A table holds addresses, so names are looked up now.
std::string address_of(const std::string& name) {
  if (std::string address = canonical_address(name); !address.empty()) return address;
  // The resolver would read "10.0.1" as 10.0.0.1.
  if (name.find_first_not_of("0123456789.") == std::string::npos) {
    fail_argument("{} is not an IP address.", quoted_for_terminal(name));
  }
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, &wanted, &found)) {
    fail_argument("cannot look up {}: {}. Give its IP address.", quoted_for_terminal(name),
                  gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    char text[NI_MAXHOST] = "";
    getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
    std::string address = canonical_address(text);
    if (!address.empty() && !address.starts_with("127.") && address != "::1") return address;
  }
  fail_argument("{} resolves to no address that other hosts can reach. Give its IP address.",
                quoted_for_terminal(name));
}

}  // namespace

std::string explain(const RankTable& table) {
  std::string text = fmt::format("{} on {} ({} {})\n", counted(table.ranks.size(), "rank"),
                                 counted(table.hosts.size(), "host"),
                                 table.form == "group_list" ? "form" : "version", table.form);
  for (const RankTable::Host& host : table.hosts) {
    text += "  " + quoted_for_terminal(host.name);
    if (!host.address.empty() && host.address != host.name) text += " at " + host.address;
    if (!host.pod.empty()) text += " in super pod " + quoted_for_terminal(host.pod);
    text +=
        fmt::format(": {}; device{} {}\n", name_ranks(host.ranks),
                    host.ranks.size() == 1 ? "" : "s", fmt::join(devices_of(table, host), ", "));
  }
  if (table.hosts.size() == 1) {
    text += "The ranks share memory, and use no address or port.\n";
  } else if (!table.rendezvous(0).empty()) {
    text += fmt::format("The ranks meet at {}.\n", table.rendezvous(0));
  }
  for (const std::string& warning : warnings(table)) text += warning + '\n';
  return text;
}

std::string explain_as_json(const RankTable& table) {
  Json all{{"ranks", table.ranks.size()}, {"hosts", Json::array()}, {"form", table.form}};
  for (const RankTable::Host& host : table.hosts) {
    all["hosts"].push_back(host.ranks);
    all["names"].push_back(host.name);
    all["addresses"].push_back(or_null(host.address));
    all["pods"].push_back(or_null(host.pod));
    all["devices"].push_back(devices_of(table, host));
  }
  all["rendezvous"] = or_null(table.hosts.size() > 1 ? table.rendezvous(0) : "");
  all["warnings"] = warnings(table);
  return all.dump() + '\n';
}

std::string table_of_hosts(const std::vector<std::string>& hosts, int port) {
  Json servers = Json::array();
  std::set<std::string> addresses;
  int rank = 0;
  for (const std::string& entry : hosts) {
    const Listed host = read_entry(entry);
    Json server{{"server_id", host.name}};
    if (hosts.size() > 1) {
      const std::string address = address_of(host.name);
      if (!addresses.insert(address).second) fail_argument("{} is listed twice.", address);
      // host_ip is for IPv4 alone.
      server[address.find(':') == std::string::npos ? "host_ip" : "server_ip"] = address;
    }
    for (int place = 0; place < host.ranks; ++place) {
      Json device{{"rank_id", std::to_string(rank++)}, {"device_id", std::to_string(place)}};
      if (port != 0) device["host_port"] = std::to_string(port + place);
      server["device"].push_back(device);
    }
    servers.push_back(server);
  }
  // Version 1.0 would need an accelerator's address for each rank.
  const Json table{{"version", "1.2"},
                   {"status", "completed"},
                   {"server_count", std::to_string(servers.size())},
                   {"server_list", servers}};
  std::string text = table.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
  try {
    parse_rank_table(text);
  } catch (const Error& error) {
    throw error.within("these hosts make no valid table");
  }
  return text;
}

}  // namespace tutti::cli
