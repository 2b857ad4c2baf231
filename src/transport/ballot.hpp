// What a rank says while its communicator is being shrunk. A Membership gives it meaning.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/types.hpp"

namespace tutti {

using RankSet = std::bitset<kMaxRanks>;

struct Ballot {
  enum class Stage : uint32_t {
    absent,     ///< it has not called
    proposed,   ///< it would go on without the ranks that are `out`
    built,      ///< it holds that communicator
    committed,  ///< it has handed that to its caller
    withdrawn,  ///< it never will
  };

  Stage stage = Stage::absent;
  uint32_t attempt = 0;  ///< at building this communicator
  uint64_t number = 0;   ///< rises with each ballot that the rank casts, which shows that it runs
  RankSet out;
  RankSet gone;  ///< those of `out` that will not go on by themselves

  /// A rank's only ballot, if nobody may shrink the communicator.
  static Ballot veto() { return {.stage = Stage::withdrawn, .number = 1, .out = ~RankSet()}; }

  /// In few bytes, for a communicator of `size` ranks.
  std::string encode(int size) const;
  static std::optional<Ballot> decode(std::string_view bytes, int size);
};

/// All that one rank has heard.
struct Ballots {
  std::vector<Ballot> latest;  ///< by rank
  /// Those that have cast their last: they have said goodbye, or were seen to end on this host.
  RankSet ended;
  /// Those whose connections have closed. They have died, or else the network says so falsely.
  RankSet cut_off;
  RankSet conceded;  ///< those that have said that they know of a ballot which puts them out
  RankSet left_out;  ///< by the first ballot of that kind that this rank heard
};

/// A rank's latest ballot, in shared memory that starts as zeros. It has one writer, and holds up
/// no reader even if that is stopped half-way.
class BallotBox {
 public:
  void put(const Ballot& ballot) {
    const auto words = std::bit_cast<Words>(ballot);
    const uint64_t version = version_ + 1;
    for (size_t i = 0; i < words.size(); ++i) slots_[version % 2][i] = words[i];
    // Sequentially consistent, as get() is: of two ranks that each put and then get, one sees the
    // other. Otherwise each could leave the other out.
    version_ = version;
  }

  Ballot get() const {
    for (Words words;;) {
      const uint64_t version = version_;
      for (size_t i = 0; i < words.size(); ++i) words[i] = slots_[version % 2][i];
      if (version_ == version) return std::bit_cast<Ballot>(words);
    }
  }

 private:
  using Words = std::array<uint64_t, sizeof(Ballot) / sizeof(uint64_t)>;

  std::atomic<uint64_t> version_;
  std::array<std::array<std::atomic<uint64_t>, std::tuple_size_v<Words>>, 2> slots_;
};

}  // namespace tutti
