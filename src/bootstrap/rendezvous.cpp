#include "bootstrap/rendezvous.hpp"

#include <algorithm>

#include "bootstrap/root_address.hpp"

namespace tutti {
namespace {

// Changes with any message or frame, the window's layout and the built-in programs.
constexpr uint32_t kProtocol = 6;

// In seconds. The rank next to a silent one must be the first to time out, since it alone knows
// whom to blame. So each level of the tree waits a little longer for those below it, and all wait
// longer still for the answer from above.
constexpr double kGraceForEachLevel = 0.05;
constexpr double kGraceForTheAnswer = 1;

enum Word : uint32_t {
  kHello,
  kPart,
  kFailure,
  kArrivals,  // the sender's time left, and ranks below it
};

struct Hello {
  uint32_t protocol;
  int rank;
  int size;
  uint32_t milliseconds_left;
  Origin origin;
};

constexpr const char* kFellSilent = "It arrived, but then fell silent.";

[[noreturn]] void fail_lost(int rank) {
  throw Error(TUTTI_ERROR_PEER_LOST,
              fmt::format("rank {} ended during set-up. Look at its output.", rank), rank);
}

// Depth first, so that the parts of a subtree follow each other.
int list_subtree(const std::vector<std::vector<int>>& children, int rank, std::vector<int>& list) {
  list.push_back(rank);
  int height = 0;
  for (const int child : children[rank]) {
    height = std::max(height, 1 + list_subtree(children, child, list));
  }
  return height;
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
      children_deadline_(timeout),
      origin_(config.origin),
      route_(config.open_route ? config.open_route()
                               : open_root_route(config, interface, deadline_, watch_)),
      arrived_(size_) {
  survey_tree();
  try {
    meet();
  } catch (...) {
    tell(current_error());
    throw;
  }
  // The listeners close before anyone may go on, so the next meeting can reuse their names.
  route_->close();
  callers_.clear();
  children_deadline_ = deadline_for_children();
  if (rank_ == 0) deadline_ = Deadline(timeout_);
}

void Rendezvous::survey_tree() {
  std::vector<std::vector<int>> children(size_);
  for (int rank = 1; rank < size_; ++rank) children[route_->parent_of(rank)].push_back(rank);
  if (rank_ != 0) parent_ = route_->parent_of(rank_);
  children_ = children[rank_];
  for (const int child : children_) list_subtree(children, child, subtrees_[child]);
  height_ = list_subtree(children, rank_, subtree_);
}

// Arriving

void Rendezvous::meet() {
  for (arrived_[rank_] = true;; listen(next_tick(deadline_))) {
    if (rank_ != 0 && !arrived_[parent_]) {
      if (std::unique_ptr<Wire> wire = route_->reach_parent()) {
        Line& line = lines_.try_emplace(parent_, BootstrapSocket(std::move(wire))).first->second;
        line.socket.send(kHello, pack(Hello{kProtocol, rank_, size_, milliseconds_left(), origin_}),
                         deadline_.seconds_left());
        arrived_[parent_] = true;
      }
    }
    for (std::unique_ptr<Wire>& wire : route_->admit()) callers_.emplace_back(std::move(wire));
    for (size_t i = callers_.size(); i-- > 0;) {
      if (hear_hello(callers_[i])) callers_.erase(callers_.begin() + static_cast<ptrdiff_t>(i));
    }
    report_arrivals();
    const std::vector<int> missing = absent();
    if (missing.empty()) return;
    if (deadline_.has_passed()) fail_absent(missing, timeout_, route_->hint());
    watch_();
  }
}

// Nothing can be heard of those below an absent rank, so they are not listed.
std::vector<int> Rendezvous::absent() const {
  std::vector<int> ranks;
  if (rank_ != 0 && !arrived_[parent_]) ranks.push_back(parent_);
  for (const int rank : subtree_) {
    if (!arrived_[rank] && arrived_[route_->parent_of(rank)]) ranks.push_back(rank);
  }
  std::ranges::sort(ranks);
  return ranks;
}

void Rendezvous::report_arrivals() {
  if (unreported_.empty() || !lines_.contains(parent_)) return;
  lines_.at(parent_).socket.send(
      kArrivals, pack(milliseconds_left()) + std::exchange(unreported_, {}), timeout_);
}

uint32_t Rendezvous::milliseconds_left() {
  return static_cast<uint32_t>(std::clamp(1e3 * deadline_.seconds_left(), 0.0, 1.0 * UINT32_MAX));
}

// Those above speak for everyone below, so they give up as soon as the least patient would.
void Rendezvous::shorten_deadline(uint32_t milliseconds_left) {
  const double left = 1e-3 * milliseconds_left;
  if (milliseconds_left != UINT32_MAX && left < deadline_.seconds_left())
    deadline_ = Deadline(left);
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
  if (hello->size != size_ || !subtrees_.contains(hello->rank)) {
    refuse(fmt::format("rank {} expects {} ranks, but rank {} expects {}. Pass the same size.",
                       hello->rank, hello->size, rank_, size_));
  }
  if (arrived_[hello->rank]) {
    refuse(fmt::format("two callers claim to be rank {}. Give each its own rank.", hello->rank));
  }
  shorten_deadline(hello->milliseconds_left);
  unreported_ += pack(hello->rank);
  // Nothing that can fail follows the move, which leaves `caller` unfit to be told of a failure.
  lines_.try_emplace(hello->rank, std::move(caller));
  arrived_[hello->rank] = true;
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

bool Rendezvous::hear_arrivals(int child, std::string_view body) {
  const auto milliseconds = unpack<uint32_t>(body);
  if (!milliseconds || child == parent_) return false;
  shorten_deadline(*milliseconds);
  while (const auto rank = unpack<int>(body)) {
    if (std::ranges::count(subtrees_.at(child), *rank) == 0) return false;
    arrived_[*rank] = true;
    unreported_ += pack(*rank);
  }
  return true;
}

// Listening

void Rendezvous::listen(Time until) {
  std::vector<pollfd> fds;
  route_->watch(fds, until);
  for (BootstrapSocket& caller : callers_) {
    if (!caller.watch(fds)) until = now();
  }
  // By line: where its descriptor is, unless it must be read whatever the poll says.
  std::vector<std::optional<size_t>> places;
  for (auto& [rank, line] : lines_) {
    const size_t place = fds.size();
    const bool may_sleep = line.socket.watch(fds);
    if (!may_sleep) until = now();
    places.push_back(may_sleep && fds.size() != place ? std::optional(place) : std::nullopt);
  }
  poll_until(fds, until);
  for (size_t index = 0; auto& [rank, line] : lines_) {
    const std::optional<size_t> place = places[index++];
    if (!place || fds[*place].revents != 0) hear(rank, line);
  }
}

// One message at a time: the last part may rightly be followed by the line's end.
void Rendezvous::hear(int rank, Line& line) {
  std::optional<BootstrapSocket::Message> message = line.socket.receive();
  if (!message && !line.socket.ended()) return;
  if (message && message->kind == kArrivals && hear_arrivals(rank, message->body)) return;
  if (message && message->kind == kPart && !line.heard) {
    line.heard = std::move(message->body);
    return;
  }
  const bool has_cause = message && message->kind == kFailure;
  const std::optional<Error> cause = has_cause ? unpack_error(message->body, size_) : std::nullopt;
  if (!cause) fail_lost(rank);
  heard_failure_ = std::move(message->body);
  throw Error(*cause);
}

// Gathering

Deadline Rendezvous::deadline_for_children() const {
  return Deadline(timeout_ + kGraceForEachLevel * (height_ - 1));
}

void Rendezvous::await_parts(const std::vector<int>& ranks, Deadline& deadline) {
  for (std::vector<int> silent = ranks;; listen(next_tick(deadline))) {
    std::erase_if(silent, [&](int rank) { return lines_.at(rank).heard.has_value(); });
    if (silent.empty()) return;
    if (deadline.has_passed()) fail_absent(silent, timeout_, kFellSilent);
    watch_();
  }
}

std::string Rendezvous::take_part(int rank, size_t bytes) {
  std::string part = std::exchange(lines_.at(rank).heard, std::nullopt).value_or("");
  if (part.size() != bytes) fail_lost(rank);
  return part;
}

std::string Rendezvous::gather_bytes(const std::string& mine) {
  const size_t each = mine.size();
  await_parts(children_, children_deadline_);
  std::string parts = mine;
  for (const int child : children_) parts += take_part(child, each * subtrees_.at(child).size());

  std::string all(each * size_, '\0');
  if (rank_ == 0) {
    for (int i = 0; i < size_; ++i) all.replace(subtree_[i] * each, each, parts, i * each, each);
  } else {
    deadline_ = Deadline(std::max(deadline_.seconds_left(), 0.0) + kGraceForTheAnswer);
    lines_.at(parent_).socket.send(kPart, parts, deadline_.seconds_left());
    await_parts({parent_}, deadline_);
    all = take_part(parent_, all.size());
  }
  deadline_ = Deadline(timeout_);
  children_deadline_ = deadline_for_children();
  for (const int child : children_) lines_.at(child).socket.send(kPart, all, timeout_);
  return all;
}

void Rendezvous::keep_watch(const std::vector<int>& awaited) {
  listen(now());
  watch_();
  if (deadline_.has_passed()) fail_absent(awaited, timeout_, kFellSilent);
}

void Rendezvous::finish() {
  await_parts(children_, children_deadline_);
  // A rank that has been told to go may rightly leave before we are.
  if (!watched_to_the_end_) watch_ = [] {};
  gather_bytes("");
}

void Rendezvous::tell(const Error& error) {
  const Error blaming(error.status(), error.what(), error.culprit() < 0 ? rank_ : error.culprit());
  const bool needs_name = rank_ != 0 || error.culprit() < 0;
  const std::string body =
      !heard_failure_.empty()
          ? heard_failure_
          : pack(needs_name ? blaming.within(fmt::format("rank {}", rank_)) : blaming);
  for (auto& [rank, line] : lines_) line.socket.send(kFailure, body, 0);
  for (BootstrapSocket& caller : callers_) caller.send(kFailure, body, 0);
}

}  // namespace tutti
