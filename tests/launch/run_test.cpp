// Lists of launch descriptions, loaded into graphs and run.
#include <dlfcn.h>

#include "operator.hpp"

namespace tutti::test {
namespace {

constexpr const char* kQueue = "{hi.hcom0*}";
constexpr const char* kQueueAndOutput = "{hi.hcom0*}{o0*}";
constexpr auto kNothing = [](const Seen&) {};

TEST(ArgumentBlocks, HoldWhatTheirFormatSays) {
  struct Block {
    int32_t *first, *absent, *list[2], **folded;
    const tutti_operand_list* described;
    tutti_operand_list direct;
    int32_t *third, *output, *workspaces[2];
    const double *tiling, *tail;
    uint32_t small, gap, odd;
    uint64_t large, placeholder, ffts, *overflow;
    int32_t* all[4];
  };
  alone([] {
    int32_t memory[7] = {};
    const int64_t shape[] = {1, 1};
    const tutti_operand inputs[] = {{memory, nullptr, 0, TUTTI_INT32},
                                    {memory + 1, shape, 1, TUTTI_INT32},
                                    {memory + 2, shape, 2, TUTTI_FLOAT32}};
    Ints output(3);
    const double tiling = 2.5;
    const Operator op;
    check(tutti_operator_add_input(op.get(), inputs, 1));
    check(tutti_operator_add_input(op.get(), nullptr, 0));
    check(tutti_operator_add_input(op.get(), inputs + 1, 2));
    op.add_output(output);
    check(tutti_operator_add_workspace(op.get(), memory + 5, 4));
    check(tutti_operator_add_workspace(op.get(), memory + 6, 4));
    check(tutti_operator_set_tiling(op.get(), &tiling, sizeof tiling));
    op.define("look", [&](const Seen& seen) {
      ASSERT_EQ(seen.worker->args_bytes, sizeof(Block));
      const auto& b = *static_cast<const Block*>(seen.args);
      using Addresses = std::vector<const void*>;
      EXPECT_EQ((Addresses{b.first, b.absent, b.list[0], b.list[1], b.folded[0], b.folded[1]}),
                (Addresses{memory, nullptr, memory + 1, memory + 2, memory + 1, memory + 2}));
      EXPECT_EQ((Addresses{b.third, b.output, b.workspaces[0], b.workspaces[1]}),
                (Addresses{memory + 2, output.data(), memory + 5, memory + 6}));
      EXPECT_EQ(Addresses(b.all, b.all + 4), (Addresses{memory, nullptr, memory + 1, memory + 2}));
      ASSERT_EQ(b.described->count, 2);
      EXPECT_EQ(b.described->operands[1].data, memory + 2);
      EXPECT_EQ(b.described->operands[1].dims, 2);
      EXPECT_EQ(b.described->operands[1].dtype, TUTTI_FLOAT32);
      ASSERT_EQ(b.direct.count, 1);
      EXPECT_EQ(b.direct.operands[0].shape[0], 3);
      EXPECT_EQ(*b.tiling, 2.5);
      EXPECT_EQ(b.tail, b.tiling);
      using Words = std::vector<uint64_t>;
      EXPECT_EQ((Words{b.small, b.gap, b.odd, b.large, b.placeholder, b.ffts, *b.overflow}),
                (Words{7, 0, 9, uint64_t{1} << 40, 0, 0, 0}));
      b.output[0] = 1;
    });
    EXPECT_OK(op.run({kernel("look",
                             "{i0*}{i1*}{i2*}{i2}{i_desc2}{o_desc0*}{i_instance2*}{o_instance0*}"
                             "{ws*}{t}{t_ffts.tail}{#.32b7}{.32b}{#.32b9}{#1099511627776}{}"
                             "{ffts_addr}{overflow_addr}{i*}")}));
    EXPECT_EQ(output[0], 1);

    EXPECT_ERROR(op.load({kernel("look", "{i3*}")}), kBad, {"task 0", "{i3*}", "inputs number 3"});
    EXPECT_ERROR(op.load({kernel("look", "{o_instance1*}")}), kBad, {"tensors number 1"});
    EXPECT_ERROR(op.load({kernel("look", kQueue)}), kBad, {"groups number 0"});
    EXPECT_ERROR(op.load({kernel("look", "{what}")}), kBad, {"{what}"});
    EXPECT_ERROR(op.load({kernel("look", "", 1025)}), kBad, {"1025 workers"});
  });
}

TEST(Workers, AllRunAtOnceAndMeetAtBarriers) {
  alone([] {
    Ints rounds(9);
    const Operator op;
    op.define("meet", [&](const Seen& seen) {
      for (int round = 1; round <= 20; ++round) {
        rounds.at(seen.worker->index) = round;
        check(tutti_worker_barrier(seen.worker));
        EXPECT_EQ(rounds, Ints(seen.worker->count, round));
        check(tutti_worker_barrier(seen.worker));
      }
    });
    EXPECT_OK(op.run({kernel("meet", nullptr, 9)}));
    EXPECT_EQ(rounds, Ints(9, 20));
    op.define("desert", [](const Seen& seen) {
      if (seen.worker->index == 2) check(tutti_worker_barrier(seen.worker));
    });
    EXPECT_ERROR(op.run({kernel("desert", nullptr, 3)}), kBad, {"worker 2", "has returned"});
  });
}

TEST(Lists, FollowTheirStreamsAndPairRecordsWithWaits) {
  alone([] {
    std::vector<uint64_t> order;
    const Operator op;
    op.define("note",
              [&](const Seen& s) { order.push_back(*static_cast<const uint64_t*>(s.args)); });
    const auto wait = [](uint32_t stream) { return on_group(TUTTI_LAUNCH_WAIT, stream); };
    const auto record = [](uint32_t stream) { return on_group(TUTTI_LAUNCH_RECORD, stream); };
    EXPECT_OK(op.run({wait(5), kernel("note", "{#3}", 1, 5), wait(9), kernel("note", "{#4}", 0, 9),
                      kernel("note", "{#1}"), kernel("note", "{#2}"), record(0), record(5)}));
    EXPECT_EQ(order, (std::vector<uint64_t>{1, 2, 3, 4}));
    EXPECT_ERROR(op.load({record(0), wait(1), wait(2)}), kBad, {"node 2", "has no record"});
    EXPECT_ERROR(op.load({wait(0), record(0)}), kBad, {"cycle"});
  });
}

TEST(Lists, ThatCouldNotRunAreRefusedWhenLoaded) {
  on_ranks({.size = 1}, [](const Comm& comm) {
    const Operator op(&comm);
    op.define("k", kNothing);
    const tutti_launch client = kernel("k", kQueue);
    EXPECT_OK(op.load({server(), client}));
    EXPECT_ERROR(op.load({client}), kBad, {"0 servers for 1 kernels"});
    EXPECT_ERROR(op.load({server(), server(), client}), kBad, {"2 servers for 1 kernels"});
    EXPECT_ERROR(op.load({server(0), client}), kBad, {"never run together"});
    EXPECT_ERROR(
        op.load({client, on_group(TUTTI_LAUNCH_RECORD), on_group(TUTTI_LAUNCH_WAIT, 1), server()}),
        kBad, {"task 0", "task 3", "never run together"});
    EXPECT_ERROR(op.load({fusion({server(), server(), client})}), kBad, {"served twice"});
    const char* other = "other";
    EXPECT_ERROR(op.load({on_group(TUTTI_LAUNCH_PROGRAM, 0, &other)}), kBad,
                 {"no group \"other\""});
    EXPECT_ERROR(op.load({kernel("absent", "")}), kBad, {"absent", "tutti_operator_set_function"});
  });
}

// The workers finish in another order on each rank, and each waits for a result while it runs.
TEST(Queues, RunCallsByNumberWhileTheKernelRuns) {
  on_ranks({.size = 3}, [](const Comm& comm) {
    constexpr int kTiles = 4;
    Ints data(kTiles * (kTiles + 1) / 2);
    const Operator op(&comm);
    op.add_output(data);
    op.define("tiles", [&](const Seen& seen) {
      const int tile = static_cast<int>(seen.worker->index);
      int32_t* mine = seen.slot(1) + tile * (tile + 1) / 2;
      for (int turn = 0; turn < kTiles; ++turn) {
        if ((turn + tutti_queue_rank(seen.queue())) % kTiles == tile)
          seen.sum(tile, mine, tile + 1);
        check(tutti_worker_barrier(seen.worker));
      }
      check(tutti_queue_wait(seen.queue(), tile));
      for (int i = 0; i <= tile; ++i) mine[i] += tutti_queue_size(seen.queue());
    });
    const tutti_launch tiles = kernel("tiles", kQueueAndOutput, kTiles);
    const Launches parts{on_group(TUTTI_LAUNCH_PROGRAM), kernel("tiles", "{o0*}", kTiles)};
    const Launches shapes[] = {
        {server(), tiles}, {tiles, server()}, {fusion(parts, kQueueAndOutput)}};
    for (const Launches& launches : shapes) {
      const Graph graph;
      ASSERT_OK(op.load(graph, launches));
      Ints moved = ascending(data.size(), comm.rank()), after{comm.rank()};
      data = moved;
      const Stream stream, other;
      graph.launch(stream);
      graph.launch(other, {rebind(data, moved)});
      sum(comm, after);
      EXPECT_OK(sync(stream));
      EXPECT_OK(sync(other));
      for (size_t i = 0; i < data.size(); ++i) EXPECT_EQ(data[i], 3 * i + 3 + 3);
      EXPECT_EQ(moved, data);
      EXPECT_EQ(after[0], 3);
    }
  });
}

TEST(Queues, ServeSeveralKernelsAndSeveralGroups) {
  on_ranks({.size = 4}, [](const Comm& comm) {
    const Comm pair = comm.split(comm.rank() / 2);
    Ints data{1, 1};
    const Operator op(&comm);
    check(tutti_operator_set_group(op.get(), "pair", pair.get()));
    op.add_output(data);
    op.define("first", [](const Seen& seen) { seen.sum(0, seen.slot(1), 1); });
    op.define("second", [](const Seen& seen) { seen.sum(1, seen.slot(1), 2); });
    const tutti_launch first = kernel("first", kQueueAndOutput);
    EXPECT_OK(op.run({server(), first, kernel("second", kQueueAndOutput)}));
    EXPECT_EQ(data, (Ints{16, 4}));
    EXPECT_OK(op.run({server(), server(), first, first}));
    EXPECT_EQ(data, (Ints{256, 4}));

    op.define("both", [](const Seen& seen) {
      seen.sum(0, seen.slot(2) + 1, 1, 1);
      check(tutti_queue_finish(seen.queue(1)));
      seen.slot(2)[0] = seen.slot(2)[1];
      seen.sum(0, seen.slot(2), 1, 0);
    });
    const char* names[] = {"pair", kGroup};
    tutti_launch program = on_group(TUTTI_LAUNCH_PROGRAM, 0, names);
    program.group_count = 2;
    EXPECT_OK(op.run({fusion({program, kernel("both", "")}, "{hi.hcom0*}{hi.hcom1*}{o0*}")}));
    EXPECT_EQ(data, (Ints{32, 16}));
  });
}

TEST(Queues, RefuseMistakes) {
  on_ranks({.size = 2}, [](const Comm& comm) {
    const Operator op(&comm);
    op.define("wrong", [](const Seen& seen) {
      Ints data(1);
      tutti_queue* queue = seen.queue();
      const tutti_call good = barrier_call(), message = send_call(data, 0, 0);
      tutti_call bad = sum_call(data);
      bad.in = nullptr;
      EXPECT_ERROR(tutti_queue_put(queue, 0, &bad), kBad, {"null"});
      EXPECT_ERROR(tutti_queue_put(queue, 0, nullptr), kBad, {"null"});
      EXPECT_ERROR(tutti_queue_put(queue, 0, &message), TUTTI_ERROR_UNSUPPORTED);
      EXPECT_ERROR(tutti_queue_commit(queue, 0), kBad, {"has not been put"});
      EXPECT_ERROR(tutti_queue_run(queue, &good), kBad, {"only a server"});
      EXPECT_OK(tutti_queue_put(queue, 0, &good));
      EXPECT_ERROR(tutti_queue_put(queue, 0, &good), kBad, {"put already"});
      EXPECT_OK(tutti_queue_commit(queue, 0));
      EXPECT_ERROR(tutti_queue_commit(queue, 0), kBad, {"committed already"});
      EXPECT_OK(tutti_queue_finish(queue));
      EXPECT_ERROR(tutti_queue_put(queue, 1, &good), kBad, {"after the queue was finished"});
      EXPECT_ERROR(tutti_queue_wait(queue, 1), kBad, {"finished without call 1"});
    });
    EXPECT_OK(op.run({server(), kernel("wrong", kQueue)}));

    // Where all ranks fail alike, the communicator lives on.
    int32_t value = 0;
    op.define("gap", [&](const Seen& seen) { seen.sum(1, &value, 1); });
    EXPECT_ERROR(op.run({server(), kernel("gap", kQueue)}), kBad, {"call 0", "never put"});
    op.define("deaf", kNothing);
    op.define("asks", [&](const Seen& seen) { seen.sum(0, &value, 1); });
    tutti_launch deaf = kernel("deaf", kQueue, 1, 1);
    deaf.kind = TUTTI_LAUNCH_SERVER;
    EXPECT_ERROR(op.run({deaf, kernel("asks", kQueue)}), kBad, {"server returned before call 0"});
    op.define("forgets", [](const Seen& seen) {
      const tutti_call call = barrier_call();
      check(tutti_queue_put(seen.queue(), 0, &call));
      check(tutti_queue_wait(seen.queue(), 0));
    });
    check(tutti_operator_set_timeout(op.get(), 0.05));
    EXPECT_ERROR(op.run({server(), kernel("forgets", kQueue)}), TUTTI_ERROR_TIMEOUT,
                 {"call 0 of group \"group\"", "no worker has committed"});
    expect_usable(comm.get());
  });
}

TEST(Queues, TellThePeersOfAFailure) {
  // In the kernel, in a task before it, and in a node before the list.
  for (const int place : {0, 1, 2}) {
    on_ranks({.size = 3}, [&](const Comm& comm) {
      int32_t value = 1;
      const auto may_fail = [&](int here) {
        if (here == place && comm.rank() == 1) throw_disk_full();
      };
      const Operator op(&comm);
      op.define("before", [&](const Seen&) { may_fail(1); });
      op.define("sum", [&](const Seen& seen) {
        may_fail(0);
        seen.sum(0, &value, 1);
      });
      Graph graph;
      graph.add_function([&] { may_fail(2); });
      ASSERT_OK(op.load(graph, {server(), kernel("before", ""), kernel("sum", kQueue)}));
      graph.add_edge(0, 1);
      EXPECT_ERROR(tutti_graph_launch(graph.get(), nullptr, 0, nullptr),
                   comm.rank() == 1 ? TUTTI_ERROR_SYSTEM : TUTTI_ERROR_MISMATCH,
                   {"the disk is full"});
    });
  }
}

TEST(Queues, OfDifferentLengthsAreAMismatch) {
  on_ranks({.size = 2}, [](const Comm& comm) {
    int32_t value = 1;
    const Operator op(&comm);
    op.define("uneven", [&](const Seen& seen) {
      for (int call = 0; call <= comm.rank(); ++call) seen.sum(call, &value, 1);
    });
    EXPECT_ERROR(op.run({server(), kernel("uneven", kQueue)}), TUTTI_ERROR_MISMATCH,
                 {"ended its queue after 1 calls"});
  });
}

TEST(Libraries, AreLoadedOnlyWhenTheCallerSaysSo) {
  on_ranks({.size = 3}, [](const Comm& comm) {
    Ints data{comm.rank(), -comm.rank()};
    int served = 0;
    tutti_launch users = kernel("maximum_server", "{hi.hcom0*}{ws0*}", 2, 1);
    users.kind = TUTTI_LAUNCH_SERVER;
    users.library = PLUGIN;
    const Launches launches{users, kernel("sum", kQueueAndOutput)};
    const Graph graph;
    {
      const Operator op(&comm);
      op.add_output(data);
      check(tutti_operator_add_workspace(op.get(), &served, sizeof served));
      op.define("sum", [](const Seen& seen) {
        for (const int call : {0, 1}) seen.sum(call, seen.slot(1) + call, 1);
      });
      List parsed;
      EXPECT_OK(parse(bytes_of(list_of(launches)), parsed));
      EXPECT_ERROR(op.load(launches), kBad, {"is not loaded", "tutti_operator_load_library"});
      EXPECT_EQ(dlopen(PLUGIN, RTLD_NOW | RTLD_NOLOAD), nullptr);

      EXPECT_ERROR(tutti_operator_load_library(op.get(), PLUGIN, PLUGIN ".absent"), kBad,
                   {".absent"});
      ASSERT_OK(tutti_operator_load_library(op.get(), PLUGIN, PLUGIN));
      for (const char* symbol : {"absent", "not_a_function", "getpid", "tutti_version"}) {
        users.symbol = symbol;
        EXPECT_ERROR(op.load({users}), kBad, {"defines no function", symbol});
      }
      ASSERT_OK(op.load(graph, launches));
    }
    graph.launch();
    EXPECT_EQ(data, (Ints{2, 0}));
    EXPECT_EQ(served, 2);
  });
}

TEST(Programs, RunAsKernelsWithTheBlockAsTheirArguments) {
  on_ranks({.size = 2}, [](const Comm& comm) {
    const SharedArray<uint64_t> shared(1);
    const std::span<uint64_t> word = shared;
    const Program store({.name = "store", .kind = TUTTI_KERNEL, .ranks = 2, .arguments = 2},
                        [](program::Builder& p) {
                          p.store(program::Builder::memory(p.rank(), p.argument(0)),
                                  p.argument(1) + p.rank());
                        });
    const Operator op(&comm);
    check(tutti_operator_add_workspace(op.get(), word.data(), word.size_bytes()));
    tutti_launch launch = on_group(TUTTI_LAUNCH_PROGRAM);
    launch.program = store.get();
    launch.args_format = "{ws0*}{#40}";
    List parsed;
    ASSERT_OK(parse(bytes_of(list_of({launch})), parsed));
    EXPECT_OK(op.run({*tutti_launch_list_at(parsed.get(), 0)}));
    EXPECT_EQ(word[0], 40 + comm.rank());
    launch.args_format = "{ws0*}";
    EXPECT_ERROR(op.load({launch}), kBad, {"takes 2 arguments, not 1"});
  });
}

TEST(LaunchBytes, OfVersionOneRunWithTheirProgram) {
  on_ranks({.size = 2}, [](const Comm& comm) {
    Ints data{1 + comm.rank(), 10 + comm.rank()};
    const Operator op(&comm);
    check(tutti_operator_add_input(op.get(), nullptr, 0));
    op.add_output(data);
    op.define(
        "sum",
        [](const Seen& seen) {
          if (seen.worker->index == 1) seen.sum(0, seen.slot(1), 1);
        },
        "kernels");
    op.define("spread", [](const Seen& seen) {
      const tutti_call call{sizeof call, TUTTI_BROADCAST, TUTTI_INT32,  {},
                            1,           seen.slot(1),    seen.slot(1), 2};
      check(tutti_queue_put(seen.queue(), 0, &call));
      check(tutti_queue_commit(seen.queue(), 0));
    });
    List list;
    ASSERT_OK(parse(sample(), list));
    Graph graph;
    ASSERT_OK(tutti_graph_add_launches(graph.get(), list.get(), op.get(), nullptr));
    graph.launch();
    EXPECT_EQ(data, (Ints{3, 11}));
    const auto calls = comm.history();
    const auto broadcast = std::ranges::find(calls, TUTTI_BROADCAST, &tutti_call_record::kind);
    ASSERT_NE(broadcast, calls.end());
    EXPECT_STREQ(broadcast->algorithm, "user");
    EXPECT_NE(std::string(graph.to_dot()).find("fusion of program"), std::string::npos);
  });
}

}  // namespace
}  // namespace tutti::test
