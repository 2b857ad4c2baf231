#pragma once

#include "base/settings.hpp"
#include "base/wire.hpp"

namespace tutti {

/// What a network transport supplies: the wires for one rank's data. It outlives them.
class WireMaker {
 public:
  virtual ~WireMaker() = default;
  /// Both ends call this, each with its end of a flow that has proved the communicator's secret.
  /// It does not block, and any thread may call.
  virtual std::unique_ptr<Wire> make(std::unique_ptr<Wire> flow) = 0;
  /// Otherwise the flow carries only short messages, with which the two ends set the wire up.
  virtual bool sends_data_on_flow() const = 0;
};

/// The transports that this build has, as TUTTI_TRANSPORT names them.
std::vector<std::string> built_transports();

/// For the network under `transport`. Throws if that is not there, and says how to get it.
std::unique_ptr<WireMaker> open_wire_maker(Transport transport);

}  // namespace tutti
