// The callbacks of a MatmulAllReduce operator, for each of the two kinds of server. They use only
// CANN's interfaces.
#pragma once

#include <graph/arg_desc_info.h>
#include <graph/kernel_launch_info.h>

#include <algorithm>

namespace matmul {

using Context = gert::ExeResGenerationContext;
using Tasks = std::vector<std::vector<uint8_t>>;
using ge::ArgDescInfo;
using ge::ArgDescType;
using ge::ArgsFormatSerializer;
using ge::KernelLaunchInfo;

inline ge::graphStatus request_stream(Context* context, const char* name, const char* key) {
  std::vector<gert::StreamInfo> streams(1);
  streams[0].name = name;
  streams[0].reuse_key = key;
  return context->SetAttachedStreamInfos(streams);
}

inline ge::graphStatus request_aicpu_stream(Context* context) {
  return request_stream(context, "aicpu kfc server", "kfc_stream");
}

inline ge::graphStatus request_ccu_stream(Context* context) {
  return request_stream(context, "ccu server", "ccu_stream");
}

inline ArgDescInfo communicator_item() {
  return ArgDescInfo::CreateHiddenInput(ge::HiddenInputSubType::kHcom);
}

inline ge::AscendString with_communicator(const char* format) {
  auto items = ArgsFormatSerializer::Deserialize(format);
  const auto is_input = [](const ArgDescInfo& item) {
    return item.GetType() == ArgDescType::kIrInput;
  };
  items.insert(std::find_if(items.begin(), items.end(), is_input), communicator_item());
  return ArgsFormatSerializer::Serialize(items);
}

// The server sees the first input alone. Its leading word tells it where the tiling is.
inline ge::AscendString server_format(const gert::ComputeNodeInfo& node) {
  std::vector<ArgDescInfo> items{ArgDescInfo::CreateCustomValue(0), communicator_item(),
                                 ArgDescInfo(ArgDescType::kIrInput, 0)};
  items.insert(items.end(), node.GetIrInputsNum() - 1, ArgDescInfo::CreateCustomValue(0));
  for (size_t i = 0; i < node.GetIrOutputsNum(); ++i) {
    items.emplace_back(ArgDescType::kIrOutput, static_cast<int32_t>(i));
  }
  items.emplace_back(ArgDescType::kWorkspace);
  const uint64_t version = 1, groups = 1, tiling_slot = items.size();
  items.front().SetCustomValue(version | groups << 4 | tiling_slot << 9);
  items.emplace_back(ArgDescType::kTiling);
  return ArgsFormatSerializer::Serialize(items);
}

// Side stream: wait, server. Main stream: record, kernel.
inline ge::graphStatus make_aicpu_tasks(const Context* context, Tasks& tasks) {
  const auto main = static_cast<uint32_t>(context->GetStreamId());
  const auto side = static_cast<uint32_t>(context->GetAttachedStreamInfos().at(0).stream_id);

  auto wait = KernelLaunchInfo::CreateHcomWaitTask(context);
  wait.SetStreamId(side);
  auto server =
      KernelLaunchInfo::CreateAicpuKfcTask(context, "libccl_kernel.so", "RunAicpuKfcSrvLaunch");
  server.SetStreamId(side);
  auto record = KernelLaunchInfo::CreateHcomRecordTask(context);
  record.SetStreamId(main);
  auto kernel = KernelLaunchInfo::LoadFromData(context, tasks.back());

  const ge::AscendString served = server_format(*context->GetComputeNodeInfo());
  const ge::AscendString computed = with_communicator(kernel.GetArgsFormat());
  if (server.SetArgsFormat(served.GetString()) != ge::GRAPH_SUCCESS ||
      kernel.SetArgsFormat(computed.GetString()) != ge::GRAPH_SUCCESS) {
    return ge::GRAPH_FAILED;
  }
  tasks = {wait.Serialize(), server.Serialize(), record.Serialize(), kernel.Serialize()};
  return ge::GRAPH_SUCCESS;
}

// Main stream: one fusion of the server and the kernel.
inline ge::graphStatus make_ccu_tasks(const Context* context, Tasks& tasks) {
  auto kernel = KernelLaunchInfo::LoadFromData(context, tasks.back());
  int64_t block_dim = 0;
  if (!context->GetIntAttrVal("tvm_blockdim", block_dim) ||
      kernel.SetBlockDim(static_cast<uint32_t>(block_dim)) != ge::GRAPH_SUCCESS) {
    return ge::GRAPH_FAILED;
  }
  auto fusion = KernelLaunchInfo::CreateFusionTask(
      context, {KernelLaunchInfo::CreateCcuTask(context, {"group"}), kernel});
  fusion.SetStreamId(static_cast<uint32_t>(context->GetStreamId()));
  const ge::graphStatus status =
      fusion.SetArgsFormat(with_communicator(kernel.GetArgsFormat()).GetString());
  tasks.back() = fusion.Serialize();
  return status;
}

}  // namespace matmul
