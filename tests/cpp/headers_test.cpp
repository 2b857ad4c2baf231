// The C++ headers beside tutti.hpp, and what it wraps of C headers other than tutti.h.
#include <gmock/gmock.h>

#include <tutti/fused.hpp>
#include <tutti/launch.hpp>
#include <tutti/quantised.hpp>
#include <tutti/table.hpp>

#include "support/trace_folder.hpp"
#include "tasks/tasks.hpp"

namespace tutti::test {
namespace {

using Floats = std::vector<float>;
using testing::HasSubstr;

TEST(CppComm, ReadsItsFlightRecorder) {
  const auto traced = [](tutti_comm_options&) { setenv("TUTTI_TRACE", "1", 1); };
  on_ranks({.prepare = traced}, [](const Comm& comm) {
    EXPECT_EQ(comm.host(0), 0);
    EXPECT_EQ(comm.host(2), -1);
    ASSERT_TRUE(comm.is_traced());
    const Totals before = comm.totals();
    Ints data(5);
    sum(comm, data);
    EXPECT_EQ(comm.totals().calls, before.calls + 1);
    EXPECT_EQ(comm.totals().bytes, before.bytes + 20);
    const auto ends = comm.trace(100, TUTTI_TRACE_END);
    ASSERT_EQ(ends.size(), before.calls + 1);
    EXPECT_EQ(ends.back().count, 5);
    EXPECT_EQ(comm.trace(1).size(), 1);
  });
}

TEST(CppStream, FromCudaIsOfThatKind) {
  alone([] {
    const Stream stream = Stream::from_cuda(nullptr);
    EXPECT_EQ(failure_of([&] { stream.run([] {}); }).status(), TUTTI_ERROR_UNSUPPORTED);
    Stream(nullptr).run([] {});
  });
}

TEST(CppComm, AttachesCudaOrSaysWhatIsMissing) {
  on_ranks({1}, [](const Comm& comm) {
    setenv("TUTTI_CUDA_MODULE", "/no/such/module.so", 1);
    EXPECT_THAT(failure_of([&] { comm.attach_cuda(); }).what(), HasSubstr("/no/such/module.so"));
  });
}

TEST(CppProgram, GivesTheCheckersReportOrThrowsIt) {
  const auto copying = [](int ranks) {
    return Program({.name = "copy", .ranks = ranks},
                   [](program::Builder& p) { p.copy(p.output(), p.input(), p.bytes()); });
  };
  EXPECT_THAT(copying(1).verify(), HasSubstr("passes"));
  const Failure failure = failure_of([&] { copying(2).verify({.repeats = 1}); });
  EXPECT_EQ(failure.status(), TUTTI_ERROR_PROGRAM);
  EXPECT_THAT(failure.what(), HasSubstr("wrong result"));
}

TEST(CppRankTable, JoinsAllOfItsRanksOrSome) {
  const TraceFolder folder;
  const std::string path = folder.path() + "/table.json";
  std::ofstream(path) << R"({"version": "1.0", "status": "completed", "server_count": "1",
      "server_list": [{"server_id": "a", "device": [{"device_id": "4", "rank_id": "0"},
                                                    {"device_id": "6", "rank_id": "1"}]}]})";
  expect_all_passed(run_forked(2, [&](int rank) {
    setenv("TUTTI_JOB_ID", path.c_str(), 1);
    const RankTable table(path.c_str());
    EXPECT_EQ(table.size(), 2);
    EXPECT_EQ(table.host(1), 0);
    EXPECT_EQ(table.device(1), 6);
    EXPECT_THAT(table.digest(), testing::MatchesRegex("[0-9a-f]+"));
    EXPECT_EQ(gather_all(table.join({.rank = rank}).get(), rank), (Ints{0, 1}));
    EXPECT_EQ(gather_all(table.join({.rank = 1 - rank}, std::array{1, 0}).get(), rank),
              (Ints{1, 0}));
  }));
  EXPECT_EQ(failure_of([] { const RankTable table("/no/such/table"); }).status(),
            TUTTI_ERROR_SYSTEM);
}

TEST(CppQuantiser, MakesEveryCallWithItsOptionsAndItsOwnState) {
  on_ranks({}, [](const Comm& comm) {
    // Beside 127, int8 rounds 0.25 to 0.
    const Floats in{127, 0.25F, 127, 0.25F};
    Floats out(4), half(2), twice(8);
    const Stream stream;
    const Quantiser quantiser({.least_bytes = 1});
    quantiser.all_gather(comm, in, twice, stream);
    quantiser.reduce_scatter(comm, in, half, TUTTI_SUM, stream);
    stream.synchronize();
    EXPECT_EQ(twice, (Floats{127, 0, 127, 0, 127, 0, 127, 0}));
    EXPECT_EQ(half, (Floats{254, 0.25F}));
    Quantiser().all_reduce(comm, in, out, TUTTI_AVERAGE);
    EXPECT_EQ(out, in);

    const Quantiser remembering({.flags = TUTTI_QUANT_ERROR_FEEDBACK, .least_bytes = 1});
    float total = 0;
    for (int call = 0; call < 40; ++call) {
      remembering.all_reduce(comm, in, out);
      total += out[1];
    }
    EXPECT_NEAR(total, 20, 3);

    const std::vector<int8_t> bytes{1, 2, 3, 4};
    const Floats scales{1, 10}, offset{1};
    dequantised_all_reduce(comm, bytes, out, scales, offset);
    EXPECT_EQ(out, (Floats{4, 60, 8, 100}));
    dequantised_all_reduce(comm, bytes, out, scales);
    EXPECT_EQ(out, (Floats{2, 40, 6, 80}));
  });
}

TEST(CppProducts, TakeTheirOperandsFromRanges) {
  on_ranks({}, [](const Comm& comm) {
    const char* library = nullptr;
    ASSERT_OK(tutti_matmul_library(&library));
    const Floats a{1, 2, 3, 4}, weight{1, 0, 1, 1}, bias{10, 20};
    Floats out(4), row(2), tall(8), gathered(8);
    Product p{.m = 2, .k = 2, .n = 2, .a = a, .weight = weight, .bias = bias, .out = out};
    matmul(p);
    EXPECT_EQ(out, (Floats{13, 22, 17, 24}));
    p.transposed = true;
    matmul_all_reduce(comm, p);
    EXPECT_EQ(out, (Floats{12, 26, 16, 34}));
    p.out = row;
    matmul_reduce_scatter(comm, p);
    EXPECT_EQ(row, comm.rank() == 0 ? (Floats{12, 26}) : (Floats{16, 34}));
    p.bias = {};
    p.out = tall;
    p.gathered = gathered;
    const Stream stream;
    all_gather_matmul(comm, p, stream);
    stream.synchronize();
    EXPECT_EQ(tall, (Floats{1, 3, 3, 7, 1, 3, 3, 7}));
    EXPECT_EQ(gathered, (Floats{1, 2, 3, 4, 1, 2, 3, 4}));
  });
}

TEST(CppTiledCall, PassesTilesToLambdasAndTakesTheirExceptions) {
  on_ranks({}, [](const Comm& comm) {
    Ints out(12), seen(12);
    const Stream stream;
    const auto count = [](size_t first_row, std::span<int> tile) {
      std::ranges::copy(ascending(tile.size(), 3 * static_cast<int>(first_row)), tile.begin());
    };
    const auto look = [&](size_t first_row, std::span<const int> tile) {
      std::ranges::copy(tile, &seen[3 * first_row]);
    };
    submit_tiled<int>(comm,
                      {.op = TUTTI_MAX,
                       .rows = 4,
                       .row_length = 3,
                       .tile_rows = 2,
                       .out = out,
                       .produce = count,
                       .consume = look},
                      stream);
    stream.synchronize();
    EXPECT_EQ(out, ascending(12, 0));
    EXPECT_EQ(seen, out);

    const Ints own{comm.rank(), 7};
    submit_tiled<int>(comm, {.kind = TUTTI_ALL_GATHER,
                             .rows = 1,
                             .row_length = 2,
                             .in = own,
                             .out = std::span(out).first(4)});
    EXPECT_EQ(Ints(out.begin(), out.begin() + 4), (Ints{0, 7, 1, 7}));

    const auto fail = [](size_t, std::span<int>) { throw_disk_full(); };
    const Failure failure = failure_of([&] {
      submit_tiled<int>(comm, {.rows = 4, .row_length = 3, .out = out, .produce = fail});
    });
    EXPECT_EQ(failure.status(), TUTTI_ERROR_SYSTEM);
    EXPECT_THAT(failure.what(), HasSubstr("the disk is full"));
  });
}

TEST(CppBuffers, ThatDoNotFitAreRefusedAndThePeersAreTold) {
  const Latch heard(2);
  on_ranks({}, [&](const Comm& comm) {
    Floats three(3), four(4), out(4);
    Ints ints(4);
    const Quantiser quantiser({.least_bytes = 1});
    const Product p{.m = 2, .k = 2, .n = 2, .a = four, .weight = four, .out = out};
    const std::vector<std::function<void()>> calls{
        [&] { quantiser.all_reduce(comm, four, three); },
        [&] { quantiser.reduce_scatter(comm, four, three); },
        [&] { quantiser.all_gather(comm, three, four); },
        [&] { dequantised_all_reduce(comm, ints, out, four); },
        [&] { matmul({.m = 2, .k = 2, .n = 2, .a = four, .weight = ints, .out = out}); },
        [&] {
          matmul_all_reduce(
              comm, {.m = 2, .k = 2, .n = 2, .a = four, .weight = four, .bias = three, .out = out});
        },
        [&] { matmul_reduce_scatter(comm, p); },
        [&] { all_gather_matmul(comm, p); },
        [&] {
          submit_tiled<float>(
              comm,
              {.kind = TUTTI_REDUCE_SCATTER, .rows = 2, .row_length = 2, .in = four, .out = out});
        },
        [&] {
          Operator().add_input(four, {3, 2});
        }};
    for (const auto& call : calls) EXPECT_THAT(failure_of(call).what(), HasSubstr("not fit"));
    expect_usable(comm.get());
    const Failure failure =
        failure_of([&] { quantiser.all_reduce(comm, four, comm.rank() == 1 ? three : out); });
    EXPECT_EQ(failure.status(), comm.rank() == 1 ? kBad : TUTTI_ERROR_MISMATCH);
    heard.arrive_and_wait();
  });
}

struct ScaleArgs {
  tutti_queue* queue;
  const int32_t* in;
  int32_t* out;
  int32_t* workspace;
  const int32_t* factor;
};

tutti_status scale_and_sum(const void* block, const tutti_worker* /*worker*/) {
  const auto& args = *static_cast<const ScaleArgs*>(block);
  for (size_t i = 0; i < 4; ++i) args.workspace[i] = args.in[i] * *args.factor;
  const tutti_call call{sizeof call, TUTTI_ALL_REDUCE, TUTTI_INT32, TUTTI_SUM,
                        0,           args.workspace,   args.out,    4};
  const tutti_status status = tutti_queue_put(args.queue, 0, &call);
  return status != TUTTI_OK ? status : tutti_queue_commit(args.queue, 0);
}

TEST(CppLaunchList, IsSerialisedParsedAndRun) {
  on_ranks({}, [](const Comm& comm) {
    const std::array<tutti_launch, 2> tasks{
        {{.struct_size = sizeof(tutti_launch), .kind = TUTTI_LAUNCH_SERVER, .stream = 1},
         {.struct_size = sizeof(tutti_launch),
          .args_format = "{hi.hcom0*}{i0*}{o0*}{ws0*}{t}",
          .symbol = "scale"}}};
    const LaunchList list = LaunchList::parse(LaunchList(tasks).serialize());
    ASSERT_EQ(list.size(), 2);
    EXPECT_STREQ(list.at(1).symbol, "scale");
    EXPECT_EQ(failure_of([&] { list.at(2); }).status(), kBad);

    const Ints in = ascending(4, comm.rank());
    Ints out(4), workspace(4);
    Operator op("layer");
    op.add_input(in, {2, 2});
    op.add_output(out);
    op.add_workspace(workspace);
    op.set_tiling(int32_t{10});
    op.set_group("group", comm);
    op.set_timeout(kTimeout.count());
    op.set_function(nullptr, "scale", scale_and_sum);
    EXPECT_THAT(failure_of([&] { op.load_library("more", "/no/such.so"); }).what(),
                HasSubstr("/no/such.so"));
    Graph graph;
    EXPECT_EQ(add_launches(graph, list, op), 0);
    graph.launch();
    EXPECT_EQ(out, (Ints{10, 30, 50, 70}));
  });
}

}  // namespace
}  // namespace tutti::test
