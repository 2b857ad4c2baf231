#include "launch/placement.hpp"

#include <algorithm>
#include <cstdint>

namespace tutti::cli {
namespace {

/// Cores or hardware threads that are close together, and the ranks that they serve.
struct Domain {
  std::vector<Cpus> units;
  size_t ranks = 0;
};

std::vector<Domain> make_domains(const std::vector<NumaNode>& nodes, size_t ranks) {
  size_t cores = 0;
  for (const NumaNode& node : nodes) cores += node.cores.size();
  const size_t nodes_per_domain = std::max<size_t>(1, nodes.size() / ranks);

  std::vector<Domain> domains;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (index % nodes_per_domain == 0) domains.emplace_back();
    std::vector<Cpus>& units = domains.back().units;
    for (const Cpus& core : nodes[index].cores) {
      if (ranks <= cores)
        units.push_back(core);
      else
        for (const int cpu : core) units.push_back({cpu});
    }
  }
  return domains;
}

}  // namespace

std::vector<Share> share_cores(const std::vector<NumaNode>& nodes, int ranks) {
  std::vector<Domain> domains = make_domains(nodes, ranks);
  // Each rank joins the domain where its share is largest, which makes the least share greatest.
  const auto offers_less = [](const Domain& a, const Domain& b) {
    return a.units.size() * (b.ranks + 1) < b.units.size() * (a.ranks + 1);
  };
  for (int rank = 0; rank < ranks; ++rank)
    ++std::max_element(domains.begin(), domains.end(), offers_less)->ranks;

  size_t width = SIZE_MAX;
  for (const Domain& domain : domains)
    if (domain.ranks != 0) width = std::min(width, domain.units.size() / domain.ranks);

  std::vector<Share> shares;
  for (const Domain& domain : domains) {
    for (size_t index = 0; index < domain.ranks; ++index) {
      const auto first = domain.units.begin() + index * width;
      shares.push_back(width == 0
                           ? Share{cpus_of(domain.units), 1}
                           : Share{cpus_of({first, first + width}), static_cast<int>(width)});
    }
  }
  return shares;
}

}  // namespace tutti::cli
