#pragma once

#include <condition_variable>
#include <thread>

#include "tasks/task.hpp"

namespace tutti {

/// An ordered queue of tasks. One thread at a time runs them: a caller who synchronises, otherwise
/// the stream's own, which starts with the first task and sleeps when there is none.
class Stream final : public StreamScope::Source {
 public:
  using Capture = std::function<void(Work)>;

  explicit Stream(const std::string& name);
  ~Stream();

  const std::string& label() const { return label_; }
  bool inherited() const { return fork_guard_.inherited(); }

  void submit(Work work);
  /// Like submitting StoredCalls, but copies nothing unless the stream is being captured.
  void submit(const std::shared_ptr<Communicator>& communicator, std::span<const tutti_call> calls);

  /// Throws the first failure since the last time, after which tasks run again.
  void synchronize();
  bool idle() const;
  void continue_on_failure(bool enable) { continues_ = enable; }
  /// Skips the queued tasks that have not begun.
  void cancel();
  /// Throws if called from one of the stream's own tasks, which could never see it finish.
  void check_outside() const;
  double least_timeout() const override;

  /// Until end_capture(), work goes to `capture` and does not run.
  void begin_capture(Capture capture);
  void end_capture();
  bool capturing() const { return capturing_; }

 private:
  void push(std::unique_ptr<Task> task);
  bool try_capture(const std::function<Work()>& work);
  void run_tasks(std::unique_lock<std::mutex>& lock, uint64_t until, bool is_caller);
  void run_task(std::unique_ptr<Task>& task);
  void linger() const;
  void run_in_background();

  ForkGuard fork_guard_;
  std::string label_;
  std::atomic<int> callers_{0};  // read after every task, so kept apart from what queuing writes
  std::atomic<bool> continues_{false};
  std::atomic<uint64_t> cancelled_{0};  // the tasks numbered below this are skipped

  alignas(kCacheLine) mutable std::mutex mutex_;
  std::condition_variable callers_woken_;
  std::condition_variable background_turn_;
  std::vector<std::unique_ptr<Task>> queued_;
  std::atomic<uint64_t> submitted_{0};
  uint64_t callers_arrived_ = 0;
  uint64_t callers_served_ = 0;
  bool running_ = false;
  bool asleep_ = false;
  bool closing_ = false;
  std::thread background_;

  std::mutex capture_mutex_;
  std::atomic<bool> capturing_{false};
  Capture capture_;

  // The runner's own, on a line apart from what queuing writes.
  alignas(kCacheLine) std::atomic<uint64_t> finished_{0};
  std::vector<std::unique_ptr<Task>> taken_;
  size_t next_ = 0;
  std::optional<Error> failure_;
};

}  // namespace tutti
