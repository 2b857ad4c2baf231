// The name service of an MPI launcher: what one rank posts, ranks on all hosts can read. The
// program may use MPI as well; docs/launchers.md says in which order.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <thread>

namespace tutti {

/// Keys and texts are single words of at most 500 characters.
struct PmiExchange {
  std::string key;
  /// Posted unless the key has a text already, from an earlier program of the job.
  std::optional<std::string> offer;
  /// Called again and again while the text is awaited. It throws to give up.
  std::function<void()> watch;
};

/// These return the key's text, or throw TUTTI_ERROR_SYSTEM if the service is out of reach.
/// `daemon` is the launcher's process on this host. One thread at a time may call.
std::string consult_hydra(const PmiExchange& exchange, pid_t daemon);
std::string consult_pmix(const PmiExchange& exchange, pid_t daemon);

struct JobSize {
  int ranks;
  int local_ranks;  ///< on this host
};

/// Like those two.
JobSize size_from_pmix(pid_t daemon, const std::function<void()>& watch);

/// What the two have in common. `board` has read(key), which does not wait, and post(key, text).
template <class Board>
std::string consult(const Board& board, const PmiExchange& exchange) {
  using namespace std::chrono_literals;
  for (auto pause = 2ms;; pause = std::min(2 * pause, 100ms)) {
    if (const std::optional<std::string> text = board.read(exchange.key)) return *text;
    if (exchange.offer) {
      board.post(exchange.key, *exchange.offer);
      return *exchange.offer;
    }
    exchange.watch();
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace tutti
