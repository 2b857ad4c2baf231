#pragma once

#include <atb/context.h>
#include <atb/types.h>

namespace tutti {
namespace cann {
struct StreamId;
}
}  // namespace tutti

namespace atb {

class TUTTI_CANN_API TUTTI_CANN_STRING_ABI OperationInfra;

/// Call Setup, allocate the workspace that it asks for, call Execute, and then synchronise.
/// In a graph, a derived class finds its own stream in context->GetExecuteStream().
class TUTTI_CANN_API TUTTI_CANN_STRING_ABI Operation {
 public:
  virtual ~Operation() = default;

  virtual std::string GetName() const = 0;
  virtual uint32_t GetInputNum() const = 0;
  virtual uint32_t GetOutputNum() const = 0;
  virtual Status InferShape(const SVector<TensorDesc>& inTensorDescs,
                            SVector<TensorDesc>& outTensorDescs) const = 0;
  virtual Status Setup(const VariantPack& variantPack, uint64_t& workspaceSize,
                       Context* context) = 0;
  virtual Status Execute(const VariantPack& variantPack, uint8_t* workspace, uint64_t workspaceSize,
                         Context* context) = 0;

 private:
  friend class OperationInfra;
  friend struct tutti::cann::StreamId;
  int64_t tutti_stream_id_ = -1;  // until it is set, the operation runs where its graph does
};

/// Param is GraphParam, or a struct of common_op_params.h or infer_op_params.h.
template <class Param>
TUTTI_CANN_API Status CreateOperation(const Param& opParam, Operation** operation);
/// A refused update changes nothing. After another one, call Setup again.
template <class Param>
TUTTI_CANN_API Status UpdateOperationParam(Operation* operation, const Param& opParam);
template <class Param>
TUTTI_CANN_API Status CloneOperationParam(const Operation* operation, Param& opParam);
TUTTI_CANN_API Status DestroyOperation(Operation* operation);

/// The id indexes the context's streams.
TUTTI_CANN_API Status SetExecuteStreamId(Operation* operation, uint32_t streamId);
TUTTI_CANN_API uint32_t GetExecuteStreamId(Operation* operation);

}  // namespace atb
