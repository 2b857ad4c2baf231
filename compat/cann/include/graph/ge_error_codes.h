// The statuses of the ge and gert interfaces. aclGetRecentErrMsg() gives the reason for a failure.
#pragma once

#include <cstdint>

namespace ge {

using graphStatus = uint32_t;

constexpr graphStatus GRAPH_SUCCESS = 0;
constexpr graphStatus GRAPH_FAILED = 0xFFFFFFFF;
constexpr graphStatus PARAM_INVALID = 1343225857;

}  // namespace ge
