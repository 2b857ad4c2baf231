#include "context/progress_pool.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace tutti {

ProgressPool::~ProgressPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    work_.notify_all();
    if (is_polling_) doorbell_->ring(doorbell());
  }
  for (std::thread& thread : threads_) thread.join();
}

void ProgressPool::prepare(Client& client) {
  const std::lock_guard lock(mutex_);
  if (!doorbell_) doorbell_.emplace();
  if (threads_.empty()) start_thread();
  if (client.is_prepared_) return;
  active_.reserve(std::bit_ceil(prepared_ + 1));
  ++prepared_;
  client.is_prepared_ = true;
}

void ProgressPool::start_thread() {
  threads_.reserve(kMostRunning + 1);
  threads_.push_back(start_background_thread("tutti-progress", [this] { work(); }));
  ++starting_;
}

void ProgressPool::schedule(Client& client) {
  const std::lock_guard lock(mutex_);
  if (client.state_ == State::running) {
    client.scheduled_again_ = true;
    return;
  }
  if (client.state_ == State::idle) active_.push_back(&client);
  client.state_ = State::ready;
  if (is_polling_ && sleeping_ == 0) return doorbell_->ring(doorbell());
  call_for_help();
}

void ProgressPool::remove(Client& client) {
  std::unique_lock lock(mutex_);
  client_stopped_.wait(lock, [&] { return client.state_ != State::running; });
  std::erase(active_, &client);
  client.state_ = State::idle;
  if (std::exchange(client.is_prepared_, false)) --prepared_;
}

ProgressPool::Client* ProgressPool::first_in(State state) const {
  const auto found = std::ranges::find(active_, state, &Client::state_);
  return found != active_.end() ? *found : nullptr;
}

// Finds another thread for whatever the present ones leave undone.
void ProgressPool::call_for_help() {
  const bool is_waiting = first_in(State::ready) != nullptr;
  is_behind_.store(is_waiting && running_ == kMostRunning, std::memory_order_relaxed);
  const bool is_unwatched = !is_polling_ && first_in(State::parked) != nullptr;
  if (!is_unwatched && (!is_waiting || running_ == kMostRunning)) return;
  if (sleeping_ != 0) return work_.notify_one();
  if (starting_ != 0 || threads_.size() > kMostRunning) return;
  try {
    start_thread();
  } catch (const std::exception&) {
    // Those that there are take turns, and look at the parked clients in between.
    is_behind_.store(true, std::memory_order_relaxed);
  }
}

void ProgressPool::work() {
  std::unique_lock lock(mutex_);
  --starting_;
  while (!stopping_) {
    Client* client = running_ < kMostRunning ? first_in(State::ready) : nullptr;
    const bool is_unwatched = !is_polling_ && first_in(State::parked) != nullptr;
    if (is_unwatched && (client == nullptr || now() - last_poll_ >= kTick)) {
      poll_parked(lock, client == nullptr);
    } else if (client != nullptr) {
      run(*client, lock);
    } else {
      ++sleeping_;
      work_.wait(lock);
      --sleeping_;
    }
  }
}

void ProgressPool::run(Client& client, std::unique_lock<std::mutex>& lock) {
  client.state_ = State::running;
  client.scheduled_again_ = false;
  client.first_fd_ = SIZE_MAX;
  ++running_;
  call_for_help();
  lock.unlock();
  client.wait_.fds.clear();
  const State next = client.progress(client.wait_);
  lock.lock();
  --running_;
  client.state_ = client.scheduled_again_ ? State::ready : next;
  std::erase(active_, &client);
  if (client.state_ != State::idle) active_.push_back(&client);
  if (client.state_ == State::parked && is_polling_) doorbell_->ring(doorbell());
  client_stopped_.notify_all();
}

void ProgressPool::poll_parked(std::unique_lock<std::mutex>& lock, bool may_sleep) {
  Time until = may_sleep ? Time::max() : now();
  const bool has_fds = if_memory_allows([&] {
    fds_.assign({{doorbell_->fd(), POLLIN}});
    for (Client* client : active_) {
      if (client->state_ != State::parked) continue;
      fds_.insert(fds_.end(), client->wait_.fds.begin(), client->wait_.fds.end());
      client->first_fd_ = fds_.size() - client->wait_.fds.size();
      until = std::min(until, client->was_woken() ? Time() : client->wait_.until);
    }
  });
  if (!has_fds) until = now() + kTick;

  is_polling_ = true;
  lock.unlock();
  if (poll_until(fds_, until) && fds_[0].revents != 0) doorbell_->silence();
  lock.lock();
  is_polling_ = false;

  last_poll_ = now();
  const auto stirred = [](const pollfd& fd_entry) { return fd_entry.revents != 0; };
  for (Client* client : active_) {
    if (client->state_ != State::parked) continue;
    const size_t first = std::exchange(client->first_fd_, SIZE_MAX);
    if (client->was_woken() || last_poll_ >= client->wait_.until ||
        (first != SIZE_MAX &&
         std::ranges::any_of(std::span(fds_).subspan(first, client->wait_.fds.size()), stirred))) {
      client->state_ = State::ready;
    }
  }
  if (running_ == kMostRunning && first_in(State::ready) != nullptr) {
    is_behind_.store(true, std::memory_order_relaxed);
  }
}

}  // namespace tutti
