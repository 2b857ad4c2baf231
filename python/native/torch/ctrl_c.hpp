// Lets other threads hear Ctrl-C. Python acts on it only when the main thread returns to the
// interpreter, which it never does from PyTorch's wait for a future that is stuck.
#pragma once

#include <atomic>
#include <csignal>

namespace tutti::python {

class CtrlC {
 public:
  /// Call it with the GIL, and only while SIGINT means KeyboardInterrupt. If the program later
  /// gives the signal another meaning, signal.signal() removes our handler and the count stops.
  static void watch() {
    struct sigaction action {};
    if (sigaction(SIGINT, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO) != 0) return;
    const Handler found = action.sa_handler;
    if (found == SIG_DFL || found == SIG_IGN) return;
    // Any other than Python's is ours, or may call ours.
    if (pythons_ != nullptr && found != pythons_) return;
    pythons_ = found;
    action.sa_handler = [](int signal) {
      ++presses_;
      pythons_.load()(signal);
    };
    sigaction(SIGINT, &action, nullptr);
  }

  static unsigned presses() { return presses_; }

 private:
  using Handler = void (*)(int);
  static inline std::atomic<Handler> pythons_{nullptr};
  static inline std::atomic<unsigned> presses_{0};
};

}  // namespace tutti::python
