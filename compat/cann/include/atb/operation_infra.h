#pragma once

#include <atb/operation.h>

namespace atb {

/// A base for users' operations, which finds their stream. A copy has the same stream id.
class TUTTI_CANN_API TUTTI_CANN_STRING_ABI OperationInfra : public Operation {
 public:
  /// The same id as that of atb::SetExecuteStreamId.
  void SetExecuteStreamId(uint32_t streamId) { tutti_stream_id_ = streamId; }
  uint32_t GetExecuteStreamId() const {
    return tutti_stream_id_ < 0 ? 0 : static_cast<uint32_t>(tutti_stream_id_);
  }

  /// Null if the context is, or has no stream of this id.
  aclrtStream GetExecuteStream(Context* context) const {
    if (context == nullptr) return nullptr;
    if (tutti_stream_id_ < 0) return context->GetExecuteStream();
    const std::vector<aclrtStream> streams = context->GetExecuteStreams();
    return GetExecuteStreamId() < streams.size() ? streams[GetExecuteStreamId()] : nullptr;
  }
};

}  // namespace atb
