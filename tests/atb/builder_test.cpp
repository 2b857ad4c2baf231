// Graphs that are built from names, and what they run on: contexts and OperationInfra.

#include <latch>

#include "atb/fixtures.hpp"

namespace tutti::test {
namespace {

constexpr ElewiseParam kAdd{ElewiseParam::ELEWISE_ADD};

std::unique_ptr<GraphOpBuilder> new_builder() {
  GraphOpBuilder* builder = nullptr;
  EXPECT_OK(CreateGraphOpBuilder(&builder));
  return std::unique_ptr<GraphOpBuilder>(builder);
}

/// A user's operation that only notes its stream.
struct Probe : OperationInfra {
  std::string GetName() const override { return "Probe"; }
  uint32_t GetInputNum() const override { return 0; }
  uint32_t GetOutputNum() const override { return 0; }
  Status InferShape(const SVector<TensorDesc>&, SVector<TensorDesc>&) const override { return 0; }
  Status Setup(const VariantPack&, uint64_t&, Context*) override { return 0; }
  Status Execute(const VariantPack&, uint8_t*, uint64_t, Context* context) override {
    seen.push_back(GetExecuteStream(context));
    return 0;
  }

  std::vector<aclrtStream> seen;
};

TEST(AtbBuilder, ComputeFinishesWhileAnEarlierCollectiveStillWaits) {
  std::latch computed(1);
  on_ranks(2, Mode::threads, [&](int rank) {
    const Runner runner;
    aclrtEvent done = new_event(ACL_EVENT_SYNC);
    const auto builder = new_builder();
    ASSERT_OK(builder->Init("overlap", nullptr, {"part", "x", "w"}, {"product", "out"}));
    ASSERT_OK(builder->AddOperation(member<AllReduceParam>(rank, 2), {"part"}, {"sum"}));
    ASSERT_OK(
        builder->AddOperation(create(LinearParam{.hasBias = false}, 1), {"x", "w"}, {"product"}));
    ASSERT_OK(builder->AddOperation(create(EventParam{done, EventParam::RECORD}, 1), {}, {}));
    ASSERT_OK(builder->AddOperation(EventParam{done, EventParam::WAIT}, {}, {}));
    ASSERT_OK(builder->AddOperation(kAdd, {"sum", "product"}, {"out"}));
    const std::unique_ptr<Operation> graph(builder->Build());
    ASSERT_NE(graph, nullptr) << aclGetRecentErrMsg();

    const OnDevice part(Floats(2, 100.0F * (1 + rank))), x(Floats{1, 2}), w(Floats{3, 4, 5, 6});
    const OnDevice product{Floats(2)}, out{Floats(2)};
    const VariantPack pack{{tensor(part, {1, 2}), tensor(x, {1, 2}), tensor(w, {2, 2})},
                           {tensor(product, {1, 2}), tensor(out, {1, 2})}};
    uint64_t bytes = 0;
    ASSERT_OK(graph->Setup(pack, bytes, runner.context));
    const OnDevice workspace{std::vector<uint8_t>(bytes)};
    // Rank 1 keeps out of the collective until rank 0 has read its product.
    if (rank == 1) computed.wait();
    EXPECT_OK(graph->Execute(pack, workspace.data(), bytes, runner.context));
    EXPECT_EQ(product.read(runner.streams[1]), (Floats{11, 17}));
    if (rank == 0) computed.count_down();
    EXPECT_EQ(out.read(runner.streams[0]), (Floats{311, 317}));
  });
}

TEST(AtbBuilder, AViewOfAViewReshapesTwice) {
  alone([] {
    const auto builder = new_builder();
    const auto add_one = [](const Dims& from, Dims& to) {
      to.dims[(to.dimNum = from.dimNum + 1) - 1] = 1;
    };
    ASSERT_OK(builder->Init("table", nullptr, {"x"}, {"sums"}));
    ASSERT_OK(builder->AddOperation(new Copy, {"x"}, {"copy"}));
    ASSERT_OK(builder->Reshape("copy", add_one, "column"));
    ASSERT_OK(builder->Reshape("column", add_one, "pillar"));
    ASSERT_OK(builder->AddOperation(kAdd, {"pillar", "copy"}, {"sums"}));
    const std::unique_ptr<Operation> graph(builder->Build());
    ASSERT_NE(graph, nullptr) << aclGetRecentErrMsg();
    EXPECT_EQ(graph->GetName(), "table");
    Runner().expect(graph.get(), {1, 10}, {2}, {2, 11, 11, 20}, {2, 1, 2});
  });
}

TEST(AtbBuilder, AnOperationIsTheCallersUntilABuildSucceeds) {
  alone([] {
    auto* copy = new Copy;
    for (const char* name : {"not a name", "good"}) {
      GraphOpBuilder* builder = new_builder().release();
      ASSERT_OK(builder->Init(name, [](const auto&, auto&) { return 1; }, {"x"}, {"y"}));
      ASSERT_OK(builder->AddOperation(copy, {"x"}, {"y"}));
      ASSERT_OK(builder->AddOperation(GraphParam{"inner", 1, 1, 0, {{new Copy, {0}, {1}}}}, {"x"},
                                      {"z"}));
      const std::unique_ptr<Operation> graph(builder->Build());
      EXPECT_OK(DestroyGraphOpBuilder(builder));
      EXPECT_EQ(Copy::destroyed, 1);
      if (!graph) continue;
      SVector<TensorDesc> out;
      EXPECT_EQ(graph->InferShape({{ACL_INT32, ACL_FORMAT_ND, {{1}, 1}}}, out),
                ERROR_GRAPH_INFERSHAPE_FUNC_FAIL);
    }
    EXPECT_EQ(Copy::destroyed, 3);
  });
}

TEST(AtbBuilder, MistakesAreRefusedByNameAndChangeNothing) {
  alone([] {
    constexpr Status kBad = ERROR_INVALID_PARAM;
    const auto builder = new_builder();
    const auto same = [](const Dims&, Dims&) {};
    EXPECT_REFUSED(builder->AddOperation(kAdd, {"x", "x"}, {"y"}), kBad, "Init");
    ASSERT_OK(builder->Init("twice", nullptr, {"x"}, {"y"}));
    EXPECT_REFUSED(builder->Init("other", nullptr, {"x"}, {"x"}), kBad, "\"x\" is listed twice");
    EXPECT_REFUSED(builder->AddOperation(nullptr, {}, {}), kBad, "null");
    EXPECT_REFUSED(builder->AddOperation(ElewiseParam{}, {}, {}), kBad, "elewiseType");
    EXPECT_REFUSED(builder->AddOperation(kAdd, {"x"}, {"y"}), kBad, "2 inputs");
    EXPECT_REFUSED(builder->AddOperation(kAdd, {"x", "typo"}, {"z"}), kBad, "\"typo\"");
    EXPECT_REFUSED(builder->AddOperation(kAdd, {"x", "y"}, {"z"}), kBad, "\"y\"");
    EXPECT_REFUSED(builder->Reshape("x", same, "y"), kBad, "\"y\" exists");
    EXPECT_REFUSED(builder->Reshape("x", nullptr, "view"), kBad, "null");
    ASSERT_OK(builder->Reshape("x", same, "view"));
    EXPECT_REFUSED(builder->AddOperation(kAdd, {"x", "x"}, {"view"}), kBad, "only be read");
    EXPECT_REFUSED(builder->Build(), nullptr, "\"y\" is an output");

    ASSERT_OK(builder->AddOperation(kAdd, {"x", "view"}, {"y"}));
    const std::unique_ptr<Operation> graph(builder->Build());
    ASSERT_NE(graph, nullptr) << aclGetRecentErrMsg();
    Runner().expect(graph.get(), {3}, {1}, {6}, {1});
    EXPECT_REFUSED(builder->Build(), nullptr, "Init");
  });
}

TEST(AtbOperationInfra, FindsTheStreamOfItsIdOrOfItsGraph) {
  alone([] {
    const Runner runner;
    auto* probe = new Probe;
    const std::unique_ptr<Operation> graph(create(GraphParam{"g", 0, 0, 0, {{probe}}}, 1));
    EXPECT_OK(runner.run(graph.get(), {}));
    probe->SetExecuteStreamId(0);
    EXPECT_OK(runner.run(graph.get(), {}));
    EXPECT_EQ(probe->seen, (std::vector{runner.streams[1], runner.streams[0]}));

    EXPECT_OK(SetExecuteStreamId(probe, 1));
    Probe copy = *probe;
    EXPECT_EQ(copy.GetExecuteStreamId(), 1);
    EXPECT_EQ(copy.GetExecuteStream(runner.context), runner.streams[1]);
    EXPECT_EQ(copy.GetExecuteStream(nullptr), nullptr);
    copy.SetExecuteStreamId(2);
    EXPECT_EQ(copy.GetExecuteStream(runner.context), nullptr);
  });
}

TEST(AtbContext, PreparingOnOneThreadAndLaunchingOnAnotherRunsOnce) {
  alone([] {
    const Runner runner;
    auto* probe = new Probe;
    const std::unique_ptr<Operation> graph(
        create(GraphParam{"doubles", 1, 0, 0, {{create(kAdd, 1), {0, 0}, {0}}, {probe}}}));
    const OnDevice x(Ints{3});
    const VariantPack pack{{tensor(x, {1})}, {}};
    ASSERT_OK(runner.context->SetExecuteType(EXECUTE_PRELAUNCH));
    EXPECT_OK(runner.run(graph.get(), pack));
    EXPECT_EQ(x.read(), Ints{3});

    std::latch chosen(1), prepared(1);
    std::jthread launcher([&] {
      EXPECT_EQ(runner.context->GetExecuteType(), EXECUTE_NORMAL);
      EXPECT_OK(runner.context->SetExecuteType(EXECUTE_LAUNCH));
      chosen.count_down();
      prepared.wait();
      EXPECT_OK(graph->Execute(pack, nullptr, 0, runner.context));
    });
    chosen.wait();
    EXPECT_EQ(runner.context->GetExecuteType(), EXECUTE_PRELAUNCH);
    EXPECT_OK(runner.context->SetExecuteType(EXECUTE_PRELAUNCH));
    prepared.count_down();
    EXPECT_OK(graph->Execute(pack, nullptr, 0, runner.context));
    launcher.join();
    EXPECT_EQ(x.read(runner.streams[1]), Ints{6});
    EXPECT_EQ(probe->seen.size(), 1);
  });
}

TEST(AtbContext, StoresItsHintsAndRefusesUnknownValues) {
  alone([] {
    const Runner runner;
    Context& context = *runner.context;
    EXPECT_FALSE(context.GetAsyncTilingCopyStatus());
    EXPECT_EQ(context.GetLaunchMode(), KERNEL_LAUNCH_MODE);
    EXPECT_OK(context.SetAsyncTilingCopyStatus(true));
    EXPECT_OK(context.SetLaunchMode(GRAPH_LAUNCH_MODE));
    EXPECT_REFUSED(context.SetLaunchMode(LaunchMode{2}), ERROR_INVALID_PARAM, "LaunchMode");
    EXPECT_REFUSED(context.SetExecuteType(ExecuteType{3}), ERROR_INVALID_PARAM, "ExecuteType");
    EXPECT_TRUE(context.GetAsyncTilingCopyStatus());
    EXPECT_EQ(context.GetLaunchMode(), GRAPH_LAUNCH_MODE);
    EXPECT_EQ(context.GetExecuteType(), EXECUTE_NORMAL);
  });
}

}  // namespace
}  // namespace tutti::test
