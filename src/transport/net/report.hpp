// How far a rank has got, as it tells the ranks of other hosts.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/digest.hpp"
#include "transport/recorder_state.hpp"

namespace tutti {

/// A collective's header, for ranks that cannot see it.
struct CallHeader {
  uint64_t sequence = 0;
  uint64_t signature = 0;
  uint64_t count = 0;
  CallDigests digests{};

  bool operator==(const CallHeader&) const = default;
};

struct Report {
  static constexpr size_t kMostRefusal = kKiB;

  uint64_t finished = 0;
  std::vector<CallWords> last_calls;  ///< the notable ones
  CallHeader call_header;             ///< of the last collective that it began
  bool attending = false;             ///< its driver is waiting in that one
  std::string refusal;                ///< that one's reason, if it was refused

  std::string encode() const;
  static std::optional<Report> decode(std::string_view bytes);
};

/// What is known of a rank on another host.
struct PeerState {
  Liveness liveness = Liveness::present;
  Time since;                            ///< when it was first missed
  std::shared_ptr<const Report> report;  ///< null if there has been none
  Time reported;
  Time relayed;   ///< the last report that came as news, for a roll call
  Time attended;  ///< when it last reported to be attending
};

}  // namespace tutti
