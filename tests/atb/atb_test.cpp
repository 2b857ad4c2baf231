// ATB's operations, graphs, events and conditions.

#include "atb/fixtures.hpp"

namespace tutti::test {
namespace {

class Atb : public ::testing::TestWithParam<Mode> {};
INSTANTIATE_TEST_SUITE_P(Ranks, Atb, ::testing::Values(Mode::processes, Mode::threads));

TEST_P(Atb, CommunicationOperationsOnEachKindOfCommunicator) {
  on_hccl_ranks(2, GetParam(), [](int rank, HcclComm comm) {
    const Runner runner;
    for (const std::string backend : {"hccl", "lccl", "given"}) {
      const auto with = [&](auto param) {
        param.rank = rank;
        param.rankSize = 2;
        param.commMode = GetParam() == Mode::threads ? COMM_MULTI_THREAD : COMM_MULTI_PROCESS;
        if (backend == "given") param.hcclComm = comm;
        if (backend != "given") param.backend = backend;
        return param;
      };
      const Ints in = ramp(rank, 4);
      runner.expect_once(with(AllReduceParam{}), in, {2, 2}, {100, 102, 104, 106}, {2, 2});
      runner.expect_once(with(AllReduceParam{.allReduceType = "prod"}), in, {4}, {0, 101, 204, 309},
                         {4});
      runner.expect_once(with(AllGatherParam{}), in, {1, 4}, {0, 1, 2, 3, 100, 101, 102, 103},
                         {2, 1, 4});
      runner.expect_once(with(ReduceScatterParam{.reduceType = "min"}), in, {2, 2},
                         {2 * rank, 2 * rank + 1}, {1, 2});
      runner.expect_once(with(BroadcastParam{.rankRoot = 1}), in, {4}, ramp(1, 4), {4});
      runner.expect_once(with(AllToAllParam{}), in, {2, 2},
                         rank == 0 ? Ints{0, 1, 100, 101} : Ints{2, 3, 102, 103}, {2, 2});
      runner.expect_once(with(AllToAllParam{.transpose = true}), in, {2, 2},
                         {rank, 2 + rank, 100 + rank, 102 + rank}, {2, 2});
      const int64_t each = 1 + rank;
      runner.expect_once(with(AllToAllVParam{.sendCounts = {1, 2},
                                             .sdispls = {3, 0},
                                             .recvCounts = {each, each},
                                             .rdispls = {each, 0}}),
                         in, {4}, rank == 0 ? Ints{103, 3} : Ints{100, 101, 0, 1}, {1, 2 * each});
      if (rank == 1) {
        runner.expect_once(with(RecvParam{.srcRank = 0}), in, {4}, ramp(0, 4), {4});
      } else {
        const OnDevice x(in);
        const std::unique_ptr<Operation> send(create(with(SendParam{})));
        EXPECT_OK(runner.run(send.get(), {{tensor(x, {4})}, {}}));
      }
    }
  });
}

TEST_P(Atb, AGraphOnTwoStreamsRerunsWithItsWaitBeforeItsRecord) {
  on_ranks(2, GetParam(), [](int rank) {
    const Runner runner;
    aclrtEvent summed = new_event(ACL_EVENT_SYNC);
    auto* copy = new Copy;
    EXPECT_OK(SetExecuteStreamId(copy, 1));
    EXPECT_EQ(GetExecuteStreamId(copy), 1);
    GraphParam param{"two_streams", 1, 1, 2};
    param.nodes = {{create(EventParam{summed, EventParam::WAIT}, 1)},
                   {create(member<AllReduceParam>(rank, 2)), {0}, {2}},
                   {create(EventParam{summed, EventParam::RECORD})},
                   {copy,
                    {2},
                    {3},
                    {[](const Dims&, Dims& shape) {
                      shape = {{2, 2}, 2};
                    }},
                    {{2, 1}}},
                   {create(member<AllGatherParam>(rank, 2), 1), {3}, {1}}};
    Operation* graph = create(param);
    for (int round = 0; round < 20; ++round) {
      const int sum = 100 * (2 * round + 1);
      runner.expect(graph, ramp(rank + round, 4), {4}, {sum + 4, sum + 6, sum + 4, sum + 6},
                    {2, 1, 2});
    }
    EXPECT_EQ(copy->stream, runner.streams[1]);
    EXPECT_OK(DestroyOperation(graph));
    EXPECT_EQ(Copy::destroyed, 1);
  });
}

TEST_P(Atb, EverySetupDecidesAConditionAfresh) {
  on_ranks(2, GetParam(), [](int rank) {
    const Runner runner;
    struct Choice {
      bool first;
      int asked = 0;
    } inner{true}, outer{true};
    const auto ask = [](void* choice) {
      ++static_cast<Choice*>(choice)->asked;
      return static_cast<Choice*>(choice)->first;
    };
    Copy copy;
    const std::unique_ptr<Operation> sum(create(member<AllReduceParam>(rank, 2)));
    const std::unique_ptr<Operation> gather(create(member<AllGatherParam>(rank, 2)));
    const std::unique_ptr<Operation> nested(create(IfCondParam{&inner, ask, sum.get(), &copy}));
    runner.expect(nested.get(), {1 + rank}, {1}, {3}, {1});
    EXPECT_EQ(inner.asked, 1);

    GraphParam param{"conditions", 1, 1, 1};
    param.nodes = {{create(IfCondParam{&outer, ask, nested.get(), gather.get()}, 1), {0}, {2}},
                   {new Copy, {2}, {1}}};
    EXPECT_OK(SetExecuteStreamId(param.nodes[1].operation, 1));
    Operation* graph = create(param);
    inner.first = false;
    runner.expect(graph, {1 + rank}, {1}, {1 + rank}, {1});
    EXPECT_EQ(copy.stream, runner.streams[1]);
    outer.first = false;
    runner.expect(graph, {1 + rank}, {1}, {1, 2}, {2, 1});
    EXPECT_OK(DestroyOperation(graph));
    EXPECT_EQ(Copy::destroyed, 1) << "the branches remain the caller's";
  });
}

TEST(AtbConditions, AtSeveralNodesMustChooseAlike) {
  alone([] {
    const Runner runner;
    Copy first, second;
    struct Choice {
      bool alternates = false;
      bool last = false;
    } choice;
    const auto ask = [](void* given) {
      auto& [alternates, last] = *static_cast<Choice*>(given);
      return last = last != alternates;
    };
    Operation* condition = create(IfCondParam{&choice, ask, &first, &second});
    GraphParam param{"twice", 1, 1, 1};
    param.nodes = {{condition, {0}, {2}}, {condition, {2}, {1}}};
    const std::unique_ptr<Operation> graph(create(param));
    runner.expect(graph.get(), {5}, {1}, {5}, {1});
    choice.last = true;
    runner.expect(graph.get(), {5}, {1}, {5}, {1});

    choice.alternates = true;
    const Tensor tensor{.desc = {ACL_INT32, ACL_FORMAT_ND, {{1}, 1}}, .dataSize = 4};
    uint64_t workspace = 0;
    EXPECT_EQ(graph->Setup({{tensor}, {tensor}}, workspace, runner.context), ERROR_INVALID_GRAPH);
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, "chooses differently", aclGetRecentErrMsg());
  });
}

TEST(AtbEvents, AWaitResetsItsEventAndIsBounded) {
  alone([] {
    const Runner runner;
    EXPECT_OK(aclrtSetOpWaitTimeout(1));
    EventParam param{new_event(ACL_EVENT_TIME_LINE), EventParam::WAIT};
    const std::unique_ptr<Operation> operation(create(param));
    EXPECT_OK(runner.run(operation.get(), {}));

    param.event = new_event(ACL_EVENT_SYNC);
    EXPECT_OK(UpdateOperationParam(operation.get(), param));
    EXPECT_OK(aclrtRecordEvent(param.event, nullptr));
    EXPECT_OK(runner.run(operation.get(), {}));
    EXPECT_OK(operation->Execute({}, nullptr, 0, runner.context));
    EXPECT_EQ(aclrtSynchronizeStream(runner.streams[0]), ACL_ERROR_RT_WAIT_TIMEOUT);

    EXPECT_EQ(UpdateOperationParam(operation.get(), EventParam{nullptr, EventParam::RECORD}),
              ERROR_INVALID_PARAM);
    EventParam clone{.rsv = {1}};
    EXPECT_OK(CloneOperationParam(operation.get(), clone));
    EXPECT_TRUE(clone == param);
    EXPECT_OK(UpdateOperationParam(operation.get(), EventParam{}));
    EXPECT_OK(runner.run(operation.get(), {}));
    EXPECT_REFUSED(UpdateOperationParam(operation.get(), SendParam{}), ERROR_INVALID_PARAM,
                   "another type");
  });
}

TEST(AtbErrors, BadParametersAndGapsAreRefused) {
  alone([] {
    Copy copy;
    const std::unique_ptr<Operation> nothing(create(EventParam{}));
    const auto yes = [](void*) { return true; };
    constexpr Status kBad = ERROR_INVALID_PARAM;
    EXPECT_EQ(refusal(EventParam{&copy, static_cast<EventParam::OperatorType>(3)}), kBad);
    EXPECT_EQ(refusal(IfCondParam{nullptr, nullptr, &copy, &copy}), kBad);
    EXPECT_EQ(refusal(IfCondParam{nullptr, yes, &copy, nullptr}), kBad);
    EXPECT_EQ(refusal(IfCondParam{nullptr, yes, &copy, nothing.get()}), kBad);
    EXPECT_REFUSED(refusal(AllReduceParam{}), kBad, "rankSize");
    EXPECT_REFUSED(refusal(AllReduceParam{.rankSize = 1, .backend = "mpi"}), kBad, "backend");
    EXPECT_REFUSED(refusal(ReduceScatterParam{.rankSize = 1, .reduceType = "prod"}), kBad, "prod");
    EXPECT_REFUSED(refusal(ReduceScatterParam{.rankSize = 1, .commDomain = "65536"}), kBad,
                   "65535");
    EXPECT_REFUSED(refusal(AllToAllVParam{.rankSize = 1}), kBad, "sendCounts");
    EXPECT_REFUSED(refusal(SendParam{.rankSize = 1}), kBad, "destRank");
    EXPECT_REFUSED(refusal(AllGatherParam{.rankSize = 1, .rankTableFile = "t.json"}), kBad,
                   "cannot read");
    EXPECT_REFUSED(
        refusal(AllReduceParam{.rankSize = 1, .quantType = AllReduceParam::QUANT_TYPE_PER_TENSOR}),
        kBad, "outDataType");
  });
}

TEST(AtbErrors, EachFaultOfATensorHasItsCode) {
  alone([] {
    const Runner runner;
    const OnDevice x(ramp(0, 4)), y(blank(4));
    const std::unique_ptr<Operation> sum(create(member<AllReduceParam>(0, 1)));
    const auto with = [&](const std::function<void(Tensor & in, Tensor & out)>& spoil) {
      VariantPack pack{{tensor(x, {4})}, {tensor(y, {4})}};
      spoil(pack.inTensors[0], pack.outTensors[0]);
      return runner.run(sum.get(), pack);
    };
    EXPECT_EQ(with([](Tensor& in, Tensor&) { in.desc.dtype = ACL_BOOL; }),
              ERROR_INVALID_TENSOR_DTYPE);
    EXPECT_EQ(with([](Tensor& in, Tensor&) { in.desc.format = ACL_FORMAT_UNDEFINED; }),
              ERROR_INVALID_TENSOR_FORMAT);
    EXPECT_EQ(with([](Tensor& in, Tensor&) { in.desc.shape.dimNum = 9; }),
              ERROR_INVALID_TENSOR_DIM_NUM);
    EXPECT_EQ(with([](Tensor& in, Tensor&) { in.desc.shape.dims[0] = 0; }),
              ERROR_INVALID_TENSOR_DIM);
    EXPECT_EQ(with([](Tensor&, Tensor& out) { out.desc.shape.dims[0] = 3; }),
              ERROR_INVALID_TENSOR_DIM);
    EXPECT_EQ(with([](Tensor&, Tensor& out) { out.dataSize = 15; }), ERROR_INVALID_TENSOR_SIZE);
    EXPECT_EQ(with([](Tensor& in, Tensor&) { in.deviceData = nullptr; }),
              ERROR_INVALID_TENSOR_ADDR);
    EXPECT_EQ(runner.run(sum.get(), {}), ERROR_INVALID_IN_TENSOR_NUM);
    EXPECT_EQ(runner.run(sum.get(), {{tensor(x, {4})}, {}}), ERROR_INVALID_TENSOR_NUM);
    EXPECT_EQ(sum->Execute({}, nullptr, 0, nullptr), ERROR_INVALID_CONTEXT_ADDR);
    EXPECT_OK(SetExecuteStreamId(sum.get(), 2));
    EXPECT_EQ(with([](Tensor&, Tensor&) {}), ERROR_INVALID_STREAM);
    EXPECT_EQ(y.read(), blank(4));
  });
}

TEST(AtbErrors, EachFaultOfAGraphHasItsCode) {
  alone([] {
    const Runner runner;
    const OnDevice x(ramp(0, 4)), y(blank(4));
    const VariantPack pack{{tensor(x, {4})}, {tensor(y, {4})}};
    const auto with = [&](const std::function<void(GraphParam&)>& spoil) {
      GraphParam param{"copies", 1, 1, 1, {{new Copy, {0}, {2}}, {new Copy, {2}, {1}}}};
      spoil(param);
      Operation* graph = nullptr;
      if (const Status status = CreateOperation(param, &graph)) {
        for (const Node& node : param.nodes) delete node.operation;
        return status;
      }
      return runner.run(std::unique_ptr<Operation>(graph).get(), pack);
    };
    EXPECT_EQ(with([](GraphParam& g) { g.name = "a-b"; }), ERROR_INVALID_GRAPH);
    EXPECT_EQ(with([](GraphParam& g) { g.internalTensorNum = 257; }), ERROR_INVALID_GRAPH);
    EXPECT_REFUSED(with([](GraphParam& g) { g.nodes.resize(1024); }), ERROR_INVALID_GRAPH,
                   "1024 nodes");
    EXPECT_EQ(with([](GraphParam& g) { std::swap(g.nodes[0], g.nodes[1]); }), ERROR_INVALID_GRAPH);
    EXPECT_EQ(with([](GraphParam& g) { g.nodes[1].outTensorIds = {3}; }), ERROR_INVALID_GRAPH);
    EXPECT_EQ(with([](GraphParam& g) { g.nodes[1].outTensorIds = {2}; }), ERROR_INVALID_GRAPH);
    EXPECT_EQ(with([](GraphParam& g) {
                g.nodes[0].inTensorChunks = {{3, 0}};
              }),
              ERROR_INVALID_GRAPH_NODE_CHUNK);
    EXPECT_EQ(with([](GraphParam& g) {
                g.nodes[0].inTensorReshapeFuncs = {[](const Dims&, Dims& to) { to.dims[0] = 5; }};
              }),
              ERROR_GRAPH_NODE_RESHAPE_FUNC_FAIL);
    EXPECT_EQ(with([](GraphParam& g) { g.inferShapeFunc = [](const auto&, auto&) { return 1; }; }),
              ERROR_GRAPH_INFERSHAPE_FUNC_FAIL);

    const std::unique_ptr<Operation> graph(
        create(GraphParam{"one", 1, 1, 0, {{new Copy, {0}, {1}}}}));
    uint64_t bytes = 0;
    uint8_t small[8];
    EXPECT_REFUSED(graph->Execute(pack, nullptr, 0, runner.context), ERROR_INVALID_PARAM, "Setup");
    EXPECT_OK(graph->Setup(pack, bytes, runner.context));
    EXPECT_EQ(graph->Execute(pack, small, 8, runner.context), ERROR_INVALID_WORKSPACE_SIZE);
    EXPECT_EQ(graph->Execute(pack, nullptr, bytes, runner.context), ERROR_INVALID_WORKSPACE_ADDR);
    EXPECT_EQ(y.read(), blank(4));
  });
}

TEST(AtbTypes, SVectorAndUtils) {
  SVector<int> numbers{1, 3};
  numbers.insert(1, 2);
  numbers.insert(0, 0);
  numbers.push_back(4);
  EXPECT_TRUE(numbers == (SVector<int>{0, 1, 2, 3, 4}));
  EXPECT_THROW(numbers.at(5), std::out_of_range);
  numbers.resize(256);
  EXPECT_THROW(numbers.push_back(0), std::length_error);

  const TensorDesc desc{ACL_BF16, ACL_FORMAT_ND, {{3, 5}, 2}};
  EXPECT_EQ(Utils::GetTensorNumel(desc), 15);
  EXPECT_EQ(Utils::GetTensorSize(Tensor{desc}), 30);
  EXPECT_EQ(Utils::GetTensorSize(TensorDesc{ACL_INT8, ACL_FORMAT_ND, {{INT64_MAX, 3}, 2}}), 0);
}

}  // namespace
}  // namespace tutti::test
