#pragma once

#include <functional>
#include <map>

#include "base/deadline.hpp"
#include "base/packing.hpp"
#include "bootstrap/bootstrap_socket.hpp"
#include "bootstrap/config.hpp"

namespace tutti {

/// All ranks of a new communicator, each with a line to rank 0, for as long as set-up takes. A rank
/// that fails or ends meanwhile makes the methods of all others throw.
class Rendezvous {
 public:
  /// Waits for the ranks to arrive. `watch` is called every tick of any wait, and throws to give
  /// up.
  Rendezvous(const BootstrapConfig& config, const std::string& interface, double timeout,
             std::function<void()> watch);

  /// Every rank calls. Returns what each gave, by rank.
  template <class T>
  std::vector<T> gather(const T& mine) {
    const std::string all = gather_bytes(pack(mine));
    std::vector<T> values;
    for (std::string_view rest = all; const std::optional<T> value = unpack<T>(rest);) {
      values.push_back(*value);
    }
    return values;
  }

  /// For a rank that is waiting for something else, since the last gather.
  void keep_watch(const std::vector<int>& awaited);
  /// Returns once all ranks have called it.
  void finish();
  /// Passes this rank's failure on.
  void tell(const Error& error);

  /// The two ends of this rank's line; "any" for rank 0 and for those on its machine.
  IpAddress own_address() const;
  IpAddress rank_zero_address() const;

 private:
  void receive_guests(const BootstrapConfig& config, const std::string& interface);
  bool hear_hello(BootstrapSocket& caller);
  std::optional<Error> objection_to(int rank, const Origin& origin);
  std::string gather_bytes(const std::string& mine);
  std::vector<int> silent() const;
  void listen(Time until);

  int rank_;
  int size_;
  double timeout_;
  std::function<void()> watch_;
  bool watched_to_the_end_;
  Deadline deadline_;
  Origin origin_;
  // By torchrun's agent: the first of its ranks to arrive, and that rank's attempt.
  std::map<int64_t, std::pair<int, JobKey>> attempts_;
  // By rank. Rank 0 has a line to each of the others, and they have one to it.
  std::vector<std::optional<BootstrapSocket>> sockets_;
  std::vector<std::optional<std::string>> heard_;
  std::vector<BootstrapSocket> callers_;  // past the handshake, but yet to say hello
};

}  // namespace tutti
