#pragma once

#include <ucp/api/ucp.h>

// With older headers an operation cannot name the registration of its buffer.
#define TUTTI_UCX_TAKES_REGISTRATIONS (UCP_API_VERSION >= UCP_VERSION(1, 13))

// clang-format off
#define TUTTI_UCX_FUNCTIONS(each)                                                          \
  each(ucp_init_version) each(ucp_cleanup) each(ucs_status_string)                         \
  each(ucp_get_version) each(ucp_config_read) each(ucp_config_modify)                      \
  each(ucp_config_release)                                                                 \
  each(ucp_worker_create) each(ucp_worker_destroy) each(ucp_worker_progress)               \
  each(ucp_worker_get_address) each(ucp_worker_release_address) each(ucp_worker_get_efd)   \
  each(ucp_worker_arm) each(ucp_worker_signal) each(ucp_ep_create) each(ucp_ep_close_nbx)  \
  each(ucp_tag_send_nbx) each(ucp_tag_probe_nb) each(ucp_tag_msg_recv_nbx)                 \
  each(ucp_request_check_status) each(ucp_request_free)                                    \
  each(ucp_mem_map) each(ucp_mem_unmap) each(ucp_rkey_pack) each(ucp_rkey_buffer_release)  \
  each(ucp_ep_rkey_unpack) each(ucp_rkey_destroy)                                          \
  each(ucp_put_nbx) each(ucp_get_nbx) each(ucp_ep_flush_nbx) each(ucp_ep_print_info)
// clang-format on

namespace tutti::ucx {

/// UCX is loaded when it is first asked for, so that no other program needs it installed.
struct Library {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name
#define TUTTI_DECLARE(name) decltype(&::name) name;
  TUTTI_UCX_FUNCTIONS(TUTTI_DECLARE)
#undef TUTTI_DECLARE
};

/// Throws if it is not installed.
const Library& library();

/// Throws "UCX cannot <action>" unless it is UCS_OK.
void check(ucs_status_t status, const char* action);

}  // namespace tutti::ucx
