// The four forms of rank table, and the rules that a valid one keeps.

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/error.hpp"
#include "bootstrap/rank_table.hpp"
#include "bootstrap/rank_table_json.hpp"

namespace tutti {
namespace {

constexpr uint32_t kLastPort = 65535;

bool is_ipv6(const std::string& address) { return address.find(':') != std::string::npos; }

int port_in(const JsonValue& object, const char* key) {
  const std::optional<JsonValue> port = object.find(key);
  return port ? static_cast<int>(port->number(1, kLastPort)) : 0;
}

void check_count(const std::optional<JsonValue>& count, size_t listed, const char* what) {
  if (count && count->number() != listed) {
    count->refuse(fmt::format("the number of {} listed is {}", what, listed));
  }
}

// An empty one counts as absent.
std::string address_in(const JsonValue& object, const char* key) {
  const std::optional<JsonValue> value = object.find(key);
  if (!value || value->text().empty()) return "";
  std::string address = canonical_address(value->text());
  if (address.empty()) value->refuse("must be an IPv4 or IPv6 address");
  return address;
}

// These keys also hold names and placeholders, which are no mistake.
std::string address_of_server(const JsonValue& server) {
  for (const char* key : {"host_ip", "container_ip", "server_ip", "server_id"}) {
    const std::optional<JsonValue> value = server.find(key);
    if (!value || !value->is_string()) continue;
    if (std::string address = canonical_address(value->text()); !address.empty()) return address;
  }
  return "";
}

// Empty for an EID.
std::string read_level_address(const JsonValue& entry) {
  std::string type = entry["addr_type"].text();
  for (char& letter : type) letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
  for (const JsonValue& port : entry["ports"].items(0, 16)) port.text();
  const JsonValue value = entry["addr"];
  const std::string text = value.text(1, 256);
  if (type == "EID") {
    if (text.size() != 32 ||
        text.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
      value.refuse("an EID has 32 hexadecimal digits");
    }
    return "";
  }
  if (type != "IPV4" && type != "IPV6") entry["addr_type"].refuse("must be EID, IPV4 or IPV6");
  std::string address = canonical_address(text);
  if (address.empty() || is_ipv6(address) != (type == "IPV6")) {
    value.refuse(fmt::format("must be an {} address, as addr_type says", type));
  }
  return address;
}

class Reader {
 public:
  explicit Reader(std::string form) { table_.form = std::move(form); }

  void read_servers(const JsonValue& top) {
    const std::vector<JsonValue> servers = top["server_list"].items(1, kMostTableRanks);
    const bool first_version = table_.form == "1.0";
    check_count(first_version ? top["server_count"] : top.find("server_count"), servers.size(),
                "servers");
    for (const JsonValue& server : servers) {
      const std::string name = server["server_id"].text(1, 64);
      claim("server " + name, server["server_id"]);
      table_.hosts[host_named(name)].address = address_of_server(server);
    }
    const size_t pods = first_version ? 0 : read_pods(top);
    for (int host = 0; const JsonValue& server : servers) {
      for (const JsonValue& device : server["device"].items(1, kMostTableRanks)) {
        add_device(device, host, device["rank_id"]);
        if (!first_version) check_pod_device(device, host);
      }
      ++host;
    }
    if (first_version && servers.size() > 1) require_device_addresses("hosts");
    if (pods > 1) require_device_addresses("super pods");
  }

  void read_groups(const JsonValue& top) {
    const std::vector<JsonValue> groups = top["group_list"].items(1, kMostTableRanks);
    check_count(top["group_count"], groups.size(), "groups");
    // The first instance sets the dialect: all give a rank_id, or none does.
    const bool numbered =
        groups[0]["instance_list"].items(1, kMostTableRanks)[0].find("rank_id").has_value();
    for (const JsonValue& group : groups) {
      const std::vector<JsonValue> instances = group["instance_list"].items(1, kMostTableRanks);
      check_count(group["instance_count"], instances.size(), "instances");
      const size_t before = entries_.size();
      std::set<int> hosts;
      for (const JsonValue& instance : instances) hosts.insert(read_instance(instance, numbered));
      check_count(group.find("device_count"), entries_.size() - before, "devices");
      check_count(group.find("device_num"), entries_.size() - before, "devices");
      check_count(group.find("server_num"), hosts.size(), "servers");
    }
    if (table_.hosts.size() > 1) require_device_addresses("hosts");
  }

  void read_ranks(const JsonValue& top) {
    const std::vector<JsonValue> ranks = top["rank_list"].items(1, kMostTableRanks);
    check_count(top["rank_count"], ranks.size(), "ranks");
    for (const JsonValue& rank : ranks) {
      const std::vector<JsonValue> levels = rank["level_list"].items(1, 8);
      std::string address = read_levels(levels);
      const int host = host_named(levels[0]["net_instance_id"].text());
      if (table_.hosts[host].address.empty()) table_.hosts[host].address = address;
      claim(fmt::format("local {} {}", host, rank["local_id"].number(0, 64)), rank["local_id"],
            " within a host");
      port_in(rank, "device_port");
      const auto device = static_cast<int>(rank["device_id"].number(0, 64));
      entries_.push_back(
          {{host, device, port_in(rank, "host_port"), std::move(address)}, rank["rank_id"]});
    }
  }

  RankTable finish() && {
    table_.ranks.resize(entries_.size());
    const auto last = static_cast<uint32_t>(entries_.size() - 1);
    for (uint32_t place = 0; Entry & entry : entries_) {
      const uint32_t rank = entry.id ? entry.id->number(0, last) : place++;
      if (entry.id) claim(fmt::format("rank {}", rank), *entry.id);
      table_.ranks[rank] = std::move(entry.rank);
    }
    for (int number = 0; const RankTable::Rank& rank : table_.ranks) {
      table_.hosts[rank.host].ranks.push_back(number++);
    }
    return std::move(table_);
  }

 private:
  struct Entry {
    RankTable::Rank rank;
    std::optional<JsonValue> id;
  };

  /// Refuses the second value that claims one thing.
  void claim(const std::string& thing, const JsonValue& value, const char* scope = "") {
    const auto [first, fresh] = claims_.emplace(thing, value.path());
    if (!fresh) value.refuse(fmt::format("so is {}, and they must differ{}", first->second, scope));
  }

  int host_named(const std::string& name) {
    const auto [known, fresh] = hosts_.emplace(name, static_cast<int>(hosts_.size()));
    if (fresh) table_.hosts.push_back({name});
    return known->second;
  }

  void add_device(const JsonValue& device, int host, std::optional<JsonValue> id) {
    if (entries_.size() == kMostTableRanks) {
      fail_argument("{} is over the limit of {} ranks.", device.path(), kMostTableRanks);
    }
    if (const std::string address = address_in(device, "device_ip"); !address.empty()) {
      const JsonValue value = device["device_ip"];
      claim("address " + address, value);
      if (!first_device_ip_) first_device_ip_ = value;
      if (is_ipv6(address) != is_ipv6(first_device_ip_->text())) {
        value.refuse(fmt::format("{} is of the other IP version", first_device_ip_->path()));
      }
    } else if (without_device_ip_.empty()) {
      without_device_ip_ = device.path();
    }
    port_in(device, "device_port");
    const int port = port_in(device, "host_port");
    if (port != 0)
      claim(fmt::format("port {} {}", host, port), device["host_port"], " within a host");
    entries_.push_back(
        {{host, static_cast<int>(device["device_id"].number()), port}, std::move(id)});
  }

  void require_device_addresses(const char* several) const {
    if (without_device_ip_.empty()) return;
    fail_argument("{}.device_ip is missing or empty, but a table of several {} needs it.",
                  without_device_ip_, several);
  }

  size_t read_pods(const JsonValue& top) {
    const std::optional<JsonValue> list = top.find("super_pod_list");
    if (!list) return 0;
    const std::vector<JsonValue> pods = list->items(0, kMostTableRanks);
    for (const JsonValue& pod : pods) {
      const std::string name = pod["super_pod_id"].text(1, 1024);
      claim("pod " + name, pod["super_pod_id"]);
      std::set<int> members;
      for (const JsonValue& server : pod["server_list"].items(1, kMostTableRanks)) {
        const JsonValue id = server["server_id"];
        const auto host = hosts_.find(id.text());
        if (host == hosts_.end()) id.refuse("no entry of the top-level server_list has that id");
        claim("member " + host->first, id);
        table_.hosts[host->second].pod = name;
        members.insert(host->second);
      }
      if (*members.rbegin() - *members.begin() >= std::ssize(members)) {
        pod["super_pod_id"].refuse("its servers are not adjacent in the top-level server_list");
      }
    }
    return pods.size();
  }

  void check_pod_device(const JsonValue& device, int host) {
    address_in(device, "backup_device_ip");
    port_in(device, "backup_device_port");
    const std::optional<JsonValue> id = device.find("super_device_id");
    if (!id) return;
    // A host outside all pods is one by itself.
    const std::string& pod = table_.hosts[host].pod;
    claim(fmt::format("super {} {} {}", id->number(0, UINT32_MAX), pod.empty() ? host : -1, pod),
          *id, " within a super pod");
  }

  /// Returns its host.
  int read_instance(const JsonValue& instance, bool numbered) {
    const int host = host_named(instance["server_id"].text(1, 64));
    std::string& address = table_.hosts[host].address;
    if (address.empty()) address = address_of_server(instance);
    std::optional<JsonValue> id = instance.find("rank_id");
    if (numbered) {
      id = instance["rank_id"];
    } else if (id) {
      id->refuse("the first instance has no rank_id, and all must have one or none");
    } else {
      claim("pod " + instance["pod_name"].text(1), instance["pod_name"]);
    }
    const std::vector<JsonValue> devices = instance["devices"].items(1, kMostTableRanks);
    if (numbered && devices.size() > 1)
      instance["devices"].refuse("a rank_id stands for one device");
    for (const JsonValue& device : devices) add_device(device, host, id);
    return host;
  }

  /// Returns the first IP address of the highest layer that has one.
  static std::string read_levels(const std::vector<JsonValue>& levels) {
    std::string highest;
    int below = -1;
    for (const JsonValue& level : levels) {
      const auto layer = static_cast<int>(level["net_layer"].number(0, 7));
      if (layer <= below || (below < 0 && layer != 0)) {
        level["net_layer"].refuse("a rank's layers must rise from 0");
      }
      below = layer;
      level["net_instance_id"].text(1, 1024);
      const std::string type = level["net_type"].text();
      if (type != "TOPO_FILE_DESC" && (type != "CLOS" || layer == 0)) {
        level["net_type"].refuse("must be TOPO_FILE_DESC, or above layer 0 also CLOS");
      }
      std::string first;
      for (const JsonValue& entry : level["rank_addr_list"].items(0, 24)) {
        std::string address = read_level_address(entry);
        if (first.empty()) first = std::move(address);
      }
      if (!first.empty()) highest = first;
    }
    return highest;
  }

  RankTable table_;
  std::vector<Entry> entries_;
  std::map<std::string, int> hosts_;
  std::map<std::string, std::string> claims_;  // to the path of the first claimant
  std::optional<JsonValue> first_device_ip_;
  std::string without_device_ip_;  // the path of the first such device
};

void refuse_look_alikes(const JsonValue& top) {
  if (top.find("server_list") || top.find("rank_list") || top.find("group_list")) return;
  constexpr const char* kRoles = "vllm-ascend's list of prefill and decode devices";
  constexpr const char* kWiring = "a description of the hardware's wiring";
  constexpr std::pair<const char*, const char*> kLookAlikes[] = {
      {"prefill_device_list", kRoles},
      {"decode_device_list", kRoles},
      {"server_group_list", "a list of a whole cluster's groups"},
      {"peer_list", kWiring},
      {"edge_list", kWiring}};
  for (const auto& [key, what] : kLookAlikes) {
    if (top.find(key)) fail_argument("it has {}, so it is {}, not a rank table.", key, what);
  }
}

std::string form_of(const JsonValue& top) {
  const std::optional<JsonValue> version = top.find("version");
  if (!version) {
    if (top.find("group_list")) return "group_list";
    fail_argument(
        "version is missing. It is \"1.0\" or \"1.2\" with a server_list, and \"2.0\" with a "
        "rank_list; only a table with a group_list has none.");
  }
  std::string form = version->text();
  if (!version->is_string() && form.size() == 1) form += ".0";
  if (form != "1.0" && form != "1.2" && form != "2.0") {
    version->refuse(R"(the known versions are "1.0", "1.2" and "2.0")");
  }
  return form;
}

}  // namespace

RankTable parse_rank_table(std::string_view bytes) {
  if (bytes.size() > kMostTableBytes) {
    fail_argument("it is over the limit of {} MiB.", kMostTableBytes / kMiB);
  }
  const JsonValue top = JsonValue::parse(bytes);
  const std::optional<JsonValue> status = top.find("status");
  if (status && status->text() == "initializing") {
    status->refuse("must be \"completed\": the table is not ready. Wait until it is filled in");
  }
  refuse_look_alikes(top);
  const std::string form = form_of(top);
  if ((status || form != "2.0") && top["status"].text() != "completed") {
    top["status"].refuse("must be \"completed\"");
  }

  Reader reader(form);
  if (form == "group_list") {
    reader.read_groups(top);
  } else if (form == "2.0") {
    reader.read_ranks(top);
  } else {
    reader.read_servers(top);
  }
  return std::move(reader).finish();
}

}  // namespace tutti
