// Contexts, tensors, the base of the operations, and the event operation.

#include "operation.hpp"

#include <algorithm>

using namespace atb;

namespace tutti::cann {
namespace {

class StreamList final : public Context {
 public:
  Status SetExecuteStream(aclrtStream stream) override {
    std::vector<aclrtStream> streams = streams_;
    streams[0] = stream;
    return replace(streams, {&stream, 1});
  }
  aclrtStream GetExecuteStream() const override { return streams_[0]; }
  Status SetExecuteStreams(const std::vector<aclrtStream>& streams) override {
    return replace(streams, streams);
  }
  std::vector<aclrtStream> GetExecuteStreams() override { return streams_; }

 private:
  Status replace(const std::vector<aclrtStream>& streams, std::span<const aclrtStream> fresh) {
    const Status unknown = atb_call([&] {
      for (aclrtStream stream : fresh) {
        if (stream != nullptr) Handles<Stream>::find(stream);
      }
    });
    if (unknown != NO_ERROR) return ERROR_INVALID_STREAM;
    return atb_call([&] {
      if (streams.empty()) fail_argument("the list of streams is empty.");
      streams_ = streams;
    });
  }

  std::vector<aclrtStream> streams_{nullptr};
};

uint64_t size_of(aclDataType type) {
  switch (type) {
    // clang-format off
    case ACL_INT8: case ACL_UINT8: case ACL_BOOL: return 1;
    case ACL_INT16: case ACL_UINT16: case ACL_FLOAT16: case ACL_BF16: return 2;
    case ACL_INT32: case ACL_UINT32: case ACL_FLOAT: return 4;
    case ACL_INT64: case ACL_UINT64: case ACL_DOUBLE: return 8;
    default: return 0;
      // clang-format on
  }
}

/// The product of `factor` and the dimensions, or 0.
uint64_t volume(const Dims& shape, uint64_t factor) {
  if (shape.dimNum < 1 || shape.dimNum > MAX_DIM) return 0;
  auto product = static_cast<int64_t>(factor);
  for (const int64_t extent : std::span(shape.dims, shape.dimNum)) {
    if (extent < 1 || __builtin_mul_overflow(product, extent, &product)) return 0;
  }
  return product;
}

std::span<const int64_t> extents(const Dims& shape) {
  return {shape.dims, std::min<size_t>(shape.dimNum, MAX_DIM)};
}

std::string quote(const Dims& shape) {
  std::string text;
  for (const int64_t extent : extents(shape))
    text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return '[' + text + ']';
}

void check_room(const Tensor& tensor) {
  const uint64_t needed = Utils::GetTensorSize(tensor);
  if (tensor.dataSize >= needed) return;
  fail_with(ERROR_INVALID_TENSOR_SIZE,
            "a tensor of shape {} needs {} bytes, but its dataSize is {}.",
            quote(tensor.desc.shape), needed, tensor.dataSize);
}

}  // namespace

Status atb_code(const Failure& failure) {
  if (failure.code != 0) return failure.code;
  switch (failure.status) {
    case TUTTI_ERROR_INVALID_ARGUMENT:
    case TUTTI_ERROR_UNSUPPORTED:
      return ERROR_INVALID_PARAM;
    case TUTTI_ERROR_RESOURCES:
      return ERROR_OUT_OF_HOST_MEMORY;
    case TUTTI_ERROR_INTERNAL:
      return ERROR_INTERNAL_ERROR;
    default:
      return ERROR_HCCL_FAIL;
  }
}

void check_inner(Status status, const Operation& operation) {
  if (status == NO_ERROR) return;
  if (dynamic_cast<const BuiltIn*>(&operation) == nullptr) {
    fail_with(status, "{} returned {}.", operation.GetName(), status);
  }
  fail_with(status, "{}: {}", operation.GetName(), tutti_last_error());
}

bool same_desc(const TensorDesc& left, const TensorDesc& right) {
  return left.dtype == right.dtype && left.format == right.format &&
         std::ranges::equal(extents(left.shape), extents(right.shape));
}

bool same_descs(const Descs& left, const Descs& right) {
  return std::ranges::equal(left, right, same_desc);
}

Descs descs_of(const SVector<Tensor>& tensors) {
  Descs descs(tensors.size());
  std::ranges::transform(tensors, descs.begin(), &Tensor::desc);
  return descs;
}

void check_desc(const TensorDesc& desc) {
  if (desc.shape.dimNum < 1 || desc.shape.dimNum > MAX_DIM) {
    fail_with(ERROR_INVALID_TENSOR_DIM_NUM, "a tensor has {} dimensions, but may have 1 to {}.",
              desc.shape.dimNum, MAX_DIM);
  }
  if (size_of(desc.dtype) == 0) {
    fail_with(ERROR_INVALID_TENSOR_DTYPE, "{} is not an aclDataType.",
              static_cast<int>(desc.dtype));
  }
  if (Utils::GetTensorSize(desc) == 0) {
    fail_with(ERROR_INVALID_TENSOR_DIM, "the shape {} is too large, or has a dimension below 1.",
              quote(desc.shape));
  }
}

void check_output(const TensorDesc& given, const TensorDesc& expected) {
  if (same_desc(given, expected)) return;
  if (given.dtype != expected.dtype) {
    fail_with(ERROR_INVALID_TENSOR_DTYPE, "an output has type {}, but must have {}.",
              static_cast<int>(given.dtype), static_cast<int>(expected.dtype));
  }
  if (given.format != expected.format) {
    fail_with(ERROR_INVALID_TENSOR_FORMAT, "an output has format {}, but must have {}.",
              static_cast<int>(given.format), static_cast<int>(expected.format));
  }
  fail_with(given.shape.dimNum == expected.shape.dimNum ? ERROR_INVALID_TENSOR_DIM
                                                        : ERROR_INVALID_TENSOR_DIM_NUM,
            "an output has shape {}, but must have {}.", quote(given.shape), quote(expected.shape));
}

Placement::Placement(const Operation& operation, Context* outer)
    : outer_(outer), placed_(operation.tutti_stream_id_ >= 0) {
  if (outer == nullptr) fail_with(ERROR_INVALID_CONTEXT_ADDR, "the context is null.");
  if (!placed_) return;
  const std::vector<aclrtStream> streams = outer->GetExecuteStreams();
  const auto id = static_cast<size_t>(operation.tutti_stream_id_);
  if (id >= streams.size()) {
    fail_with(ERROR_INVALID_STREAM,
              "{} has stream id {}, but the context has {} streams. Call SetExecuteStreams.",
              operation.GetName(), id, streams.size());
  }
  stream_ = streams[id];
}

Status Placement::SetExecuteStream(aclrtStream stream) { return outer_->SetExecuteStream(stream); }

Status Placement::SetExecuteStreams(const std::vector<aclrtStream>& streams) {
  return outer_->SetExecuteStreams(streams);
}

void BuiltIn::check_inputs(const Descs& in) const {
  if (in.size() != GetInputNum()) {
    fail_with(ERROR_INVALID_IN_TENSOR_NUM, "{} takes {} inputs, but got {}.", GetName(),
              GetInputNum(), in.size());
  }
  std::ranges::for_each(in, check_desc);
}

void BuiltIn::check_pack(const VariantPack& pack) const {
  check_inputs(descs_of(pack.inTensors));
  if (pack.outTensors.size() != GetOutputNum()) {
    fail_with(ERROR_INVALID_TENSOR_NUM, "{} has {} outputs, but got {}.", GetName(), GetOutputNum(),
              pack.outTensors.size());
  }
  std::ranges::for_each(pack.inTensors, check_room);
  std::ranges::for_each(pack.outTensors, check_room);
}

Status BuiltIn::InferShape(const Descs& in, Descs& out) const {
  return atb_call([&] {
    check_inputs(in);
    out = infer(in);
  });
}

Status BuiltIn::Setup(const VariantPack& pack, uint64_t& workspace_bytes, Context* context) {
  return atb_call([&] {
    Placement placement(*this, context);
    check_pack(pack);
    workspace_bytes = set_up(pack, *placement.context());
  });
}

Status BuiltIn::Execute(const VariantPack& pack, uint8_t* workspace, uint64_t workspace_bytes,
                        Context* context) {
  return atb_call([&] {
    Placement placement(*this, context);
    check_pack(pack);
    for (const SVector<Tensor>* tensors : {&pack.inTensors, &pack.outTensors}) {
      for (const Tensor& tensor : *tensors) {
        // A user's operation in a graph may take a tensor that is only on the host.
        const bool on_host = tensor.hostData != nullptr && takes_host_tensors();
        if (tensor.deviceData != nullptr || on_host || Utils::GetTensorSize(tensor) == 0) continue;
        fail_with(ERROR_INVALID_TENSOR_ADDR, "a tensor's deviceData is null.");
      }
    }
    if (workspace == nullptr && workspace_bytes != 0) {
      fail_with(ERROR_INVALID_WORKSPACE_ADDR, "the workspace is null.");
    }
    execute(pack, {workspace, workspace_bytes}, *placement.context());
  });
}

template <>
class OperationOf<common::EventParam> final : public BuiltIn {
  using Param = common::EventParam;

 public:
  const Param& param() const { return param_; }
  void configure(const Param& param) {
    if (param.operatorType < Param::UNDEFINED || param.operatorType > Param::WAIT) {
      fail_argument("{} is not an EventParam::OperatorType.", static_cast<int>(param.operatorType));
    }
    if (param.operatorType != Param::UNDEFINED && param.event == nullptr) fail_null("the event");
    param_ = param;
  }

  std::string GetName() const override { return "EventOperation"; }
  uint32_t GetInputNum() const override { return 0; }
  uint32_t GetOutputNum() const override { return 0; }

 private:
  Descs infer(const Descs&) const override { return {}; }
  uint64_t set_up(const VariantPack&, Context&) override { return 0; }

  void execute(const VariantPack&, std::span<uint8_t>, Context& context) override {
    if (param_.operatorType == Param::UNDEFINED) return;
    const std::shared_ptr<Event> event = Handles<Event>::find(param_.event);
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    if (param_.operatorType == Param::RECORD) return event->record(*stream);
    event->wait(*stream, true);
  }

  Param param_;
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(common::EventParam);

namespace atb {

using namespace tutti::cann;

Status CreateContext(Context** context) {
  return atb_call([&] {
    required(context, "the place for the context") = nullptr;
    *context = new StreamList;
  });
}

Status DestroyContext(Context* context) {
  return atb_call([&] { delete &required(context, "the context"); });
}

Status DestroyOperation(Operation* operation) {
  return atb_call([&] { delete &required(operation, "the operation"); });
}

Status SetExecuteStreamId(Operation* operation, uint32_t streamId) {
  return atb_call([&] { Placement::stream_id(required(operation, "the operation")) = streamId; });
}

uint32_t GetExecuteStreamId(Operation* operation) {
  return operation == nullptr ? 0 : std::max<int64_t>(Placement::stream_id(*operation), 0);
}

uint64_t Utils::GetTensorSize(const Tensor& tensor) { return GetTensorSize(tensor.desc); }
uint64_t Utils::GetTensorNumel(const Tensor& tensor) { return GetTensorNumel(tensor.desc); }
uint64_t Utils::GetTensorNumel(const TensorDesc& tensorDesc) { return volume(tensorDesc.shape, 1); }
uint64_t Utils::GetTensorSize(const TensorDesc& tensorDesc) {
  return volume(tensorDesc.shape, size_of(tensorDesc.dtype));
}

}  // namespace atb
