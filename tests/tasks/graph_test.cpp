// Graphs: building, capturing, replaying and drawing them.
#include <barrier>

#include "tasks.hpp"

namespace tutti::test {
namespace {

tutti_status launch(const Graph& graph, const std::vector<tutti_binding>& bindings = {}) {
  return tutti_graph_launch(graph.get(), bindings.data(), bindings.size(), nullptr);
}

tutti_node add_sum(Graph& graph, const Comm& comm, Ints& data) {
  return graph.add_calls(comm, std::array{sum_call(data)});
}

Graph sums(const Comm& comm, Ints& data, int count) {
  Graph graph;
  for (int i = 0; i < count; ++i) add_sum(graph, comm, data);
  return graph;
}

Graph either(bool choice, const Graph& if_true, const Graph& if_false = Graph()) {
  Graph graph;
  graph.add_conditional([=] { return choice; }, if_true, if_false);
  return graph;
}

TEST(Graphs, FollowTheirEdgesOnEveryReplay) {
  alone([] {
    constexpr int kNodes = 40;
    const auto linked = [](int before, int after) {
      return before > after && before * after % 7 == 1;
    };
    Ints runs(kNodes);
    Graph graph;
    for (int node = 0; node < kNodes; ++node) {
      const auto run = [&, node] {
        ++runs[node];
        for (int before = 0; before < kNodes; ++before) {
          if (linked(before, node)) EXPECT_EQ(runs[before], runs[node]);
        }
      };
      EXPECT_EQ(graph.add_function(run), static_cast<tutti_node>(node));
      for (int after = 0; after < node; ++after) {
        if (linked(node, after)) graph.add_edge(node, after);
      }
    }
    const Stream stream;
    for (int i = 0; i < 100; ++i) graph.launch(stream);
    EXPECT_OK(sync(stream));
    EXPECT_EQ(runs, Ints(kNodes, 100));
  });
}

TEST(Graphs, RunBranchesThatBlockOnEachOther) {
  on_ranks({}, [](const Comm& comm) {
    const Comm second = comm.split(0);
    const Stream stream("own");
    std::barrier meeting(5);
    Ints a{1}, b{1}, received(300'000);
    const Ints sent(received.size(), comm.rank());
    Graph graph;
    graph.add_calls(comm, std::array{recv_call(received, 1 - comm.rank(), 0)});
    add_sum(graph, comm.rank() == 0 ? comm : second, a);
    add_sum(graph, comm.rank() == 0 ? second : comm, b);
    for (int i = 0; i < 5; ++i) {
      graph.add_function([&] {
        meeting.arrive_and_wait();
        EXPECT_ERROR(sync(stream), kBad, {"same stream"});
      });
    }
    graph.add_calls(comm, std::array{send_call(sent, 1 - comm.rank(), 0)});
    for (int i = 0; i < 10; ++i) graph.launch(stream);
    EXPECT_OK(sync(stream));
    EXPECT_EQ((Ints{a[0], b[0], received.back()}), (Ints{1024, 1024, 1 - comm.rank()}));
  });
}

TEST(Graphs, KeepCollectivesInTheOrderAddedAsFarAsEdgesAllow) {
  on_ranks({}, [](const Comm& comm) {
    Ints first{1}, second{10};
    Graph graph;
    add_sum(graph, comm, first);
    add_sum(graph, comm, second);
    if (comm.rank() == 0) graph.add_edge(graph.add_function([] {}), 0);
    graph.launch();
    EXPECT_EQ((Ints{first[0], second[0]}), (Ints{2, 20}));

    Graph reversed;
    add_sum(reversed, comm, comm.rank() == 0 ? first : second);
    add_sum(reversed, comm, comm.rank() == 0 ? second : first);
    if (comm.rank() == 0) reversed.add_edge(1, 0);
    reversed.launch();
    EXPECT_EQ((Ints{first[0], second[0]}), (Ints{4, 40}));
  });
}

TEST(Graphs, CaptureSeveralStreamsAndReplayWithNewBuffers) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    on_ranks({2, mode}, [](const Comm& comm) {
      const Stream compute, network;
      const Event ready, summed;
      Ints in(4), middle(4), out(4);
      Graph graph;
      graph.capture({compute, network}, [&] {
        network.wait(ready);
        comm.all_reduce(middle, middle, TUTTI_SUM, network);
        network.record(summed);
        compute.run([&] { std::ranges::transform(bound(in), middle.begin(), std::negate()); });
        compute.record(ready);
        compute.wait(summed);
        compute.copy(std::span(out).last(2), std::span(middle).last(2));
        EXPECT_ERROR(sync(compute), kBad, {"captured"});
      });
      EXPECT_TRUE(compute.idle() && comm.history().empty());
      EXPECT_EQ(ready.state(), TUTTI_EVENT_UNRECORDED);

      std::vector<Ints> ins(20), outs(20, Ints(4));
      for (int i = 0; i < 20; ++i) {
        ins[i] = ascending(4, i);
        graph.launch(compute, {rebind(in, ins[i]), rebind(out, outs[i])});
      }
      network.wait(summed);
      graph = Graph();
      EXPECT_OK(sync(network));
      EXPECT_OK(sync(compute));
      for (int i = 0; i < 20; ++i) EXPECT_EQ(outs[i], (Ints{0, 0, -2 * (i + 2), -2 * (i + 3)}));
      EXPECT_EQ(out, Ints(4));
      EXPECT_EQ(tutti_graph_buffer(in.data()), in.data());
    });
  }
}

TEST(Graphs, BindTheBuffersOfCallsAndOfNestedLaunches) {
  on_ranks({}, [](const Comm& comm) {
    const Stream stream;
    Ints first{1, 1}, second{2, 2}, third{3, 3}, gathered(3);
    Graph inner, outer;
    inner.capture({stream}, [&] {
      sum(comm, first, stream);
      comm.all_gather_v(std::span(first).first(comm.rank() + 1), gathered,
                        {std::array<size_t, 2>{1, 2}}, stream);
    });
    outer.capture({stream}, [&] { inner.launch(stream, {rebind(first, second)}); });
    outer.launch();
    EXPECT_EQ(gathered, Ints(3, 4));
    outer.launch({}, {rebind(second, third)});
    EXPECT_EQ(gathered, Ints(3, 6));
    EXPECT_EQ((Ints{first[1], second[1], third[1]}), (Ints{1, 4, 6}));

    EXPECT_ERROR(launch(inner, {{first.data(), 4, third.data()}}), kBad, {"node 0", "Bind all"});
    EXPECT_ERROR(launch(inner, {{&first[1], 4, third.data()}}), kBad, {"node 0", "Bind all"});
    EXPECT_ERROR(launch(inner, {rebind(first, second), rebind(first, third)}), kBad, {"two"});
    EXPECT_ERROR(launch(inner, {{first.data(), 8, nullptr}}), kBad, {"null"});
    EXPECT_ERROR(launch(inner, {{first.data(), SIZE_MAX, third.data()}}), kBad, {"any memory"});
    Graph in_to_out;
    in_to_out.capture({stream}, [&] { comm.all_reduce(first, second, TUTTI_SUM, stream); });
    EXPECT_ERROR(
        launch(in_to_out, {{first.data(), 8, &gathered[0]}, {second.data(), 8, &gathered[1]}}),
        kBad, {"overlap"});
    expect_usable(comm.get());
  });
}

TEST(Graphs, BindAnEnvelope) {
  on_ranks({.size = 1}, [](const Comm& comm) {
    Ints sent{1, 2}, received(2);
    tutti_envelope first{}, second{};
    Graph graph;
    graph.add_calls(comm, std::array{send_call(sent, 0, 7), recv_call(received, 0, 7, &first)});
    EXPECT_OK(launch(graph, {{&first, sizeof first, &second}}));
    EXPECT_EQ(first.tag, 0);
    EXPECT_EQ(second.tag, 7);
  });
}

TEST(Graphs, RefuseABindingThatAKernelWouldIgnore) {
  on_ranks({.size = 1}, [](const Comm& comm) {
    const Program store({.kind = TUTTI_KERNEL, .ranks = 1, .arguments = 1},
                        [](program::Builder& p) {
                          p.store({program::Space::memory, 0, p.argument(0)}, 7);
                        });
    uint64_t first = 0, second = 0, other = 0;
    const auto address = reinterpret_cast<uint64_t>(&first);
    Graph graph;
    graph.add_calls(comm, std::array{tutti_call{.struct_size = sizeof(tutti_call),
                                                .kind = TUTTI_KERNEL,
                                                .count = 1,
                                                .program = store.get(),
                                                .arguments = &address}});
    EXPECT_OK(launch(graph, {{&other, sizeof other, &second}}));
    EXPECT_EQ(std::exchange(first, 0), 7U);
    EXPECT_ERROR(launch(graph, {{&first, sizeof first, &second}}), kBad, {"argument 0", "binding"});
    EXPECT_EQ(first, 0U);
  });
}

TEST(Graphs, AreTakenAsTheyAreWhenLaunched) {
  alone([] {
    const Stream stream;
    const auto runs = std::make_shared<int>();
    Gate gate(stream);
    {
      Graph graph;
      graph.launch(stream);
      graph.add_function([runs] { *runs += 1; });
      const Graph outer = either(true, graph);
      graph.launch(stream);
      graph.add_edge(0, graph.add_function([runs] { *runs += 10; }));
      outer.launch(stream);
    }
    gate.open();
    EXPECT_OK(sync(stream));
    EXPECT_EQ(*runs, 2);
    EXPECT_EQ(runs.use_count(), 1);
  });
}

TEST(Graphs, HaveAProgramCheckedThatIsRegisteredAfterTheyWereBuilt) {
  const auto prepare = [](tutti_comm_options&) { setenv("TUTTI_CHECK", "1", 1); };
  on_ranks({.prepare = prepare}, [](const Comm& comm) {
    const Stream stream;
    Ints data{1};
    Graph graph;
    graph.capture({stream}, [&] { sum(comm, data, stream); });
    comm.register_program(Program({.ranks = comm.size()}, [](program::Builder&) {}));
    EXPECT_ERROR(launch(graph), TUTTI_ERROR_PROGRAM, {"wrong result"});
    comm.barrier();
  });
}

TEST(Graphs, RefuseWhatIsNotSound) {
  on_ranks({1}, [](const Comm& comm) {
    const Event event("lonely");
    Graph graph("step");
    graph.add_wait(event);
    EXPECT_ERROR(tutti_graph_validate(graph.get()), kBad, {"\"step\"", "\"lonely\"", "no record"});
    EXPECT_ERROR(launch(graph), kBad, {"no record"});
    graph.add_record(event);
    EXPECT_OK(tutti_graph_validate(graph.get()));
    graph.add_edge(0, 1);
    EXPECT_ERROR(tutti_graph_validate(graph.get()), kBad, {"cycle", "node 0", "node 1"});
    EXPECT_ERROR(launch(graph), kBad, {"cycle"});
    EXPECT_THROW(either(true, graph), Failure);
    EXPECT_ERROR(tutti_graph_add_edge(graph.get(), 0, 2), kBad, {"no node 2"});
    const tutti_call bad{.struct_size = sizeof bad, .count = 1};
    EXPECT_ERROR(tutti_graph_add_calls(graph.get(), comm.get(), &bad, 1, nullptr), kBad);
    EXPECT_ERROR(tutti_graph_add_function(graph.get(), nullptr, nullptr, nullptr, nullptr), kBad);
    EXPECT_ERROR(tutti_graph_end_capture(graph.get()), kBad, {"not capturing"});
    EXPECT_ERROR(tutti_graph_validate(nullptr), kBad);
    EXPECT_OK(tutti_graph_destroy(nullptr));

    const Stream stream;
    const std::array twice{stream.get(), stream.get()};
    EXPECT_ERROR(tutti_graph_begin_capture(graph.get(), twice.data(), 2), kBad, {"already"});
    EXPECT_OK(tutti_graph_begin_capture(Graph().get(), twice.data(), 1));
    EXPECT_OK(sync(stream));

    Graph deep;
    for (int depth = 1; depth < 65; ++depth) deep = either(true, deep);
    EXPECT_ERROR(launch(deep), TUTTI_ERROR_UNSUPPORTED, {"64 deep"});
  });
}

TEST(Graphs, ReleasePeersAndWaitersAfterAFailure) {
  for (const int failing : {1, 2}) {
    const Latch heard(2);
    on_ranks({}, [&](const Comm& comm) {
      const bool fails = comm.rank() < failing;
      const Stream stream, waiting;
      const Event done;
      Ints data{1};
      Graph graph("step");
      graph.capture({stream}, [&] {
        stream.run([=] { fails ? throw_disk_full() : void(); });
        either(true, sums(comm, data, 2)).launch(stream);
        sum(comm, data, stream);
        stream.record(done);
      });
      graph.launch(stream);
      waiting.wait(done);
      for (const Stream* each : {&waiting, &stream}) {
        if (fails)
          EXPECT_ERROR(sync(*each), TUTTI_ERROR_SYSTEM, {"\"step\", node 0", "disk is full"});
        if (!fails) EXPECT_ERROR(sync(*each), TUTTI_ERROR_MISMATCH, {"skipped", "disk is full"}, 0);
      }
      heard.arrive_and_wait();
      if (failing == 1) return;
      stream.run(throw_disk_full);
      graph.launch(stream);
      EXPECT_ERROR(sync(stream), TUTTI_ERROR_SYSTEM);
      expect_usable(comm.get());
      EXPECT_EQ(data, Ints{1});
    });
  }
}

TEST(Conditionals, NestAndAreAskedEachTime) {
  on_ranks({3}, [](const Comm& comm) {
    const Stream stream;
    Ints data{1}, flags(2);
    Graph inner, outer;
    inner.add_conditional([&] { return bound(flags)[1]; }, sums(comm, data, 3),
                          sums(comm, data, 1));
    outer.add_conditional([&] { return bound(flags)[0]; }, inner);
    add_sum(outer, comm, data);
    const std::vector<std::pair<Ints, int>> cases{
        {{0, 1}, 3}, {{1, 0}, 9}, {{1, 1}, 81}, {{0, 0}, 3}};
    for (auto [choices, wanted] : cases) {
      data[0] = 1;
      outer.launch(stream, {rebind(flags, choices)});
      EXPECT_OK(sync(stream));
      EXPECT_EQ(data[0], wanted);
    }
  });
}

TEST(Conditionals, MayDifferBetweenRanksIfTheirCallsDoNot) {
  on_ranks({}, [](const Comm& comm) {
    Ints a{1}, b{10};
    either(comm.rank() == 0, sums(comm, a, 1), sums(comm, b, 1)).launch();
    EXPECT_EQ(comm.rank() == 0 ? a[0] : b[0], 11);
  });
}

TEST(Conditionals, GiveAMismatchIfRanksBranchesMakeDifferentCalls) {
  const std::vector<std::string> ways{"count", "fewer", "none", "communicator", "nested"};
  for (const std::string& way : ways) {
    SCOPED_TRACE(way);
    const Latch heard(3);
    on_ranks({3}, [&](const Comm& comm) {
      const Comm second = comm.split(0);
      Ints data{1}, longer(2);
      const Graph usual = sums(comm, data, 2);
      Graph odd = way == "count" ? sums(comm, longer, 2) : sums(comm, data, way == "fewer" ? 1 : 0);
      if (way == "communicator") odd = sums(second, data, 2);
      Graph graph = either(comm.rank() != 1, usual, odd);
      if (way == "nested") graph = either(true, graph, usual);
      // These would make up for the missing calls.
      add_sum(graph, comm, data);
      add_sum(graph, comm, data);
      EXPECT_ERROR(launch(graph), TUTTI_ERROR_MISMATCH, {way == "count" ? "elements" : "branch"},
                   1);
      EXPECT_EQ(data, Ints{1});
      heard.arrive_and_wait();
    });
  }
}

TEST(Conditionals, CanFailAndLeaveNoWaiterBehind) {
  alone([] {
    const Event event;
    const auto context = std::make_shared<int>();
    Graph records, failing;
    records.add_record(event);
    either(false, records).launch();
    EXPECT_EQ(event.state(), TUTTI_EVENT_REACHED);
    failing.add_conditional([context] { return throw_disk_full(), true; }, records);
    EXPECT_ERROR(launch(failing), TUTTI_ERROR_SYSTEM, {"a condition failed", "disk is full"});
    EXPECT_ERROR(tutti_event_synchronize(event.get(), 0), TUTTI_ERROR_SYSTEM);
    failing = Graph();
    EXPECT_EQ(context.use_count(), 1);
    const auto refuse = [](void*) { return -TUTTI_ERROR_TIMEOUT; };
    EXPECT_OK(tutti_graph_add_conditional(failing.get(), refuse, nullptr, nullptr, nullptr, nullptr,
                                          nullptr));
    EXPECT_ERROR(launch(failing), TUTTI_ERROR_TIMEOUT, {"a condition returned"});
  });
}

TEST(Graphviz, ShowsBranchesAndKeepsNamesAsText) {
  alone([] {
    const char* name = "a\"];x->y;\\N &lt;<b>\n\\";
    const Event event(name), lonely(std::string(100'000, 'w').c_str());
    Graph branch(name), graph(name);
    branch.add_record(event);
    branch.add_wait(event);
    const tutti_node choice =
        graph.add_conditional([] { return true; }, branch, either(true, branch));
    graph.add_edge(choice, graph.add_wait(lonely));
    const std::string dot = graph.to_dot();
    for (const char* part :
         {R"(label="a\"];x->y;\\N &amp;lt;<b> \\";)", "n0 -> n1;", "n1 [color=red]",
          "n0_true_0 -> n0_true_1 [style=dashed]", "cluster_n0_false_0_true_", "www...\""}) {
      EXPECT_NE(dot.find(part), std::string::npos) << part << " is not in\n" << dot;
    }
  });
}

}  // namespace
}  // namespace tutti::test
