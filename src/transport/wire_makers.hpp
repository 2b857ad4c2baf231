#pragma once

#include "base/settings.hpp"
#include "transport/wire.hpp"

namespace tutti {

/// The transports that this build has, as TUTTI_TRANSPORT names them.
std::vector<std::string> built_transports();

/// For the network under `transport`. Throws if that is not there, and says how to get it.
std::unique_ptr<WireMaker> open_wire_maker(Transport transport);

}  // namespace tutti
