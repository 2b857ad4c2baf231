// What code of either C++ ABI may call. The two differ in std::string, so none appears here, and a
// source that is compiled for the old ABI includes no private header from outside this folder.
#pragma once

#include <atb/atb_infer.h>

#include <string_view>

namespace tutti::cann {

/// Runs an ATB entry point's body, and turns what it throws into a status.
atb::Status guard(const std::function<void()>& body);
[[noreturn]] void refuse(atb::Status status, std::string_view reason);
[[noreturn]] void refuse_null(const char* what);
/// Throws the status of an ATB call that has failed, and has set the last error.
void pass_on(atb::Status status);

template <class T>
T& or_refuse_null(T* pointer, const char* what) {
  if (pointer == nullptr) refuse_null(what);
  return *pointer;
}

struct StreamId {
  /// Negative until it is set.
  static auto& of(auto& operation) { return operation.tutti_stream_id_; }
};

}  // namespace tutti::cann

/// Exports the three templates for one type of parameters.
#define TUTTI_ATB_OPERATION(P)                                               \
  template atb::Status atb::CreateOperation(const P&, atb::Operation**);     \
  template atb::Status atb::UpdateOperationParam(atb::Operation*, const P&); \
  template atb::Status atb::CloneOperationParam(const atb::Operation*,       \
                                                std::add_lvalue_reference_t<P>)
