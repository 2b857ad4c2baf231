#include "base/thread.hpp"

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/error.hpp"

namespace tutti {
namespace {

// A new thread inherits its maker's mask, which leaves no moment in which it could take a signal.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

thread_local bool in_background = false;

}  // namespace

bool is_background_thread() { return in_background; }

std::thread start_background_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  std::thread thread;
  try {
    thread = std::thread([body = std::move(body)] {
      in_background = true;
      body();
    });
  } catch (const std::system_error& error) {
    errno = error.code().value();
    fail_errno("start a thread");
  }
  // Both are conveniences, so a refusal is ignored.
  pthread_setname_np(thread.native_handle(), name);
  const sched_param priority{};
  pthread_setschedparam(thread.native_handle(), SCHED_BATCH, &priority);
  return thread;
}

}  // namespace tutti
