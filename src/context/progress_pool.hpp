#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/unix_socket.hpp"

namespace tutti {

/// The threads that advance calls for which nobody is waiting, on any number of communicators.
///
/// A client runs for as long as it gets somewhere. Then it is parked, and one thread sleeps for all
/// that are. So a communicator that is stuck occupies no thread. Threads start when first needed.
class ProgressPool {
 public:
  /// One more thread watches the parked clients while so many run.
  static constexpr size_t kMostRunning = 3;

  /// What a parked client waits for, besides its own was_woken().
  struct Wait {
    std::vector<pollfd> fds;
    Time until;
  };

  class Client {
   public:
    enum class State : uint8_t { idle, ready, running, parked };

    /// Returns `ready` to give way to others, `parked` after filling in `wait`, or `idle` until
    /// the next schedule(). Whoever wakes it must ring the pool's doorbell. It must not throw.
    virtual State progress(Wait& wait) = 0;
    /// Any thread may ask.
    virtual bool was_woken() const = 0;

   protected:
    ~Client() = default;

   private:
    friend class ProgressPool;

    State state_ = State::idle;
    bool is_prepared_ = false;
    bool scheduled_again_ = false;
    size_t first_fd_ = SIZE_MAX;  // among those being polled
    Wait wait_;
  };

  ProgressPool() = default;
  ProgressPool(const ProgressPool&) = delete;
  /// All clients must have been removed.
  ~ProgressPool();

  /// Makes sure that there is a thread, and room for `client`. Afterwards schedule() cannot fail.
  void prepare(Client& client);
  void schedule(Client& client);
  /// Waits until no thread is in the client.
  void remove(Client& client);

  uint64_t doorbell() const { return doorbell_->id(); }
  /// A client is ready, and no thread is free to take it.
  bool is_behind() const { return is_behind_.load(std::memory_order_relaxed); }

 private:
  using State = Client::State;

  void work();

  // These need the lock.
  void run(Client& client, std::unique_lock<std::mutex>& lock);
  void poll_parked(std::unique_lock<std::mutex>& lock, bool may_sleep);
  Client* first_in(State state) const;
  void call_for_help();
  void start_thread();

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable client_stopped_;
  std::optional<Doorbell> doorbell_;
  std::vector<Client*> active_;  // those that are not idle; the last to have run comes last
  size_t prepared_ = 0;
  size_t running_ = 0;
  size_t sleeping_ = 0;
  size_t starting_ = 0;
  Time last_poll_;
  bool is_polling_ = false;
  bool stopping_ = false;
  std::atomic<bool> is_behind_{false};
  std::vector<pollfd> fds_;
  std::vector<std::thread> threads_;
};

}  // namespace tutti
