// What `tutti info` and `tutti inspect` say of GPUs, which are simulated.

#include <tutti/cuda.h>

#include "cli/scene.hpp"
#include "cuda/runtime.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

const std::string kSimulator = TUTTI_BIN_DIR "/../lib/libtutti_cuda_simulator.so";

std::string info_on_gpus(const std::string& settings, const std::string& flags) {
  return shell("TUTTI_CUDA_MODULE='" + kSimulator + "' " + settings + " tutti info " + flags)
      .output;
}

TEST(GpuInfo, ShowsTheLinksTheRouteAndWhy) {
  const json cuda = json::parse(info_on_gpus("", "--json -n 8"))["cuda"];
  EXPECT_EQ(cuda["cards"][0]["links"][1], "NVLink");
  EXPECT_EQ(cuda["cards"][0]["links"][8], "PCIe across sockets");
  EXPECT_EQ(cuda["route"], "peer");
  EXPECT_THAT(
      info_on_gpus("", "-n 9"),
      HasSubstr(
          "for 9 ranks: host, because only PCIe across sockets joins the cards of ranks 0 and 8"));
  EXPECT_THAT(info_on_gpus("TUTTI_CUDA_ROUTE=peer", "-n 9"),
              HasSubstr("peer, because TUTTI_CUDA_ROUTE is peer"));
  EXPECT_THAT(info_on_gpus("TUTTI_CUDA_ROUTE=peer", ""),
              HasSubstr("none: TUTTI_CUDA_ROUTE is peer, but the cards"));
}

TEST(GpuInfo, SaysWhatIsMissingAndWhatIsMisspelt) {
  const Outcome outcome = shell("TUTTI_CUDA_MODULE=/absent.so tutti info");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr("none: cannot load Tutti's CUDA module"));
  expect_failure("TUTTI_CUDA_ROUTE=nvlink tutti info", 1, "one of: peer, host");
}

void expect_inspection(bool share_a_card, tutti_call_kind kind, const std::string& verdict,
                       const std::string& call, const std::string& route) {
  const auto body = [&](tutti_comm* comm) {
    cuda::runtime().set_device(share_a_card ? 0 : tutti_comm_rank(comm));
    ASSERT_OK(tutti_comm_attach_cuda(comm));
    std::byte* data = cuda::runtime().allocate(64);
    tutti_stream* stream = nullptr;
    ASSERT_OK(tutti_stream_from_cuda(nullptr, &stream));
    ASSERT_OK(tutti_barrier(comm, stream));
    if (tutti_comm_rank(comm) == 1) return;
    const tutti_call waits{.struct_size = sizeof waits,
                           .kind = kind,
                           .dtype = TUTTI_INT32,
                           .in = data,
                           .out = data,
                           .count = 4,
                           .peer = 1,
                           .tag = 6};
    ASSERT_OK(tutti_submit(comm, &waits, 1, stream));
  };
  const auto simulate = [] { setenv("TUTTI_CUDA_MODULE", kSimulator.c_str(), 1); };
  Scene::play({.prepare = simulate}, body, [&](const Scene& scene) {
    const json view = scene.await_verdict(verdict);
    EXPECT_EQ(view["cuda_route"], route);
    const std::string text = scene.inspect().output;
    EXPECT_THAT(text, HasSubstr(call));
    EXPECT_THAT(text, HasSubstr("CUDA route: " + route));
  });
}

TEST(GpuInspection, NamesTheDeviceCallThatWaitsAndTheRoute) {
  const std::string peer = "peer, because NVLink joins a host's cards";
  const std::string late = " for rank 1, which has made no call since device barrier";
  expect_inspection(false, TUTTI_ALL_REDUCE, "rank 0 waits in device all_reduce" + late,
                    "device all_reduce (4 int32, sum)", peer);
  expect_inspection(false, TUTTI_RECV, "rank 0 waits in device recv" + late,
                    "device recv (4 int32, from 1), tag 6", peer);
  expect_inspection(true, TUTTI_ALL_REDUCE, "rank 0 waits in device all_reduce" + late,
                    "device all_reduce (4 int32, sum)",
                    "time_sliced, because processes share a card");
}

}  // namespace
}  // namespace tutti::test
