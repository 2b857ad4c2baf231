#pragma once

#include <functional>
#include <map>

#include "base/deadline.hpp"
#include "base/packing.hpp"
#include "bootstrap/bootstrap_route.hpp"
#include "bootstrap/bootstrap_socket.hpp"
#include "bootstrap/config.hpp"

namespace tutti {

/// All ranks of a new communicator, joined in a tree of lines for as long as set-up takes. A rank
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

  const BootstrapRoute& route() const { return *route_; }

 private:
  struct Line {
    explicit Line(BootstrapSocket&& connected) : socket(std::move(connected)) {}

    BootstrapSocket socket;
    std::optional<std::string> heard;  // in the gather that is under way
  };

  void survey_tree();
  void meet();
  std::vector<int> absent() const;
  void report_arrivals();
  bool hear_hello(BootstrapSocket& caller);
  std::optional<Error> objection_to(int rank, const Origin& origin);
  bool hear_arrivals(int child, std::string_view body);
  void shorten_deadline(uint32_t milliseconds_left);
  uint32_t milliseconds_left();

  void listen(Time until);
  void hear(int rank, Line& line);
  std::string gather_bytes(const std::string& mine);
  void await_parts(const std::vector<int>& ranks, Deadline& deadline);
  std::string take_part(int rank, size_t bytes);
  Deadline deadline_for_children() const;

  int rank_;
  int size_;
  double timeout_;
  std::function<void()> watch_;
  bool watched_to_the_end_;
  Deadline deadline_;
  Deadline children_deadline_;
  Origin origin_;
  // By torchrun's agent: the first of its ranks to arrive, and that rank's attempt.
  std::map<int64_t, std::pair<int, JobKey>> attempts_;

  std::unique_ptr<BootstrapRoute> route_;
  int parent_ = -1;
  std::vector<int> children_;
  std::map<int, std::vector<int>> subtrees_;  // by child, in the order in which parts travel
  std::vector<int> subtree_;                  // this rank, and then each child's
  int height_ = 0;

  std::map<int, Line> lines_;             // by rank: the parent's and the children's
  std::vector<BootstrapSocket> callers_;  // past the handshake, but yet to say hello
  std::vector<bool> arrived_;             // by rank
  std::string unreported_;                // arrivals that the parent has yet to hear of
  std::string heard_failure_;
};

}  // namespace tutti
