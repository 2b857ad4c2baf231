#include "transport/wire_makers.hpp"

#include "base/error.hpp"
#ifdef TUTTI_HAS_UCX
#include "transport/ucx/worker.hpp"
#endif

namespace tutti {
namespace {

class TcpWireMaker final : public WireMaker {
 public:
  std::unique_ptr<Wire> make(std::unique_ptr<Wire> flow) override { return flow; }
  bool sends_data_on_flow() const override { return true; }
};

}  // namespace

std::vector<std::string> built_transports() {
#ifdef TUTTI_HAS_UCX
  return {"shm", "tcp", "ucx"};
#else
  return {"shm", "tcp"};
#endif
}

std::unique_ptr<WireMaker> open_wire_maker(Transport transport) {
  if (transport != Transport::ucx) return std::make_unique<TcpWireMaker>();
#ifdef TUTTI_HAS_UCX
  return std::make_unique<ucx::Worker>();
#else
  fail(TUTTI_ERROR_UNSUPPORTED,
       "this Tutti was built without UCX. Install its headers (Debian: libucx-dev) and build "
       "again, or use tcp.");
#endif
}

}  // namespace tutti
