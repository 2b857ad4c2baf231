// What the two extension modules share: Ctrl-C, refusals and handles.
#pragma once

#include <Python.h>
#include <sys/syscall.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace tutti::python {

using SharedComm = std::shared_ptr<tutti_comm>;

/// Each call holds a copy, so that the communicator is never destroyed under another thread.
inline SharedComm share(tutti_comm* comm) { return {comm, tutti_comm_destroy}; }

/// Throws what a signal handler has raised, or else the failure. Each module has its own
/// exceptions.
inline void raise_on_failure(tutti_status status);

/// Makes an exception the failure of a callback.
inline tutti_status fail_with(const std::exception& error) {
  const std::string_view text = error.what();
  return tutti_fail(TUTTI_ERROR_ABORTED, std::string(text.substr(0, text.find('\n'))).c_str());
}

/// glibc 2.28 has no gettid().
inline bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

/// Once Python shuts down, it ends any other thread that asks for the GIL by unwinding its stack.
/// Through a destructor or a C interface, that aborts the process. Such a thread waits here for the
/// process to end instead, as it does from Python 3.14 on.
inline void park_if_python_has_ended() {
  while (Py_IsInitialized() == 0 && !is_main_thread()) pause();
}

/// Set when a signal handler has raised. Its exception waits in the thread's Python state.
inline thread_local bool handler_raised = false;

/// A communicator's `interrupted` hook: runs Python's signal handlers.
inline int run_signal_handlers(void* /*context*/) {
  // Python runs them on the main thread alone.
  if (!is_main_thread() || Py_IsInitialized() == 0) return 0;
  // Rarely, because the call stands still while it queues for the GIL.
  static std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return 0;
  next = now + std::chrono::milliseconds(50);

  const PyGILState_STATE state = PyGILState_Ensure();
  handler_raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return handler_raised ? 1 : 0;
}

/// Takes this rank's turn in a collective that never reached the library, so that its peers fail
/// instead of waiting. The library does that for a call that it refuses, so it is given one.
inline void refuse(tutti_comm* comm, tutti_call_kind kind, tutti_stream* stream = nullptr) {
  if (kind == TUTTI_SEND || kind == TUTTI_RECV) return;
  const tutti_call call{
      .struct_size = sizeof call, .kind = kind, .dtype = static_cast<tutti_dtype>(-1)};
  tutti_submit(comm, &call, 1, stream);
}

/// tutti_last_error(), without the pretext on which a peer's refuse() had its call refused.
inline std::string last_error() {
  constexpr std::string_view kPretext = "-1 is not a tutti_dtype.";
  std::string text = tutti_last_error();
  if (const size_t at = text.find(kPretext); at != std::string::npos) {
    text.replace(at, kPretext.size(), "its arguments were unsuitable. Its own error says why.");
  }
  return text;
}

/// An unsigned type of this width, in which to move elements that the library has no name for.
inline tutti_dtype opaque_dtype(size_t bytes) {
  return bytes == 8   ? TUTTI_UINT64
         : bytes == 4 ? TUTTI_UINT32
         : bytes == 2 ? TUTTI_UINT16
                      : TUTTI_UINT8;
}

}  // namespace tutti::python
