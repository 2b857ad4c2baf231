// An ATB graph on two streams. Stream 0 reduces and scatters; stream 1 waits for that on an event,
// and gathers the parts. Together they sum a vector across the ranks.
//
//   c++ atb_graph.cpp $(pkg-config --cflags --libs tutti-cann) -o atb_graph
//   tutti run -n 4 -- ./atb_graph
#include <atb/atb_infer.h>
#include <atb/comm.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr int kPart = 1000;

void check(int code) {
  if (code == 0) return;
  std::fprintf(stderr, "error %d: %s\n", code, aclGetRecentErrMsg());
  std::exit(EXIT_FAILURE);
}

int variable(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

template <class Param>
atb::Node node(const Param& param, uint32_t stream_id, const atb::SVector<uint32_t>& in = {},
               const atb::SVector<uint32_t>& out = {}) {
  atb::Node result;
  check(atb::CreateOperation(param, &result.operation));
  check(atb::SetExecuteStreamId(result.operation, stream_id));
  result.inTensorIds = in;
  result.outTensorIds = out;
  return result;
}

atb::Operation* create_graph(int rank, int size, atb::HcclComm comm, aclrtEvent scattered) {
  atb::infer::ReduceScatterParam scatter;
  atb::infer::AllGatherParam gather;
  scatter.rank = gather.rank = rank;
  scatter.rankSize = gather.rankSize = size;
  scatter.backend = gather.backend = "hccl";
  scatter.hcclComm = gather.hcclComm = comm;
  using Event = atb::common::EventParam;

  enum : uint32_t { kIn, kOut, kOwnPart };
  atb::GraphParam param;
  param.name = "sum_in_two_steps";
  param.inTensorNum = param.outTensorNum = param.internalTensorNum = 1;
  param.nodes = {node(scatter, 0, {kIn}, {kOwnPart}), node(Event{scattered, Event::RECORD}, 0),
                 node(Event{scattered, Event::WAIT}, 1), node(gather, 1, {kOwnPart}, {kOut})};
  atb::Operation* graph = nullptr;
  check(atb::CreateOperation(param, &graph));
  return graph;
}

atb::Tensor allocate(const atb::TensorDesc& desc) {
  atb::Tensor tensor;
  tensor.desc = desc;
  tensor.dataSize = atb::Utils::GetTensorSize(desc);
  check(aclrtMalloc(&tensor.deviceData, tensor.dataSize, ACL_MEM_MALLOC_HUGE_FIRST));
  return tensor;
}

}  // namespace

int main() try {
  const int rank = variable("RANK", 0);
  const int size = variable("WORLD_SIZE", 1);
  const int count = size * kPart;
  check(aclInit(nullptr));
  check(aclrtSetDevice(rank));
  char name[128];
  atb::HcclComm comm = atb::Comm::CreateHcclComm(rank, 0, size, name);
  check(comm != nullptr ? atb::NO_ERROR : atb::ERROR_HCCL_FAIL);

  std::vector<aclrtStream> streams(2);
  for (aclrtStream& stream : streams) check(aclrtCreateStream(&stream));
  atb::Context* context = nullptr;
  check(atb::CreateContext(&context));
  check(context->SetExecuteStreams(streams));
  aclrtEvent scattered = nullptr;
  check(aclrtCreateEventWithFlag(&scattered, ACL_EVENT_SYNC));
  atb::Operation* graph = create_graph(rank, size, comm, scattered);

  const atb::Tensor in = allocate({ACL_FLOAT, ACL_FORMAT_ND, {{count}, 1}});
  atb::SVector<atb::TensorDesc> inferred;
  check(graph->InferShape({in.desc}, inferred));
  const atb::Tensor out = allocate(inferred[0]);
  std::vector<float> host(count);
  for (int i = 0; i < count; ++i) host[i] = static_cast<float>(i + rank);
  check(
      aclrtMemcpy(in.deviceData, in.dataSize, host.data(), in.dataSize, ACL_MEMCPY_HOST_TO_DEVICE));

  const atb::VariantPack pack{{in}, {out}};
  uint64_t workspace_bytes = 0;
  check(graph->Setup(pack, workspace_bytes, context));
  void* workspace = nullptr;
  check(aclrtMalloc(&workspace, workspace_bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(graph->Execute(pack, static_cast<uint8_t*>(workspace), workspace_bytes, context));
  for (aclrtStream stream : streams) check(aclrtSynchronizeStream(stream));

  check(aclrtMemcpy(host.data(), out.dataSize, out.deviceData, out.dataSize,
                    ACL_MEMCPY_DEVICE_TO_HOST));
  const int sum_of_ranks = size * (size - 1) / 2;
  int right = 0;
  for (int i = 0; i < count; ++i) right += host[i] == static_cast<float>(i * size + sum_of_ranks);
  std::printf("rank %d of %d: %d of %d sums are right\n", rank, size, right, count);

  for (void* memory : {in.deviceData, out.deviceData, workspace}) check(aclrtFree(memory));
  check(atb::DestroyOperation(graph));
  check(atb::DestroyContext(context));
  check(aclrtDestroyEvent(scattered));
  for (aclrtStream stream : streams) check(aclrtDestroyStream(stream));
  check(atb::Comm::DestoryHcclComm(comm));
  check(aclrtResetDevice(rank));
  check(aclFinalize());
  return right == count ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
