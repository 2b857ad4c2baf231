#include "atb/operation.hpp"

#include <algorithm>
#include <atomic>

#include "abi/adapter.hpp"
#include "atb/context.hpp"

using namespace atb;

namespace tutti::cann {
namespace {

thread_local uint64_t current_setup = 0;  // 0 outside any

// An inner operation's message is the last error if it is one of ours.
void check_inner(Status status, const Operation& operation) {
  if (status == NO_ERROR) return;
  if (dynamic_cast<const BuiltIn*>(&operation) == nullptr &&
      dynamic_cast<const Adapter<Operation>*>(&operation) == nullptr) {
    fail_with(status, "{} returned {}.", operation.GetName(), status);
  }
  fail_with(status, "{}: {}", operation.GetName(), tutti_last_error());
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

Status guard(const std::function<void()>& body) { return atb_call(std::cref(body)); }

void refuse(Status status, std::string_view reason) { fail_with(status, "{}", reason); }

void refuse_null(const char* what) { fail_null(what); }

void pass_on(Status status) {
  if (status == NO_ERROR) return;
  Failure failure(TUTTI_ERROR_INVALID_ARGUMENT, tutti_last_error());
  failure.code = status;
  fail_again(failure);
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

uint64_t BuiltIn::outermost_setup() { return current_setup; }

Status BuiltIn::Setup(const VariantPack& pack, uint64_t& workspace_bytes, Context* context) {
  static std::atomic<uint64_t> setups{0};
  const uint64_t outer = current_setup;
  if (outer == 0) current_setup = ++setups;
  const Status status = atb_call([&] {
    Placement placement(*this, context);
    check_pack(pack);
    workspace_bytes = set_up(pack, *placement.context());
  });
  current_setup = outer;
  return status;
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
    if (context->GetExecuteType() == EXECUTE_PRELAUNCH) return;
    execute(pack, {workspace, workspace_bytes}, *placement.context());
  });
}

void BuiltIn::check_outputs(const VariantPack& pack) const {
  const Descs expected = infer(descs_of(pack.inTensors));
  for (size_t at = 0; at < expected.size(); ++at)
    check_output(pack.outTensors[at].desc, expected[at]);
}

void BuiltIn::declare(const Stream& stream, const VariantPack& pack,
                      std::span<const char* const> input_names,
                      std::span<uint8_t> workspace) const {
  std::vector<Access> accesses;
  for (const Tensor& in : pack.inTensors) {
    accesses.push_back(
        {input_names[accesses.size()], in.deviceData, Utils::GetTensorSize(in), false});
  }
  const Tensor& out = pack.outTensors[0];
  accesses.push_back({"the output", out.deviceData, Utils::GetTensorSize(out), true});
  accesses.push_back({"the workspace", workspace.data(), workspace.size(), true});
  stream.use(GetName(), accesses);
}

uint64_t set_up_inner(Operation& operation, const VariantPack& pack, Context& context) {
  uint64_t workspace_bytes = 0;
  check_inner(operation.Setup(pack, workspace_bytes, Placement(operation, &context).context()),
              operation);
  return workspace_bytes;
}

void execute_inner(Operation& operation, const VariantPack& pack, std::span<uint8_t> workspace,
                   Context& context) {
  check_inner(operation.Execute(pack, workspace.data(), workspace.size(),
                                Placement(operation, &context).context()),
              operation);
}

Descs infer_inner(const Operation& operation, const Descs& in) {
  Descs out(operation.GetOutputNum());
  check_inner(operation.InferShape(in, out), operation);
  if (out.size() != operation.GetOutputNum()) {
    fail_with(ERROR_INVALID_TENSOR_NUM, "{} infers {} outputs, but has {}.", operation.GetName(),
              out.size(), operation.GetOutputNum());
  }
  return out;
}

void fail_not_set_up(const Operation& operation) {
  fail_argument("{} is not set up. Call Setup before Execute.", operation.GetName());
}

}  // namespace tutti::cann
