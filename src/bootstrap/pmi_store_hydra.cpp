// MPICH's launcher speaks PMI-1, lines of key=value words, on a socket that each rank inherits.

#include <poll.h>
#include <sys/socket.h>

#include "base/deadline.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/number.hpp"
#include "base/settings.hpp"
#include "bootstrap/pmi_store.hpp"

namespace tutti {
namespace {

// It says neither "init" nor "finalize". After the first, Hydra kills a job whose rank exits
// without the second; after the second, MPI_Init would find the socket closed.
class Hydra {
 public:
  explicit Hydra(int socket) : socket_(socket) {}

  void post(const std::string& key, const std::string& text) const {
    const std::string answer = ask(fmt::format("cmd=publish_name service={} port={}\n", key, text));
    if (value_in(answer, "rc").value_or("0") != "0") {
      fail(TUTTI_ERROR_SYSTEM, "the launcher refused to publish a name");
    }
  }

  std::optional<std::string> read(const std::string& key) const {
    return value_in(ask(fmt::format("cmd=lookup_name service={}\n", key)), "port");
  }

 private:
  static constexpr std::chrono::seconds kPatience{30};
  static constexpr size_t kLongestLine = 4096;

  static std::optional<std::string> value_in(const std::string& line, const std::string& key) {
    const size_t word = line.find(' ' + key + '=');
    if (word == std::string::npos) return std::nullopt;
    const size_t start = word + key.size() + 2;
    return line.substr(start, line.find_first_of(" \n", start) - start);
  }

  std::string ask(const std::string& question) const {
    if (send(socket_, question.data(), question.size(), MSG_NOSIGNAL) != std::ssize(question)) {
      fail(TUTTI_ERROR_SYSTEM, "the launcher has closed PMI_FD");
    }
    std::string line;
    for (Deadline deadline(kPatience); !line.ends_with('\n');) {
      pollfd readable{.fd = socket_, .events = POLLIN};
      const bool is_ready = poll_until({&readable, 1}, deadline.next_look());
      if (!is_ready && !deadline.has_passed()) continue;
      char part[kLongestLine];
      const ssize_t got = is_ready ? recv(socket_, part, sizeof part, 0) : 0;
      if (got <= 0 || line.size() > kLongestLine) {
        fail(TUTTI_ERROR_SYSTEM, "the launcher does not answer on PMI_FD");
      }
      line.append(part, got);
    }
    return line;
  }

  int socket_;
};

}  // namespace

std::string consult_hydra(const PmiExchange& exchange, pid_t daemon) {
  // Once closed, by MPI_Finalize or by a wrapper, the number may have gone to some other file.
  const int socket = parse_number<int>(environment("PMI_FD")).value_or(-1);
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.pid != daemon) {
    fail(TUTTI_ERROR_SYSTEM, "PMI_FD is not an open socket to the launcher");
  }
  return consult(Hydra(socket), exchange);
}

}  // namespace tutti
