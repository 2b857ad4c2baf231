// Seeded batches against the reference, on one host and on several.

#include <gmock/gmock.h>

#include "moe/batch.hpp"

namespace tutti::test {
namespace {

constexpr unsigned kSeeds = kSanitized ? 6 : 18;

Batch draw_batch(const std::vector<int>& hosts, unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](size_t end) { return static_cast<int>(random() % end); };
  Batch batch{hosts};
  for (int rank = 0; rank < batch.size(); ++rank) batch.experts_per_rank.push_back(below(4));
  ++batch.experts_per_rank[below(hosts.size())];
  batch.top_k = 1 + below(4);
  batch.layout = seed % 2 == 0 ? TUTTI_EXPERT_MAJOR : TUTTI_FLAT;
  batch.alignment = batch.layout == TUTTI_FLAT ? 1 : 1 + below(4);
  batch.weighted = batch.layout != TUTTI_FLAT && seed % 8 != 0;
  batch.dtype = std::array{TUTTI_BFLOAT16, TUTTI_FLOAT16, TUTTI_FLOAT32}[seed % 3];
  // With the least staging memory, the long rows go in many chunks.
  batch.hidden = seed % 5 == 4 ? 1500 + below(50) : 1 + below(70);
  const int experts = batch.first_expert(batch.size());
  const int favourite = below(5) == 0 ? below(experts) : -1;
  for (int rank = 0; rank < batch.size(); ++rank) {
    auto& choices = batch.choices.emplace_back(size_t(below(4) == 0 ? 0 : below(30)) * batch.top_k);
    for (int64_t& expert : choices) expert = favourite >= 0 ? favourite : below(experts + 1) - 1;
  }
  return batch;
}

Job with_least_staging(const std::vector<int>& hosts) {
  Job job = on_hosts(hosts);
  job.prepare = [label = job.prepare](tutti_comm_options& options) {
    label(options);
    options.max_staging_bytes = kMiB;
  };
  return job;
}

void expect_counts(const Batch& batch, int rank, const tutti_routing_info& info) {
  const std::vector<Batch::Arrival> arrivals = batch.arrivals(rank);
  ASSERT_EQ(info.rows, arrivals.size());
  ASSERT_EQ(info.first_expert, batch.first_expert(rank));
  ASSERT_EQ(info.local_experts, batch.experts_per_rank[rank]);
  for (int source = 0; source < batch.size(); ++source) {
    EXPECT_EQ(info.rank_counts[source],
              std::ranges::count(arrivals, source, &Batch::Arrival::source));
  }
  int64_t offset = 0;
  for (int local = 0; local < info.local_experts; ++local) {
    int64_t count = 0;
    for (const auto& choices : batch.choices)
      count += std::ranges::count(choices, info.first_expert + local);
    EXPECT_EQ(info.expert_counts[local], count);
    if (batch.layout == TUTTI_FLAT) continue;
    EXPECT_EQ(info.expert_offsets[local], offset);
    offset += static_cast<int64_t>(round_up(count, batch.alignment));
  }
  for (size_t row = 0; row < arrivals.size(); ++row) {
    if (batch.layout != TUTTI_FLAT) EXPECT_EQ(info.row_choices[row], arrivals[row].choice);
    for (int place = 0; batch.layout == TUTTI_FLAT && place < batch.top_k; ++place) {
      const int64_t expert = batch.choice(arrivals[row].source, arrivals[row].token, place);
      EXPECT_EQ(info.row_experts[row * batch.top_k + place],
                batch.owns(rank, expert) ? expert - info.first_expert : -1);
    }
  }
}

class Layouts : public ::testing::TestWithParam<std::vector<int>> {};
INSTANTIATE_TEST_SUITE_P(Moe, Layouts,
                         ::testing::Values(std::vector{0}, std::vector{0, 0, 0, 0},
                                           std::vector{0, 0, 1, 1}, std::vector{0, 1, 0, 2, 0}));

TEST_P(Layouts, CountsRowsAndSumsAreTheReferencesBitForBit) {
  expect_ranks_pass(with_least_staging(GetParam()), [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    for (unsigned seed = 0; seed < kSeeds; ++seed) {
      SCOPED_TRACE(seed);
      const Batch batch = draw_batch(GetParam(), seed);
      const RoutingHandle routing = batch.route(comm);
      expect_counts(batch, rank, *tutti_routing_describe(routing.get()));
      const Trip there(batch, rank, TUTTI_DISPATCH);
      const Trip back(batch, rank, TUTTI_COMBINE);
      ASSERT_OK(tutti_dispatch(routing.get(), &there.call, nullptr));
      ASSERT_OK(tutti_combine(routing.get(), &back.call, nullptr));
      EXPECT_TRUE(there.is_right());
      EXPECT_TRUE(back.is_right());
    }
  });
}

TEST_P(Layouts, QuantisedRowsKeepTheirBound) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    Batch batch = even_batch(GetParam(), 9);
    batch.hidden = 300;
    batch.weighted = true;
    const RoutingHandle routing = batch.route(comm);
    // Each rounding is off by at most this share of its block's largest value. Two values of at
    // most 1 go into a sum, and each is rounded twice if it crosses between hosts.
    for (const auto& [format, step] : {std::pair(TUTTI_INT8, 1 / 254.0),
                                       {TUTTI_FLOAT8_E4M3, 1 / 16.0},
                                       {TUTTI_FLOAT8_E5M2, 1 / 8.0}}) {
      for (const tutti_call_kind kind : {TUTTI_DISPATCH, TUTTI_COMBINE}) {
        Trip trip(batch, tutti_comm_rank(comm), kind);
        trip.call.flags |= TUTTI_MOE_QUANTISED;
        trip.call.format = format;
        ASSERT_OK((kind == TUTTI_DISPATCH ? tutti_dispatch : tutti_combine)(routing.get(),
                                                                            &trip.call, nullptr));
        double worst = 0;
        for (size_t at = 0; at < trip.out.size() / sizeof(float); ++at) {
          const auto value_in = [&](const Bytes& bytes) {
            return reference::decode(TUTTI_FLOAT32, reference::get_bits(TUTTI_FLOAT32, bytes, at));
          };
          worst = std::max(std::abs(value_in(trip.out) - value_in(trip.expected)), worst);
        }
        EXPECT_GT(worst, 0);
        EXPECT_LE(worst, 1.001 * step * (kind == TUTTI_DISPATCH ? 1 : 4));
      }
    }
  });
}

TEST_P(Layouts, ASumOfFloat16DoesNotOverflowOnItsWay) {
  expect_ranks_pass(on_hosts(GetParam()), [](tutti_comm* comm) {
    // Rank 0's token goes to both experts of the last rank, and then twice to one of its own.
    Batch batch = even_batch(GetParam(), 0);
    const int last = batch.size() - 1;
    batch.top_k = 4;
    batch.hidden = 1;
    batch.dtype = TUTTI_FLOAT16;
    batch.choices[0] = {2 * last, 2 * last + 1, 0, 0};
    const Row weights = {1, 1, -1, -0.5};
    const RoutingHandle routing = batch.route(comm);
    const Bytes in = batch.encode(Rows(4, {60000}));
    Bytes out(2);
    const tutti_moe_call call{sizeof call,   in.data(),          out.data(), 1,
                              TUTTI_FLOAT16, TUTTI_MOE_WEIGHTED, {},         weights.data()};
    ASSERT_OK(tutti_combine(routing.get(), &call, nullptr));
    if (tutti_comm_rank(comm) == 0) EXPECT_EQ(out, batch.encode({{30000}}));
  });
}

}  // namespace
}  // namespace tutti::test
