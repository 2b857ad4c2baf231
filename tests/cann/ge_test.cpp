// The ge and gert interfaces. tests/launch runs the task lists that they make.
#include <graph/tutti_tasks.h>

#include "../../examples/launch/matmul_callbacks.hpp"
#include "fixtures.hpp"

namespace tutti::test {
namespace {

using namespace ge;
using Context = gert::ExeResGenerationContext;
using Info = KernelLaunchInfo;

static_assert(GRAPH_SUCCESS == 0 && GRAPH_FAILED == 0xFFFFFFFF && PARAM_INVALID == 1343225857);
static_assert(static_cast<int>(ArgDescType::kEnd) == 10);
static_assert(!std::is_default_constructible_v<Info> &&
              !std::is_default_constructible_v<ArgDescInfo>);
static_assert(std::is_nothrow_move_constructible_v<Info> &&
              std::is_nothrow_move_assignable_v<Info>);

const Context kContext;

Info compute(const char* format = "{i0*}{i1*}{i2*}{o0*}{ws*}{t}") {
  Info task = Info::CreateAiCoreTask(&kContext, nullptr, "kernel");
  EXPECT_OK(task.SetArgsFormat(format));
  return task;
}

void expect_invalid(Info task) {
  task.SetStreamId(1);
  EXPECT_EQ(task.GetStreamId(), INT32_MAX);
  EXPECT_EQ(task.GetBlockDim(), INT32_MAX);
  EXPECT_NE(task.SetBlockDim(1), GRAPH_SUCCESS);
  EXPECT_NE(task.SetArgsFormat("{t}"), GRAPH_SUCCESS);
  EXPECT_EQ(task.GetArgsFormat(), nullptr);
  EXPECT_EQ(task.GetSoName(), nullptr);
  EXPECT_EQ(task.GetKernelName(), nullptr);
  EXPECT_TRUE(task.Serialize().empty());
}

TEST(GeTasks, HaveTheFieldsOfTheirKindThroughARoundTrip) {
  struct Row {
    Info task;
    bool block_dim, format, names;
  };
  const Info ccu = Info::CreateCcuTask(&kContext, {});
  for (Row row : {Row{Info::CreateAiCoreTask(&kContext, "a.so", "k"), true, true, false},
                  Row{Info::CreateAicpuKfcTask(&kContext, "a.so", "k"), true, true, true},
                  Row{Info::CreateHcomRecordTask(&kContext), false, false, false},
                  Row{Info::CreateHcomWaitTask(&kContext, "group_ep"), false, false, false},
                  Row{ccu, false, false, false},
                  Row{Info::CreateFusionTask(&kContext, {ccu, compute()}), false, true, false}}) {
    EXPECT_EQ(row.task.GetStreamId(), 0);
    EXPECT_EQ(row.task.GetBlockDim(), 0);
    EXPECT_EQ(row.task.GetArgsFormat(), nullptr);
    row.task.SetStreamId(UINT32_MAX);
    EXPECT_EQ(row.task.SetBlockDim(48), row.block_dim ? GRAPH_SUCCESS : PARAM_INVALID);
    EXPECT_EQ(row.task.SetArgsFormat("not parsed"), row.format ? GRAPH_SUCCESS : PARAM_INVALID);
    EXPECT_EQ(row.task.SetArgsFormat(nullptr), PARAM_INVALID);

    const Info loaded = Info::LoadFromData(&kContext, row.task.Serialize());
    EXPECT_EQ(loaded.GetStreamId(), UINT32_MAX);
    EXPECT_EQ(loaded.GetBlockDim(), row.block_dim ? 48 : 0);
    EXPECT_STREQ(loaded.GetArgsFormat(), row.format ? "not parsed" : nullptr);
    EXPECT_STREQ(loaded.GetSoName(), row.names ? "a.so" : nullptr);
    EXPECT_STREQ(loaded.GetKernelName(), row.names ? "k" : nullptr);
  }
}

TEST(GeTasks, AreValuesAndInvalidAfterAMoveOrABadArgument) {
  Info first = compute("{t}");
  Info second = Info::CreateHcomWaitTask(&kContext);
  second = first;
  EXPECT_OK(first.SetArgsFormat(first.GetArgsFormat() + 1));
  EXPECT_STREQ(first.GetArgsFormat(), "t}");
  const Info third = std::move(second);
  EXPECT_STREQ(third.GetArgsFormat(), "{t}");
  expect_invalid(second);  // NOLINT(bugprone-use-after-move)

  expect_invalid(Info::CreateFusionTask(&kContext, {second}));
  expect_invalid(Info::CreateFusionTask(&kContext, {}));
  expect_invalid(
      Info::CreateFusionTask(&kContext, {Info::CreateAicpuKfcTask(&kContext, "a", "b")}));
  expect_invalid(Info::CreateAicpuKfcTask(&kContext, nullptr, "k"));
  expect_invalid(Info::CreateAicpuKfcTask(&kContext, "a.so", nullptr));
  expect_invalid(Info::CreateHcomRecordTask(&kContext, nullptr));
  expect_invalid(Info::CreateCcuTask(nullptr, {"group"}));
  expect_invalid(Info::LoadFromData(nullptr, first.Serialize()));
  expect_invalid(Info::LoadFromData(&kContext, {}));
  std::vector<uint8_t> bytes = first.Serialize();
  bytes.pop_back();
  const Info cut = Info::LoadFromData(&kContext, bytes);
  EXPECT_THAT(aclGetRecentErrMsg(), ::testing::HasSubstr("cut short"));
  expect_invalid(cut);
}

TEST(GeArgs, RoundTripRealFormats) {
  for (const char* format :
       {"{hi.hcom0*}{i0*}{i1*}{i2*}{o0*}{o1*}{ws*}{t}",
        "{ffts_addr}{i0*}{i_desc1}{i_desc2}{i4*}{o_desc0}{ws0*}{t_ffts.tail}",
        "{#4113}{hi.hcom0*}{i0*}{#0}{#0}{o0*}{o1*}{ws*}{t}",
        "{hi.hcom0*}{i_instance0*}{hi.hcom1*}{o_instance0*}{i_instance1}{}{.32b}{#.32b5}{i*}"}) {
    EXPECT_STREQ(
        ArgsFormatSerializer::Serialize(ArgsFormatSerializer::Deserialize(format)).GetString(),
        format);
  }
  for (const char* format : {"{t}{#}", "{hi.hcom}", "{word}"}) {
    EXPECT_TRUE(ArgsFormatSerializer::Deserialize(format).empty()) << format;
  }
  const auto items = ArgsFormatSerializer::Deserialize("{hi.hcom3*}{o_desc2}{#9}{i_instance4*}{}");
  ASSERT_EQ(items.size(), 5);
  EXPECT_EQ(items[0].GetHiddenInputSubType(), HiddenInputSubType::kHcom);
  EXPECT_EQ(items[0].GetIrIndex(), -1);
  EXPECT_EQ(items[1].GetType(), ArgDescType::kIrOutputDesc);
  EXPECT_EQ(items[1].GetIrIndex(), 2);
  EXPECT_TRUE(items[1].IsFolded());
  EXPECT_EQ(items[2].GetCustomValue(), 9);
  EXPECT_EQ(items[3].GetType(), ArgDescType::kInputInstance);
  EXPECT_EQ(items[3].GetIrIndex(), -1);
  EXPECT_EQ(items[4].GetType(), ArgDescType::kEnd);
}

TEST(GeArgs, SettersKeepToTheirType) {
  const auto spelled = [](const ArgDescInfo& item) {
    return std::string(ArgsFormatSerializer::Serialize({item}).GetString());
  };
  ArgDescInfo input(ArgDescType::kIrInput);
  EXPECT_EQ(input.GetCustomValue(), 0);
  EXPECT_EQ(input.GetHiddenInputSubType(), HiddenInputSubType::kEnd);
  EXPECT_NE(input.SetCustomValue(1), GRAPH_SUCCESS);
  EXPECT_NE(input.SetHiddenInputSubType(HiddenInputSubType::kHcom), GRAPH_SUCCESS);
  input.SetIrIndex(3);
  input.SetFolded(true);
  EXPECT_EQ(spelled(input), "{i3}");

  ArgDescInfo hidden(ArgDescType::kHiddenInput);
  EXPECT_EQ(spelled(hidden), "");
  EXPECT_OK(hidden.SetHiddenInputSubType(HiddenInputSubType::kHcom));
  hidden = ArgDescInfo(std::move(hidden));
  input = hidden;
  EXPECT_EQ(spelled(input), "{hi.hcom0*}");
  const ArgDescInfo taken = std::move(hidden);
  EXPECT_EQ(hidden.GetType(), ArgDescType::kEnd);  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(hidden.GetCustomValue(), UINT64_MAX);
  EXPECT_EQ(spelled(hidden), "");
  EXPECT_EQ(spelled(ArgDescInfo(ArgDescType::kEnd)), "");
  EXPECT_EQ(spelled(ArgDescInfo(ArgDescType::kIrOutput, -2)), "");
}

TEST(GeGenerator, MakesBothMatmulAllReduceLists) {
  Context context;
  context.SetStreamId(3);
  context.SetIrInputsNum(3);
  context.SetIrOutputsNum(1);
  context.SetIntAttrVal("tvm_blockdim", 20);
  const char* const computed = "{hi.hcom0*}{i0*}{i1*}{i2*}{o0*}{ws*}{t}";
  TaskGenerator generator;
  SerializedTasks tasks;
  tutti_launch_list* list = nullptr;
  const auto at = [&](size_t i) { return *tutti_launch_list_at(list, i); };

  ASSERT_OK(generator.Generate(context, compute(), matmul::request_aicpu_stream,
                               matmul::make_aicpu_tasks, tasks));
  const gert::StreamInfo side = context.GetAttachedStreamInfos().at(0);
  EXPECT_TRUE(side.is_valid);
  ASSERT_OK(JoinTasks(tasks, &list));
  ASSERT_EQ(tutti_launch_list_size(list), 4);
  EXPECT_THAT((std::vector{at(0).kind, at(1).kind, at(2).kind, at(3).kind}),
              ::testing::ElementsAre(TUTTI_LAUNCH_WAIT, TUTTI_LAUNCH_SERVER, TUTTI_LAUNCH_RECORD,
                                     TUTTI_LAUNCH_COMPUTE));
  EXPECT_THAT((std::vector<int64_t>{at(0).stream, at(1).stream, at(2).stream, at(3).stream}),
              ::testing::ElementsAre(side.stream_id, side.stream_id, 3, 3));
  EXPECT_STREQ(at(1).args_format, "{#3601}{hi.hcom0*}{i0*}{#0}{#0}{o0*}{ws*}{t}");
  EXPECT_STREQ(at(3).args_format, computed);
  tutti_launch_list_destroy(list);

  ASSERT_OK(generator.Generate(context, compute(), matmul::request_ccu_stream,
                               matmul::make_ccu_tasks, tasks));
  ASSERT_OK(JoinTasks(tasks, &list));
  ASSERT_EQ(tutti_launch_list_size(list), 1);
  ASSERT_EQ(at(0).part_count, 2);
  EXPECT_EQ(at(0).stream, 3);
  EXPECT_STREQ(at(0).args_format, computed);
  EXPECT_STREQ(at(0).parts[0].groups[0], "group");
  EXPECT_EQ(at(0).parts[1].block_dim, 20);
  tutti_launch_list_destroy(list);
}

TEST(GeGenerator, SharesStreamsByKeyOrNameAndPassesFailuresOn) {
  TaskGenerator generator;
  SerializedTasks tasks;
  const auto stream_of = [&](const char* name, const char* key) {
    Context context;
    const auto request = [&](Context* node) { return matmul::request_stream(node, name, key); };
    EXPECT_OK(generator.Generate(context, compute(), request, nullptr, tasks));
    return context.GetAttachedStreamInfos().at(0).stream_id;
  };
  EXPECT_EQ(stream_of("a", "key"), stream_of("b", "key"));
  EXPECT_NE(stream_of("a", "key"), stream_of("a", "other"));
  EXPECT_EQ(stream_of("a", ""), stream_of("a", nullptr));
  EXPECT_NE(stream_of("a", ""), stream_of("b", ""));

  Context context;
  context.SetNodeName("node");
  context.SetOpId(12);
  EXPECT_EQ(context.GetOpId(), 12);
  const SerializedTasks before = tasks;
  EXPECT_REFUSED(generator.Generate(context, compute(), nullptr, matmul::make_ccu_tasks, tasks),
                 GRAPH_FAILED, "second callback of node \"node\"");
  EXPECT_EQ(tasks, before);
}

TEST(GeGroups, AreTheAttributesThatNameACommunicator) {
  on_hccl_ranks(2, Mode::threads, [](int rank, HcclComm comm) {
    char name[COMM_NAME_MAX_LENGTH];
    ASSERT_OK(HcclGetCommName(comm, name));
    Context context;
    context.SetStrAttrVal("reduce_op", "sum");
    tutti_operator* op = nullptr;
    ASSERT_OK(tutti_operator_create(nullptr, &op));
    EXPECT_REFUSED(BindGroups(context, {comm}, op), PARAM_INVALID, "no attribute holds");
    context.SetStrAttrVal("group_ep", name);
    AscendString value;
    EXPECT_FALSE(context.GetStrAttrVal("group", value));
    EXPECT_TRUE(context.GetStrAttrVal("group_ep", value));
    EXPECT_STREQ(value.GetString(), name);
    ASSERT_OK(BindGroups(context, {comm}, op));

    const OnDevice data(ramp(rank, 1));
    ASSERT_OK(tutti_operator_add_workspace(op, data, data.bytes()));
    ASSERT_OK(tutti_operator_set_function(
        op, nullptr, "kernel", [](const void* args, const tutti_worker*) {
          const auto* slots = static_cast<void* const*>(args);
          auto* queue = static_cast<tutti_queue*>(slots[0]);
          const tutti_call call{sizeof call, TUTTI_ALL_REDUCE, TUTTI_INT32, TUTTI_SUM,
                                0,           slots[1],         slots[1],    1};
          EXPECT_OK(tutti_queue_put(queue, 0, &call));
          return tutti_queue_commit(queue, 0);
        }));
    Info server = Info::CreateAicpuKfcTask(&context, "libmc2_server.so", "Mc2ServerKernel");
    server.SetStreamId(1);
    tutti_launch_list* list = nullptr;
    tutti_graph* graph = nullptr;
    ASSERT_OK(JoinTasks({server.Serialize(), compute("{hi.hcom0*}{ws*}").Serialize()}, &list));
    ASSERT_OK(tutti_graph_create(nullptr, &graph));
    ASSERT_OK(tutti_graph_add_launches(graph, list, op, nullptr));
    ASSERT_OK(LaunchGraph(graph, nullptr));
    EXPECT_EQ(data.read(), Ints{100});
    tutti_graph_destroy(graph);
    tutti_launch_list_destroy(list);
    tutti_operator_destroy(op);
  });
}

}  // namespace
}  // namespace tutti::test
