#pragma once

#include <functional>
#include <thread>

namespace tutti {

/// Starts one of the library's own threads. It takes none of the application's asynchronous
/// signals, and waking it does not push the waker off a core that they share.
std::thread start_background_thread(const char* name, std::function<void()> body);

}  // namespace tutti
