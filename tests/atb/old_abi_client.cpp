// A program built with -D_GLIBCXX_USE_CXX11_ABI=0, which passes strings through each interface that
// has them. It does without GoogleTest, whose library has the other ABI.

#include <atb/atb_infer.h>
#include <graph/arg_desc_info.h>
#include <graph/tutti_tasks.h>
#include <lcal_comm.h>

#include <ccu/ccu_primitives.hpp>
#include <cstdio>
#include <cstring>
#include <thread>

static_assert(sizeof(std::string) == sizeof(void*), "this is not the old ABI");

#define REQUIRE(claim) require(claim, #claim, __LINE__)

namespace {

using namespace atb;

void require(bool holds, const char* claim, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s is false. Last error: %s\n", line, claim, aclGetRecentErrMsg());
  std::_Exit(EXIT_FAILURE);
}

bool error_has(const char* words) { return std::strstr(aclGetRecentErrMsg(), words) != nullptr; }

struct UserCopy : OperationInfra {
  ~UserCopy() override { ++destroyed; }
  std::string GetName() const override { return "a user's operation with a long name"; }
  uint32_t GetInputNum() const override { return 1; }
  uint32_t GetOutputNum() const override { return 1; }
  Status InferShape(const SVector<TensorDesc>& in, SVector<TensorDesc>& out) const override {
    out[0] = in[0];
    return NO_ERROR;
  }
  Status Setup(const VariantPack&, uint64_t&, Context*) override { return setup_status; }
  Status Execute(const VariantPack& pack, uint8_t*, uint64_t, Context* context) override {
    stream = context->GetExecuteStream();
    const Tensor& out = pack.outTensors[0];
    return aclrtMemcpyAsync(out.deviceData, out.dataSize, pack.inTensors[0].deviceData,
                            out.dataSize, ACL_MEMCPY_DEVICE_TO_DEVICE, stream);
  }

  Status setup_status = NO_ERROR;
  aclrtStream stream = nullptr;
  static inline thread_local int destroyed = 0;
};

/// Runs an operation from one int32 to one.
Status run(Operation* operation, Context* context, int32_t& value) {
  constexpr size_t kWorkspace = 1024;
  void* memory = nullptr;
  REQUIRE(aclrtMalloc(&memory, kWorkspace + 8, ACL_MEM_MALLOC_HUGE_FIRST) == 0);
  auto* workspace = static_cast<uint8_t*>(memory);
  const TensorDesc desc{ACL_INT32, ACL_FORMAT_ND, {{1}, 1}};
  const Tensor in{desc, workspace + kWorkspace, nullptr, 4};
  const Tensor out{desc, workspace + kWorkspace + 4, nullptr, 4};
  REQUIRE(aclrtMemcpy(in.deviceData, 4, &value, 4, ACL_MEMCPY_HOST_TO_DEVICE) == 0);
  uint64_t bytes = 0;
  Status status = operation->Setup({{in}, {out}}, bytes, context);
  if (status == NO_ERROR) {
    status = operation->Execute({{in}, {out}}, workspace, kWorkspace, context);
    REQUIRE(aclrtSynchronizeDevice() == 0);
    REQUIRE(aclrtMemcpy(&value, 4, out.deviceData, 4, ACL_MEMCPY_DEVICE_TO_HOST) == 0);
  }
  REQUIRE(aclrtFree(memory) == 0);
  return status;
}

void check_parameters(infer::AllReduceParam param, Context* context) {
  Operation* reduce = nullptr;
  REQUIRE(CreateOperation(param, &reduce) == 0);
  REQUIRE(reduce->GetName() == "AllReduceOperation");
  int32_t value = 3 + param.rank;
  REQUIRE(run(reduce, context, value) == 0 && value == 12);

  param.allReduceType = "min";
  REQUIRE(UpdateOperationParam(reduce, param) == 0);
  param.backend = "no such backend at all";
  REQUIRE(UpdateOperationParam(reduce, param) == ERROR_INVALID_PARAM);
  REQUIRE(error_has("\"no such backend at all\""));
  REQUIRE(CloneOperationParam(reduce, param) == 0);
  REQUIRE(param.backend == "hccl" && param.allReduceType == "min");
  value = 3 + param.rank;
  REQUIRE(run(reduce, context, value) == 0 && value == 3);
  REQUIRE(SetExecuteStreamId(reduce, 2) == 0 && GetExecuteStreamId(reduce) == 2);
  REQUIRE(run(reduce, context, value) == ERROR_INVALID_STREAM);
  REQUIRE(DestroyOperation(reduce) == 0);
}

void check_graph(const infer::AllReduceParam& product, Context* context) {
  UserCopy branch;
  auto* node = new UserCopy;
  GraphOpBuilder* builder = nullptr;
  REQUIRE(CreateGraphOpBuilder(&builder) == 0);
  REQUIRE(builder->Init("a_graph_with_a_long_name", nullptr, {"x"}, {"y"}) == 0);
  REQUIRE(builder->AddOperation(product, {"x"}, {"product"}) == 0);
  REQUIRE(builder->AddOperation(infer::ElewiseParam{infer::ElewiseParam::ELEWISE_ADD},
                                {"product", "x"}, {"sum"}) == 0);
  REQUIRE(builder->AddOperation(
              common::IfCondParam{nullptr, [](void*) { return true; }, &branch, &branch}, {"sum"},
              {"y"}) == 0);
  REQUIRE(builder->AddOperation(node, {"x"}, {"unused"}) == 0);
  Operation* graph = builder->Build();
  REQUIRE(graph != nullptr && DestroyGraphOpBuilder(builder) == 0);
  REQUIRE(graph->GetName() == "a_graph_with_a_long_name");

  node->SetExecuteStreamId(1);
  int32_t value = 3 + product.rank;
  REQUIRE(run(graph, context, value) == 0 && value == 15 + product.rank);
  REQUIRE(node->stream == context->GetExecuteStreams()[1]);
  node->setup_status = 77;
  REQUIRE(run(graph, context, value) == 77);
  REQUIRE(error_has("a user's operation with a long name"));

  GraphParam param;
  REQUIRE(CloneOperationParam(graph, param) == 0 && param.nodes.back().operation == node);
  param.nodes.back().operation = graph;
  REQUIRE(UpdateOperationParam(graph, param) == ERROR_INVALID_GRAPH && UserCopy::destroyed == 0);
  param.nodes.back().operation = new UserCopy;
  REQUIRE(UpdateOperationParam(graph, param) == 0 && UserCopy::destroyed == 1);
  value = 1;
  REQUIRE(run(graph, context, value) == 0 && value == 2);
  REQUIRE(DestroyOperation(graph) == 0 && UserCopy::destroyed == 2);
}

void be_rank(int rank) {
  REQUIRE(aclrtSetDevice(rank) == 0);
  Context* context = nullptr;
  aclrtStream second = nullptr;
  REQUIRE(CreateContext(&context) == 0 && aclrtCreateStream(&second) == 0);
  REQUIRE(context->SetExecuteStreams({nullptr, second}) == 0);
  const infer::AllReduceParam product{.rank = rank,
                                      .rankSize = 2,
                                      .commMode = infer::COMM_MULTI_THREAD,
                                      .commDomain = "a domain with a long name",
                                      .allReduceType = "prod"};
  check_parameters(product, context);
  check_graph(product, context);
  REQUIRE(DestroyContext(context) == 0 && aclrtDestroyStream(second) == 0);

  // The ranks meet only if the string and the plain characters give one name.
  const char* uid = "threads with a long name";
  if (rank == 0) {
    Lcal::LcalComm comm(rank, 2);
    REQUIRE(comm.InitThread(uid) == 0);
    REQUIRE(comm.PrintDFX().find("rank 0 of 2") != std::string::npos);
  } else {
    LcalCommPtr comm = nullptr;
    REQUIRE(LcalCommInitThread(rank, 2, uid, &comm) == 0 && LcclCommDestroy(comm) == 0);
  }
  REQUIRE(aclrtResetDevice(rank) == 0);
}

void check_tasks() {
  using ge::KernelLaunchInfo;
  const char* format = "{hi.hcom0*}{i0*}{i1*}{o0*}{ws*}{t}";
  REQUIRE(ge::ArgsFormatSerializer::Serialize(ge::ArgsFormatSerializer::Deserialize(format)) ==
          format);

  gert::ExeResGenerationContext context;
  const auto request = [](gert::ExeResGenerationContext* node) {
    std::vector<gert::StreamInfo> streams{
        {"a stream with a long name"}, {"b", "a stream with a long name"}, {"c"}};
    return node->SetAttachedStreamInfos(streams);
  };
  ge::SerializedTasks tasks;
  REQUIRE(ge::TaskGenerator().Generate(
              context, KernelLaunchInfo::CreateAiCoreTask(&context, nullptr, "kernel"), request,
              nullptr, tasks) == 0);
  const std::vector<gert::StreamInfo> streams = context.GetAttachedStreamInfos();
  REQUIRE(streams[0].stream_id == streams[1].stream_id &&
          streams[0].stream_id != streams[2].stream_id);

  tutti_launch_list* list = nullptr;
  REQUIRE(
      ge::JoinTasks({KernelLaunchInfo::CreateCcuTask(&context, {"group", "group_ep"}).Serialize()},
                    &list) == 0);
  const tutti_launch& task = *tutti_launch_list_at(list, 0);
  REQUIRE(task.group_count == 2 && std::string(task.groups[1]) == "group_ep");
  tutti_launch_list_destroy(list);
}

// The library throws this, with a message that it made from a string of its own ABI.
void check_ccu_exception() {
  try {
    const AscendC::ccu::Variable outside_any_kernel;
    REQUIRE(false);
  } catch (const AscendC::ccu::detail::CcuException& error) {
    REQUIRE(error.code() != 0 && std::string(error.what()) == aclGetRecentErrMsg());
  }
}

}  // namespace

int main() try {
  REQUIRE(aclInit(nullptr) == 0);
  std::thread peer(be_rank, 1);
  be_rank(0);
  peer.join();
  check_tasks();
  check_ccu_exception();
  REQUIRE(aclFinalize() == 0);
} catch (const std::exception& error) {
  require(false, error.what(), __LINE__);
}
