// From the library's statuses to exceptions that PyTorch hands to Python.
#pragma once

#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>

#include "../common.hpp"

namespace tutti::python {

/// Rethrows what a signal handler raised during this thread's last call.
inline void raise_if_interrupted() {
  if (!std::exchange(handler_raised, false)) return;
  const pybind11::gil_scoped_acquire gil;
  throw pybind11::error_already_set();
}

inline void raise_on_failure(tutti_status status) {
  raise_if_interrupted();
  TORCH_CHECK_WITH(DistBackendError, status == TUTTI_OK, last_error());
}

/// Rethrows the exception being handled. A complaint about arguments gets `context` in front.
[[noreturn]] inline void rethrow_within(const std::string& context) {
  try {
    throw;
  } catch (const c10::ValueError& error) {
    C10_THROW_ERROR(ValueError, context + error.msg());
  } catch (const c10::TypeError& error) {
    C10_THROW_ERROR(TypeError, context + error.msg());
  }
}

}  // namespace tutti::python
