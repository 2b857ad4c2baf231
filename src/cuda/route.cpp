#include "cuda/route.hpp"

#include "base/error.hpp"

namespace tutti::cuda {
namespace {

std::string describe_worst_link(const GpuLayout& layout) {
  const std::string cards = fmt::format("the cards of ranks {} and {}", layout.rank, layout.peer);
  switch (layout.link) {
    case CardLink::same_card:
      return "a host's ranks are threads on one card";
    case CardLink::nvlink:
      return "NVLink joins a host's cards";
    case CardLink::pcie:
      return fmt::format("the slowest link, between {}, is PCIe within a socket", cards);
    case CardLink::unknown:
      return fmt::format("{} map each other's memory, over a link that NVML does not name", cards);
    case CardLink::across_sockets:
      return fmt::format("only PCIe across sockets joins {}, which is slow for direct writes",
                         cards);
    case CardLink::none:
      break;
  }
  return fmt::format("{} cannot map each other's memory", cards);
}

RouteChoice by_links(const GpuLayout& layout) {
  if (layout.forced == ForcedRoute::host) return {Route::host, "TUTTI_CUDA_ROUTE is host"};
  if (layout.most_on_a_host > kMostRanks) {
    return {Route::host, fmt::format("a host has more than {} ranks", kMostRanks)};
  }
  if (!layout.may_use_kernels()) return {Route::host, "each rank is on a host of its own"};
  const bool is_forced = layout.forced == ForcedRoute::peer;
  const std::string link = describe_worst_link(layout);
  if (layout.link > (is_forced ? CardLink::across_sockets : CardLink::unknown)) {
    return {Route::host, link};
  }
  if (layout.is_time_sliced) {
    return {layout.hosts == 1 ? Route::time_sliced : Route::host, "processes share a card"};
  }
  const std::string reason = is_forced ? "TUTTI_CUDA_ROUTE is peer" : link;
  if (layout.hosts > 1) {
    return {Route::hierarchical, fmt::format("there are {} hosts, and {}", layout.hosts, reason)};
  }
  return {layout.link == CardLink::same_card && !is_forced ? Route::one_card : Route::peer, reason};
}

}  // namespace

const char* route_name(Route route) {
  constexpr std::array kNames = {"one_card", "peer", "time_sliced", "hierarchical", "host"};
  return kNames[static_cast<size_t>(route)];
}

const char* link_name(CardLink link) {
  constexpr std::array kNames = {"same card",           "NVLink", "PCIe", "unknown",
                                 "PCIe across sockets", "none"};
  return kNames[static_cast<size_t>(link)];
}

void GpuLayout::add_link(CardLink other, int one_rank, int other_rank) {
  if (other <= link) return;
  link = other;
  std::tie(rank, peer) = std::minmax(one_rank, other_rank);
}

std::string RouteChoice::text() const {
  return fmt::format("{}, because {}", route_name(route), reason);
}

RouteChoice choose_route(const GpuLayout& layout) {
  RouteChoice choice = by_links(layout);
  // The setting holds for all of a job's groups, and some have no link within a host to force.
  if (layout.forced == ForcedRoute::peer && layout.most_on_a_host > 1 &&
      choice.route != Route::peer && choice.route != Route::hierarchical) {
    fail(TUTTI_ERROR_UNSUPPORTED, "TUTTI_CUDA_ROUTE is peer, but {}. Set it to auto.",
         choice.reason);
  }
  if (layout.queues == 1 && waits_in_streams(choice.route)) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "the route would be {}. There a waiting call stands in its stream's queue, and with "
         "CUDA_DEVICE_MAX_CONNECTIONS=1 it would hold up every other stream. Unset that variable.",
         choice.text());
  }
  return choice;
}

}  // namespace tutti::cuda
