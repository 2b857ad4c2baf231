// Whether a thread of the program is held up by a kernel. Until it is, it may yet register and
// launch the kernel that ends a wait, however slow it is in doing so.
#pragma once

#include <atomic>
#include <memory>

#include "base/stream_scope.hpp"
#include "base/thread.hpp"

namespace tutti::check {

class Waiter {
 public:
  static const std::shared_ptr<Waiter>& of_this_thread() {
    struct Own {
      std::shared_ptr<Waiter> waiter = std::make_shared<Waiter>();
    };
    return per_thread<Own>().waiter;
  }

  /// Lives for as long as this thread synchronises.
  class Wait {
   public:
    explicit Wait(const StreamScope::Source& stream) : Wait(&stream) {}
    /// For an event, which any kernel may be holding back. A short limit frees the thread soon.
    explicit Wait(double seconds) : Wait(seconds > kLongestPoll ? &kHeld : nullptr) {}
    Wait(const Wait&) = delete;
    ~Wait() { awaited_.store(outer_, std::memory_order_relaxed); }

   private:
    explicit Wait(const void* what) { awaited_.store(what, std::memory_order_relaxed); }

    std::atomic<const void*>& awaited_ = of_this_thread()->awaited_;
    const void* outer_ = awaited_.load(std::memory_order_relaxed);
  };

  /// `launch` is the scope of a launch that has not ended. The thread need not be its rank's alone.
  void note_launch(const StreamScope* launch) {
    const void* awaited = awaited_;
    if (awaited == nullptr || awaited == &kHeld) return;
    const StreamScope scope(nullptr, launch);
    if (StreamScope::serves(static_cast<const StreamScope::Source*>(awaited)))
      awaited_.compare_exchange_strong(awaited, &kHeld);
  }
  bool is_held() const { return awaited_ == &kHeld; }

 private:
  static constexpr double kLongestPoll = 3;
  static constexpr char kHeld = 0;

  std::atomic<const void*> awaited_ = nullptr;  // nothing, a stream or kHeld
};

}  // namespace tutti::check
