#pragma once

#include <span>

#include "comm/driver.hpp"

namespace tutti {

struct CommOptions {
  std::string name;
  Settings settings;
  double setup_timeout;
  size_t staging_bytes;
  std::function<bool()> interrupted;  ///< may be empty
  bool crowded;  ///< known from a parent, whose other ranks share the cores too

  /// Checks what the caller gave, and fills in the rest from the environment.
  static CommOptions from(const tutti_comm_options& given);
};

/// One rank's membership of a group. Every method may be called from any thread.
class Communicator {
 public:
  /// Waits for all ranks. `watch` is called meanwhile, and throws to give up.
  static std::shared_ptr<Communicator> join(const Seat& seat, const CommOptions& options,
                                            const std::function<void()>& watch = {});
  Communicator(Meeting meeting, int rank, const WindowLayout& layout, CommOptions options);

  std::shared_ptr<Communicator> split(int color, int key);
  std::shared_ptr<Communicator> subgroup(std::span<const int> ranks);

  int rank() const { return host_.rank(); }
  int size() const { return host_.size(); }
  /// True in a forked child, which has none of what the communicator needs.
  bool inherited() const { return birth_.inherited(); }

  /// Checks one call. If it is a bad collective, the peers are told, and then this throws.
  [[gnu::always_inline]] Call check(const tutti_call& given) {
    try {
      return checker_.check(given);
    } catch (const Error& error) {
      refuse({&given, 1}, given.kind, error);
    }
  }
  /// Likewise for a batch, whose collectives are all refused together.
  std::vector<Call> check(std::span<const tutti_call> batch);

  /// Fixes a place in the order of collectives, for calls that will be made later.
  Turn take_turn() { return driver_.take_turn(); }

  /// Runs a collective to its end.
  [[gnu::always_inline]] void run(Call& call, Turn turn) {
    if (const auto request = driver_.try_now(call, forced_.load(std::memory_order_relaxed), turn)) {
      wait(*request);
    }
  }
  /// Runs a batch to its end. It takes a turn if it needs one and has none.
  void run(std::vector<Call> batch, std::optional<Turn> turn = {});
  /// Starts a batch, which then advances with nobody waiting.
  std::shared_ptr<Request> start(std::vector<Call> batch);
  /// Says whether the request was done by the deadline, and throws its failure if it has one.
  bool wait(Request& request, Time deadline = Time::max());

  void abort(tutti_status status, std::string_view reason);
  /// Throws the failure that ended the communicator, if there is one.
  void check_alive() const;
  /// Leaves the group. Unfinished and later calls fail.
  void close() { driver_.close(); }

  void set_timeout(double seconds) { driver_.set_timeout(seconds); }
  void force(Algorithm algorithm) { forced_.store(algorithm, std::memory_order_relaxed); }
  const Journal& journal() const { return host_.window(rank()).journal; }

 private:
  [[noreturn]] void refuse(std::span<const tutti_call> batch, tutti_call_kind kind,
                           const Error& error);
  std::shared_ptr<Request> issue(std::vector<Operation> operations, std::optional<Turn> turn);
  std::vector<Operation> operations_of(std::vector<Call> batch) const;
  Error explain(const Error& error, const std::string& call) const;

  Birth birth_;
  std::atomic<Algorithm> forced_;
  CommOptions options_;
  Host host_;
  CallChecker checker_;
  Driver driver_;
};

}  // namespace tutti
