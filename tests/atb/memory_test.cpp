// ATB's operations declare their memory, so overruns and races between streams are refused.

#include "atb/fixtures.hpp"

namespace tutti::test {
namespace {

/// The operations that compute. Each takes two matrices of 2 x 2 to one.
std::vector<std::unique_ptr<Operation>> computations() {
  std::vector<std::unique_ptr<Operation>> all;
  all.emplace_back(create(ElewiseParam{ElewiseParam::ELEWISE_ADD}));
  all.emplace_back(create(LinearParam{.transposeA = true, .hasBias = false}));
  all.emplace_back(create(member<LinearParallelParam>(0, 1)));
  return all;
}

/// Its dataSize is right for the shape, whatever the memory's size is.
Tensor square(const OnDevice<float>& memory) {
  return {{ACL_FLOAT, ACL_FORMAT_ND, {{2, 2}, 2}}, memory, nullptr, 4 * sizeof(float)};
}

TEST(AtbMemory, ATensorThatOverrunsItsBlockIsRefused) {
  alone([] {
    const Runner runner;
    const OnDevice in{Floats(4, 1)}, out{Floats(4, -1)}, small{Floats(3, -1)};
    for (const auto& operation : computations()) {
      for (const VariantPack& pack : {VariantPack{{square(small), square(in)}, {square(out)}},
                                      {{square(in), square(small)}, {square(out)}},
                                      {{square(in), square(in)}, {square(small)}}}) {
        uint64_t bytes = 0;
        ASSERT_OK(operation->Setup(pack, bytes, runner.context));
        const OnDevice workspace{std::vector<uint8_t>(bytes)};
        EXPECT_REFUSED(operation->Execute(pack, workspace.data(), bytes, runner.context),
                       ERROR_INVALID_PARAM, "overruns");
        std::ignore = aclrtSynchronizeDevice();  // a refused collective fails there too
      }
    }
    EXPECT_EQ(out.read(), Floats(4, -1));
    EXPECT_EQ(small.read(), Floats(3, -1));
  });
}

// A node whose part begins past the end of the block could not tell.
TEST(AtbMemory, AGraphChecksItsWholeWorkspaceAndTensors) {
  alone([] {
    const Runner runner;
    const ElewiseParam twice{.elewiseType = ElewiseParam::ELEWISE_MULS, .mulsParam = {2}};
    GraphParam param{"chain", 1, 0, 2};
    param.nodes = {{create(twice), {0}, {1}, {}, {{2, 1}}}, {create(twice), {1}, {2}}};
    const std::unique_ptr<Operation> graph(create(param));
    const OnDevice whole{Floats(4)}, half{Floats(2)};
    uint64_t bytes = 0;
    ASSERT_OK(graph->Setup({{square(whole)}, {}}, bytes, runner.context));
    const OnDevice enough{std::vector<uint8_t>(bytes)}, little{std::vector<uint8_t>(8)};
    EXPECT_REFUSED(graph->Execute({{square(whole)}, {}}, little.data(), bytes, runner.context),
                   ERROR_INVALID_PARAM, "the workspace overruns");
    EXPECT_REFUSED(graph->Execute({{square(half)}, {}}, enough.data(), bytes, runner.context),
                   ERROR_INVALID_PARAM, "tensor 0 overruns");
  });
}

TEST(AtbMemory, StrictModeWantsAnEventBetweenTwoStreams) {
  alone([] {
    setenv("TUTTI_STRICT", "1", 1);
    const Runner runner;
    aclrtEvent event = new_event(ACL_EVENT_SYNC);
    const OnDevice x{Floats(4, 1)}, y{Floats(4)};
    const VariantPack pack{{square(x)}, {square(y)}};
    for (const bool ordered : {true, false}) {
      for (auto& operation : computations()) {
        std::string name = operation->GetName();
        if (name == "LinearParallelOperation") name = "the matrix product";
        GraphParam param{"two_streams", 1, 1, 1, {{operation.release(), {0, 0}, {2}}}};
        if (ordered) {
          param.nodes.push_back({create(EventParam{event, EventParam::RECORD})});
          param.nodes.push_back({create(EventParam{event, EventParam::WAIT}, 1)});
        }
        param.nodes.push_back({create(member<AllReduceParam>(0, 1), 1), {2}, {1}});
        const std::unique_ptr<Operation> graph(create(param));
        uint64_t bytes = 0;
        ASSERT_OK(graph->Setup(pack, bytes, runner.context));
        const OnDevice workspace{std::vector<uint8_t>(bytes)};
        const auto execute = [&] {
          return graph->Execute(pack, workspace.data(), bytes, runner.context);
        };
        if (ordered) {
          EXPECT_OK(execute());
          EXPECT_EQ(y.read(runner.streams[1]), Floats(4, 2)) << name;
        } else {
          EXPECT_REFUSED(execute(), ERROR_INVALID_PARAM, name);
        }
        std::ignore = aclrtSynchronizeDevice();
      }
    }
  });
}

}  // namespace
}  // namespace tutti::test
