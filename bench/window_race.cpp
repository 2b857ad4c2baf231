// A ping-pong of 8-byte puts with signals: Tutti's windows and MPI's in turn, in the same two
// processes. Prints each contestant's median microseconds for one way.
#include <fmt/format.h>
#include <mpi.h>

#include <cstdio>
#include <list>
#include <tutti/window.hpp>

#include "method.hpp"

namespace tutti::bench {
namespace {

// Many short rounds, so that the median is one in which neither rank lost its core.
constexpr int kTrips = 500;
constexpr int kWindowRounds = 101;

/// One way of passing a number to the other rank.
struct Player {
  std::string name;
  std::function<double()> play;  ///< microseconds for one way
};

// Every number is checked, and none is sent twice.
Player make_player(const std::string& name, int rank, auto send, auto receive) {
  return {name, [=, value = int64_t{0}]() mutable {
            MPI_Barrier(MPI_COMM_WORLD);
            const double start = now_us();
            for (int turn = 0; turn < 2 * kTrips; ++turn) {
              ++value;
              if (turn % 2 == rank) {
                send(value);
              } else if (receive(value) != value) {
                throw std::runtime_error(name + " delivered a wrong number");
              }
            }
            return (now_us() - start) / (2 * kTrips);
          }};
}

// MPI has no signal, so a flag is put behind a flush, and its owner polls it, which the unified
// memory model allows. `flag` is its index: in the data's cache line, or in another. MPI ends the
// job on an error, so no status is looked at.
class MpiWindow {
 public:
  MpiWindow(int rank, int flag) : peer_(1 - rank), flag_(flag) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "same_size", "true");
    MPI_Info_set(info, "same_disp_unit", "true");
    MPI_Win_allocate(4096, sizeof(int64_t), info, MPI_COMM_WORLD, &words_, &window_);
    MPI_Info_free(&info);
    words_[0] = words_[flag] = 0;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window_);
    MPI_Win_sync(window_);
  }
  MpiWindow(const MpiWindow&) = delete;

  /// A collective, and so no destructor.
  void free() {
    MPI_Win_unlock_all(window_);
    MPI_Win_free(&window_);
  }

  void send(int64_t value) const {
    for (const int index : {0, flag_}) {
      MPI_Put(&value, 1, MPI_INT64_T, peer_, index, 1, MPI_INT64_T, window_);
      MPI_Win_flush(peer_, window_);
    }
  }

  int64_t receive(int64_t value) const {
    // An MPI may need its target's help, and gets it once the flag is late.
    for (int polls = 0; __atomic_load_n(&words_[flag_], __ATOMIC_ACQUIRE) != value; ++polls) {
      int found = 0;
      if (polls >= polls_alone) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
      }
    }
    return words_[0];
  }

  int polls_alone = 0;

 private:
  int peer_;
  int flag_;
  int64_t* words_ = nullptr;
  MPI_Win window_ = MPI_WIN_NULL;
};

void run() {
  const Comm comm;
  const int rank = comm.rank(), peer = 1 - rank;
  if (comm.size() != 2) throw std::runtime_error("it takes 2 ranks of this MPI's own mpiexec");

  std::vector<Player> players;
  std::list<MpiWindow> mpi_windows;
  for (const int flag : {1, 64}) {
    for (const int polls_alone : {0, 4096}) {
      MpiWindow* window = &mpi_windows.emplace_back(rank, flag);
      window->polls_alone = polls_alone;
      players.push_back(make_player(
          fmt::format("mpi-{}-{}", flag == 1 ? "beside" : "apart",
                      polls_alone == 0 ? "probing" : "polling"),
          rank, [=](int64_t value) { window->send(value); },
          [=](int64_t value) { return window->receive(value); }));
    }
  }

  const SharedArray<int64_t> memory(1);
  const Window<int64_t> window(comm, memory);
  const auto receive = [&](int64_t /*value*/) {
    window.wait(peer);
    return memory[0];
  };
  const auto in_one_call = [&](int64_t value) { window.put_signal(peer, 0, {&value, 1}); };
  const auto in_two_calls = [&](int64_t value) {
    window.put(peer, 0, {&value, 1});
    window.signal(peer);
  };
  players.push_back(make_player("tutti", rank, in_one_call, receive));
  players.push_back(make_player("tutti-two-calls", rank, in_two_calls, receive));

  std::vector<std::vector<double>> times(players.size());
  for (int round = 0; round < kWindowRounds; ++round) {
    for (size_t k = 0; k < players.size(); ++k) times[k].push_back(players[k].play());
  }
  for (MpiWindow& each : mpi_windows) each.free();
  for (size_t k = 0; rank == 0 && k < players.size(); ++k) {
    fmt::print("{:<20}{:>8.3f}\n", players[k].name, median(times[k]));
  }
  std::fflush(stdout);
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    tutti::bench::run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "window race: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
