// The calls that take any operation. This file is compiled for both ABIs.

#include <algorithm>

#include "abi/neutral.hpp"

namespace atb {

using namespace tutti::cann;

Status DestroyOperation(Operation* operation) {
  return guard([&] { delete &or_refuse_null(operation, "the operation"); });
}

Status SetExecuteStreamId(Operation* operation, uint32_t streamId) {
  return guard([&] { StreamId::of(or_refuse_null(operation, "the operation")) = streamId; });
}

uint32_t GetExecuteStreamId(Operation* operation) {
  return operation == nullptr ? 0 : std::max<int64_t>(StreamId::of(*operation), 0);
}

}  // namespace atb
