#include "bootstrap/rank_table.hpp"

#include <random>

#include "base/errors.hpp"

namespace tutti::test {
namespace {

using Layout = std::vector<std::vector<int>>;

constexpr std::string_view kServers = R"({"status": "completed", "server_count": "2",
"server_list": [
 {"server_id": "east", "host_ip": "192.0.2.2", "device": [
  {"device_id": "6", "device_ip": "198.51.100.3", "rank_id": "2"}]},
 {"server_id": "192.0.2.1", "host_nic_ip": "reserve", "device": [
  {"device_id": "1", "device_ip": "198.51.100.2", "rank_id": "1", "host_port": "7001"},
  {"device_id": "4", "device_ip": "198.51.100.1", "rank_id": "0", "host_port": "7000"}]}],
"version": "1.0"})";

constexpr std::string_view kPods = R"({"version": "1.2", "status": "completed", "server_list": [
 {"server_id": "a", "host_ip": "masked", "container_ip": "2001:DB8::0:1", "device": [
  {"device_id": "0", "device_ip": "2001:db8:1::1", "super_device_id": "4194304", "rank_id": "0"}]},
 {"server_id": "b", "device": [
  {"device_id": "0", "device_ip": "2001:db8:1::2", "super_device_id": "8388608", "rank_id": "1"}]},
 {"server_id": "c", "device": [
  {"device_id": "0", "device_ip": "2001:db8:1::3", "super_device_id": "4194304", "rank_id": "2"}]}],
"super_pod_list": [{"super_pod_id": "p", "server_list": [{"server_id": "a"}, {"server_id":"b"}]},
                   {"super_pod_id": "q", "server_list": [{"server_id":"c"}]}]})";

constexpr std::string_view kRanks = R"({"version": "2.0", "rank_count": 3, "rank_list": [
 {"rank_id": 0, "local_id": 0, "device_id": 2, "host_port": 7000, "level_list": [
  {"net_layer": 0, "net_instance_id": "a", "net_type": "TOPO_FILE_DESC", "rank_addr_list": [
   {"addr_type": "IPV4", "addr": "198.51.100.1", "ports": ["0/0"]}]},
  {"net_layer": 3, "net_instance_id": "all", "net_type": "CLOS", "rank_addr_list": [
   {"addr_type": "eid", "addr": "000000000000002000100000c0a80001", "ports": ["0/1"]},
   {"addr_type": "IPv4", "addr": "192.0.2.1", "ports": ["d2h"]}]}]},
 {"rank_id": 1, "local_id": 0, "device_id": 0, "level_list": [
  {"net_layer": 0, "net_instance_id": "b", "net_type": "TOPO_FILE_DESC", "rank_addr_list": []}]},
 {"rank_id": 2, "local_id": 1, "device_id": 3, "level_list": [
  {"net_layer": 0, "net_instance_id": "a", "net_type": "TOPO_FILE_DESC", "rank_addr_list": []}]}]})";

constexpr std::string_view kContainers = R"({"status": "completed", "group_count": "2",
"group_list": [
 {"group_name": "", "device_count": "3", "instance_count": "2", "instance_list": [
  {"pod_name": "x", "server_id": "192.0.2.1", "devices": [
   {"device_id": "0", "device_ip": "198.51.100.1"}, {"device_id": "1", "device_ip": "198.51.100.2"}]},
  {"pod_name": "y", "server_id": "192.0.2.2", "devices": [
   {"device_id": "0", "device_ip": "198.51.100.3"}]}]},
 {"device_count": "1", "instance_count": "1", "instance_list": [
  {"pod_name": "z", "server_id": "192.0.2.1", "devices": [
   {"device_id": "2", "device_ip": "198.51.100.4"}]}]}]})";

constexpr std::string_view kLab = R"({"status": "completed", "group_count": "1",
"notes": {"status": "what it means", "group_list": "the groups"},
"group_list": [{"device_num": "2", "server_num": "1", "instance_count": "2", "instance_list": [
  {"rank_id": "1", "server_id": "lab", "devices": [{"device_id": "7", "device_ip": ""}]},
  {"rank_id": "0", "server_id": "lab", "devices": [{"device_id": "3", "device_ip": ""}]}]}]})";

Layout layout_of(const RankTable& table) {
  Layout layout;
  for (const RankTable::Host& host : table.hosts) layout.push_back(host.ranks);
  return layout;
}

std::string edited(std::string_view table, std::string_view from, std::string_view to) {
  return std::string(table).replace(table.find(from), from.size(), to);
}

void expect_refusal(std::string_view bytes, const std::string& phrase) {
  EXPECT_THAT([&] { parse_rank_table(bytes); }, FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, phrase));
}

TEST(RankTables, EachFormGivesItsHosts) {
  EXPECT_EQ(layout_of(parse_rank_table(kServers)), (Layout{{2}, {0, 1}}));
  EXPECT_EQ(layout_of(parse_rank_table(kPods)), (Layout{{0}, {1}, {2}}));
  EXPECT_EQ(layout_of(parse_rank_table(kRanks)), (Layout{{0, 2}, {1}}));
  EXPECT_EQ(layout_of(parse_rank_table(kContainers)), (Layout{{0, 1, 3}, {2}}));
  EXPECT_EQ(layout_of(parse_rank_table(kLab)), (Layout{{0, 1}}));
  EXPECT_EQ(parse_rank_table(kLab).ranks[0].device, 3);
  EXPECT_EQ(parse_rank_table(kPods).hosts[2].pod, "q");
}

TEST(RankTables, RanksMeetAtAHostsAddressAndNeverAtADevices) {
  unsetenv("HCCL_IF_BASE_PORT");
  EXPECT_EQ(parse_rank_table(kServers).rendezvous(0), "192.0.2.1:7000");
  EXPECT_EQ(parse_rank_table(kPods).rendezvous(0), "[2001:db8::1]:60000");
  EXPECT_EQ(parse_rank_table(kPods).rendezvous(1), "");
  EXPECT_EQ(parse_rank_table(kRanks).rendezvous(0), "192.0.2.1:7000");
  setenv("HCCL_IF_BASE_PORT", "5000", 1);
  EXPECT_EQ(parse_rank_table(kServers).rendezvous(2), "192.0.2.2:5002");
  unsetenv("HCCL_IF_BASE_PORT");
}

TEST(RankTables, FilesAsPeopleSaveThemReadTheSame) {
  std::vector<std::string> saved{
      "\xef\xbb\xbf" + std::string(kServers),
      edited(kServers, "\n", "\r\n"),
      edited(kServers, "\n",
             " // Gr\xf6\xdf"
             "e\n/* a \"quote */"),
      edited(kServers, "\n", R"("note": "//", "note": 2,)"),
      edited(kServers, R"("rank_id": "2")", R"("rank_id": 2, "host_port": null)"),
      edited(kServers, R"("1.0")", "1.0")};
  std::string wide = "\xff\xfe";
  for (const char letter : kServers) wide += {letter, '\0'};
  saved.push_back(wide);
  EXPECT_THAT([&] { parse_rank_table(wide.substr(2)); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("Save it as UTF-8")));
  const std::string clean = parse_rank_table(kServers).digest();
  for (const std::string& bytes : saved) EXPECT_EQ(parse_rank_table(bytes).digest(), clean);
  EXPECT_NE(parse_rank_table(edited(kServers, "7001", "7002")).digest(), clean);
}

TEST(RankTables, AMistakeIsNamedWithItsPlace) {
  const struct {
    std::string_view table, from, to;
    const char* phrase;
  } mistakes[] = {
      {kServers, R"("2",)", R"("2")", "line 2, column 13"},
      {kServers, "completed", "initializing", "not ready"},
      {kServers, R"("status")", R"("state")", "status is missing"},
      {kServers, R"("1.0")", R"("1.1")", R"(version is "1.1", but the known versions are "1.0")"},
      {kServers, R"("2",)", R"("3",)",
       R"(server_count is "3", but the number of servers listed is 2)"},
      {kServers, "east", "192.0.2.1", "so is server_list[0].server_id"},
      {kServers, R"("device")", R"("devices")", "server_list[0].device is missing"},
      {kServers, R"("2"})", R"("3"})",
       R"(server_list[0].device[0].rank_id is "3", but must be a whole number from 0 to 2)"},
      {kServers, R"("2"})", R"("1"})", "so is server_list[0].device[0].rank_id"},
      {kServers, R"("2"})", R"("2", "rank_id": "0"})", "rank_id is given twice"},
      {kServers, "198.51.100.3", "-.-.-.-", "must be an IPv4 or IPv6 address"},
      {kServers, "198.51.100.3", "198.51.100.256", "must be an IPv4 or IPv6 address"},
      {kServers, "198.51.100.3", "198.51.100.1", "so is server_list[0].device[0].device_ip"},
      {kServers, "198.51.100.3", "2001:db8::1", "the other IP version"},
      {kServers, "198.51.100.3", "", "device[0].device_ip is missing or empty"},
      {kServers, "7001", "7000", "must differ within a host"},
      {kServers, "7001", "65536", "from 1 to 65535"},
      {kPods, "8388608", "4194304", "within a super pod"},
      {kPods, "8388608", "", R"(super_device_id is "")"},
      {kPods, R"(:"c")", R"(:"d")", "no entry of the top-level server_list"},
      {kPods, R"(:"b")", R"(:"c")", "not adjacent"},
      {kPods, "2001:db8:1::2", "", "several super pods"},
      {kRanks, R"("rank_count": 3)", R"("rank_count": 4)", "ranks listed is 3"},
      {kRanks, R"("local_id": 1)", R"("local_id": 0)", "rank_list[2].local_id is 0"},
      {kRanks, R"("net_layer": 3)", R"("net_layer": 0)", "must rise from 0"},
      {kRanks, "TOPO_FILE_DESC", "CLOS", "above layer 0"},
      {kRanks, "c0a80001", "c0a8", "32 hexadecimal digits"},
      {kRanks, "IPV4", "IPV6", "as addr_type says"},
      {kContainers, R"("y")", R"("x")", "so is group_list[0].instance_list[0].pod_name"},
      {kContainers, R"("3")", R"("2")", "devices listed is 3"},
      {kLab, R"("server_num": "1")", R"("server_num": "2")", "servers listed is 1"},
      {kLab, R"("rank_id": "0",)", "", "instance_list[1].rank_id is missing"},
  };
  for (const auto& [table, from, to, phrase] : mistakes)
    expect_refusal(edited(table, from, to), phrase);
  for (const char* number :
       {R"("-6")", R"("+6")", R"(" 6")", R"("")", "-6", "6.5", "true", "4294967302"}) {
    expect_refusal(edited(kServers, R"("6")", number), "must be a whole number");
  }
}

TEST(RankTables, OtherFilesAreRefusedByName) {
  expect_refusal(R"({"status": "initializing"})", "not ready");
  expect_refusal(R"({"version": "1.2", "prefill_device_list": []})", "vllm-ascend");
  expect_refusal(R"({"version": "1.0", "server_group_list": []})", "server_group_list");
  expect_refusal(R"({"version": "2.0", "peer_list": [], "edge_list": []})", "wiring");
  expect_refusal("[]", "the top level is a list of 0");
  expect_refusal(" \n", "empty");
}

TEST(RankTables, LimitsAreStated) {
  expect_refusal(std::string(1'000'000, '['), "limit of 32 levels");
  EXPECT_THAT([] { read_rank_table("/dev/zero"); },
              FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "limit of 64 MiB"));
  expect_refusal(edited(kServers, "east", std::string(100'000, 'x')),
                 "xx\"..., but must have 1 to 64");
}

TEST(RankTables, DamageGivesAnErrorOrAWholeTable) {
  std::mt19937 random(1);
  for (const std::string_view table : {kServers, kPods, kRanks, kContainers, kLab}) {
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes(table);
      bytes[random() % bytes.size()] =
          trial % 2 == 0 ? table[random() % table.size()] : static_cast<char>(random());
      try {
        const RankTable read = parse_rank_table(bytes);
        size_t placed = 0;
        for (const RankTable::Host& host : read.hosts) placed += host.ranks.size();
        EXPECT_EQ(placed, read.ranks.size());
      } catch (const Error& error) {
        EXPECT_EQ(error.status(), TUTTI_ERROR_INVALID_ARGUMENT);
      }
    }
  }
}

}  // namespace
}  // namespace tutti::test
