// A device's streams, as far as each version of PyTorch shows them without CUDA's headers.
#pragma once

#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace tutti::python {

template <class Stream>
concept ShowsItsState = requires(const Stream& stream) {
  stream.native_handle();
  stream.is_capturing();
};

/// True from PyTorch 2.12 on. Before that, a device's tensors travel through the host.
inline constexpr bool kCanUseStreams = ShowsItsState<c10::Stream>;

template <class Stream>
bool is_capturing(const Stream& stream) {
  if constexpr (ShowsItsState<Stream>) return stream.is_capturing();
  return false;
}

template <class Stream>
void* native_handle(const Stream& stream) {
  if constexpr (ShowsItsState<Stream>) return stream.native_handle();
  TORCH_INTERNAL_ASSERT(false, "this PyTorch hides its streams.");
}

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace tutti::python
