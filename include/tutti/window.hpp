// Windows for C++20: a header-only layer over window.h, which states what each call does.
#ifndef TUTTI_WINDOW_HPP
#define TUTTI_WINDOW_HPP

#include <tutti/window.h>

#include <tutti/tutti.hpp>

namespace tutti {
inline namespace v1 {

/// A window of elements of type T. Offsets and sizes count those.
template <class T>
requires std::is_trivially_copyable_v<T>
class Window : public detail::Handle<tutti_window, tutti_window_destroy> {
 public:
  /// A collective. `memory` must outlive the window.
  Window(const Comm& comm, std::span<T> memory)
      : Handle(detail::result_of<tutti_window*>(tutti_window_create, comm.get(), memory.data(),
                                                memory.size_bytes())) {}

  void close() const { check(tutti_window_close(get())); }

  size_t size(int peer) const {
    return detail::result_of<size_t>(tutti_window_bytes, get(), peer) / sizeof(T);
  }
  /// Empty where the peer's part cannot be mapped.
  std::span<T> view(int peer) const {
    auto* data = static_cast<T*>(detail::result_of<void*>(tutti_window_pointer, get(), peer));
    return {data, data != nullptr ? size(peer) : 0};
  }

  void put(int peer, size_t offset, std::span<const T> data) const {
    check(tutti_window_put(get(), peer, in_bytes(offset), data.data(), data.size_bytes()));
  }
  void put_signal(int peer, size_t offset, std::span<const T> data) const {
    check(tutti_window_put_signal(get(), peer, in_bytes(offset), data.data(), data.size_bytes()));
  }
  using Handle::get;
  void get(int peer, size_t offset, std::span<T> data) const {
    check(tutti_window_get(get(), peer, in_bytes(offset), data.data(), data.size_bytes()));
  }
  /// Returns what the element held.
  T fetch_add(int peer, size_t offset, T value) const requires(std::integral<T> && sizeof(T) == 8) {
    return static_cast<T>(detail::result_of<int64_t>(
        tutti_window_fetch_add, get(), peer, in_bytes(offset), static_cast<int64_t>(value)));
  }

  void signal(int peer) const { check(tutti_window_signal(get(), peer)); }
  void wait(int peer) const { check(tutti_window_wait(get(), peer)); }
  [[nodiscard]] Request start_wait(int peer) const {
    return Request(detail::result_of<tutti_request*>(tutti_window_wait_start, get(), peer));
  }
  void flush(int peer = TUTTI_ALL_PEERS) const { check(tutti_window_flush(get(), peer)); }

 private:
  /// An offset that overflows is out of bounds, and must not wrap round into them.
  static size_t in_bytes(size_t offset) {
    return offset <= SIZE_MAX / sizeof(T) ? offset * sizeof(T) : SIZE_MAX;
  }
};

}  // namespace v1
}  // namespace tutti

#endif
