#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tutti {

/// Who a rank is, in the terms that launchers and logs use.
struct RankInfo {
  int32_t global_rank;
  int32_t pid = 0;  ///< 0 until the rank has been met
  std::array<char, 64> host = {};

  static RankInfo self(int global_rank);
};

/// Ranks that have not been met yet. Throws if a number is negative.
std::vector<RankInfo> members_from(std::span<const int> global_ranks);

/// Sentences for the end of an error in a subgroup, whose own numbers mean nothing outside it. They
/// say who `rank` and `culprit` are. `culprit` may be -1, and without members the text is empty.
std::string name_global_ranks(std::span<const RankInfo> members, int rank, int culprit);

}  // namespace tutti
