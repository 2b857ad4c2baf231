#include "bootstrap/pmix_helper.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <list>

#include "base/error.hpp"
#include "base/stream_socket.hpp"
#include "bootstrap/config.hpp"

namespace tutti {
namespace {

// Passes bytes between one client and the launcher.
class PmixRelay {
 public:
  // Each version of the protocol has a variable, such as PMIX_SERVER_URI4=job.0;tcp4://host:port.
  PmixRelay() : listener_(StreamListener::at(SocketAddress{IpAddress::loopback()})) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      std::string& variable = environment_.emplace_back(*entry);
      const size_t scheme = variable.find(";tcp");
      if (!variable.starts_with("PMIX_SERVER_URI") || scheme == std::string::npos) continue;
      const RootAddress server = RootAddress::parse(variable.substr(variable.rfind('/') + 1));
      if (!server.addresses.empty()) address_ = {server.addresses[0], server.port};
      variable.resize(scheme);
      variable += fmt::format(";tcp4://127.0.0.1:{}", listener_.port());
    }
    if (address_.port == 0) fail(TUTTI_ERROR_SYSTEM, "PMIX_SERVER_URI gives no address");
  }

  // In the client's process. setenv() takes a lock that another thread may have held at the fork.
  void redirect_client() {
    for (std::string& variable : environment_) entries_.push_back(variable.data());
    entries_.push_back(nullptr);
    environ = entries_.data();
  }

  void advance() {
    if (server_ == nullptr) {
      std::optional<StreamSocket> caller = listener_.accept();
      if (!caller) return;
      client_ = std::move(*caller);
      server_ = &per_process<Kept>().connections.emplace_back(StreamSocket::dial(address_));
    }
    pass(client_, *server_, to_server_);
    pass(*server_, client_, to_client_);
    if (server_->broken() && to_client_.empty()) shutdown(client_.fd(), SHUT_WR);
  }

  void watch(std::vector<pollfd>& lines) const {
    if (server_ == nullptr) return lines.push_back({listener_.fd(), POLLIN});
    if (!client_.ended()) lines.push_back({client_.fd(), POLLIN});
    if (!server_->ended()) lines.push_back({server_->fd(), POLLIN});
  }

 private:
  struct Kept {
    std::list<StreamSocket> connections;
  };

  static void pass(StreamSocket& from, StreamSocket& to, std::string& unsent) {
    std::array<char, PIPE_BUF> piece{};
    while (const size_t bytes = from.receive(std::as_writable_bytes(std::span(piece)))) {
      unsent.append(piece.data(), bytes);
    }
    if (!unsent.empty()) unsent.erase(0, to.send(std::as_bytes(std::span(unsent))));
  }

  StreamListener listener_;
  SocketAddress address_;
  std::vector<std::string> environment_;
  std::vector<char*> entries_;
  StreamSocket client_;
  StreamSocket* server_ = nullptr;
  std::string to_server_;
  std::string to_client_;
};

// Answers in one packet: '+' and the text, or '-' and what went wrong.
[[noreturn]] void be_helper(PmixRelay& relay, const std::function<std::string()>& ask,
                            int answer_to) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::string answer;
  try {
    relay.redirect_client();
    answer = '+' + ask();
  } catch (const std::exception& error) {
    answer = std::string("-") + error.what();
  }
  _exit(write(answer_to, answer.data(), answer.size()) > 0 ? 0 : 1);
}

}  // namespace

std::string run_pmix_helper(const std::function<std::string()>& ask,
                            const std::function<void()>& watch) {
  PmixRelay relay;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_errno("make a pipe");
  // They are not Descriptors, which a child closes.
  const auto close_end = [](const int* end) { close(*end); };
  const std::unique_ptr<int, decltype(close_end)> reading(&ends[0]);
  std::unique_ptr<int, decltype(close_end)> writing(&ends[1]);
  pid_t child = fork();
  if (child < 0) fail_errno("start a process");
  if (child == 0) be_helper(relay, ask, *writing);
  writing.reset();

  const auto reap = [](const pid_t* pid) {
    while (waitpid(*pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  };
  const std::unique_ptr<pid_t, decltype(reap)> reaper(&child);
  try {
    for (;; watch()) {
      relay.advance();
      std::vector<pollfd> lines{{*reading, POLLIN}};
      relay.watch(lines);
      poll_until(lines, now() + kTick);
      if (lines[0].revents != 0) break;
    }
  } catch (...) {
    kill(child, SIGKILL);
    throw;
  }
  std::string answer(PIPE_BUF, '\0');
  answer.resize(std::max<ssize_t>(read(*reading, answer.data(), answer.size()), 0));
  if (answer.starts_with('+')) return answer.substr(1);
  fail(TUTTI_ERROR_SYSTEM, "{}", answer.empty() ? "PMIx crashed" : answer.substr(1));
}

}  // namespace tutti
