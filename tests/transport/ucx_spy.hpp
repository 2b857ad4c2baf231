#pragma once

#include <atomic>
#include <cstdio>

#include "base/types.hpp"
#include "transport/ucx/library.hpp"

namespace tutti::test {

/// Counts the library's calls to UCX, and passes them on.
struct UcxSpy {
  /// Once in a process, before anything has used UCX.
  static UcxSpy& install() {
    static UcxSpy spy;
    static const ucx::Library real = ucx::library();
    auto& table = const_cast<ucx::Library&>(ucx::library());
    table.ucp_init_version = [](auto... arguments) {
      ++spy.contexts;
      return real.ucp_init_version(arguments...);
    };
    table.ucp_tag_send_nbx = [](auto endpoint, auto data, auto bytes, auto... rest) {
      if (bytes == kMiB) ++spy.long_sends;
      return real.ucp_tag_send_nbx(endpoint, data, bytes, rest...);
    };
    table.ucp_tag_msg_recv_nbx = [](auto worker, auto data, auto bytes, auto... rest) {
      if (bytes == kMiB) ++spy.long_receives;
      return real.ucp_tag_msg_recv_nbx(worker, data, bytes, rest...);
    };
    table.ucp_put_nbx = [](auto endpoint, auto data, auto bytes, auto... rest) {
      spy.put_bytes += bytes;
      return real.ucp_put_nbx(endpoint, data, bytes, rest...);
    };
    table.ucp_get_nbx = [](auto endpoint, auto data, auto bytes, auto... rest) {
      spy.got_bytes += bytes;
      return real.ucp_get_nbx(endpoint, data, bytes, rest...);
    };
    table.ucp_request_check_status = [](void* request) {
      return spy.hides_completions ? UCS_INPROGRESS : real.ucp_request_check_status(request);
    };
    table.ucp_ep_print_info = [](ucp_ep_h endpoint, FILE* stream) {
      real.ucp_ep_print_info(endpoint, stream);
      if (spy.feigns_card) std::fputs("# lane[1]:  2:rc_mlx5/mlx5_0:1.0 md[4] rma_bw#0\n", stream);
    };
    table.ucp_worker_arm = [](ucp_worker_h worker) {
      ++spy.arms;
      return real.ucp_worker_arm(worker);
    };
    table.ucp_worker_destroy = [](ucp_worker_h worker) {
      real.ucp_worker_destroy(worker);
      ++spy.destroyed_workers;
    };
    return spy;
  }

  std::atomic<size_t> contexts{0};
  std::atomic<size_t> long_sends{0};
  std::atomic<size_t> long_receives{0};
  std::atomic<size_t> put_bytes{0};
  std::atomic<size_t> got_bytes{0};
  std::atomic<size_t> arms{0};
  std::atomic<size_t> destroyed_workers{0};
  /// Endpoints seem to have an RDMA card, so accesses go by RMA, which UCX in fact emulates.
  std::atomic<bool> feigns_card{false};
  /// While it is set, whatever UCX did not finish at once seems to be in flight.
  std::atomic<bool> hides_completions{false};
};

}  // namespace tutti::test
