#include "bootstrap/local_bootstrap.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/cores.hpp"
#include "base/error.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

// A guest says hello, is welcomed with descriptors, and says that it is ready.
struct Message {
  enum class Kind : uint32_t { hello, files, welcome, ready };

  Kind kind;
  // hello, with the guest's lifeline and arena
  int rank;
  cpu_set_t cores;
  // welcome, after the segment and each process's lifeline and arena
  bool oversubscribed;
  std::array<uint8_t, kMaxHostRanks> process_of;
};

using Kind = Message::Kind;
using Received = UnixSocket::Received;

void send(const UnixSocket& to, const Message& message, std::span<const int> files = {}) {
  to.send(std::as_bytes(std::span(&message, 1)), files);
}

Received receive(const UnixSocket& from, Message& message, std::vector<Descriptor>& files) {
  return from.receive(std::as_writable_bytes(std::span(&message, 1)), files);
}

// If the other end hangs up, it is `watch` that will know why.
Message await_message(const UnixSocket& from, int rank, const LocalBootstrap::Watch& watch,
                      std::vector<Descriptor>& files) {
  for (Message message{};; watch({rank})) {
    const Received result = receive(from, message, files);
    if (result == Received::message) return message;
    pollfd line{.fd = result == Received::closed ? -1 : from.fd(), .events = POLLIN};
    poll_until({&line, 1}, now() + kTick);
  }
}

// A descriptor stays open with the mapping: that is how `tutti inspect` finds the segment.
std::shared_ptr<Mapping> map_segment(const Descriptor& file, size_t bytes) {
  struct Segment {
    Segment(const Descriptor& original, size_t length)
        : kept(fcntl(original.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"),
          mapping(kept, length) {}
    Descriptor kept;
    Mapping mapping;
  };
  const auto segment =
      share_by_file<Segment>(file, [&] { return std::make_shared<Segment>(file, bytes); });
  return {segment, &segment->mapping};
}

class Leader {
 public:
  Leader(const std::vector<int>& ranks, const LocalBootstrap::Watch& watch)
      : ranks_(ranks), watch_(watch), size_(static_cast<int>(ranks.size())), guests_(size_) {
    local_group_.processes.resize(size_);
    local_group_.processes[0] = Process::self();
  }

  void gather_guests(const UnixListener& listener) {
    for (std::vector<UnixSocket> callers;; watch_(absent())) {
      while (UnixSocket caller = listener.accept()) {
        if (caller.is_same_user()) callers.push_back(std::move(caller));
      }
      for (UnixSocket& caller : callers) hear_hello(caller);
      std::erase_if(callers, [](const UnixSocket& caller) { return !caller; });
      if (absent().empty()) return;
      std::vector<pollfd> fds{{listener.fd(), POLLIN}};
      for (const UnixSocket& caller : callers) fds.push_back({caller.fd(), POLLIN});
      poll_until(fds, now() + kTick);
    }
  }

  LocalGroup welcome_guests(size_t segment_bytes) {
    const Descriptor segment = make_memory_file("tutti-window");
    resize_memory_file(segment, segment_bytes);
    local_group_.segment = map_segment(segment, segment_bytes);
    local_group_.oversubscribed = size_ > usable_cores(cores_);

    Message welcome{.kind = Kind::welcome, .oversubscribed = local_group_.oversubscribed};
    std::vector<int> files{segment.get()};
    std::vector<const Process*> distinct;
    for (int index = 0; index < size_; ++index) {
      const Process* process = local_group_.processes[index].get();
      welcome.process_of[index] = std::ranges::find(distinct, process) - distinct.begin();
      if (welcome.process_of[index] < distinct.size()) continue;
      distinct.push_back(process);
      files.insert(files.end(), {process->lifeline(), process->arena()});
    }
    // Descriptors in flight count against the user's limit on open files, so few travel at once.
    const int batch = std::max(1, 64 / static_cast<int>(files.size()));
    for (int first = 1; first < size_; first += batch) {
      const int end = std::min(size_, first + batch);
      for (int index = first; index < end; ++index) send_welcome(guests_[index], welcome, files);
      std::vector<Descriptor> none;
      for (int index = first; index < end; ++index) {
        await_message(guests_[index], ranks_[index], watch_, none);
      }
    }
    return std::move(local_group_);
  }

 private:
  std::vector<int> absent() const {
    std::vector<int> ranks;
    for (int index = 1; index < size_; ++index) {
      if (!guests_[index]) ranks.push_back(ranks_[index]);
    }
    return ranks;
  }

  // Empties `caller` once it has said hello or hung up.
  void hear_hello(UnixSocket& caller) {
    Message hello{};
    std::vector<Descriptor> files;
    const Received result = receive(caller, hello, files);
    if (result == Received::nothing_yet) return;
    UnixSocket guest = std::exchange(caller, {});
    const auto index = std::ranges::find(ranks_, hello.rank) - ranks_.begin();
    if (result == Received::closed || files.size() != 2 || index == 0 || index == size_) return;
    local_group_.processes[index] = Process::adopt(std::move(files[0]), std::move(files[1]));
    CPU_OR(&cores_, &cores_, &hello.cores);
    guests_[index] = std::move(guest);
  }

  static void send_welcome(const UnixSocket& guest, const Message& welcome,
                           std::span<const int> files) {
    for (; files.size() > UnixSocket::kMaxFiles; files = files.subspan(UnixSocket::kMaxFiles)) {
      send(guest, {.kind = Kind::files}, files.first(UnixSocket::kMaxFiles));
    }
    send(guest, welcome, files);
  }

  const std::vector<int>& ranks_;
  const LocalBootstrap::Watch& watch_;
  int size_;
  cpu_set_t cores_ = allowed_cores();
  std::vector<UnixSocket> guests_;  // in the order of ranks_
  LocalGroup local_group_{};
};

}  // namespace

LocalBootstrap::LocalBootstrap(int rank, std::string label)
    : rank_(rank), label_(std::move(label)), listener_(UnixListener::at(socket_name(token_))) {}

std::string LocalBootstrap::socket_name(const JobKey& token) const {
  return fmt::format("tutti/{}/{}", geteuid(), JobKey::from_name(token.hex() + label_).hex());
}

bool LocalBootstrap::follow(const JobKey& leader) {
  leader_ = UnixSocket::to(socket_name(leader));
  return leader_ && leader_.is_same_user();
}

int LocalBootstrap::find_leader(const std::vector<JobKey>& tokens) {
  for (int rank = 0; rank < rank_; ++rank) {
    if (follow(tokens[rank])) return rank;
  }
  return rank_;
}

LocalGroup LocalBootstrap::meet(const std::vector<int>& ranks, size_t segment_bytes,
                                const Watch& watch) {
  if (rank_ == ranks[0]) {
    Leader leader(ranks, watch);
    leader.gather_guests(listener_);
    return leader.welcome_guests(segment_bytes);
  }

  const std::shared_ptr<Process> self = Process::self();
  send(leader_, {.kind = Kind::hello, .rank = rank_, .cores = allowed_cores()},
       std::array{self->lifeline(), self->arena()});
  std::vector<Descriptor> files;
  Message welcome{};
  while (welcome.kind != Kind::welcome) welcome = await_message(leader_, ranks[0], watch, files);
  std::vector<std::shared_ptr<Process>> distinct;
  for (size_t at = 1; at + 1 < files.size(); at += 2) {
    distinct.push_back(Process::adopt(std::move(files[at]), std::move(files[at + 1])));
  }
  LocalGroup local_group{welcome.oversubscribed, map_segment(files.at(0), segment_bytes)};
  for (size_t index = 0; index < ranks.size(); ++index) {
    local_group.processes.push_back(distinct.at(welcome.process_of[index]));
  }
  send(leader_, {.kind = Kind::ready});
  return local_group;
}

}  // namespace tutti
