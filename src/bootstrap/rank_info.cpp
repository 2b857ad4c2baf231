#include "bootstrap/rank_info.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace tutti {
namespace {

// A longer list would bury the cause.
constexpr size_t kMostListedMembers = 32;

std::string name_member(std::span<const RankInfo> members, int rank) {
  const RankInfo& member = members[rank];
  const std::string text = fmt::format(" Rank {} is global rank {}", rank, member.global_rank);
  if (member.pid == 0) return text + '.';
  const std::string_view host(member.host.data(), strnlen(member.host.data(), member.host.size()));
  return fmt::format("{} (host {}, pid {}).", text, host, member.pid);
}

}  // namespace

RankInfo RankInfo::self(int global_rank) {
  RankInfo member{global_rank, getpid()};
  gethostname(member.host.data(), member.host.size());
  return member;
}

std::vector<RankInfo> members_from(std::span<const int> global_ranks) {
  std::vector<RankInfo> members;
  for (const int rank : global_ranks) {
    if (rank < 0) fail_argument("global_ranks holds {}, but must not be negative.", rank);
    members.push_back({rank});
  }
  return members;
}

std::string name_global_ranks(std::span<const RankInfo> members, int rank, int culprit) {
  if (members.empty()) return "";
  const bool blames_another = culprit >= 0 && culprit != rank && culprit < std::ssize(members);
  std::string text = (blames_another ? name_member(members, culprit) : "");
  text += name_member(members, rank);
  // The message may speak of further ranks.
  if (!blames_another || members.size() <= 2 || members.size() > kMostListedMembers) return text;
  std::vector<int> all(members.size());
  std::ranges::transform(members, all.begin(), &RankInfo::global_rank);
  return fmt::format("{} The group consists of global {}.", text, name_ranks(all));
}

}  // namespace tutti
