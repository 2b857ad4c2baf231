#pragma once

#include <utility>

#include "transport/ucx/library.hpp"

namespace tutti::ucx {

inline constexpr ucp_request_param_t kPlain{};

/// What one of UCX's non-blocking calls has returned. It must end before its worker. Ending it
/// does not stop the operation, which may go on using its buffer.
class Request {
 public:
  Request() = default;
  explicit Request(ucs_status_ptr_t result) : result_(result) {}
  Request(Request&& other) noexcept : result_(std::exchange(other.result_, nullptr)) {}
  Request& operator=(Request&& other) noexcept {
    std::swap(result_, other.result_);
    return *this;
  }
  ~Request() {
    if (UCS_PTR_IS_PTR(result_)) library().ucp_request_free(result_);
  }

  bool is_pending() const { return status() == UCS_INPROGRESS; }
  bool has_succeeded() const { return status() == UCS_OK; }

 private:
  ucs_status_t status() const {
    return UCS_PTR_IS_PTR(result_) ? library().ucp_request_check_status(result_)
                                   : UCS_PTR_STATUS(result_);
  }

  ucs_status_ptr_t result_ = nullptr;
};

}  // namespace tutti::ucx
