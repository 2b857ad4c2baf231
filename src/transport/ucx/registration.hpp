#pragma once

#include <span>
#include <string>

#include "transport/ucx/context.hpp"

namespace tutti::ucx {

/// Memory that is registered with UCX's devices while this lives. Its end revokes nothing, since
/// UCX's cache keeps the memory registered under the same key.
class Registration {
 public:
  /// It is empty if UCX cannot register that memory.
  Registration(const Context& context, std::span<std::byte> memory, bool is_written);
  Registration(const Registration&) = delete;
  ~Registration();

  /// What a peer needs to reach the memory; empty if there is none.
  std::string key() const;
  /// Has an operation on the memory use this registration.
  void lend_to(ucp_request_param_t& operation) const;

 private:
  const Library& ucx_ = library();
  ucp_context_h context_;
  ucp_mem_h handle_ = nullptr;
};

}  // namespace tutti::ucx
