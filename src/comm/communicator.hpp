#pragma once

#include <span>

#include "comm/calls/driver.hpp"
#include "comm/membership/grow_doubts.hpp"
#include "comm/membership/subgroup_check.hpp"

namespace tutti {

class DeviceCalls;

struct CommOptions {
  std::string name;
  Settings settings;
  double setup_timeout;  ///< 0 stands for the timeout, as that is when a group is made
  size_t most_staging_bytes;
  std::function<bool()> interrupted;                              ///< may be empty
  std::vector<std::shared_ptr<const program::Program>> programs;  ///< for any number of ranks
  bool oversubscribed;       ///< known from a parent, whose other ranks share the cores too
  int ranks_in_process = 0;  ///< likewise: they may share a GPU
  /// Null until set-up has read it. A child keeps its parent's, whatever has become of the file.
  std::shared_ptr<const Tuning> tuning;

  /// Checks what the caller gave, and fills in the rest from the environment.
  static CommOptions from(const tutti_comm_options& given);
  void check_interrupt(int rank) const;
};

/// One rank's membership of a group. Every method may be called from any thread.
class Communicator {
 public:
  /// Waits for all ranks. `watch` is called meanwhile, and throws to give up.
  static std::shared_ptr<Communicator> join(const BootstrapConfig& config,
                                            const CommOptions& options,
                                            const std::function<void()>& watch = {});
  Communicator(const BootstrapConfig& config, CommOptions options,
               const std::function<void()>& watch);
  ~Communicator();

  std::shared_ptr<Communicator> split(int color, int key);
  std::shared_ptr<Communicator> subgroup(std::span<const int> ranks);
  /// Joins a communicator whose rank i is ranks[i] here, or new if that is -1. It has this one's
  /// present options, apart from those given.
  std::shared_ptr<Communicator> make_child(const BootstrapConfig& config,
                                           std::span<const int> ranks, Algorithm algorithm,
                                           double setup_timeout,
                                           const std::function<void()>& watch) const;
  /// By rank; empty if there is no parent.
  const std::vector<int>& parent_ranks() const { return parent_ranks_; }

  /// Why these ranks cannot all take part in making a child, if they cannot.
  std::optional<Error> trouble_among(std::span<const int> ranks) const;

  // For shrink() and grow().
  GrowDoubts& grow_doubts() { return grow_doubts_; }
  uint64_t collectives_succeeded() const { return driver_.collectives_succeeded(); }
  /// True the first time.
  bool claim_shrink() { return !shrunk_.exchange(true); }
  /// Throws if the caller's callback says so.
  void check_interrupt() const { options_.check_interrupt(rank()); }

  /// A collective: maps every rank's range of its arena here. Those of other hosts are null.
  std::vector<void*> share(void* mine, size_t bytes);

  int rank() const { return fabric_.rank(); }
  int size() const { return fabric_.size(); }
  const Hosts& hosts() const { return fabric_.peer_table().hosts; }
  /// True in a forked child, which has none of what the communicator needs.
  bool inherited() const { return fork_guard_.inherited(); }

  /// Checks one call. If it is a bad collective, the peers are told, and then this throws.
  template <class Given>
  [[gnu::always_inline]] Call check(const Given& given) {
    try {
      return checker_.check(given);
    } catch (const Error& error) {
      refuse({given.kind}, given.kind, error);
    }
  }
  /// Likewise for a batch, whose collectives are all refused together.
  std::vector<Call> check_batch(std::span<const tutti_call> batch);
  /// Checks calls without telling the peers.
  const CallChecker& checker() const { return checker_; }
  ProgramCache& programs() { return programs_; }

  /// Fixes a place in the order of collectives, for calls that will be made later.
  SequenceSlot take_sequence_slot() { return driver_.take_sequence_slot(); }
  /// Returns when all earlier turns have ended here. It tells the peers nothing.
  void await(SequenceSlot sequence_slot);
  /// Ends a turn with no further call.
  void pass(SequenceSlot sequence_slot);
  /// Tells the peers that this rank makes no such collectives, and why, in words that follow its
  /// name. If all ranks decline alike, the communicator lives on. Nobody need wait for the result.
  std::shared_ptr<Request> decline(const std::vector<tutti_call_kind>& kinds,
                                   const std::string& reason,
                                   std::optional<SequenceSlot> sequence_slot);
  /// Like declining one call, but the peers must all give the same `digest`.
  std::shared_ptr<Request> check_consistency(const Digest& digest, const std::string& reason,
                                             SequenceSlot sequence_slot);

  /// Runs a collective to its end. It takes a turn if it has none.
  [[gnu::always_inline]] void run(Call& call, const SequenceSlot* sequence_slot = nullptr) {
    if (const auto request = driver_.try_now(call, sequence_slot)) wait(*request);
  }
  /// Runs a send or a receive to its end.
  [[gnu::always_inline]] void run_message(Call& call) {
    if (!driver_.try_message(call)) queue_and_wait(call);
  }
  /// Runs a batch to its end. It takes a turn if it needs one and has none.
  void run(std::vector<Call> batch, std::optional<SequenceSlot> sequence_slot = {});
  /// Starts a batch, which then advances with nobody waiting. It takes a turn as run() does.
  std::shared_ptr<Request> start(std::vector<Call> batch,
                                 std::optional<SequenceSlot> sequence_slot = {});
  /// Queues a call on a window. Unless it `is_awaited` at once, it advances with nobody waiting.
  std::shared_ptr<Request> start_access(Operation operation, bool is_awaited);
  /// Says whether the request was done within `seconds`, and throws its failure if it has one.
  bool wait(Request& request, double seconds = INFINITY);

  void abort(tutti_status status, std::string_view reason);
  /// Throws the failure that ended the communicator, if there is one.
  void check_alive() const;
  /// Leaves the group. Unfinished and later calls fail.
  void close();

  /// Adds this rank's context to a failure of `call`.
  Error explain(const Error& error, const std::string& call) const;

  void set_timeout(double seconds) { driver_.set_timeout(seconds); }
  void force(Algorithm algorithm) { driver_.force(algorithm); }
  double timeout() const { return driver_.timeout(); }
  Algorithm forced() const { return driver_.forced(); }
  const CommOptions& options() const { return options_; }
  const Fabric& fabric() const { return fabric_; }
  /// The ranks that are threads of this process, here or in an ancestor.
  int ranks_in_process() const;
  /// Its calls on CUDA streams.
  const std::shared_ptr<DeviceCalls>& device_calls() const { return device_calls_; }
  const Selection& selection() const { return driver_.selection(); }
  const Tuning& tuning() const { return *options_.tuning; }
  /// Tries another table. All ranks give the same, while no call is under way.
  void tune(const Tuning& tuning) { driver_.tune(tuning, pool_.get()); }
  const std::string& name() const { return options_.name; }
  RecorderState& recorder_state() const { return host_.window(rank()).recorder_state; }
  const Recorder& recorder() const { return driver_.recorder(); }

 private:
  [[noreturn]] void refuse(const std::vector<tutti_call_kind>& kinds, tutti_call_kind kind,
                           const Error& error);
  std::shared_ptr<Request> issue(std::vector<Operation> operations,
                                 std::optional<SequenceSlot> sequence_slot);

  /// `look` is called every tick while members are awaited.
  std::shared_ptr<Communicator> meet_in_subgroup(std::span<const int> ranks,
                                                 const std::function<void()>& look);

  void queue_and_wait(Call& message);
  void check_kernels(Request& request);
  void prepare(Rendezvous& rendezvous);

  using Pair = std::array<uint64_t, 2>;
  std::vector<Pair> exchange(Pair mine);

  ForkGuard fork_guard_;

  std::vector<int> parent_ranks_;
  std::atomic<bool> shrunk_{false};
  GrowDoubts grow_doubts_;
  SubgroupCheck::Calls subgroup_calls_;

  CommOptions options_;
  std::unique_ptr<CopyPool> pool_;  // null unless TUTTI_THREADS is above 1
  Fabric fabric_;
  Host& host_ = fabric_.host();
  ProgramCache programs_;
  std::unique_ptr<FirstLaunch> first_launch_;  // null unless TUTTI_CHECK is set
  CallChecker checker_;
  Driver driver_;
  std::shared_ptr<DeviceCalls> device_calls_;
};

}  // namespace tutti
