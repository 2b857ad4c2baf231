// Kernels as they are really launched: each on one rank, several at once, and in no common order.
#pragma once

#include <optional>
#include <vector>

#include "check/finding.hpp"
#include "program/program.hpp"

namespace tutti::check {

/// Counts the beginnings and the ends of a host's launches, from 1.
using Ticket = uint64_t;
inline constexpr Ticket kNever = ~Ticket{0};
inline constexpr int kAnyRank = -1;

struct Launch {
  const program::Program* program;
  int rank;
  uint64_t number;  ///< among its rank's launches, from 0
  std::vector<uint64_t> arguments;
  /// Whatever orders two launches on the host, such as a stream or a barrier, ends the one before
  /// the other begins. So that is taken for an order.
  Ticket began;
  Ticket ended;
  bool is_held;  ///< it has not run its first instruction
};

/// What a check of launches asks about the real ranks. `launch` is an index.
class Surroundings {
 public:
  struct Word {
    enum State : uint8_t { known, awaited, unknown } state;
    uint64_t value = 0;
  };
  enum class Bounds : uint8_t { inside, outside, unknown };

  virtual ~Surroundings() = default;

  /// Whether the rank's launches are known.
  virtual bool is_seen(int rank) = 0;
  /// What the launch finds in its rank's memory or board. With `is_ahead` it has yet to read it.
  virtual Word word(size_t launch, program::Space space, uint64_t address, bool is_ahead) = 0;
  virtual Bounds bounds(size_t launch, int owner, uint64_t address, uint64_t bytes) = 0;
  /// Whether a kernel of the launch's rank, other than its own, has a wait for these bits.
  virtual bool is_awaited_elsewhere(size_t launch, uint64_t offset, uint64_t mask) = 0;
};

/// How far the launches get without any others.
struct Outcome {
  struct Wait {
    size_t launch;
    std::string text;
    /// Of bits on the board. Any others can be set by the launch alone.
    std::optional<int> sender;
    uint64_t offset;
    uint64_t mask;
  };
  /// A bit that is left set.
  struct Untaken {
    std::string text;
    int sender;
    int rank;
    uint64_t offset;
    uint64_t mask;
  };
  enum class Progress : uint8_t {
    unfinished,
    needed,  ///< it has not finished, but one that follows its start has
    finished,
  };

  std::optional<Finding> finding;
  bool is_lost = false;          ///< some launch could not be followed to its end
  bool is_out_of_sight = false;  ///< some launch needs a rank whose launches are not known
  bool lacks_word = false;       ///< some launch needs a word that its rank has yet to show
  std::vector<Progress> progress;
  std::vector<Wait> waits;
  std::vector<Untaken> untaken;
  uint64_t work = 0;
};

}  // namespace tutti::check
