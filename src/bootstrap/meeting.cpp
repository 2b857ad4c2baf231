#include "bootstrap/meeting.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/cores.hpp"
#include "base/error.hpp"
#include "base/types.hpp"
#include "base/unix_socket.hpp"

namespace tutti {
namespace {

// Changes with the messages below, the window's layout and the built-in programs.
constexpr uint32_t kProtocol = 1;

// The leader speaks for everyone at the deadline; a guest gives it this much longer to do so.
constexpr std::chrono::seconds kLeadersGrace{1};

// A guest says hello, is welcomed with descriptors, says that it is ready, and is told to go.
// Either side may send a failure instead.
struct Message {
  enum class Kind : uint32_t { hello, files, welcome, ready, go, failure };

  uint32_t protocol = kProtocol;
  Kind kind;
  // hello, with the guest's lifeline and arena
  int rank;
  int size;
  uint64_t segment_bytes;
  double seconds_left;
  cpu_set_t cores;
  // welcome, after the segment and each process's lifeline and arena
  JobKey session;
  bool crowded;
  std::array<uint8_t, kMaxHostRanks> process_of;
  // failure
  tutti_status status;
  int culprit;
  std::array<char, 1024> text;
};

using Kind = Message::Kind;
using Received = Connection::Received;

bool send(const Connection& to, const Message& message, std::span<const int> files = {}) {
  return to.send(std::as_bytes(std::span(&message, 1)), files);
}

Received receive(const Connection& from, Message& message, std::vector<Descriptor>& files) {
  const Received result = from.receive(std::as_writable_bytes(std::span(&message, 1)), files);
  if (result != Received::message) return result;
  if (message.protocol != kProtocol) {
    fail(TUTTI_ERROR_MISMATCH, "the ranks use different versions of Tutti. Install the same one.");
  }
  if (message.kind == Kind::failure) {
    message.text.back() = '\0';
    throw Error(message.status, message.text.data(), message.culprit);
  }
  return result;
}

void send_failure(const Connection& to, const Error& error) {
  Message message{.kind = Kind::failure, .status = error.status(), .culprit = error.culprit()};
  std::string_view(error.what()).copy(message.text.data(), message.text.size() - 1);
  if (to) send(to, message);
}

[[noreturn]] void fail_lost(int rank) {
  throw Error(TUTTI_ERROR_PEER_LOST,
              fmt::format("rank {} ended during set-up. Look at its output.", rank), rank);
}

[[noreturn]] void fail_absent(const std::vector<int>& ranks, double timeout) {
  throw Error(TUTTI_ERROR_TIMEOUT,
              fmt::format("{} did not join in time (the timeout is {:g} s). Check that every rank "
                          "started, on this host, as this user and with the same job or id.",
                          name_ranks(ranks), timeout),
              ranks.front());
}

void await_message(const Connection& from, int rank, Time deadline, double timeout,
                   const std::function<void()>& watch, Message& message,
                   std::vector<Descriptor>& files) {
  for (;;) {
    const Received result = receive(from, message, files);
    if (result == Received::message) return;
    if (result == Received::closed) fail_lost(rank);
    if (now() >= deadline) fail_absent({rank}, timeout);
    pollfd line{.fd = from.fd(), .events = POLLIN};
    if (!poll_until({&line, 1}, now() + kTick) && watch) watch();
  }
}

std::string socket_name(const JobKey& key) {
  return fmt::format("tutti/{}/{}", geteuid(), key.hex());
}

std::shared_ptr<Mapping> map_segment(const Descriptor& file, size_t bytes) {
  return share_by_file<Mapping>(file, [&] { return std::make_shared<Mapping>(file, bytes); });
}

class Leader {
 public:
  explicit Leader(const Invitation& invitation)
      : invitation_(invitation),
        size_(invitation.seat.size),
        deadline_(after(invitation.timeout)),
        guests_(size_) {}

  Meeting run() {
    try {
      meeting_.processes.resize(size_);
      meeting_.processes[0] = Process::self();
      if (size_ > 1) gather_guests();
      welcome_guests();
    } catch (...) {
      const Error error = current_error();
      for (const Connection& guest : guests_) send_failure(guest, error);
      for (const Connection& caller : callers_) send_failure(caller, error);
      throw;
    }
    // A guest that has died since it was ready is found by the first call.
    for (int rank = 1; rank < size_; ++rank) send(guests_[rank], {.kind = Kind::go});
    return std::move(meeting_);
  }

 private:
  std::vector<int> absent() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < size_; ++rank) {
      if (!guests_[rank]) ranks.push_back(rank);
    }
    return ranks;
  }

  // A name that is taken but answers nobody is the last meeting's. A child process that was being
  // started just then holds it for a moment longer.
  Listener listen() const {
    const std::string name = socket_name(invitation_.seat.key);
    for (;;) {
      if (Listener listener = Listener::at(name)) return listener;
      if (Connection::to(name) || now() >= deadline_) {
        fail(TUTTI_ERROR_MISMATCH,
             "another process is rank 0 of this job already. Give each process its own rank, and "
             "each job its own id, MASTER_PORT or TUTTI_JOB_ID.");
      }
      invitation_.watch();
      std::this_thread::sleep_for(kTick / 4);
    }
  }

  // The listener closes before anyone may go, so the next meeting can reuse its name.
  void gather_guests() {
    const Listener listener = listen();
    while (!absent().empty()) {
      if (now() >= deadline_) fail_absent(absent(), invitation_.timeout);
      std::vector<pollfd> lines;
      for (const Connection& guest : guests_) lines.push_back({.fd = guest.fd(), .events = POLLIN});
      for (const Connection& other : callers_)
        lines.push_back({.fd = other.fd(), .events = POLLIN});
      lines.push_back({.fd = listener.fd(), .events = POLLIN});
      if (!poll_until(lines, std::min(deadline_, now() + kTick))) invitation_.watch();

      for (int rank = 1; rank < size_; ++rank) {
        if (lines[rank].revents != 0) await_guest(rank);  // it can only be bad news
      }
      while (Connection caller = listener.accept()) {
        if (caller.is_same_user()) callers_.push_back(std::move(caller));
      }
      for (Connection& caller : callers_) hear_hello(caller);
      std::erase_if(callers_, [](const Connection& caller) { return !caller; });
    }
  }

  // Empties `caller` once it has said hello or hung up.
  void hear_hello(Connection& caller) {
    Message hello{};
    std::vector<Descriptor> files;
    const Received result = receive(caller, hello, files);
    if (result == Received::nothing_yet) return;
    if (result == Received::closed || hello.kind != Kind::hello || files.size() != 2) {
      caller = Connection();
      return;
    }
    check_terms(hello);
    meeting_.processes[hello.rank] = Process::adopt(std::move(files[0]), std::move(files[1]));
    CPU_OR(&cores_, &cores_, &hello.cores);
    deadline_ = std::min(deadline_, after(hello.seconds_left));
    guests_[hello.rank] = std::move(caller);
  }

  void check_terms(const Message& hello) const {
    const auto refuse = [&](const std::string& why) {
      throw Error(TUTTI_ERROR_MISMATCH, why, hello.rank);
    };
    if (hello.size != size_ || hello.rank <= 0 || hello.rank >= size_) {
      refuse(fmt::format("rank {} expects {} ranks, but rank 0 expects {}. Pass the same size.",
                         hello.rank, hello.size, size_));
    }
    if (guests_[hello.rank]) {
      refuse(fmt::format("two callers claim to be rank {}. Give each its own rank.", hello.rank));
    }
    if (hello.segment_bytes != invitation_.segment_bytes) {
      refuse(
          fmt::format("rank {} limits its staging memory otherwise than rank 0. Pass the same "
                      "limit on every rank.",
                      hello.rank));
    }
  }

  void await_guest(int rank) {
    Message message{};
    std::vector<Descriptor> files;
    await_message(guests_[rank], rank, after(invitation_.timeout), invitation_.timeout,
                  invitation_.watch, message, files);
  }

  void welcome_guests() {
    const Descriptor segment = make_memory_file("tutti-window");
    resize_memory_file(segment, invitation_.segment_bytes);
    meeting_.segment = map_segment(segment, invitation_.segment_bytes);
    meeting_.session = JobKey::random();
    meeting_.crowded = size_ > usable_cores(cores_);

    Message welcome{
        .kind = Kind::welcome, .session = meeting_.session, .crowded = meeting_.crowded};
    std::vector<int> files{segment.get()};
    std::vector<const Process*> distinct;
    for (int rank = 0; rank < size_; ++rank) {
      const Process* process = meeting_.processes[rank].get();
      welcome.process_of[rank] = std::ranges::find(distinct, process) - distinct.begin();
      if (welcome.process_of[rank] < distinct.size()) continue;
      distinct.push_back(process);
      files.insert(files.end(), {process->lifeline(), process->arena()});
    }
    // Descriptors in flight count against the user's limit on open files, so few travel at once.
    const int batch = std::max(1, 64 / static_cast<int>(files.size()));
    for (int first = 1; first < size_; first += batch) {
      const int end = std::min(size_, first + batch);
      for (int rank = first; rank < end; ++rank) send_welcome(guests_[rank], welcome, files);
      for (int rank = first; rank < end; ++rank) await_guest(rank);
    }
  }

  static void send_welcome(const Connection& guest, const Message& welcome,
                           std::span<const int> files) {
    for (; files.size() > Connection::kMaxFiles; files = files.subspan(Connection::kMaxFiles)) {
      send(guest, {.kind = Kind::files}, files.first(Connection::kMaxFiles));
    }
    send(guest, welcome, files);
  }

  const Invitation& invitation_;
  int size_;
  Time deadline_;
  cpu_set_t cores_ = allowed_cores();
  std::vector<Connection> guests_;   // by rank
  std::vector<Connection> callers_;  // connected, but yet to say hello
  Meeting meeting_{};
};

class Guest {
 public:
  explicit Guest(const Invitation& invitation)
      : invitation_(invitation), deadline_(after(invitation.timeout)) {}

  Meeting run() {
    connect();
    try {
      say_hello();
      Meeting meeting = await_welcome();
      send(leader_, {.kind = Kind::ready});
      // No watching now: a rank that has been told to go may rightly leave before we are.
      await_leader(after(invitation_.timeout), {});
      return meeting;
    } catch (...) {
      send_failure(leader_, current_error().within(fmt::format("rank {}", invitation_.seat.rank)));
      throw;
    }
  }

 private:
  void connect() {
    const std::string name = socket_name(invitation_.seat.key);
    for (std::chrono::microseconds pause{100};;
         pause = std::min<decltype(pause)>(2 * pause, kTick / 4)) {
      leader_ = Connection::to(name);
      if (leader_) break;
      if (now() >= deadline_) fail_absent({0}, invitation_.timeout);
      invitation_.watch();
      std::this_thread::sleep_for(pause);
    }
    if (!leader_.is_same_user()) {
      fail(TUTTI_ERROR_MISMATCH,
           "a process of another user claims to be rank 0. Run all ranks as one user.");
    }
  }

  void say_hello() {
    const std::shared_ptr<Process> self = Process::self();
    send(leader_,
         {.kind = Kind::hello,
          .rank = invitation_.seat.rank,
          .size = invitation_.seat.size,
          .segment_bytes = invitation_.segment_bytes,
          .seconds_left = seconds_between(now(), deadline_),
          .cores = allowed_cores()},
         std::array{self->lifeline(), self->arena()});
  }

  Message await_leader(Time deadline, const std::function<void()>& watch) {
    Message message{};
    await_message(leader_, 0, deadline + kLeadersGrace, invitation_.timeout, watch, message,
                  files_);
    return message;
  }

  Meeting await_welcome() {
    Message welcome{};
    while (welcome.kind != Kind::welcome) welcome = await_leader(deadline_, invitation_.watch);
    std::vector<std::shared_ptr<Process>> distinct;
    for (size_t at = 1; at + 1 < files_.size(); at += 2) {
      distinct.push_back(Process::adopt(std::move(files_[at]), std::move(files_[at + 1])));
    }
    Meeting meeting{welcome.session, welcome.crowded,
                    map_segment(files_.at(0), invitation_.segment_bytes)};
    files_.clear();
    for (int rank = 0; rank < invitation_.seat.size; ++rank) {
      meeting.processes.push_back(distinct.at(welcome.process_of[rank]));
    }
    return meeting;
  }

  const Invitation& invitation_;
  Time deadline_;
  Connection leader_;
  std::vector<Descriptor> files_;
};

}  // namespace

Meeting meet(const Invitation& invitation) {
  return invitation.seat.rank == 0 ? Leader(invitation).run() : Guest(invitation).run();
}

}  // namespace tutti
