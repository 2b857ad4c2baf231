#include "bootstrap/rendezvous.hpp"

#include <algorithm>

#include "bootstrap/root_address.hpp"

namespace tutti {
namespace {

// Changes with any message or frame, the window's layout and the built-in programs.
constexpr uint32_t kProtocol = 5;

// Rank 0 speaks for everyone at the deadline; the others give it this much longer to do so.
constexpr double kRankZerosGrace = 1;

enum Word : uint32_t { kHello, kPart, kFailure };

struct Hello {
  uint32_t protocol;
  int rank;
  int size;
  uint32_t milliseconds_left;
  Origin origin;
};

[[noreturn]] void fail_lost(int rank) {
  throw Error(TUTTI_ERROR_PEER_LOST,
              fmt::format("rank {} ended during set-up. Look at its output.", rank), rank);
}

// A rank on rank 0's machine may have got through by any of its addresses, even a useless one.
bool crosses_machines(const StreamSocket& socket) {
  return !socket.local_address().is_loopback() && socket.local_address() != socket.remote_address();
}

}  // namespace

Rendezvous::Rendezvous(const BootstrapConfig& config, const std::string& interface, double timeout,
                       std::function<void()> watch)
    : rank_(config.rank),
      size_(config.size),
      timeout_(timeout),
      watch_([watch = std::move(watch), check_launcher = config.check_launcher] {
        if (check_launcher) check_launcher();
        watch();
      }),
      watched_to_the_end_(config.watched_to_the_end),
      deadline_(timeout),
      origin_(config.origin),
      sockets_(rank_ == 0 ? size_ : 1),
      heard_(sockets_.size()) {
  if (rank_ != 0) {
    BootstrapSocket& line =
        sockets_[0].emplace(reach_rank_zero(config, timeout, deadline_, watch_));
    const double left = std::clamp(1e3 * deadline_.seconds_left(), 0.0, 1.0 * UINT32_MAX);
    line.send(kHello, pack(Hello{kProtocol, rank_, size_, static_cast<uint32_t>(left), origin_}),
              deadline_.seconds_left());
    return;
  }
  try {
    if (size_ > 1) receive_guests(config, interface);
  } catch (...) {
    tell(current_error());
    throw;
  }
  callers_.clear();
  deadline_ = Deadline(timeout_);
}

// The listeners close before anyone may go on, so the next meeting can reuse their names.
void Rendezvous::receive_guests(const BootstrapConfig& config, const std::string& interface) {
  Acceptor acceptor(credentials_of(config), 0);
  for (StreamListener& listener : listen_nearby(config, deadline_, watch_)) {
    acceptor.add(std::move(listener));
  }
  Time network_at = network_from(config, now());
  std::string hint;
  for (;;) {
    std::vector<int> absent;
    for (int rank = 1; rank < size_; ++rank) {
      if (!sockets_[rank]) absent.push_back(rank);
    }
    if (absent.empty()) return;
    if (deadline_.has_passed()) {
      if (acceptor.rejections() != 0)
        hint = "A caller did not know the secret: check TUTTI_SECRET.";
      fail_absent(absent, timeout_, hint);
    }
    if (now() >= network_at) {
      StreamListener listener = listen_on_network(config, interface);
      hint = fmt::format("Other hosts must be able to reach rank 0's at port {}.", listener.port());
      acceptor.add(std::move(listener));
      network_at = Time::max();
    }

    std::vector<pollfd> watched;
    acceptor.watch(watched);
    for (const BootstrapSocket& caller : callers_)
      watched.push_back({caller.socket().fd(), POLLIN});
    poll_until(watched, next_tick(deadline_));
    for (Acceptor::Arrival& arrival : acceptor.admit())
      callers_.emplace_back(std::move(arrival.socket));
    for (size_t i = callers_.size(); i-- > 0;) {
      if (hear_hello(callers_[i])) callers_.erase(callers_.begin() + static_cast<ptrdiff_t>(i));
    }
    listen(now());
  }
}

// Says whether it is done with the caller.
bool Rendezvous::hear_hello(BootstrapSocket& caller) {
  const std::optional<BootstrapSocket::Message> message = caller.receive();
  if (!message) return caller.ended();
  std::string_view body = message->body;
  if (message->kind != kHello) return true;
  const std::optional<Hello> hello = unpack<Hello>(body);
  const auto refuse = [&](const std::string& why) {
    throw Error(TUTTI_ERROR_MISMATCH, why, hello->rank);
  };
  if (!hello || hello->protocol != kProtocol) {
    fail(TUTTI_ERROR_MISMATCH, "the ranks use different versions of Tutti. Install the same one.");
  }
  if (const std::optional<Error> objection = objection_to(hello->rank, hello->origin)) {
    caller.send(kFailure, pack(*objection), 0);
    return true;
  }
  if (hello->size != size_ || hello->rank <= 0 || hello->rank >= size_) {
    refuse(fmt::format("rank {} expects {} ranks, but rank 0 expects {}. Pass the same size.",
                       hello->rank, hello->size, size_));
  }
  if (sockets_[hello->rank]) {
    refuse(fmt::format("two callers claim to be rank {}. Give each its own rank.", hello->rank));
  }
  if (hello->milliseconds_left != UINT32_MAX) {
    const double left = 1e-3 * hello->milliseconds_left;
    if (left < deadline_.seconds_left()) deadline_ = Deadline(left);
  }
  sockets_[hello->rank] = std::move(caller);
  return true;
}

// A caller of another job than rank 0's is turned away, and this job goes on. Of two callers that
// differ only from each other, either may be the orphan, so that throws.
std::optional<Error> Rendezvous::objection_to(int rank, const Origin& origin) {
  const auto mismatch = [&](const std::string& why) {
    return Error(TUTTI_ERROR_MISMATCH, why, rank);
  };
  constexpr JobKey kUnknown{};
  if (origin.allocation != origin_.allocation && origin.allocation != kUnknown &&
      origin_.allocation != kUnknown) {
    return mismatch(
        "the rank 0 that answered belongs to another job of the batch system. Give each job its "
        "own MASTER_PORT. If they are meant to be one, set one TUTTI_JOB_ID in both.");
  }
  if (origin.agent < 0) return std::nullopt;
  attempts_.try_emplace(origin_.agent, 0, origin_.attempt);
  const auto& [first, attempt] =
      attempts_.try_emplace(origin.agent, rank, origin.attempt).first->second;
  if (attempt == origin.attempt) return std::nullopt;
  Error error = mismatch(
      fmt::format("ranks {} and {} come from different runs or restarts of torchrun. End what is "
                  "left of the earlier one.",
                  first, rank));
  if (first != 0) throw Error(error);
  return error;
}

void Rendezvous::listen(Time until) {
  std::vector<pollfd> watched;
  for (const auto& line : sockets_) watched.push_back({line ? line->socket().fd() : -1, POLLIN});
  poll_until(watched, until);
  for (int rank = 0; rank < std::ssize(sockets_); ++rank) {
    std::optional<BootstrapSocket>& line = sockets_[rank];
    if (!line || watched[rank].revents == 0) continue;
    std::optional<BootstrapSocket::Message> message = line->receive();
    if (message && message->kind == kPart && !heard_[rank]) {
      heard_[rank] = std::move(message->body);
    } else if (message || line->ended()) {
      const bool has_cause = message && message->kind == kFailure;
      if (const auto cause = has_cause ? unpack_error(message->body, size_) : std::nullopt) {
        throw Error(*cause);
      }
      fail_lost(rank);
    }
  }
  if (!silent().empty()) watch_();
}

std::vector<int> Rendezvous::silent() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(sockets_); ++rank) {
    if (rank != rank_ && (!sockets_[rank] || !heard_[rank])) ranks.push_back(rank);
  }
  return ranks;
}

std::string Rendezvous::gather_bytes(const std::string& mine) {
  if (rank_ != 0) {
    deadline_ = Deadline(deadline_.seconds_left() + kRankZerosGrace);
    if (sockets_[0]) sockets_[0]->send(kPart, mine, deadline_.seconds_left());
  }
  while (!silent().empty()) {
    if (deadline_.has_passed())
      fail_absent(silent(), timeout_, "It arrived, but then fell silent.");
    listen(next_tick(deadline_));
  }
  deadline_ = Deadline(timeout_);

  if (rank_ == 0) heard_[0] = mine;
  std::string all;
  for (int rank = 0; rank < std::ssize(heard_); ++rank) {
    const std::string part = std::exchange(heard_[rank], std::nullopt).value_or("");
    if (part.size() != mine.size() * (rank_ == 0 ? 1 : size_)) fail_lost(rank);
    all += part;
  }
  for (std::optional<BootstrapSocket>& line : sockets_) {
    if (line && rank_ == 0) line->send(kPart, all, deadline_.seconds_left());
  }
  return all;
}

void Rendezvous::keep_watch(const std::vector<int>& awaited) {
  listen(now());
  if (deadline_.has_passed()) fail_absent(awaited, timeout_, "It arrived, but then fell silent.");
}

void Rendezvous::finish() {
  // A rank that has been told to go may rightly leave before we are.
  if (rank_ != 0 && !watched_to_the_end_) watch_ = [] {};
  gather_bytes("");
}

void Rendezvous::tell(const Error& error) {
  const Error blaming(error.status(), error.what(), error.culprit() < 0 ? rank_ : error.culprit());
  const bool needs_name = rank_ != 0 || error.culprit() < 0;
  const std::string body =
      pack(needs_name ? blaming.within(fmt::format("rank {}", rank_)) : blaming);
  for (std::optional<BootstrapSocket>& line : sockets_) {
    if (line) line->send(kFailure, body, 0);
  }
  for (BootstrapSocket& caller : callers_) caller.send(kFailure, body, 0);
}

IpAddress Rendezvous::own_address() const {
  return sockets_[0] && crosses_machines(sockets_[0]->socket())
             ? sockets_[0]->socket().local_address()
             : IpAddress();
}

IpAddress Rendezvous::rank_zero_address() const {
  return sockets_[0] && crosses_machines(sockets_[0]->socket())
             ? sockets_[0]->socket().remote_address()
             : IpAddress();
}

}  // namespace tutti
