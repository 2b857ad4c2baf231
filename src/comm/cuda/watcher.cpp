#include "comm/cuda/watcher.hpp"

#include "base/thread.hpp"
#include "comm/calls/signature.hpp"

namespace tutti::cuda {
namespace {

constexpr std::chrono::seconds kReporterSpeaksWithin{1};

}  // namespace

Watcher::Watcher(Communicator& communicator, const GpuTopology& gpu_topology,
                 std::vector<Communicator*> helpers)
    : communicator_(communicator), gpu_topology_(gpu_topology), helpers_(std::move(helpers)) {
  poll();
  thread_ = start_background_thread("tutti-cuda", [this] { watch(); });
}

Watcher::~Watcher() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Watcher::remember(const std::shared_ptr<const program::Program>& program) {
  const std::lock_guard lock(mutex_);
  programs_.emplace(program->digest(), program);
}

void Watcher::keep_timeout(const std::function<bool()>& is_idle) {
  const double wanted = communicator_.timeout();
  if (wanted >= kept_timeout_ || is_idle()) kept_timeout_ = wanted;
}

uint32_t Watcher::members_where(const std::vector<Liveness>& liveness,
                                bool (*holds)(Liveness)) const {
  uint32_t mask = 0;
  for (int member = 0; member < std::min(gpu_topology_.team.size, kMostRanks); ++member) {
    if (holds(liveness[gpu_topology_.members[member]])) mask |= 1U << member;
  }
  return mask;
}

uint32_t Watcher::ended_processes() const {
  return members_where(communicator_.fabric().check_liveness(), [](Liveness liveness) {
    return liveness == Liveness::died || liveness == Liveness::exited;
  });
}

const program::Program* Watcher::program_of(const CallSignature& call_signature) {
  const std::lock_guard lock(mutex_);
  const auto known = programs_.find(call_signature.digest);
  return known != programs_.end() ? known->second.get() : nullptr;
}

void Watcher::pass_on(int member, const Report& report) {
  const Fabric& fabric = communicator_.fabric();
  const CallSignature& call_signature = report.call_signatures[member];
  const program::Program* program = program_of(call_signature);
  // A peer's program can fail before we have met it. That rank's watcher can name the line.
  if (program == nullptr && member != gpu_topology_.team.rank &&
      Signature::from(call_signature.signature).user_program) {
    const Time deadline = now() + kReporterSpeaksWithin;
    while (!fabric.host().failed() && now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  fabric.fail(explain_report(communicator_, gpu_topology_, member, report, program));
}

void Watcher::poll() {
  const Fabric& fabric = communicator_.fabric();
  const Team& team = gpu_topology_.team;
  const bool has_kernels = gpu_topology_.has_kernels();
  for (int member = 0; has_kernels && member < team.size && !fabric.host().failed(); ++member) {
    Report& report = gpu_topology_.note(member).report;
    // Acquire, paired with the release in give_up().
    if (std::atomic_ref(report.error_code).load(std::memory_order_acquire) != 0) {
      pass_on(member, report);
    }
  }

  const std::optional<Error> failure = fabric.host().failure();
  for (Communicator* helper : helpers_) {
    helper->set_timeout(timeout());
    if (!failure || helper->fabric().host().failed()) continue;
    // One that has fewer ranks numbers them differently.
    helper->fabric().fail(
        helper->size() == fabric.size() ? *failure : Error(failure->status(), failure->what()));
  }
  if (!has_kernels) return;
  Note& note = gpu_topology_.note(team.rank);
  std::atomic_ref(note.timeout_ns)
      .store(static_cast<uint64_t>(std::min(timeout(), 3e9) * 1e9), std::memory_order_relaxed);
  if (!failure) return;
  std::atomic_ref(note.stop).store(1);
  // Again each time, since a kernel that was just starting may have closed one.
  for (auto& row : note.gates) {
    for (uint32_t& gate : row) std::atomic_ref(gate).store(1);
  }
}

void Watcher::watch() {
  RunningTime running(now());
  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, kTick, [&] { return closing_; })) {
    lock.unlock();
    try {
      // A peer may have reported why it went, and a gate must be looked at after the peers'
      // liveness.
      const std::vector<Liveness> liveness = communicator_.fabric().check_liveness();
      poll();
      if (gpu_topology_.has_kernels()) {
        const uint32_t gone =
            members_where(liveness, [](Liveness p) { return p != Liveness::present; });
        Note& note = gpu_topology_.note(gpu_topology_.team.rank);
        std::atomic_ref(note.gone).store(gone);
        std::atomic_ref(note.running_ns)
            .store(static_cast<uint64_t>(running.look(now()) * 1e9), std::memory_order_relaxed);
        show_wait(gpu_topology_.route == Route::time_sliced ? watch_gates(gone) : 0);
      }
    } catch (const std::exception&) {
      communicator_.fabric().fail(current_error());
    }
    lock.lock();
  }
}

void Watcher::show_wait(uint32_t awaited_at_gates) const {
  const auto read = [](uint64_t& word) { return std::atomic_ref(word).load(); };
  Note& note = gpu_topology_.note(gpu_topology_.team.rank);
  const bool in_collective = awaited_at_gates != 0 || read(note.collective_wait.awaited) != 0;
  ShownWait& wait = in_collective ? note.collective_wait : note.message_wait;
  const std::vector<int> awaited = gpu_topology_.ranks_in(awaited_at_gates | read(wait.awaited));
  PendingCall pending{};
  if (!awaited.empty()) {
    Signature signature = Signature::from(read(wait.signature));
    signature.on_device = true;
    const double seconds = awaited_at_gates != 0
                               ? stall_.seconds()
                               : (read(note.running_ns) - read(wait.since_ns)) / 1e9;
    const uint64_t since = nanoseconds_of(after(-seconds, now()));
    pending = {{0, signature.word(), read(wait.count)},
               since,
               since,
               static_cast<int32_t>(read(wait.tag)),
               static_cast<int16_t>(awaited.front()),
               PendingCall::Kind::blocking};
  }
  communicator_.recorder_state().device.wait.store(pending);
}

// A stream's wait has no timeout, and cannot report. All ranks are members here.
uint32_t Watcher::watch_gates(uint32_t gone) {
  const int me = communicator_.rank();
  Note& note = gpu_topology_.note(me);
  const uint64_t round = std::atomic_ref(note.round).load();
  const uint32_t row = std::atomic_ref(note.waits_at).load();
  uint32_t missing = 0;
  for (int rank = 0; row != 0 && rank < communicator_.size(); ++rank) {
    if (rank != me && std::atomic_ref(note.gates[row - 1][rank]).load() == 0) missing |= 1U << rank;
  }
  // If the stream has gone on meanwhile, its next kernel may have cleared those gates.
  const bool stands =
      std::atomic_ref(note.waits_at).load() == row && std::atomic_ref(note.round).load() == round;
  if (missing == 0 || !stands) {
    stall_.stop();
    return 0;
  }

  const bool lost = (missing & gone) != 0;
  if (!lost && stall_.seconds_at(round, now()) <= timeout()) return missing;
  const Report report{
      .error_code = static_cast<uint64_t>(lost ? ErrorCode::lost : ErrorCode::timeout),
      .sequence = round >> Note::kRoundBits,
      .ranks = missing};
  pass_on(me, report);
  poll();
  return 0;
}

}  // namespace tutti::cuda
