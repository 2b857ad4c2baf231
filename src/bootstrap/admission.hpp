// How a communicator grows. Its ranks and the newcomers all call its rank 0, which picks whom to
// admit and gives everyone a number. Then they set the new communicator up in the ordinary way.
#pragma once

#include <bitset>
#include <list>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/types.hpp"
#include "bootstrap/bootstrap_route.hpp"
#include "bootstrap/bootstrap_socket.hpp"
#include "bootstrap/config.hpp"

namespace tutti {

class Admission {
 public:
  enum class Role : uint8_t { member, newcomer };

  /// A rank's place among those who come together: a communicator's ranks, or one newcomer alone.
  struct Party {
    JobKey name;
    int32_t rank;
    int32_t size;
  };

  struct Terms {
    Role role;
    Party party;
    /// For a member: how many ranks to admit. 0 takes one party of any size.
    int count;
    /// In seconds: for the other side to come, and for a rank of the growing party to.
    double wait;
    double setup_timeout;
  };

  /// What a caller tells rank 0.
  struct Request {
    Party party;
    uint64_t crosses_machines;

    /// Empty unless it is one.
    static std::optional<Request> decode(std::string_view bytes);
  };

  /// Rank 0's answer.
  struct Place {
    JobKey key;
    int32_t first;  ///< the new number of the party's rank 0
    int32_t size;
    uint64_t crosses_machines;
    std::bitset<kMaxRanks> party_starts;

    /// Empty unless it has room for the party.
    static std::optional<Place> decode(std::string_view bytes, const Party& party);
  };

  /// Returns once this rank has its number. `watch` is called every tick, and throws to give up.
  Admission(BootstrapConfig config, const Terms& terms, const std::string& interface,
            const std::function<void()>& watch);

  /// For the set-up of the new communicator.
  const BootstrapConfig& config() const { return config_; }
  int first_rank() const { return config_.rank - terms_.party.rank; }
  /// Call it every tick of that set-up, which would otherwise wait for a rank that has ended since.
  void watch();
  /// Passes a failure of that set-up on, to those who may not have got into it.
  void tell(const Error& error);
  /// The growing communicator and those that merge with it, by their ranks' new numbers.
  std::vector<std::bitset<kMaxRanks>> parents() const;

 private:
  struct Caller {
    BootstrapSocket line;
    std::optional<Request> request = {};
    int rank = -1;  // in the new communicator, once it is chosen
  };

  Place receive(const std::string& interface, const std::function<void()>& watch);
  bool hear(Caller& caller);
  std::vector<int> absent_from(const Party& party) const;
  int choose();
  void tell_members(const Error& error);
  Place apply(const std::string& interface, const std::function<void()>& watch);
  void sleep(BootstrapRoute& route, const Deadline& deadline);

  BootstrapConfig config_;
  Terms terms_;
  std::bitset<kMaxRanks> party_starts_;
  std::optional<Deadline> better_cause_;
  std::list<Caller> callers_;  // in the order of arrival; on other ranks, the line to rank 0
};

}  // namespace tutti
