// What HCCL's variables and configuration ask of a communicator.
#pragma once

#include <hccl/hccl_types.h>

#include "boundary.hpp"

namespace tutti::cann {

/// Zero takes Tutti's default.
struct CommOptions {
  std::string name;
  size_t staging_bytes = 0;
  double timeout = 0;
  double setup_timeout = 0;
  int local_size = 0;
  std::string rendezvous;

  /// Checks and reads the HCCL_ variables.
  static CommOptions from_hccl_environment();
  /// Takes the fields that are set. `config` may be null.
  CommOptions overridden_by(const HcclCommConfig* config) const;
  /// It points into this, and to `id`.
  tutti_comm_options native(const tutti_unique_id& id, int rank, int size) const;
};

/// Checks a buffer size in MB.
size_t staging_bytes_of(int64_t megabytes, const char* what);

/// This host's address as HCCL_IF_IP, HCCL_SOCKET_IFNAME and HCCL_SOCKET_FAMILY choose it. Empty if
/// none is set, or no interface fits them.
std::string chosen_address();

}  // namespace tutti::cann
