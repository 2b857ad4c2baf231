// Dispatch and combine among other calls: overlap, streams, mistakes and failures.

#include <csignal>

#include "moe/batch.hpp"

namespace tutti::test {
namespace {

constexpr tutti_status kBadArgument = TUTTI_ERROR_INVALID_ARGUMENT;

class Places : public ::testing::TestWithParam<std::vector<int>> {};
INSTANTIATE_TEST_SUITE_P(Moe, Places,
                         ::testing::Values(std::vector{0, 0, 0}, std::vector{0, 0, 1}));

tutti_status try_routing(tutti_comm* comm, const Batch& batch,
                         const tutti_routing_options& options) {
  const int rank = tutti_comm_rank(comm);
  tutti_routing* routing = nullptr;
  const tutti_status status =
      tutti_routing_create(comm, &options, batch.choices[rank].data(),
                           batch.choices[rank].size() / options.top_k, &routing);
  EXPECT_EQ(routing != nullptr, status == TUTTI_OK);
  tutti_routing_destroy(routing);
  return status;
}

TEST_P(Places, TwoBatchesAreUnderWayWhileARankComputes) {
  const Latch others_have_finished(2);
  expect_ranks_pass(on_hosts(GetParam()), [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const Batch first = even_batch(GetParam(), 40, 1);
    Batch second = even_batch(GetParam(), 30, 2);
    second.weighted = true;
    RoutingHandle first_routing = first.route(comm);
    RoutingHandle second_routing = second.route(comm);
    const Trip there(first, rank, TUTTI_DISPATCH);
    const Trip back(second, rank, TUTTI_COMBINE);
    std::array<tutti_request*, 2> requests{};
    ASSERT_OK(tutti_dispatch_start(first_routing.get(), &there.call, requests.data()));
    ASSERT_OK(tutti_combine_start(second_routing.get(), &back.call, &requests[1]));
    first_routing.reset();
    second_routing.reset();
    // Rank 0 does not enter the library again until the others have all their rows.
    if (rank == 0) others_have_finished.wait();
    EXPECT_OK(finish(requests[1]));
    EXPECT_OK(finish(requests[0]));
    if (rank != 0) others_have_finished.count_down();
    EXPECT_TRUE(there.is_right() && back.is_right());
  });
}

TEST_P(Places, AGraphReplaysACombineOnOtherBuffers) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    Batch batch = even_batch(GetParam(), 10);
    batch.weighted = true;
    const RoutingHandle routing = batch.route(comm);
    Trip captured(batch, tutti_comm_rank(comm), TUTTI_COMBINE);
    Trip bound(batch, tutti_comm_rank(comm), TUTTI_COMBINE);
    tutti_stream* stream = nullptr;
    tutti_graph* graph = nullptr;
    ASSERT_OK(tutti_stream_create(nullptr, &stream));
    ASSERT_OK(tutti_graph_create(nullptr, &graph));
    ASSERT_OK(tutti_graph_begin_capture(graph, &stream, 1));
    ASSERT_OK(tutti_combine(routing.get(), &captured.call, stream));
    ASSERT_OK(tutti_graph_end_capture(graph));

    std::ranges::fill(captured.weights, 0);
    const std::array<tutti_binding, 2> bindings = {
        {{captured.out.data(), captured.out.size(), bound.out.data()},
         {captured.weights.data(), captured.weights.size() * sizeof(float), bound.weights.data()}}};
    ASSERT_OK(tutti_graph_launch(graph, bindings.data(), bindings.size(), stream));
    EXPECT_OK(tutti_stream_destroy(stream));
    EXPECT_TRUE(bound.is_right());
    EXPECT_FALSE(captured.is_right());
    EXPECT_OK(tutti_graph_destroy(graph));
  });
}

TEST_P(Places, ABadIndexFailsOnAllAndHarmsNothing) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    // The last is a valid index in its low half.
    for (const int64_t expert : {int64_t{6}, int64_t{-2}, int64_t{1} << 32}) {
      for (const size_t tokens : {4, 100}) {
        Batch batch = even_batch(GetParam(), tokens);
        batch.choices[2][7] = expert;
        EXPECT_ERROR(try_routing(comm, batch, batch.options()), kBadArgument,
                     {"token 3 of rank 2 chooses expert " + std::to_string(expert), "0 to 5"}, 2);
      }
    }
    expect_usable(comm);
  });
}

TEST_P(Places, AnExceededCapacityFailsOnAllAndHarmsNothing) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    for (const tutti_row_layout layout : {TUTTI_EXPERT_MAJOR, TUTTI_FLAT}) {
      Batch batch = even_batch(GetParam(), 20);
      batch.layout = layout;
      batch.alignment = layout == TUTTI_FLAT ? 1 : 16;
      const size_t rows = batch.arrivals(1).size();
      tutti_routing_options options = batch.options();
      options.capacity = tutti_comm_rank(comm) == 1 ? rows - 1 : 0;
      EXPECT_ERROR(try_routing(comm, batch, options), kBadArgument,
                   {"rank 1 would receive " + std::to_string(rows) + " rows"}, 1);
      options.capacity = tutti_comm_rank(comm) == 1 ? rows : 0;
      EXPECT_OK(try_routing(comm, batch, options));
    }
  });
}

TEST_P(Places, OptionsThatDifferFailOnAllAndHarmNothing) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    const Batch batch = even_batch(GetParam(), 30);
    const auto expect_named = [&](const char* words, const auto& change) {
      tutti_routing_options options = batch.options();
      if (tutti_comm_rank(comm) == 2) change(options);
      EXPECT_ERROR(try_routing(comm, batch, options), TUTTI_ERROR_MISMATCH, {words}, 2);
    };
    const std::array other_shares = {3, 1, 2};
    expect_named("passed 3 as top_k", [](auto& options) { options.top_k = 3; });
    expect_named("flat as the layout", [](auto& options) { options.layout = TUTTI_FLAT; });
    expect_named("experts_per_rank",
                 [&](auto& options) { options.experts_per_rank = other_shares.data(); });
    expect_named("7 as the number of experts", [](auto& options) {
      options = {sizeof options, 7, 2};
    });
    expect_usable(comm);
  });
}

TEST_P(Places, CallsThatDifferAreAMismatchOnAll) {
  using Change = void (*)(tutti_moe_call&, const tutti_routing*&, const tutti_routing*);
  const std::vector<std::pair<const char*, Change>> cases = {
      {"one routing", [](auto&, auto& routing, auto other) { routing = other; }},
      {"format", [](auto& call, auto&, auto) { call.flags = TUTTI_MOE_QUANTISED; }},
      {"elements", [](auto& call, auto&, auto) { call.hidden = 4; }},
      {"float16", [](auto& call, auto&, auto) { call.dtype = TUTTI_FLOAT16; }}};
  for (const auto& one : cases) {
    expect_ranks_pass(on_hosts(GetParam()), [&](tutti_comm* comm) {
      // The batches differ only in the order of one token's choices, so the same buffers fit both.
      Batch batch = even_batch(GetParam(), 8);
      batch.choices[0][0] = (batch.choices[0][1] + 1) % 6;
      const RoutingHandle routing = batch.route(comm);
      std::swap(batch.choices[0][0], batch.choices[0][1]);
      const RoutingHandle other = batch.route(comm);
      Trip trip(batch, tutti_comm_rank(comm), TUTTI_DISPATCH);
      const tutti_routing* used = routing.get();
      if (tutti_comm_rank(comm) == 1) one.second(trip.call, used, other.get());
      EXPECT_ERROR(tutti_dispatch(used, &trip.call, nullptr), TUTTI_ERROR_MISMATCH, {one.first});
    });
  }
}

TEST_P(Places, OneRanksRefusalReachesTheOthers) {
  const Latch all_have_heard(3);
  expect_ranks_pass(on_hosts(GetParam()), [&](tutti_comm* comm) {
    const Batch batch = even_batch(GetParam(), 8);
    const RoutingHandle routing = batch.route(comm);
    Trip trip(batch, tutti_comm_rank(comm), TUTTI_COMBINE);
    const bool is_odd = tutti_comm_rank(comm) == 2;
    if (is_odd) trip.call.out = nullptr;
    EXPECT_ERROR(tutti_combine(routing.get(), &trip.call, nullptr),
                 is_odd ? kBadArgument : TUTTI_ERROR_MISMATCH, {"the output buffer is null"});
    all_have_heard.arrive_and_wait();
  });
}

TEST_P(Places, ADeadRankIsNamed) {
  const Latch routed(3);
  const auto exits = run_ranks(on_hosts(GetParam()), [&](tutti_comm* comm) {
    const Batch batch = even_batch(GetParam(), 8);
    const RoutingHandle routing = batch.route(comm);
    routed.arrive_and_wait();
    if (tutti_comm_rank(comm) == 2) std::raise(SIGKILL);
    const Trip trip(batch, tutti_comm_rank(comm), TUTTI_DISPATCH);
    EXPECT_ERROR(tutti_dispatch(routing.get(), &trip.call, nullptr), TUTTI_ERROR_PEER_LOST, {}, 2);
  });
  EXPECT_EQ(exits, (std::vector{Passed(), Passed(), KilledBy(SIGKILL)}));
}

TEST(MoeArguments, BadOptionsAreRefused) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const Batch batch = even_batch({0, 0}, 2);
    const auto expect_refused = [&](const char* words, const auto& change) {
      tutti_routing_options options = batch.options();
      change(options);
      EXPECT_ERROR(try_routing(comm, batch, options), kBadArgument, {words});
    };
    expect_refused("adds up to 4", [](auto& options) { options.experts = 5; });
    expect_refused("0 experts", [](auto& options) { options.experts = 0; });
    expect_refused("top_k is -1", [](auto& options) { options.top_k = -1; });
    expect_refused("no alignment", [](auto& options) {
      options.layout = TUTTI_FLAT;
      options.alignment = 8;
    });
    expect_usable(comm);
  });
}

TEST(MoeArguments, BadCallsAreRefusedAndTouchNothing) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    Batch batch = even_batch({0, 0}, 8);
    batch.layout = TUTTI_FLAT;
    const RoutingHandle routing = batch.route(comm);
    const Trip trip(batch, tutti_comm_rank(comm), TUTTI_COMBINE);
    const Bytes before = trip.out;
    const auto expect_refused = [&](tutti_status status, const char* words, const auto& change) {
      tutti_moe_call call = trip.call;
      change(call);
      EXPECT_ERROR(tutti_combine(routing.get(), &call, nullptr), status, {words});
    };
    expect_refused(kBadArgument, "overlap", [](auto& call) { call.in = call.out; });
    expect_refused(kBadArgument, "no one weight",
                   [](auto& call) { call.flags = TUTTI_MOE_WEIGHTED; });
    expect_refused(kBadArgument, "not TUTTI_MOE_WEIGHTED",
                   [&](auto& call) { call.weights = trip.weights.data(); });
    expect_refused(kBadArgument, "not TUTTI_MOE_QUANTISED",
                   [](auto& call) { call.format = TUTTI_FLOAT8_E4M3; });
    expect_refused(TUTTI_ERROR_UNSUPPORTED, "not int32",
                   [](auto& call) { call.dtype = TUTTI_INT32; });
    for (const size_t hidden : {size_t{60'000}, SIZE_MAX}) {
      expect_refused(TUTTI_ERROR_UNSUPPORTED, "too long",
                     [=](auto& call) { call.hidden = hidden; });
    }
    EXPECT_ERROR(submit(comm, {sizeof(tutti_call), TUTTI_DISPATCH}), kBadArgument, {"tutti/moe.h"});
    EXPECT_EQ(trip.out, before);
    expect_usable(comm);
  });
}

TEST(MoeArguments, ExpertsAreSharedOutEvenlyUnlessToldOtherwise) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const tutti_routing_options options{sizeof options, 7, 1};
    tutti_routing* routing = nullptr;
    ASSERT_OK(tutti_routing_create(comm, &options, nullptr, 0, &routing));
    const tutti_routing_info& info = *tutti_routing_describe(routing);
    constexpr std::array kExpected = {std::pair(0, 3), std::pair(3, 2), std::pair(5, 2)};
    EXPECT_EQ(std::pair(info.first_expert, info.local_experts), kExpected[tutti_comm_rank(comm)]);
    EXPECT_OK(tutti_routing_destroy(routing));
  });
}

}  // namespace
}  // namespace tutti::test
