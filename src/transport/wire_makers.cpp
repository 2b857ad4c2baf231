#include "transport/wire_makers.hpp"

#include "base/error.hpp"
#include "transport/tcp/tcp_wire.hpp"

namespace tutti {

std::unique_ptr<WireMaker> open_wire_maker(Transport transport) {
  if (transport == Transport::ucx) {
    fail(TUTTI_ERROR_UNSUPPORTED, "this Tutti was built without UCX.");
  }
  return std::make_unique<TcpWireMaker>();
}

}  // namespace tutti
