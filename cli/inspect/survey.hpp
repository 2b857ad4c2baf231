// What this user's jobs are doing, as far as this host can tell. Texts in it are users' own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/copy_method.hpp"
#include "transport/recorder_state.hpp"

namespace tutti::cli {

enum class RankState {
  running,
  unknown,  ///< its process cannot be seen, or no news of it can reach this host
  stopped,
  silent,  ///< on another host, and its news is overdue
  gone,    ///< its process has ended
  left,    ///< it has destroyed the communicator
  unreachable,
};

struct OpenCall {
  CallWords call;
  PendingCall::Kind kind;
  int tag;
  std::optional<double> seconds;  ///< unknown while it is on the fast path, which reads no clock
  double stalled;
  std::vector<int> awaited;  ///< ascending; empty for any rank, or none

  /// "all_reduce #17", "recv" or "shrink".
  std::string name() const;
};

struct RankView {
  int host;
  bool remote = true;
  int pid = 0;  ///< 0 if unknown
  RankState state = RankState::unknown;
  std::optional<RankStatus> status;
  double news_age = 0;  ///< of a remote rank's status, or of the communicator if there is none
  std::vector<CallWords> last_calls;
  std::vector<OpenCall> open_calls;
  std::optional<CopyMethod> staging;  ///< of its latest long copy for a peer; unknown if remote
  uint64_t single_copies = 0;
};

struct CommunicatorView {
  uint64_t id;
  std::string name;
  uint64_t created = 0;
  std::vector<RankView> ranks;
  std::string failure;
  std::string cuda_route;  ///< and why; empty unless it is attached to CUDA
  std::string verdict;     ///< one line, and safe for a terminal

  /// Its name in quotes, or else the start of its id. Safe for a terminal.
  std::string label() const;
};

struct JobView {
  std::string command;
  std::vector<int> pids;
  std::vector<CommunicatorView> communicators;  ///< oldest first
};

struct Survey {
  std::vector<JobView> jobs;
  std::vector<std::string> problems;  ///< with segments that could not be read
  bool of_named_processes = false;
};

/// With `pids`, only the segments that those processes hold are read.
Survey survey_jobs(const std::vector<int>& pids);

std::string survey_as_text(const Survey& survey);
/// One line.
std::string survey_as_json(const Survey& survey);

}  // namespace tutti::cli
