#include <fmt/format.h>
#include <tutti/tutti.h>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "comm/membership/tuning_agreement.hpp"
#include "commands/commands.hpp"
#include "cuda/route.hpp"
#include "kernels/reduce.hpp"
#include "launch/placement.hpp"
#include "transport/wire_makers.hpp"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

struct InfoOptions {
  int ranks = 0;
  bool json = false;
};

Json describe(const Topology& topology) {
  Json nodes = Json::array();
  for (const NumaNode& node : topology.nodes)
    nodes.push_back({{"id", node.id},
                     {"memory_bytes", node.memory_bytes},
                     {"cores", node.cores.size()},
                     {"cpus", cpus_of(node.cores)}});
  Json caches = Json::array();
  for (const Cache& cache : topology.caches)
    caches.push_back({{"level", cache.level}, {"bytes", cache.bytes}, {"count", cache.count}});
  return {{"cpu", topology.cpu_model}, {"numa_nodes", nodes}, {"caches", caches}};
}

// The route is that of processes that take this host's cards in turn, by default one each.
Json describe_cuda(int ranks) {
  Json facts = {{"cards", Json::array()}, {"ranks", ranks}, {"route", nullptr}};
  try {
    cuda::Runtime& runtime = cuda::runtime();
    std::vector<cuda::Card> cards;
    for (int device = 0; device < runtime.device_count(); ++device) {
      cards.push_back(runtime.describe(device));
    }
    const auto count = static_cast<int>(cards.size());
    if (ranks == 0) facts["ranks"] = ranks = count;
    cuda::GpuLayout layout{.forced = Settings::from_environment().cuda_route,
                           .most_on_a_host = ranks,
                           .is_time_sliced = ranks > count,
                           .queues = cards.at(0).queues};
    for (int device = 0; device < count; ++device) {
      Json links = Json::array();
      for (int other = 0; other < count; ++other) {
        const cuda::CardLink link = runtime.link_between(cards[device].id, cards[other].id);
        links.push_back(link_name(link));
        if (std::max(device, other) < ranks) layout.add_link(link, device, other);
      }
      facts["cards"].push_back({{"name", cards[device].name.data()}, {"links", links}});
    }
    const cuda::RouteChoice choice = choose_route(layout);
    facts["route"] = route_name(choice.route);
    facts["reason"] = choice.reason;
  } catch (const Error& error) {
    facts["reason"] = error.what();
  }
  return facts;
}

Json gather(int ranks) {
  const Topology topology = read_topology();
  const std::vector<std::string> targets = simd_targets();
  Json info = {{"version", tutti_version()},
               {"topology", describe(topology)},
               {"simd", {{"target", targets.front()}, {"available", targets}}},
               {"transports", built_transports()},
               {"cuda", describe_cuda(ranks)}};
  for (const SettingInfo& setting : describe_settings())
    info["settings"].push_back({{"name", setting.name},
                                {"value", setting.value},
                                {"default", setting.fallback},
                                {"meaning", setting.meaning}});
  if (ranks == 0) return info;
  for (const Share& share : share_cores(topology.nodes, ranks))
    info["placement"].push_back({{"cpus", share.cpus}, {"threads", share.threads}});
  return info;
}

/// "0-3,8", as taskset takes it.
std::string cpu_list(const Cpus& cpus) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(cpus[first])
                                 : fmt::format("{}-{}", cpus[first], cpus[last]));
  }
  return fmt::to_string(fmt::join(runs, ","));
}

std::string text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string list(const Json& values) {
  return fmt::to_string(fmt::join(values.get<std::vector<std::string>>(), ", "));
}

void print_cuda(const Json& facts) {
  for (int device = 0; const Json& card : facts["cards"]) {
    print_formatted("GPU {:<8} {} (links to each: {})\n", device++, text(card["name"]),
                    list(card["links"]));
  }
  if (facts["route"].is_null())
    return print_formatted("CUDA route   none: {}\n", text(facts["reason"]));
  print_formatted("CUDA route   for {} ranks: {}, because {}\n", text(facts["ranks"]),
                  text(facts["route"]), text(facts["reason"]));
}

void print(const Json& info) {
  const Json& topology = info["topology"];
  print_formatted("Tutti {}\n\nCPU          {}\n", text(info["version"]), text(topology["cpu"]));
  for (const Json& node : topology["numa_nodes"])
    print_formatted("NUMA node {:<2} {} usable cores (CPUs {}), {:.1f} GiB\n", text(node["id"]),
                    text(node["cores"]), cpu_list(node["cpus"].get<Cpus>()),
                    node["memory_bytes"].get<double>() / (1 << 30));
  for (const Json& cache : topology["caches"])
    print_formatted("L{} cache     {} x {} KiB\n", text(cache["level"]), text(cache["count"]),
                    cache["bytes"].get<size_t>() / 1024);
  print_formatted("SIMD target  {} (available: {})\nTransports   {}\n",
                  text(info["simd"]["target"]), list(info["simd"]["available"]),
                  list(info["transports"]));
  print_cuda(info["cuda"]);
  print_formatted("\nSettings\n");
  for (const Json& setting : info["settings"]) {
    const bool changed = setting["value"] != setting["default"];
    print_formatted("  {}={}{}\n      {}\n", text(setting["name"]), text(setting["value"]),
                    changed ? fmt::format("  (default: {})", setting["default"].dump()) : "",
                    text(setting["meaning"]));
  }
  if (!info.contains("placement")) return;
  print_formatted("\nPlacement\n");
  for (int rank = 0; const Json& share : info["placement"])
    print_formatted("  rank {}: CPUs {}, OMP_NUM_THREADS={}\n", rank++,
                    cpu_list(share["cpus"].get<Cpus>()), text(share["threads"]));
}

}  // namespace

void add_info(CLI::App& app, Invocation& /*invocation*/) {
  const auto options = std::make_shared<InfoOptions>();
  CLI::App* info =
      app.add_subcommand("info", "Show topology, SIMD target, transports, GPUs and settings");
  info->add_option("-n,--ranks", options->ranks, "Also show where `tutti run` puts this many ranks")
      ->check(CLI::Range(1, TUTTI_MAX_RANKS_PER_HOST));
  info->add_flag("--json", options->json, "Print one JSON object");
  info->callback([options] {
    const Json facts = gather(options->ranks);
    if (options->json)  // a setting's value need not be UTF-8
      print_formatted("{}\n", facts.dump(2, ' ', false, Json::error_handler_t::replace));
    else
      print(facts);
    // Fails on a value, or a table, that the library would refuse.
    load_tuning_setting(Settings::from_environment().tuning_file);
  });
}

}  // namespace tutti::cli
