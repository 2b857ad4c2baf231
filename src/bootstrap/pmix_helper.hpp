#pragma once

#include <functional>
#include <string>

namespace tutti {

/// Runs `ask` in a child process, as a PMIx client in this rank's name, and returns its answer.
/// Throws TUTTI_ERROR_SYSTEM if it fails. `watch` is called meanwhile, and throws to give up. One
/// thread at a time may call.
///
/// The child reaches the launcher through this process, which keeps the connection open until it
/// exits. PMIx 5.0's server confirms a client's farewell before it has noted it. If the connection
/// closes in between, the rank counts as dead, and the fence in a later MPI_Init hangs or fails.
std::string run_pmix_helper(const std::function<std::string()>& ask,
                            const std::function<void()>& watch);

}  // namespace tutti
