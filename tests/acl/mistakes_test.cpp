// What is caught by default: overruns, and frees of memory that queued work uses.

#include <atb/atb_infer.h>
#include <graph/tutti_tasks.h>
#include <lccl.h>
#include <lcoc.h>
#include <pthread.h>

#include <array>

#include "ccu/rig.hpp"
#include "gate.hpp"

namespace tutti::test {
namespace {

constexpr HcclDataType kWord = HCCL_DATA_TYPE_INT32;
constexpr HcclReduceOp kSum = HCCL_REDUCE_SUM;

TEST(AclOverruns, CopiesAndFillsStayInTheirBlocks) {
  alone([] {
    const OnDevice small(Ints{1, 2}), large(blank(4));
    EXPECT_REFUSED(aclrtMemcpy(small, 12, large, 12, ACL_MEMCPY_DEFAULT), kRefused,
                   "the destination overruns");
    EXPECT_REFUSED(copy_on(nullptr, large, small, 12), kRefused, "the source overruns");
    EXPECT_REFUSED(aclrtMemset(small.data() + 1, 8, 0, 8), kRefused, "8 bytes from offset 4");
    EXPECT_REFUSED(fill_on(nullptr, small.data() + 3, 0), kRefused, "overruns");
    EXPECT_REFUSED(fill_on(nullptr, small.data() + 1, 0, SIZE_MAX), kRefused, "overruns");
    EXPECT_EQ(small.read(), (Ints{1, 2}));
    EXPECT_EQ(large.read(), blank(4));
  });
}

TEST(AclOverruns, EachCollectiveNeedsExactlyItsBytes) {
  on_hccl_ranks(2, Mode::threads, [](int rank, HcclComm comm) {
    const std::array<uint64_t, 2> counts{2, 2}, offsets{3, 0};
    const std::array<uint64_t, 4> matrix{2, 3, 3, 2};
    const auto* c = counts.data();
    const auto* o = offsets.data();
    const auto check = [&](size_t in_count, size_t out_count,
                           const std::function<HcclResult(void*, void*)>& call) {
      const OnDevice in(blank(in_count)), out(blank(out_count));
      EXPECT_REFUSED(call(in.data() + 1, out), HCCL_E_PARA, "the send buffer overruns");
      EXPECT_REFUSED(call(in, out.data() + 1), HCCL_E_PARA, "the receive buffer overruns");
      EXPECT_OK(call(in, out));
      EXPECT_OK(aclrtSynchronizeStream(nullptr));
    };
    check(2, 2, [&](void* in, void* out) {
      return HcclAllReduce(in, out, 2, kWord, kSum, comm, nullptr);
    });
    check(2, 4,
          [&](void* in, void* out) { return HcclAllGather(in, out, 2, kWord, comm, nullptr); });
    check(4, 2, [&](void* in, void* out) {
      return HcclReduceScatter(in, out, 2, kWord, kSum, comm, nullptr);
    });
    check(4, 4, [&](void* in, void* out) {
      return HcclAlltoAll(in, 2, kWord, out, 2, kWord, comm, nullptr);
    });
    check(2, 5, [&](void* in, void* out) {
      return HcclAllGatherV(in, 2, out, c, o, kWord, comm, nullptr);
    });
    check(5, 2, [&](void* in, void* out) {
      return HcclReduceScatterV(in, c, o, out, 2, kWord, kSum, comm, nullptr);
    });
    check(5, 5, [&](void* in, void* out) {
      return HcclAlltoAllV(in, c, o, kWord, out, c, o, kWord, comm, nullptr);
    });
    check(5, 5, [&](void* in, void* out) {
      return HcclAlltoAllVC(in, matrix.data(), kWord, out, kWord, comm, nullptr);
    });

    // Only the root's buffer has to be large.
    const OnDevice small(blank(2)), other(blank(rank == 0 ? 4 : 1));
    EXPECT_OK(HcclScatter(other, small, 2, kWord, 0, comm, nullptr));
    EXPECT_OK(HcclReduce(small, other, 2, kWord, kSum, 0, comm, nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    HcclSendRecvItem item{HCCL_RECV, small, 3, kWord, 0};
    EXPECT_REFUSED(HcclBatchSendRecv(&item, 1, comm, nullptr), HCCL_E_PARA, "overruns");
  });
}

TEST(AclOverruns, ThePeersOfARefusedCollectiveAreTold) {
  on_hccl_ranks(2, Mode::processes, [](int rank, HcclComm comm) {
    const OnDevice data(blank(1 + rank));
    EXPECT_EQ(HcclAllReduce(data, data, 2, kWord, kSum, comm, nullptr),
              rank == 0 ? HCCL_E_PARA : HCCL_SUCCESS);
    if (rank == 1) EXPECT_REFUSED(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE, "rank 0");
  });
}

TEST(AclOverruns, LcalAndAtbAreCheckedToo) {
  alone([] {
    constexpr int kBad = Lcal::LCAL_ERROR_PARA_CHECK_FAIL;
    const OnDevice small(blank(2)), large(blank(16)), other(blank(16));
    Lcal::LcalComm comm(0, 1);
    ASSERT_OK(comm.Init());
    EXPECT_REFUSED(Lcal::Lccl(comm).AllReduce(large, small, 3, kWord), kBad, "overruns");
    EXPECT_REFUSED(Lcal::Lccl(comm).All2All(small, large, 4, 1, 2, kWord, nullptr), kBad,
                   "overruns");
    EXPECT_REFUSED(Lcal::Lccl(comm).AllReduce(large, other, 8, HCCL_DATA_TYPE_INT8, kSum, nullptr,
                                              HCCL_DATA_TYPE_FP16, small, 8),
                   kBad, "the scale overruns");

    Lcal::Lcoc products(comm);
    Lcal::CoCParamDesc desc;
    desc.mmInfo = {.batchSize = 2, .m = 2, .k = 2, .n = 2};
    ASSERT_OK(products.SetParam(Lcal::LcalType::MATMUL_ALL_REDUCE, {}, desc));
    EXPECT_REFUSED(products.MatmulAllReduce({large, other}, {small}, nullptr), kBad,
                   "the output overruns");

    atb::Context* context = nullptr;
    atb::Operation* operation = nullptr;
    atb::infer::AllReduceParam param;
    param.rankSize = 1;
    ASSERT_OK(atb::CreateContext(&context));
    ASSERT_OK(atb::CreateOperation(param, &operation));
    const atb::TensorDesc three{ACL_INT32, ACL_FORMAT_ND, {{3}, 1}};
    const atb::VariantPack pack{{{three, large, nullptr, 12}}, {{three, small, nullptr, 12}}};
    uint64_t workspace = 0;
    ASSERT_OK(operation->Setup(pack, workspace, context));
    EXPECT_REFUSED(operation->Execute(pack, nullptr, 0, context), atb::ERROR_INVALID_PARAM,
                   "overruns");
    EXPECT_OK(atb::DestroyOperation(operation));
    EXPECT_OK(atb::DestroyContext(context));
  });
}

/// `queue` has its first argument copied to its second. That is freed before the copy can run.
void expect_free_is_harmless(
    const std::function<void(int32_t*, int32_t*)>& queue,
    const std::function<void()>& finish = [] {}) {
  const OnDevice out(blank(1));
  int32_t* in = new_int(7);
  const Gate gate(nullptr);
  queue(in, out.data());
  EXPECT_OK(aclrtFree(in));
  EXPECT_REFUSED(aclrtFree(in), kRefused, "freed already");
  EXPECT_REFUSED(fill_on(nullptr, in, 0), kRefused, "freed");
  const OnDevice next_owner(Ints{8});
  gate.open();
  EXPECT_OK(aclrtSynchronizeStream(nullptr));
  finish();
  EXPECT_EQ(out.read(), Ints{7});
  int32_t* again = new_int(0);
  EXPECT_EQ(again, in) << "The block has not been given back.";
  EXPECT_OK(aclrtFree(again));
}

TEST(AclFrees, SpareEveryKindOfQueuedWork) {
  alone([] {
    expect_free_is_harmless(
        [](int32_t* in, int32_t* out) { EXPECT_OK(copy_on(nullptr, out, in)); });

    std::function<void()> copy;
    const auto by_callback = [&](aclrtCallbackBlockType type) {
      return [&copy, type](int32_t* in, int32_t* out) {
        copy = [=] { *out = *in; };
        EXPECT_OK(launch(nullptr, copy, type));
      };
    };
    expect_free_is_harmless(by_callback(ACL_CALLBACK_BLOCK));
    expect_free_is_harmless(by_callback(ACL_CALLBACK_NO_BLOCK));
    EXPECT_OK(aclrtSubscribeReport(pthread_self(), nullptr));
    expect_free_is_harmless(by_callback(ACL_CALLBACK_NO_BLOCK),
                            [] { EXPECT_OK(aclrtProcessReport(-1)); });

    expect_free_is_harmless([](int32_t* in, int32_t* out) {
      tutti_graph* graph = nullptr;
      ASSERT_OK(tutti_graph_create(nullptr, &graph));
      EXPECT_OK(tutti_graph_add_copy(graph, out, in, 4, nullptr));
      EXPECT_OK(ge::LaunchGraph(graph, nullptr));
      EXPECT_OK(tutti_graph_destroy(graph));
    });
  });
}

TEST(AclFrees, SpareACcuKernel) {
  on_one_rig([](const Rig& rig) {
    expect_free_is_harmless([&](int32_t* in, int32_t* out) {
      const auto local_of = [](int32_t* word) {
        AscendC::ccu::LocalAddr place;
        place.addr = address_of(word);
        place.token = token_for(word, 4);
        return place;
      };
      const CcuKernelHandle kernel = rig.kernel([&] {
        AscendC::ccu::Event done;
        EXPECT_OK(LocalCopy(local_of(out), local_of(in), constant(4), done));
        EXPECT_OK(EventWait(done));
      });
      EXPECT_OK(HcommCcuKernelLaunch(rig.thread, kernel, nullptr, 0));
    });
  });
}

TEST(AclFrees, SpareAnAtbOperation) {
  alone([] {
    atb::Context* context = nullptr;
    atb::Operation* operation = nullptr;
    atb::infer::ElewiseParam param;
    param.elewiseType = atb::infer::ElewiseParam::ELEWISE_ADD;
    ASSERT_OK(atb::CreateContext(&context));
    ASSERT_OK(atb::CreateOperation(param, &operation));
    const OnDevice zero(Ints{0});
    expect_free_is_harmless([&](int32_t* in, int32_t* out) {
      const auto tensor = [](void* data) {
        return atb::Tensor{{ACL_INT32, ACL_FORMAT_ND, {{1}, 1}}, data, nullptr, 4};
      };
      const atb::VariantPack pack{{tensor(in), tensor(zero)}, {tensor(out)}};
      uint64_t workspace = 0;
      EXPECT_OK(operation->Setup(pack, workspace, context));
      EXPECT_OK(operation->Execute(pack, nullptr, 0, context));
    });
    EXPECT_OK(atb::DestroyOperation(operation));
    EXPECT_OK(atb::DestroyContext(context));
  });
}

TEST(AclFrees, DoNotWaitForRanksThatAreThreads) {
  const Latch freed(1);
  on_hccl_ranks(2, Mode::threads, [&](int rank, HcclComm comm) {
    const OnDevice out(blank(1));
    int32_t* in = new_int(rank + 1);
    if (rank == 1) freed.wait();
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclAllReduce(in, out, 1, kWord, kSum, comm, nullptr));
    if (rank == 1) EXPECT_OK(aclrtFree(in));
    EXPECT_OK(HcclGroupEnd());
    if (rank == 0) {
      EXPECT_OK(aclrtFree(in));
      freed.count_down();
    }
    EXPECT_EQ(out.read(), Ints{3});
  });
}

TEST(AclFrees, AStuckStreamKeepsNoBlockThatItCannotTouch) {
  alone([] {
    auto nothing = [] {};
    aclrtStream copying = new_stream(), calling = new_stream();
    const OnDevice used(blank(1));
    const Gate first(copying), second(calling);
    EXPECT_OK(launch(calling, nothing));
    int32_t* unrelated = new_int(1);
    EXPECT_OK(fill_on(copying, used, 0));
    EXPECT_OK(aclrtFree(unrelated));
    EXPECT_EQ(new_int(2), unrelated);
  });
}

}  // namespace
}  // namespace tutti::test
