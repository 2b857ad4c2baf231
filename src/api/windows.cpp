// One-sided windows.

#include <tutti/window.h>

#include "api/task_handles.hpp"
#include "comm/windows/user_window.hpp"

using namespace tutti;

struct tutti_window : UserWindow {
  using UserWindow::UserWindow;
};

namespace {

UserWindow& open_window(tutti_window* window) {
  check_own(required(window, "the window").communicator()->inherited(), "window");
  return *window;
}

}  // namespace

tutti_status tutti_window_create(tutti_comm* comm, void* memory, size_t bytes,
                                 tutti_window** window) {
  return guarded([&] {
    if (window != nullptr) *window = nullptr;
    Communicator& communicator = open(comm);
    std::span<std::byte> span;
    std::shared_ptr<KeyedRegion> own = or_refuse(comm, nullptr, "window", [&] {
      required(window, "the place for the window");
      if (memory == nullptr && bytes != 0) fail_argument("the memory is null.");
      if (bytes > CallChecker::kMostElements) {
        fail_argument("{} bytes are more than any memory holds. Was the number negative?", bytes);
      }
      span = {static_cast<std::byte*>(memory), bytes};
      return std::make_shared<KeyedRegion>(communicator.fabric().host(), communicator.size(), span);
    });
    *window = new tutti_window(comm->communicator, std::move(own), span);
  });
}

tutti_status tutti_window_close(tutti_window* window) {
  return guarded([&] {
    if (!required(window, "the window").communicator()->inherited()) window->close();
  });
}

tutti_status tutti_window_destroy(tutti_window* window) {
  return guarded([&] {
    if (window != nullptr) dispose(window, window->communicator()->inherited());
  });
}

tutti_status tutti_window_bytes(tutti_window* window, int peer, size_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = open_window(window).bytes(peer); });
}

tutti_status tutti_window_pointer(tutti_window* window, int peer, void** pointer) {
  return guarded([&] {
    required(pointer, "pointer") = nullptr;
    *pointer = open_window(window).pointer(peer);
  });
}

tutti_status tutti_window_put(tutti_window* window, int peer, size_t offset, const void* data,
                              size_t bytes) {
  return guarded([&] {
    open_window(window).put(peer, offset, {static_cast<const std::byte*>(data), bytes}, false);
  });
}

tutti_status tutti_window_get(tutti_window* window, int peer, size_t offset, void* data,
                              size_t bytes) {
  return guarded([&] {
    open_window(window).get(peer, offset, {static_cast<std::byte*>(data), bytes});
  });
}

tutti_status tutti_window_signal(tutti_window* window, int peer) {
  return guarded([&] { open_window(window).signal(peer); });
}

tutti_status tutti_window_put_signal(tutti_window* window, int peer, size_t offset,
                                     const void* data, size_t bytes) {
  return guarded([&] {
    open_window(window).put(peer, offset, {static_cast<const std::byte*>(data), bytes}, true);
  });
}

tutti_status tutti_window_wait(tutti_window* window, int peer) {
  return guarded([&] { open_window(window).wait(peer); });
}

tutti_status tutti_window_wait_start(tutti_window* window, int peer, tutti_request** request) {
  return guarded([&] {
    required(request, "the place for the request") = nullptr;
    UserWindow& opened = open_window(window);
    auto handle = std::make_unique<tutti_request>(tutti_request{opened.communicator()});
    handle->request = opened.start_wait(peer);
    *request = handle.release();
  });
}

tutti_status tutti_window_fetch_add(tutti_window* window, int peer, size_t offset, int64_t value,
                                    int64_t* before) {
  return guarded([&] {
    const uint64_t held = open_window(window).fetch_add(peer, offset, value);
    if (before != nullptr) *before = static_cast<int64_t>(held);
  });
}

tutti_status tutti_window_flush(tutti_window* window, int peer) {
  return guarded([&] { open_window(window).flush(peer); });
}
