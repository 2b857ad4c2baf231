#include "transport/ucx/registration.hpp"

namespace tutti::ucx {

Registration::Registration(const Context& context, std::span<std::byte> memory, bool is_written)
    : context_(context.handle()) {
  ucp_mem_map_params_t range{};
  range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
  range.address = memory.data();
  range.length = memory.size();
  if (!is_written) {
    range.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    range.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
  }
  if (ucx_.ucp_mem_map(context_, &range, &handle_) != UCS_OK) handle_ = nullptr;
}

Registration::~Registration() {
  if (handle_ != nullptr) ucx_.ucp_mem_unmap(context_, handle_);
}

std::string Registration::key() const {
  void* packed = nullptr;
  size_t bytes = 0;
  if (handle_ == nullptr || ucx_.ucp_rkey_pack(context_, handle_, &packed, &bytes) != UCS_OK) {
    return {};
  }
  const std::unique_ptr<void, void (*)(void*)> owner(packed, ucx_.ucp_rkey_buffer_release);
  return {static_cast<const char*>(packed), bytes};
}

void Registration::lend_to([[maybe_unused]] ucp_request_param_t& operation) const {
#if TUTTI_UCX_TAKES_REGISTRATIONS
  if (handle_ == nullptr) return;
  operation.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  operation.memh = handle_;
#endif
}

}  // namespace tutti::ucx
