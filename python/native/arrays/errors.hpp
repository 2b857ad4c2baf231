// From the library's statuses to the exceptions of tutti._errors.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "../common.hpp"

namespace tutti::python {

namespace nb = nanobind;

inline void raise_on_failure(tutti_status status) {
  if (std::exchange(handler_raised, false)) throw nb::python_error();
  if (status == TUTTI_OK) return;
  const nb::object make = nb::module_::import_("tutti._errors").attr("from_status");
  const nb::object error = make(static_cast<int>(status), last_error(), tutti_last_error_rank());
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

/// Makes a call of the library without the GIL.
template <class Call>
void blocking(Call call) {
  tutti_status status = TUTTI_OK;
  {
    const nb::gil_scoped_release without_gil;
    status = call();
  }
  raise_on_failure(status);
}

}  // namespace tutti::python
