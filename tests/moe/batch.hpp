// A batch of tokens on all ranks, and what dispatch and combine should make of it. The reference is
// plain loops that follow docs/moe.md, and shares no code with the library.
#pragma once

#include <tutti/moe.h>

#include <memory>
#include <numeric>
#include <optional>
#include <random>

#include "support/calls.hpp"
#include "support/on_hosts.hpp"
#include "support/reference.hpp"

namespace tutti::test {

using Row = std::vector<float>;
using Rows = std::vector<Row>;
using RoutingHandle = std::unique_ptr<tutti_routing, decltype(&tutti_routing_destroy)>;

struct Batch {
  /// A row that some rank receives. Padding has no source.
  struct Arrival {
    int source = -1;
    size_t token = 0;
    int choice = -1;
  };

  std::vector<int> hosts;
  std::vector<int> experts_per_rank;
  int top_k = 2;
  std::vector<std::vector<int64_t>> choices;  ///< by rank
  tutti_row_layout layout = TUTTI_EXPERT_MAJOR;
  size_t alignment = 1;
  size_t hidden = 5;
  tutti_dtype dtype = TUTTI_FLOAT32;
  bool weighted = false;

  int size() const { return static_cast<int>(hosts.size()); }
  size_t tokens(int rank) const { return choices[rank].size() / top_k; }
  int first_expert(int rank) const {
    return std::accumulate(experts_per_rank.begin(), experts_per_rank.begin() + rank, 0);
  }
  int64_t choice(int rank, size_t token, int place) const {
    return choices[rank][token * top_k + place];
  }
  bool owns(int rank, int64_t expert) const {
    return expert >= first_expert(rank) && expert < first_expert(rank + 1);
  }

  tutti_routing_options options() const {
    return {sizeof(tutti_routing_options),
            first_expert(size()),
            top_k,
            experts_per_rank.data(),
            layout,
            alignment};
  }

  RoutingHandle route(tutti_comm* comm) const {
    const int rank = tutti_comm_rank(comm);
    const tutti_routing_options given = options();
    tutti_routing* routing = nullptr;
    EXPECT_OK(tutti_routing_create(comm, &given, choices[rank].data(), tokens(rank), &routing));
    return {routing, tutti_routing_destroy};
  }

  std::vector<Arrival> arrivals(int rank) const {
    std::vector<Arrival> all;
    const auto take = [&](const auto& wants, bool once) {
      for (int source = 0; source < size(); ++source) {
        for (size_t token = 0; token < tokens(source); ++token) {
          for (int place = 0; place < top_k; ++place) {
            if (!wants(choice(source, token, place))) continue;
            all.push_back({source, token, place});
            if (once) break;
          }
        }
      }
    };
    if (layout == TUTTI_FLAT) {
      take([&](int64_t expert) { return owns(rank, expert); }, true);
      return all;
    }
    for (int own = first_expert(rank); own < first_expert(rank + 1); ++own) {
      take([&](int64_t expert) { return expert == own; }, false);
      while (all.size() % alignment != 0) all.emplace_back();
    }
    return all;
  }

  float rounded(float value) const {
    return static_cast<float>(reference::decode(dtype, reference::encode(dtype, value)));
  }

  /// Between -1 and 1, and different for each subject.
  Row noise(size_t count, std::initializer_list<size_t> subject) const {
    std::minstd_rand random(
        std::accumulate(subject.begin(), subject.end(), size_t{1},
                        [](size_t all, size_t part) { return all * 1'000'003 + part; }));
    Row row(count);
    for (float& value : row) value = rounded(static_cast<float>(random() % 2'000'001) / 1e6F - 1);
    return row;
  }
  Row token_row(int rank, size_t token) const { return noise(hidden, {1, size_t(rank), token}); }
  Row expert_row(int rank, size_t row) const { return noise(hidden, {2, size_t(rank), row}); }
  Row weights(int rank) const { return noise(choices[rank].size(), {3, size_t(rank)}); }

  Rows token_rows(int rank) const {
    Rows rows;
    for (size_t token = 0; token < tokens(rank); ++token) rows.push_back(token_row(rank, token));
    return rows;
  }
  Rows expert_rows(int rank) const {
    Rows rows(arrivals(rank).size());
    for (size_t row = 0; row < rows.size(); ++row) rows[row] = expert_row(rank, row);
    return rows;
  }

  Rows dispatched(int rank) const {
    Rows rows;
    for (const Arrival& arrival : arrivals(rank)) {
      rows.push_back(arrival.source < 0 ? Row(hidden) : token_row(arrival.source, arrival.token));
    }
    return rows;
  }

  /// Of every rank's expert_rows().
  Rows combined(int rank) const {
    // An empty row stands for a sum that has no term yet.
    const auto add = [](Rows& sums, size_t token, const Row& row) {
      if (sums[token].empty()) {
        sums[token] = row;
      } else if (!row.empty()) {
        std::ranges::transform(sums[token], row, sums[token].begin(), std::plus());
      }
    };
    const Row own_weights = weights(rank);
    std::vector<Rows> by_host(size(), Rows(tokens(rank)));
    for (int owner = 0; owner < size(); ++owner) {
      Rows sums(tokens(rank));
      const std::vector<Arrival> there = arrivals(owner);
      for (int place = 0; place < top_k; ++place) {
        for (size_t at = 0; at < there.size(); ++at) {
          if (there[at].source != rank || there[at].choice != place) continue;
          Row row = expert_row(owner, at);
          for (float& value : row)
            value *= weighted ? own_weights[there[at].token * top_k + place] : 1;
          add(sums, there[at].token, row);
        }
      }
      for (size_t token = 0; token < sums.size(); ++token)
        add(by_host[hosts[owner]], token, sums[token]);
    }
    Rows totals = by_host[hosts[rank]];
    for (size_t token = 0; token < totals.size(); ++token) {
      for (int host = 0; host < size(); ++host) {
        Row& row = by_host[host][token];
        for (float& value : row) value = dtype == TUTTI_BFLOAT16 ? rounded(value) : value;
        if (host != hosts[rank]) add(totals, token, row);
      }
      totals[token].resize(hidden);
      for (float& value : totals[token]) value = rounded(value);
    }
    return totals;
  }

  Bytes encode(const Rows& rows) const {
    Bytes bytes(rows.size() * hidden * kDtypes[dtype].size);
    size_t at = 0;
    for (const Row& row : rows) {
      for (const float value : row)
        reference::set_bits(dtype, bytes, at++, reference::encode(dtype, value));
    }
    return bytes;
  }
};

/// One rank's buffers for a dispatch or a combine, and what the output should become.
struct Trip {
  Trip(const Batch& batch, int rank, tutti_call_kind kind)
      : in(batch.encode(kind == TUTTI_DISPATCH ? batch.token_rows(rank) : batch.expert_rows(rank))),
        expected(
            batch.encode(kind == TUTTI_DISPATCH ? batch.dispatched(rank) : batch.combined(rank))),
        out(expected.size(), std::byte{0x7f}),
        weights(batch.weights(rank)),
        call{sizeof call, in.data(), out.data(), batch.hidden, batch.dtype} {
    if (kind != TUTTI_COMBINE || !batch.weighted) return;
    call.flags = TUTTI_MOE_WEIGHTED;
    call.weights = weights.data();
  }
  Trip(const Trip&) = delete;

  bool is_right() const { return out == expected; }

  Bytes in;
  Bytes expected;
  Bytes out;
  Row weights;
  tutti_moe_call call;
};

/// Each rank has 2 experts and `tokens` tokens, which choose at random.
inline Batch even_batch(const std::vector<int>& hosts, size_t tokens, unsigned seed = 1) {
  Batch batch{hosts, std::vector<int>(hosts.size(), 2)};
  std::mt19937 random(seed);
  batch.choices.assign(hosts.size(), std::vector<int64_t>(tokens * batch.top_k));
  for (auto& choices : batch.choices) {
    for (int64_t& expert : choices) expert = static_cast<int64_t>(random() % (2 * hosts.size()));
  }
  return batch;
}

}  // namespace tutti::test
