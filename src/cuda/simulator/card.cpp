#include "cuda/simulator/card.hpp"

#include <fcntl.h>

#include <deque>
#include <vector>

#include "cuda/device/convert.hpp"
#include "cuda/device/move_messages.hpp"
#include "cuda/device/quantise.hpp"
#include "cuda/device/run_program.hpp"

namespace tutti::cuda {
namespace {

/// Threads that outlast a kernel, since starting one costs more than most kernels do. Each stream
/// has its own, so that they order nothing between ranks, and hide no race.
class GridThreads {
 public:
  ~GridThreads() {
    for (Member& member : members_) {
      give(member, {});
      member.thread.join();
    }
  }

  void start(size_t index, std::function<void()> work) {
    while (members_.size() <= index) {
      Member& member = members_.emplace_back();
      member.thread = std::thread([&member] { serve(member); });
    }
    give(members_[index], std::move(work));
  }

  void join() {
    for (Member& member : members_) {
      std::unique_lock lock(member.mutex);
      member.changed.wait(lock, [&] { return !member.busy; });
    }
  }

 private:
  struct Member {
    std::mutex mutex;
    std::condition_variable changed;
    std::function<void()> work;
    bool busy = false;
    std::thread thread;
  };

  static void give(Member& member, std::function<void()> work) {
    const std::lock_guard lock(member.mutex);
    member.work = std::move(work);
    member.busy = true;
    member.changed.notify_all();
  }

  static void serve(Member& member) {
    std::unique_lock lock(member.mutex);
    for (;;) {
      member.changed.wait(lock, [&] { return member.busy; });
      if (!member.work) return;
      member.work();
      member.busy = false;
      member.changed.notify_all();
    }
  }

  std::deque<Member> members_;
};

void run_thread(Kernel kernel, const void* arguments, std::byte* shared) {
  if (kernel == Kernel::program) run_program(*static_cast<const ProgramLaunch*>(arguments), shared);
  if (kernel == Kernel::messages)
    move_messages(*static_cast<const MessageLaunch*>(arguments), shared);
  if (kernel == Kernel::quantise) quantise(*static_cast<const QuantiseLaunch*>(arguments), shared);
  if (kernel == Kernel::convert) convert(*static_cast<const ConvertLaunch*>(arguments));
}

const Team* team_of(Kernel kernel, const void* arguments) {
  if (kernel == Kernel::program) return &static_cast<const ProgramLaunch*>(arguments)->team;
  return kernel == Kernel::messages ? &static_cast<const MessageLaunch*>(arguments)->team : nullptr;
}

// With TUTTI_SIMULATOR_LOCK set to an open descriptor, processes take turns on a card, and none is
// ever preempted. So a kernel that waits for another process's never ends.
void lock_card(int device, short type) {
  const char* descriptor = std::getenv("TUTTI_SIMULATOR_LOCK");
  if (descriptor == nullptr) return;
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = device, .l_len = 1};
  const auto file = static_cast<int>(std::strtol(descriptor, nullptr, 10));
  while (fcntl(file, F_SETLKW, &range) != 0) {
    if (errno != EINTR) std::abort();
  }
}

}  // namespace

size_t argument_bytes(Kernel kernel) {
  if (kernel == Kernel::program) return sizeof(ProgramLaunch);
  if (kernel == Kernel::convert) return sizeof(ConvertLaunch);
  return kernel == Kernel::messages ? sizeof(MessageLaunch) : sizeof(QuantiseLaunch);
}

void SimulatedCard::add(const Costs& costs) {
  const std::lock_guard lock(mutex_);
  for (const auto field :
       {&Costs::round_trips, &Costs::one_way_trips, &Costs::bytes_read_from_peers,
        &Costs::bytes_written_to_peers, &Costs::fences, &Costs::bytes_loaded, &Costs::batches,
        &Costs::bytes_copied_to_host}) {
    costs_.*field += costs.*field;
  }
}

Costs SimulatedCard::take_costs() {
  const std::lock_guard lock(mutex_);
  return std::exchange(costs_, {});
}

void SimulatedCard::begin_block(int device) {
  std::unique_lock lock(mutex_);
  room_.wait(lock, [&] { return resident_ < kResidentBlocks; });
  if (resident_++ == 0) lock_card(device, F_WRLCK);
}

void SimulatedCard::end_block(int device) {
  const std::lock_guard lock(mutex_);
  if (--resident_ == 0) lock_card(device, F_UNLCK);
  room_.notify_all();
}

void SimulatedCard::run(int device, Kernel kernel, unsigned blocks, size_t shared_bytes,
                        const void* arguments) {
  struct Block {
    BlockBarrier barrier;
    std::vector<Piece> shared;
    std::array<Costs, kSimulatedThreads> costs;
  };
  thread_local GridThreads threads;
  std::vector<Block> grid(blocks);
  // Backwards, since no order is promised.
  for (unsigned index = blocks; index-- > 0;) {
    Block& block = grid[index];
    block.shared.assign(shared_bytes / kPieceBytes, {~uint64_t{0} / 3, ~uint64_t{0} / 5});
    begin_block(device);
    for (unsigned thread = 0; thread < kSimulatedThreads; ++thread) {
      threads.start(index * kSimulatedThreads + thread, [=, this, &block] {
        place_in_grid = {thread, index, blocks, &block.barrier};
        meter = Meter(team_of(kernel, arguments));
        run_thread(kernel, arguments, reinterpret_cast<std::byte*>(block.shared.data()));
        block.costs[thread] = meter.costs();
        if (thread == 0) end_block(device);
      });
    }
  }
  threads.join();
  if (!counts_costs) return;
  // Blocks wait side by side.
  Costs longest{};
  for (const Block& block : grid) {
    for (Costs costs : block.costs) {
      longest.round_trips = std::max(longest.round_trips, std::exchange(costs.round_trips, 0));
      longest.one_way_trips =
          std::max(longest.one_way_trips, std::exchange(costs.one_way_trips, 0));
      add(costs);
    }
  }
  add(longest);
}

}  // namespace tutti::cuda
