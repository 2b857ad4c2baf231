// tutti.hpp, and the C calls that exist for wrappers.
#include <cstdlib>

#include "tasks.hpp"

struct Brain {
  uint16_t bits;
};
template <>
inline constexpr tutti_dtype tutti::dtype_of<Brain> = TUTTI_BFLOAT16;

namespace tutti::test {
namespace {

static_assert(dtype_of<int8_t> == TUTTI_INT8 && dtype_of<uint16_t> == TUTTI_UINT16 &&
              dtype_of<unsigned> == TUTTI_UINT32 && dtype_of<long long> == TUTTI_INT64 &&
              dtype_of<bool> == TUTTI_BOOL && dtype_of<double> == TUTTI_FLOAT64);
static_assert(std::convertible_to<const Ints&, In> && std::convertible_to<std::span<int>, Out>);
static_assert(!std::convertible_to<const Ints&, Out>, "a constant cannot be written");
static_assert(!std::convertible_to<Ints, In>, "queued work would outlive a temporary");

TEST(Wrapper, MakesEveryCallWithOrWithoutAStream) {
  on_ranks({}, [](const Comm& comm) {
    const int me = comm.rank();
    const Stream stream;
    const Ints in = ascending(4, 10 * me);
    const auto two = std::span(in).first(2);
    const std::array<size_t, 2> counts{1, 3}, offsets{3, 0}, halves{2, 2};
    const std::array<size_t, 4> matrix{1, 3, 3, 1};
    for (const On on : {On(), On(stream)}) {
      Ints out(4);
      const auto front = [&](size_t count) { return std::span(out).first(count); };
      const auto expect = [&](const Ints& on_0, const Ints& on_1) {
        stream.synchronize();
        EXPECT_EQ(out, me == 0 ? on_0 : on_1);
        std::ranges::fill(out, 0);
      };
      comm.all_reduce(in, out, TUTTI_MAX, on);
      expect({10, 11, 12, 13}, {10, 11, 12, 13});
      comm.reduce(in, me == 1 ? Out(out) : Out(), TUTTI_SUM, 1, on);
      expect({0, 0, 0, 0}, {10, 12, 14, 16});
      out[0] = 5 + me;
      comm.broadcast(out, 1, on);
      expect({6, 0, 0, 0}, {6, 0, 0, 0});
      comm.all_gather(two, out, on);
      expect({0, 1, 10, 11}, {0, 1, 10, 11});
      comm.all_gather_v(std::span(in).last(counts[me]), out, {counts, offsets}, on);
      expect({11, 12, 13, 3}, {11, 12, 13, 3});
      comm.reduce_scatter(in, front(2), TUTTI_SUM, on);
      expect({10, 12, 0, 0}, {14, 16, 0, 0});
      comm.reduce_scatter_v(in, {counts}, front(counts[me]), TUTTI_SUM, on);
      expect({10, 0, 0, 0}, {12, 14, 16, 0});
      comm.all_to_all(in, out, on);
      expect({0, 1, 10, 11}, {2, 3, 12, 13});
      comm.all_to_all_v(in, {halves}, out, {halves}, on);
      expect({0, 1, 10, 11}, {2, 3, 12, 13});
      comm.all_to_all_matrix(in, out, matrix, on);
      expect({0, 10, 11, 12}, {1, 2, 3, 13});
      comm.gather(two, out, 0, on);
      expect({0, 1, 10, 11}, {0, 0, 0, 0});
      comm.scatter(in, front(2), 1, on);
      expect({10, 11, 0, 0}, {12, 13, 0, 0});
      comm.send(two, 1 - me, 7, on);
      comm.recv(out, 1 - me, 7, on);
      expect({10, 11, 0, 0}, {0, 1, 0, 0});
    }
    std::array<Brain, 1> one{{{0x3f80}}};
    comm.all_reduce(one, one);
    EXPECT_EQ(one[0].bits, 0x4000);
    EXPECT_EQ(comm.history().back().dtype, TUTTI_BFLOAT16);
  });
}

TEST(Wrapper, ManagesCommunicatorsAndRequests) {
  const tutti_unique_id id = unique_id();
  expect_all_passed(run_forked(2, [&](int rank) {
    const Comm comm(tutti_comm_options{.id = &id, .rank = rank, .size = 2});
    EXPECT_EQ(static_cast<bool>(comm.split(rank - 1)), rank == 1);
    const Comm reversed = comm.subgroup(std::array{1, 0});
    EXPECT_EQ(reversed.rank(), 1 - rank);
    comm.set_timeout(kTimeout.count());
    comm.set_algorithm("two_shot");
    Ints data(100, 2);
    const Request request = comm.start(std::array{sum_call(data), send_call(data, 1 - rank, 3)});
    request.wait();
    EXPECT_TRUE(request.test());
    EXPECT_STREQ(comm.history().back().algorithm, "two_shot");
    EXPECT_EQ(comm.recv(data, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG).tag, 3);
    if (rank == 1) reversed.abort("enough");
    comm.barrier();
    const Failure failure = failure_of([&] { reversed.check_alive(); });
    EXPECT_EQ(failure.status(), TUTTI_ERROR_ABORTED);
    EXPECT_EQ(failure.rank(), 0);
    EXPECT_NE(std::string(failure.what()).find("enough"), std::string::npos);
  }));
}

TEST(Wrapper, RefusesBuffersThatDoNotFitAndTellsThePeers) {
  const Latch heard(2);
  on_ranks({}, [&](const Comm& comm) {
    Ints three(3), four(4);
    std::vector<float> floats(4);
    const std::array<size_t, 2> halves{2, 2}, far{0, 3};
    const std::vector<std::function<void()>> calls{
        [&] { comm.all_reduce(four, three); },
        [&] { comm.all_reduce(four, floats); },
        [&] { comm.all_gather(three, four); },
        [&] { comm.reduce_scatter(four, three); },
        [&] { comm.all_to_all(three, three); },
        [&] { comm.all_to_all_v(four, {halves}, three, {halves}); },
        [&] {
          comm.all_gather_v(std::span(three).first(2), four, {halves, far});
        },
        [&] { comm.all_to_all_matrix(four, three, halves); },
        [&] { Stream().copy(three, four); },
        [&] { rebind(four, three); }};
    for (const auto& call : calls) EXPECT_EQ(failure_of(call).status(), kBad);
    expect_usable(comm.get());
    const Failure failure =
        failure_of([&] { comm.all_reduce(four, comm.rank() == 1 ? three : four); });
    EXPECT_EQ(failure.status(), comm.rank() == 1 ? kBad : TUTTI_ERROR_MISMATCH);
    heard.arrive_and_wait();
  });
}

TEST(Wrapper, TakesMoveOnlyLambdasAndEndsACaptureThatThrows) {
  alone([] {
    const Stream stream;
    EXPECT_THROW(Graph().capture({stream}, throw_disk_full), Failure);
    stream.run([value = std::make_unique<int>(3)] { throw *value; });
    EXPECT_ERROR(sync(stream), TUTTI_ERROR_ABORTED, {"unknown exception"});
  });
}

TEST(Wrapper, AStreamPrintsTheFailureThatNobodyAskedFor) {
  alone([] {
    ::testing::internal::CaptureStderr();
    Stream().run([] {});
    Stream().run([] { throw std::runtime_error("no input"); });
    const std::string printed = ::testing::internal::GetCapturedStderr();
    EXPECT_EQ(std::ranges::count(printed, '\n'), 1);
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, "no input", printed);
  });
}

TEST(Share, LetsEveryRankWriteEveryRange) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    on_ranks({3, mode}, [](const Comm& comm) {
      const SharedArray<int> padding(5000 * comm.rank() + 1), mine(3 + comm.rank());
      const std::vector<int*> peers = comm.share(mine);
      for (int* theirs : peers) theirs[comm.rank()] = comm.rank() + 1;
      comm.barrier();
      EXPECT_EQ(Ints(mine.begin(), mine.begin() + 3), (Ints{1, 2, 3}));

      // The addresses outlast the mapping of much more of each arena.
      const SharedArray<int> large(size_t{1} << 28);
      comm.share(large);
      for (const int* theirs : peers) EXPECT_EQ(theirs[2], 3);

      int ordinary = 0;
      std::array<void*, 3> addresses{};
      EXPECT_ERROR(tutti_comm_share(comm.get(), &ordinary, 4, addresses.data()), kBad,
                   {"tutti_alloc"});
      expect_usable(comm.get());
    });
  }
}

TEST(Basics, FailSetsTheLastError) {
  EXPECT_ERROR(tutti_fail(TUTTI_ERROR_TIMEOUT, "100% {late}"), TUTTI_ERROR_TIMEOUT, {}, -1);
  EXPECT_OK(tutti_fail(TUTTI_OK, "not an error"));
  EXPECT_STREQ(tutti_last_error(), "100% {late}");
  EXPECT_EQ(tutti_fail(kBad, nullptr), kBad);
  EXPECT_STREQ(tutti_last_error(), "");
}

TEST(Basics, SettingGivesTheValueInForce) {
  alone([] {
    double value = 0;
    unsetenv("TUTTI_DEVICE_COUNT");
    EXPECT_EQ(setting("TUTTI_DEVICE_COUNT"), 8);
    setenv("TUTTI_DEVICE_COUNT", "3", 1);
    EXPECT_EQ(setting("TUTTI_DEVICE_COUNT"), 3);
    setenv("TUTTI_DEVICE_COUNT", "many", 1);
    EXPECT_ERROR(tutti_setting("TUTTI_DEVICE_COUNT", &value), kBad, {"\"many\""});
    EXPECT_ERROR(tutti_setting("TUTTI_ALGORITHM", &value), kBad, {"not a numeric"});
    EXPECT_ERROR(tutti_setting("PATH", &value), kBad, {"no setting"});
    EXPECT_ERROR(tutti_setting(nullptr, &value), kBad);
  });
}

}  // namespace
}  // namespace tutti::test
