#include "algorithms/host_tree.hpp"

namespace tutti {

HostTree::HostTree(Builder& p, const Placement& placement, const Collective& collective)
    : p_(p),
      placement_(placement),
      host_growth_(collective.reduces() && placement.hosts().count() < p.size()
                       ? p.growth(Precision::host)
                       : 1) {}

Precision HostTree::precision(HostRange hosts) const {
  if (hosts.size() > 1) return Precision::node;
  return placement_.hosts().ranks(hosts.first).size() > 1 ? Precision::host : Precision::element;
}

void HostTree::for_counterparts(int index,
                                const std::function<void(Value, Value, Value)>& visit) const {
  for (const Precision kept_in : {Precision::element, Precision::host}) {
    std::vector<Numbered> ranks = placement_.counterparts(index);
    std::erase_if(ranks, [&](const Numbered& rank) { return precision(rank.number) != kept_in; });
    const Value growth = kept_in == Precision::host ? host_growth_ : 1;
    for_each(p_, ranks, [&](Value host, Value rank) { visit(host, rank, growth); });
  }
}

void HostTree::combine_ranks(const Place& to, const std::function<Place(int)>& offer,
                             Value bytes) const {
  std::vector<Partial> offers;
  for (const int rank : placement_.neighbours()) offers.push_back({offer(rank)});
  p_.combine({to, Precision::host}, offers, bytes);
}

void HostTree::combine_hosts(const Place& to, const Place& ours,
                             const std::function<Place(int)>& theirs, Value bytes) const {
  std::vector<Partial> results;
  results.reserve(placement_.hosts().count());
  for (int host = 0; host < placement_.hosts().count(); ++host) {
    results.push_back({host == placement_.host() ? ours : theirs(host), precision(host)});
  }
  p_.combine_tree({to}, results, bytes);
}

}  // namespace tutti
