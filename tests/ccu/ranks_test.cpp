// CCU kernels on several ranks.

#include <ccu/all_gather.hpp>
#include <ccu/all_reduce.hpp>
#include <ccu/reduce_scatter.hpp>
#include <mutex>

#include "rig.hpp"

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using example::Ends;
using example::leave_together;
using ::testing::Each;

enum class Memory : uint8_t { device, heap };

class CcuRanks : public ::testing::TestWithParam<std::tuple<Mode, Memory>> {
 protected:
  using Floats = std::vector<float>;

  /// A rank's input and output. They stay until the process ends, as registrations do.
  struct Pair {
    float* in;
    float* out;
    example::Buffers buffers;
  };

  static Pair pair(uint32_t rank, size_t count) {
    const auto allocate = [bytes = count * sizeof(float)] {
      static std::mutex mutex;
      static std::vector<Floats> heap;
      void* memory = nullptr;
      if (std::get<Memory>(GetParam()) == Memory::device) {
        EXPECT_OK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
      } else {
        const std::lock_guard lock(mutex);
        memory = heap.emplace_back(bytes / sizeof(float)).data();
      }
      token_for(memory, bytes);
      return static_cast<float*>(memory);
    };
    float* in = allocate();
    float* out = allocate();
    for (size_t i = 0; i < count; ++i) in[i] = input(rank, i);
    return {in, out, {address_of(in), address_of(out), token_for(in, 1)}};
  }

  static float input(uint32_t rank, size_t i) { return static_cast<float>(i + 1000 * rank); }
  static float sum(uint32_t ranks, size_t i) {
    return ranks == 0 ? 0 : sum(ranks - 1, i) + input(ranks - 1, i);
  }
  static void expect_values(const float* out, size_t count, auto expected) {
    for (size_t i = 0; i < count; ++i)
      ASSERT_EQ(out[i], expected(i)) << "at " << i << " of " << count;
  }
  static void run_examples(const Rig& rig) {
    const auto gather = rig.add("all_gather", example::all_gather);
    const auto scatter = rig.add("reduce_scatter", example::reduce_scatter);
    const auto reduce = rig.add("all_reduce", example::all_reduce);
    for (const size_t block : {1, 1024, 4096, 14001}) {
      const size_t count = block * rig.size;
      const auto [in, out, b] = pair(rig.rank, count);
      rig.run(gather, {b.in, b.out, b.token, block * sizeof(float)});
      expect_values(out, count, [&](size_t i) { return input(i / block, i % block); });
      rig.run(scatter, {b.in, b.out, b.token, block * sizeof(float)});
      expect_values(out, block, [&](size_t i) { return sum(rig.size, rig.rank * block + i); });

      launch_all_reduce(rig, reduce, b, count);
      launch_all_reduce(rig, reduce, {b.in, b.in, b.token}, count - 1);
      ASSERT_OK(aclrtSynchronizeStream(nullptr));
      expect_values(out, count, [&](size_t i) { return sum(rig.size, i); });
      expect_values(in, count, [&](size_t i) {
        return i + 1 < count ? sum(rig.size, i) : input(rig.rank, i);
      });
    }
  }
  static void on(int size, const std::function<void(const Rig&)>& body) {
    on_rigs(size, std::get<Mode>(GetParam()), Check::off, body);
  }
};

INSTANTIATE_TEST_SUITE_P(Everywhere, CcuRanks,
                         ::testing::Combine(::testing::Values(Mode::processes, Mode::threads),
                                            ::testing::Values(Memory::device, Memory::heap)));

TEST_P(CcuRanks, TheExamplesAreRightAtEverySize) { on(3, run_examples); }

TEST_P(CcuRanks, TheExamplesAreRightAcrossHosts) {
  if (std::get<Mode>(GetParam()) == Mode::threads) GTEST_SKIP() << "threads share their TUTTI_HOST";
  HcclRootInfo root;
  ASSERT_OK(HcclGetRootInfo(&root));
  on_ranks(3, Mode::processes, [&](int rank) {
    setenv("TUTTI_CHECK", "0", 1);
    setenv("TUTTI_HOST", rank == 1 ? "west" : "east", 1);
    HcclComm comm = nullptr;
    ASSERT_OK(HcclCommInitRootInfo(3, &root, rank, &comm));
    CommLink* link = nullptr;
    uint32_t count = 0;
    for (const uint32_t layer : {0, 1}) {
      EXPECT_OK(HcclRankGraphGetLinks(comm, layer, 0, 2, &link, &count));
      EXPECT_EQ(count, 1 - layer);
      EXPECT_OK(HcclRankGraphGetLinks(comm, layer, 0, 1, &link, &count));
      ASSERT_EQ(count, layer);
    }
    EXPECT_EQ(link->dstEndpointDesc.loc.host, 1);
    run_examples(Rig(comm));
    EXPECT_OK(HcclCommDestroy(comm));
  });
}

TEST_P(CcuRanks, ConcurrentReductionsIntoOneRangeLoseNothing) {
  on(4, [](const Rig& rig) {
    constexpr size_t kCount = 8192, kRounds = 100;
    const auto [in, out, b] = pair(rig.rank, kCount);
    rig.run(
        [&] {
          const Ends ends(rig);
          const Variable round = constant(0), bytes = constant(kCount * sizeof(float));
          Event done;
          CCU_WHILE(round < kRounds) {
            if (rig.rank == 0) {
              LocalReduce(ends.out, ends.in, bytes, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, done);
            } else {
              WriteReduce(rig.channels[0], ends.peer_out[0], ends.in, bytes, HCCL_DATA_TYPE_FP32,
                          HCCL_REDUCE_SUM, done);
            }
            EventWait(done);
            round += 1;
          }
          leave_together(rig);
        },
        {b.in, b.out, b.token});
    expect_values(out, kCount,
                  [&](size_t i) { return rig.rank == 0 ? kRounds * sum(rig.size, i) : 0; });
  });
}

TEST_P(CcuRanks, AnAccessBeyondThePeersMemoryIsAnError) {
  on(2, [](const Rig& rig) {
    const auto [in, out, b] = pair(rig.rank, 1000);
    const Floats large(1 << 20, 1);
    const auto kernel = rig.kernel([&] {
      const Ends ends(rig);
      Event done;
      if (rig.rank == 0) {
        Write(rig.next(), ends.peer_out[1], local(large.data()),
              constant(large.size() * sizeof(float)), done);
        EventWait(done);
      }
      leave_together(rig);
    });
    const std::string error = rig.attempt(kernel, {b.in, b.out, b.token});
    EXPECT_THAT(error, ::testing::HasSubstr("not in rank 1's registered memory"));
    EXPECT_THAT(error, ::testing::HasSubstr("ranks_test.cpp:"));
    EXPECT_THAT(Floats(out, out + 1000), Each(0));
  });
}

TEST(CcuChannels, KeepApartTheirWordsAndHoldEarlyRecords) {
  const Latch sent(2);
  on_rigs(2, Mode::processes, Check::off, [&](const Rig& rig) {
    HcclChannelDesc descs[2];
    ASSERT_OK(HcclChannelDescInit(descs, 2));
    descs[0].remoteRank = descs[1].remoteRank = 1 - rig.rank;
    ChannelHandle channels[2];
    ASSERT_OK(HcclChannelAcquire(rig.comm, COMM_ENGINE_CCU, descs, 2, channels));
    EXPECT_EQ(channels[0], rig.next());

    rig.run([&] {
      for (uint32_t i = 0; i < 16; ++i)
        WriteVariableWithNotify(channels[i / 8], constant(100 * rig.rank + i), i % 8, 7 - i % 8,
                                0x8000);
    });
    sent.arrive_and_wait();
    Results results;
    rig.run([&] {
      for (uint32_t i = 0; i < 16; ++i) {
        NotifyWait(channels[i / 8], 7 - i % 8, 0x8000);
        results.put(GetResByChannel<Variable>(channels[i / 8], i % 8));
      }
    });
    const Ints expected = ramp(1 - rig.rank, 16);
    EXPECT_EQ(results.read(), Words(expected.begin(), expected.end()));
  });
}

}  // namespace
}  // namespace tutti::test
