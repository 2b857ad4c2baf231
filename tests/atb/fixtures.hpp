// What an ATB program does around the operations under test.
#pragma once

#include <atb/atb_infer.h>

#include <algorithm>

#include "cann/fixtures.hpp"

namespace tutti::test {

using namespace atb;
using namespace atb::infer;
using atb::common::EventParam;
using atb::common::IfCondParam;
using Floats = std::vector<float>;
using Shape = std::vector<int64_t>;

/// The type is int32 or fp32, unless it is given.
template <class T>
Tensor tensor(const OnDevice<T>& memory, const Shape& shape,
              aclDataType type = std::is_integral_v<T> ? ACL_INT32 : ACL_FLOAT) {
  Tensor result{{type, ACL_FORMAT_ND}, memory, nullptr, memory.bytes()};
  std::ranges::copy(shape, result.desc.shape.dims);
  result.desc.shape.dimNum = shape.size();
  return result;
}

Operation* create(const auto& param, int stream_id = -1) {
  Operation* operation = nullptr;
  EXPECT_OK(CreateOperation(param, &operation));
  if (stream_id >= 0) EXPECT_OK(SetExecuteStreamId(operation, stream_id));
  return operation;
}

Status refusal(const auto& param) {
  Operation* operation = nullptr;
  const Status status = CreateOperation(param, &operation);
  EXPECT_EQ(operation, nullptr);
  return status;
}

template <class Param>
Param member(int rank, int size) {
  Param param;
  param.rank = rank;
  param.rankSize = size;
  return param;
}

/// A context with two streams.
struct Runner {
  Runner() {
    EXPECT_OK(CreateContext(&context));
    EXPECT_OK(context->SetExecuteStreams(streams));
  }
  ~Runner() {
    EXPECT_OK(DestroyContext(context));
    for (aclrtStream stream : streams) EXPECT_OK(aclrtDestroyStream(stream));
  }

  Status run(Operation* operation, const VariantPack& pack) const {
    uint64_t bytes = 0;
    if (const Status status = operation->Setup(pack, bytes, context)) return status;
    const OnDevice workspace{std::vector<uint8_t>(bytes)};
    const Status status = operation->Execute(pack, workspace.data(), bytes, context);
    EXPECT_OK(aclrtSynchronizeDevice());
    return status;
  }

  /// Checks the inferred shape and the values of an operation from one tensor to one.
  void expect(Operation* operation, const Ints& in, const Shape& in_shape, const Ints& out,
              const Shape& out_shape) const {
    const OnDevice x(in), y(blank(out.size()));
    SVector<TensorDesc> inferred;
    ASSERT_OK(operation->InferShape({tensor(x, in_shape).desc}, inferred));
    const Dims& dims = inferred.at(0).shape;
    EXPECT_EQ(Shape(dims.dims, dims.dims + dims.dimNum), out_shape) << operation->GetName();
    EXPECT_OK(run(operation, {{tensor(x, in_shape)}, {tensor(y, out_shape)}}));
    EXPECT_EQ(y.read(), out) << operation->GetName();
  }

  void expect_once(const auto& param, const Ints& in, const Shape& in_shape, const Ints& out,
                   const Shape& out_shape) const {
    Operation* operation = create(param);
    expect(operation, in, in_shape, out, out_shape);
    EXPECT_OK(DestroyOperation(operation));
  }

  Context* context = nullptr;
  std::vector<aclrtStream> streams{new_stream(), new_stream()};
};

/// A user's operation: it copies through its workspace.
class Copy : public Operation {
 public:
  ~Copy() override { ++destroyed; }
  std::string GetName() const override { return "Copy"; }
  uint32_t GetInputNum() const override { return 1; }
  uint32_t GetOutputNum() const override { return 1; }
  Status InferShape(const SVector<TensorDesc>& in, SVector<TensorDesc>& out) const override {
    out.at(0) = in.at(0);
    return NO_ERROR;
  }
  Status Setup(const VariantPack& pack, uint64_t& bytes, Context*) override {
    bytes = pack.inTensors[0].dataSize;
    return NO_ERROR;
  }
  Status Execute(const VariantPack& pack, uint8_t* workspace, uint64_t bytes,
                 Context* context) override {
    stream = context->GetExecuteStream();
    EXPECT_OK(aclrtMemcpyAsync(workspace, bytes, pack.inTensors[0].deviceData, bytes,
                               ACL_MEMCPY_DEFAULT, stream));
    return aclrtMemcpyAsync(pack.outTensors[0].deviceData, bytes, workspace, bytes,
                            ACL_MEMCPY_DEFAULT, stream);
  }

  aclrtStream stream = nullptr;
  static inline thread_local int destroyed = 0;
};

}  // namespace tutti::test
