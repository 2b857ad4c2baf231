// A window over an array. Offsets and sizes count the array's elements.
#pragma once

#include <tutti/window.h>

#include "buffer.hpp"

namespace tutti::python {

class Window {
 public:
  /// A collective.
  Window(const SharedComm& comm, nb::handle array) : memory_(take_memory(comm.get(), array)) {
    tutti_window* made = nullptr;
    blocking(
        [&] { return tutti_window_create(comm.get(), memory_.data(), memory_.bytes(), &made); });
    window_.reset(made);
  }

  void close() const {
    blocking([&] { return tutti_window_close(window_.get()); });
  }

  size_t size(int peer) const { return bytes_of(peer) / memory_.item_bytes(); }

  /// The peer's bytes, or None. They keep the window, and so their mapping, alive.
  nb::object view(int peer) const {
    void* data = nullptr;
    raise_on_failure(tutti_window_pointer(window_.get(), peer, &data));
    if (data == nullptr) return nb::none();
    return nb::ndarray<nb::numpy, uint8_t>(data, {bytes_of(peer)}, nb::find(this)).cast();
  }

  void put(nb::handle array, int peer, int64_t offset, bool signals) const {
    Buffer data = take_like_memory(array, false);
    const size_t at = in_bytes(offset);
    blocking([&] {
      data.pack();
      const auto call = signals ? tutti_window_put_signal : tutti_window_put;
      return call(window_.get(), peer, at, data.data(), data.bytes());
    });
  }

  void get(nb::handle array, int peer, int64_t offset) const {
    Buffer data = take_like_memory(array, true);
    const size_t at = in_bytes(offset);
    blocking([&] {
      const tutti_status status =
          tutti_window_get(window_.get(), peer, at, data.data(), data.bytes());
      if (status == TUTTI_OK) data.unpack();
      return status;
    });
  }

  nb::int_ fetch_add(int64_t value, int peer, int64_t offset) const {
    if (memory_.dtype() != TUTTI_INT64 && memory_.dtype() != TUTTI_UINT64) {
      throw nb::type_error("fetch_add needs a window of 64-bit integers.");
    }
    const size_t at = in_bytes(offset);
    int64_t before = 0;
    blocking([&] { return tutti_window_fetch_add(window_.get(), peer, at, value, &before); });
    return memory_.dtype() == TUTTI_INT64 ? nb::int_(before)
                                          : nb::int_(static_cast<uint64_t>(before));
  }

  /// A signal, a wait or a flush.
  template <auto call>
  void with(int peer) const {
    blocking([&] { return call(window_.get(), peer); });
  }

 private:
  static Buffer take_memory(tutti_comm* comm, nb::handle array) {
    try {
      Buffer memory(array, true);
      if (!memory.is_packed()) return memory;
      throw nb::value_error("a window's array must be contiguous and aligned. Pass a copy.");
    } catch (const std::exception&) {
      refuse(comm, TUTTI_ALL_GATHER);
      throw;
    }
  }

  Buffer take_like_memory(nb::handle array, bool writable) const {
    Buffer data(array, writable);
    if (!data.same_type(memory_)) throw nb::type_error("the array and the window differ in type.");
    return data;
  }

  size_t in_bytes(int64_t offset) const {
    size_t bytes = 0;
    if (!__builtin_mul_overflow(offset, memory_.item_bytes(), &bytes)) return bytes;
    throw std::invalid_argument("the offset " + std::to_string(offset) + " is out of bounds.");
  }

  size_t bytes_of(int peer) const {
    size_t bytes = 0;
    raise_on_failure(tutti_window_bytes(window_.get(), peer, &bytes));
    return bytes;
  }

  Buffer memory_;
  // Second, so that peers are shut out before the array goes.
  std::unique_ptr<tutti_window, decltype(&tutti_window_destroy)> window_{nullptr,
                                                                         tutti_window_destroy};
};

inline void define_window(nb::module_& module) {
  const nb::arg plain;
  nb::class_<Window>(module, "Window")
      .def("close", &Window::close)
      .def("size", &Window::size)
      .def("view", &Window::view)
      .def("put", &Window::put, nb::arg().none(), plain, plain, plain)
      .def("get", &Window::get, nb::arg().none(), plain, plain)
      .def("fetch_add", &Window::fetch_add)
      .def("signal", &Window::with<tutti_window_signal>)
      .def("wait", &Window::with<tutti_window_wait>)
      .def("flush", &Window::with<tutti_window_flush>);
}

}  // namespace tutti::python
