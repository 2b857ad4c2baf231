#include "comm/cuda/watcher.hpp"

#include "base/thread.hpp"
#include "comm/calls/signature.hpp"

namespace tutti::cuda {
namespace {

constexpr std::chrono::seconds kReporterSpeaksWithin{1};

uint32_t ranks_where(const std::vector<Liveness>& liveness, auto holds) {
  uint32_t ranks = 0;
  for (size_t rank = 0; rank < liveness.size() && rank < kMostRanks; ++rank) {
    if (holds(liveness[rank])) ranks |= 1U << rank;
  }
  return ranks;
}

}  // namespace

Watcher::Watcher(Communicator& communicator, const GpuTopology& gpu_topology, Communicator* side)
    : communicator_(communicator), gpu_topology_(gpu_topology), side_(side) {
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

uint32_t Watcher::ended_processes() const {
  return ranks_where(communicator_.fabric().check_liveness(), [](Liveness liveness) {
    return liveness == Liveness::died || liveness == Liveness::exited;
  });
}

const program::Program* Watcher::program_of(const CallSignature& call_signature) {
  const std::lock_guard lock(mutex_);
  const auto known = programs_.find(call_signature.digest);
  return known != programs_.end() ? known->second.get() : nullptr;
}

void Watcher::pass_on(int rank, const Report& report) {
  const Fabric& fabric = communicator_.fabric();
  const CallSignature& call_signature = report.call_signatures[rank];
  const program::Program* program = program_of(call_signature);
  // A peer's program can fail before we have met it. That rank's watcher can name the line.
  if (program == nullptr && rank != fabric.rank() &&
      Signature::from(call_signature.signature).user_program) {
    const Time deadline = now() + kReporterSpeaksWithin;
    while (!fabric.host().failed() && now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  fabric.fail(explain_report(communicator_, gpu_topology_, rank, report, program));
}

void Watcher::poll() {
  const Fabric& fabric = communicator_.fabric();
  const bool has_kernels = gpu_topology_.route != GpuTopology::Route::host;
  for (int rank = 0; has_kernels && rank < fabric.size() && !fabric.host().failed(); ++rank) {
    Report& report = gpu_topology_.note(rank).report;
    // Acquire, paired with the release in give_up().
    if (std::atomic_ref(report.error_code).load(std::memory_order_acquire) != 0) {
      pass_on(rank, report);
    }
  }

  const std::optional<Error> failure = fabric.host().failure();
  if (side_ != nullptr) {
    side_->set_timeout(timeout());
    if (failure && !side_->fabric().host().failed()) side_->fabric().fail(*failure);
  }
  if (!has_kernels) return;
  Note& note = gpu_topology_.note(fabric.rank());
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
      if (gpu_topology_.route != GpuTopology::Route::host) {
        const uint32_t gone =
            ranks_where(liveness, [](Liveness p) { return p != Liveness::present; });
        Note& note = gpu_topology_.note(communicator_.rank());
        std::atomic_ref(note.gone).store(gone);
        std::atomic_ref(note.running_ns)
            .store(static_cast<uint64_t>(running.look(now()) * 1e9), std::memory_order_relaxed);
        if (gpu_topology_.route == GpuTopology::Route::cut) watch_gates(gone);
      }
    } catch (const std::exception&) {
      communicator_.fabric().fail(current_error());
    }
    lock.lock();
  }
}

// A stream's wait has no timeout, and cannot report.
void Watcher::watch_gates(uint32_t gone) {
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
  if (missing == 0 || !stands) return stall_.stop();

  const bool lost = (missing & gone) != 0;
  if (!lost && stall_.seconds_at(round, now()) <= timeout()) return;
  const Report report{
      .error_code = static_cast<uint64_t>(lost ? ErrorCode::lost : ErrorCode::timeout),
      .sequence = round >> Note::kRoundBits,
      .ranks = missing};
  pass_on(me, report);
  poll();
}

}  // namespace tutti::cuda
