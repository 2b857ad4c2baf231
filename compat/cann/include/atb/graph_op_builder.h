#pragma once

#include <atb/operation.h>

#include <memory>
#include <type_traits>

namespace atb {

/// Builds a graph from the names of its tensors. A name that Init was not given is an internal
/// tensor. A refused call changes nothing.
class TUTTI_CANN_API TUTTI_CANN_STRING_ABI GraphOpBuilder {
 public:
  virtual ~GraphOpBuilder() = default;

  /// Begins a graph, and drops any that was not built. `inferShapeFunc` may be null.
  virtual Status Init(const std::string& opName, const InferShapeFunc& inferShapeFunc,
                      const SVector<std::string>& inTensorNames,
                      const SVector<std::string>& outTensorNames) = 0;
  /// Names a view of a tensor or of another view, which later operations may read.
  virtual Status Reshape(const std::string& srcTensorName, const ReshapeFunc& reshapeFunc,
                         const std::string& viewTensorName) = 0;
  /// The operation is the caller's until Build succeeds, and then the graph's.
  virtual Status AddOperation(Operation* operation, const SVector<std::string>& inTensorNames,
                              const SVector<std::string>& outTensorNames) = 0;

  template <class Param, class = std::enable_if_t<!std::is_convertible<Param, Operation*>::value>>
  Status AddOperation(const Param& opParam, const SVector<std::string>& inTensorNames,
                      const SVector<std::string>& outTensorNames) {
    Operation* operation = nullptr;
    const Status status = CreateOperation(opParam, &operation);
    if (status != NO_ERROR) return status;
    return AddOwned(std::unique_ptr<Operation>(operation), inTensorNames, outTensorNames);
  }

  /// Null on failure. After a success the graph is the caller's, and Init may begin another.
  virtual Operation* Build() = 0;

 private:
  virtual Status AddOwned(std::unique_ptr<Operation> operation,
                          const SVector<std::string>& inTensorNames,
                          const SVector<std::string>& outTensorNames) = 0;
};

TUTTI_CANN_API Status CreateGraphOpBuilder(GraphOpBuilder** builder);
TUTTI_CANN_API Status DestroyGraphOpBuilder(GraphOpBuilder* builder);

}  // namespace atb
