#include "algorithms/placement.hpp"

#include <algorithm>

namespace tutti {
namespace {

constexpr size_t kShortestLoop = 4;

// Sets `host` to that of the root, which is known to lie from `first` up to `end`.
void search_host(Builder& p, const program::Variable& host, int first, int end) {
  const auto ranks = p.hosts().begin();
  if (std::equal(ranks + first + 1, ranks + end, ranks + first)) return p.set(host, ranks[first]);
  const int middle = (first + end) / 2;
  p.when(
      p.root() < middle, [&] { search_host(p, host, first, middle); },
      [&] { search_host(p, host, middle, end); });
}

}  // namespace

void for_each(Builder& p, const std::vector<Numbered>& ranks, const Visit& visit) {
  const auto step_after = [&](size_t at) {
    return std::pair(ranks[at + 1].number - ranks[at].number, ranks[at + 1].rank - ranks[at].rank);
  };
  for (size_t at = 0; at < ranks.size();) {
    const Numbered& first = ranks[at];
    size_t run = 1;
    while (at + run < ranks.size() && step_after(at + run - 1) == step_after(at)) ++run;
    if (run < kShortestLoop) {
      visit(first.number, first.rank);
      ++at;
      continue;
    }
    const std::pair<int64_t, int64_t> step = step_after(at);
    p.repeat(run, [&](Value i) {
      const Value number = i * step.first + first.number;
      visit(number, i * step.second + first.rank);
    });
    at += run;
  }
}

int largest_host(const Hosts& hosts) {
  size_t ranks = 0;
  for (int host = 0; host < hosts.count(); ++host)
    ranks = std::max(ranks, hosts.ranks(host).size());
  return static_cast<int>(ranks);
}

Placement::Placement(Builder& p) : p_(p), hosts_(p.hosts()), host_(hosts_.of(p.rank())) {}

int Placement::counterpart(int host, int index) const {
  const std::vector<int>& ranks = hosts_.ranks(host);
  return ranks[index % ranks.size()];
}

std::vector<Numbered> Placement::counterparts(int index) const {
  std::vector<Numbered> ranks;
  for (int step = 1; step < hosts_.count(); ++step) {
    const int host = (host_ + step) % hosts_.count();
    ranks.push_back({host, counterpart(host, index)});
  }
  return ranks;
}

std::vector<Numbered> Placement::served_by(int rank) const {
  std::vector<Numbered> served;
  for (int step = 1; step < hosts_.count(); ++step) {
    const int host = (host_ + step) % hosts_.count();
    const std::vector<int>& ranks = hosts_.ranks(host);
    for (size_t i = hosts_.local_index(rank); i < ranks.size(); i += neighbours().size()) {
      served.push_back({host, ranks[i]});
    }
  }
  return served;
}

Value Placement::root_host() const {
  const int count = hosts_.count();
  const auto each = static_cast<int>(hosts_.ranks(0).size());
  bool in_blocks = true;
  bool in_turn = true;
  for (int rank = 0; rank < p_.size(); ++rank) {
    in_blocks &= hosts_.of(rank) == rank / each;
    in_turn &= hosts_.of(rank) == rank % count;
  }
  if (in_blocks) return p_.root() / each;
  if (in_turn) return p_.root() % count;
  const program::Variable host = p_.variable();
  search_host(p_, host, 0, p_.size());
  return host;
}

// The i-th host of each side pairs up. One that is left over listens to the other side's last.
std::vector<Level> Placement::levels() const {
  std::vector<Level> levels;
  for (HostRange node{0, hosts_.count()}; node.size() > 1; node = levels.back().ours) {
    const bool left = node.left().contains(host_);
    const HostRange ours = left ? node.left() : node.right();
    const HostRange theirs = left ? node.right() : node.left();
    const int opposite = theirs.first + (host_ - ours.first);
    Level& level = levels.emplace_back(Level{ours, theirs, std::min(opposite, theirs.end - 1), {}});
    if (theirs.contains(opposite)) level.listeners.push_back(opposite);
    if (host_ == ours.end - 1 && theirs.contains(opposite + 1)) {
      level.listeners.push_back(opposite + 1);
    }
  }
  std::ranges::reverse(levels);
  return levels;
}

void Placement::exchange(const Level& level, const Place& told, Value told_bytes,
                         const Place& heard, Value heard_bytes) const {
  for (const int host : level.listeners) p_.send(counterpart(host, 0), told, told_bytes);
  p_.receive(heard, counterpart(level.partner, 0), heard_bytes);
  p_.flush();
}

void Placement::barrier(unsigned counter) const {
  if (p_.rank() != leader()) {
    p_.signal(counter);
    return p_.wait(leader(), counter, 1);
  }
  const Place nothing = Builder::stage(p_.rank());
  if (!alone()) p_.wait_all(counter, 1);
  for (const Level& level : levels()) exchange(level, nothing, 0, nothing, 0);
  if (!alone()) p_.signal(counter);
}

}  // namespace tutti
