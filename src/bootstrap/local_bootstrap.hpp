// How the ranks of one host get to share memory. Each listens on a Unix socket with a random name.
// The lowest rank that another can reach so leads their host: it collects everyone's descriptors,
// and hands them round with the shared segment.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/mapping.hpp"
#include "base/unix_socket.hpp"
#include "bootstrap/job_key.hpp"
#include "bootstrap/process.hpp"

namespace tutti {

struct LocalGroup {
  bool oversubscribed;  ///< the host's ranks outnumber their cores
  std::shared_ptr<Mapping> segment;
  std::vector<std::shared_ptr<Process>> processes;  ///< of the host's ranks, in order
};

class LocalBootstrap {
 public:
  /// Is told every tick whom we wait for. It throws to give up, and must if a rank has failed.
  using Watch = std::function<void(const std::vector<int>& awaited)>;

  /// Only ranks of one user, with one label, can reach each other.
  LocalBootstrap(int rank, std::string label);

  const JobKey& token() const { return token_; }
  /// Takes every rank's token.
  int find_leader(const std::vector<JobKey>& tokens);
  /// For a rank that knows its leader's token. False if that cannot be reached.
  bool follow(const JobKey& leader);
  /// `ranks` are those with this rank's leader, ascending.
  LocalGroup meet(const std::vector<int>& ranks, size_t segment_bytes, const Watch& watch);

 private:
  std::string socket_name(const JobKey& token) const;

  int rank_;
  std::string label_;
  JobKey token_ = JobKey::random();
  UnixListener listener_;
  UnixSocket leader_;
};

}  // namespace tutti
