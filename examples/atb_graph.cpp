// An ATB graph that overlaps compute with communication. It sums the squares of two vectors across
// the ranks: while stream 1 sums those of the first, stream 0 squares the second.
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

constexpr int kCount = 1000;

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
atb::Operation* on_stream(uint32_t stream_id, const Param& param) {
  atb::Operation* operation = nullptr;
  check(atb::CreateOperation(param, &operation));
  check(atb::SetExecuteStreamId(operation, stream_id));
  return operation;
}

atb::Operation* create_graph(int rank, int size, atb::HcclComm comm,
                             const std::vector<aclrtEvent>& squared) {
  atb::infer::ElewiseParam multiply;
  multiply.elewiseType = atb::infer::ElewiseParam::ELEWISE_MUL;
  atb::infer::AllReduceParam sum;
  sum.rank = rank;
  sum.rankSize = size;
  sum.hcclComm = comm;
  using Event = atb::common::EventParam;

  atb::GraphOpBuilder* builder = nullptr;
  check(atb::CreateGraphOpBuilder(&builder));
  check(builder->Init("sums_of_squares", nullptr, {"x0", "x1"}, {"sum0", "sum1"}));
  for (const int i : {0, 1}) {
    const std::string n = std::to_string(i);
    check(builder->AddOperation(on_stream(0, multiply), {"x" + n, "x" + n}, {"square" + n}));
    check(builder->AddOperation(on_stream(0, Event{squared[i], Event::RECORD}), {}, {}));
    check(builder->AddOperation(on_stream(1, Event{squared[i], Event::WAIT}), {}, {}));
    check(builder->AddOperation(on_stream(1, sum), {"square" + n}, {"sum" + n}));
  }
  atb::Operation* graph = builder->Build();
  check(graph != nullptr ? atb::NO_ERROR : atb::ERROR_INVALID_GRAPH);
  check(atb::DestroyGraphOpBuilder(builder));
  return graph;
}

float input(int vector, int index, int rank) {
  return static_cast<float>((index + rank) % 50 + vector);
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
  std::vector<aclrtEvent> squared(2);
  for (aclrtEvent& event : squared) check(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
  atb::Operation* graph = create_graph(rank, size, comm, squared);

  const atb::TensorDesc desc{ACL_FLOAT, ACL_FORMAT_ND, {{kCount}, 1}};
  atb::SVector<atb::TensorDesc> inferred;
  check(graph->InferShape({desc, desc}, inferred));
  const atb::VariantPack pack{{allocate(desc), allocate(desc)},
                              {allocate(inferred[0]), allocate(inferred[1])}};
  float host[kCount];
  for (const int vector : {0, 1}) {
    for (int i = 0; i < kCount; ++i) host[i] = input(vector, i, rank);
    check(aclrtMemcpy(pack.inTensors[vector].deviceData, sizeof host, host, sizeof host,
                      ACL_MEMCPY_HOST_TO_DEVICE));
  }

  uint64_t workspace_bytes = 0;
  check(graph->Setup(pack, workspace_bytes, context));
  void* workspace = nullptr;
  check(aclrtMalloc(&workspace, workspace_bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(graph->Execute(pack, static_cast<uint8_t*>(workspace), workspace_bytes, context));
  for (aclrtStream stream : streams) check(aclrtSynchronizeStream(stream));

  int right = 0;
  for (const int vector : {0, 1}) {
    check(aclrtMemcpy(host, sizeof host, pack.outTensors[vector].deviceData, sizeof host,
                      ACL_MEMCPY_DEVICE_TO_HOST));
    for (int i = 0; i < kCount; ++i) {
      float sum = 0;
      for (int peer = 0; peer < size; ++peer)
        sum += input(vector, i, peer) * input(vector, i, peer);
      right += host[i] == sum;
    }
  }
  std::printf("rank %d of %d: %d of %d sums are right\n", rank, size, right, 2 * kCount);

  for (const atb::Tensor& tensor : pack.inTensors) check(aclrtFree(tensor.deviceData));
  for (const atb::Tensor& tensor : pack.outTensors) check(aclrtFree(tensor.deviceData));
  check(aclrtFree(workspace));
  check(atb::DestroyOperation(graph));
  check(atb::DestroyContext(context));
  for (aclrtEvent event : squared) check(aclrtDestroyEvent(event));
  for (aclrtStream stream : streams) check(aclrtDestroyStream(stream));
  check(atb::Comm::DestoryHcclComm(comm));
  check(aclrtResetDevice(rank));
  check(aclFinalize());
  return right == 2 * kCount ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
