#include "transport/net/switchboard.hpp"

#include <system_error>
#include <utility>

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kRetryAfter{50};

}  // namespace

Switchboard::Switchboard(const Roster& roster, StreamListener listener)
    : roster_(roster),
      credentials_(roster.session, roster.secret),
      door_(credentials_, roster.rank) {
  door_.add(std::move(listener));
}

// Says whether the call is over.
bool Switchboard::advance(Call& call) {
  if (!call.dial) {
    if (now() < call.next_try) return false;
    call.answer = Deadline(call.patience);
    troubles_.try_emplace(call.peer, "no answer");
    call.dial.emplace(StreamSocket::dial(roster_.addresses[call.peer], roster_.dial_from),
                      credentials_,
                      Introduction{roster_.rank, call.peer, static_cast<uint32_t>(call.purpose)});
  }
  const Dial::State state = call.dial->advance();
  if (state == Dial::State::pending) {
    if (!call.answer.has_passed()) return false;
    call.patience *= 2;
    call.dial.reset();
    return false;
  }
  if (state == Dial::State::accepted) {
    troubles_.erase(call.peer);
    made_.push_back({call.peer, call.purpose, true, std::move(call.dial->socket())});
    return true;
  }
  const int error = call.dial->socket().error();
  troubles_[call.peer] = state == Dial::State::stranger ? "another program answers"
                         : error != 0                   ? std::generic_category().message(error)
                                                        : "it hung up";
  if (error == ECONNREFUSED || state != Dial::State::unanswered) {
    made_.push_back({call.peer, call.purpose, true, std::nullopt});
    return true;
  }
  call.dial.reset();
  call.next_try = now() + kRetryAfter;
  return false;
}

std::vector<Switchboard::Connection> Switchboard::advance() {
  for (Door::Arrival& arrival : door_.admit()) {
    const auto [from, to, purpose] = arrival.introduction;
    if (from < 0 || from >= roster_.size() || from == to ||
        purpose > static_cast<uint32_t>(Purpose::transfers)) {
      continue;
    }
    made_.push_back({from, static_cast<Purpose>(purpose), false, std::move(arrival.socket)});
  }
  calls_.remove_if([&](Call& call) { return advance(call); });
  return std::exchange(made_, {});
}

Time Switchboard::watch(std::vector<pollfd>& lines) {
  door_.watch(lines);
  Time until = door_.has_callers() ? now() + kTick : Time::max();
  for (Call& call : calls_) {
    if (call.dial) lines.push_back({call.dial->socket().fd(), POLLIN});
    until = std::min(until, call.dial ? call.answer.next_look() : call.next_try);
  }
  return until;
}

std::string Switchboard::trouble(int peer) const {
  const auto known = troubles_.find(peer);
  if (known == troubles_.end()) return "";
  return fmt::format("{}: {}", roster_.addresses[peer].text(), known->second);
}

}  // namespace tutti
