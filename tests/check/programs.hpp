#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <tutti/program.hpp>

namespace tutti::test {

using program::Bits;
using program::Builder;
using program::Place;
using program::Spec;
using program::Value;

using Owned = std::unique_ptr<tutti_program, decltype(&tutti_program_destroy)>;

inline Owned record(const Spec& spec, const std::function<void(Builder&)>& write) {
  tutti_program* recorded = nullptr;
  EXPECT_EQ(program::record(spec, write, &recorded), TUTTI_OK) << tutti_last_error();
  return {recorded, tutti_program_destroy};
}

inline constexpr size_t kMostBytes = 1024;

inline Spec all_reduce_spec(int ranks) {
  return {.name = "mine", .ranks = ranks, .most_bytes = kMostBytes};
}

inline std::vector<Place> all_stages(const Builder& p) {
  std::vector<Place> stages;
  stages.reserve(p.size());
  for (int rank = 0; rank < p.size(); ++rank) stages.push_back(Builder::stage(rank));
  return stages;
}

/// An all-reduce, which is right only if it `waits`.
inline void staged_sum(Builder& p, bool waits) {
  p.copy(Builder::stage(p.rank()), p.input(), p.bytes(), {"sum.cpp", 1});
  p.signal(0);
  if (waits) p.wait_all(0, 1);
  p.reduce({p.output()}, all_stages(p), p.bytes(), {}, {"sum.cpp", 2});
}

/// A kernel for an all-gather, whose arguments are input, output and bytes. It is right only if it
/// `lingers` until its peers have read its input.
inline void pull_all_gather(Builder& p, bool lingers) {
  const int me = p.rank();
  const auto word = [](int owner, int sender, int index) {
    return Builder::board(owner) + (sender * 16 + index * 8);
  };
  for (const int peer : p.peers()) {
    p.store(word(peer, me, 0), p.argument(0));
    p.set_bits({word(peer, me, 1), 1});
  }
  const Place done = p.flags(1);
  for (int from = 0; from < p.size(); ++from) {
    if (from != me) p.wait_bits({word(me, from, 1), 1}, from);
    const Value address = from == me ? p.argument(0) : p.load(word(me, from, 0));
    p.copy(Builder::memory(me, p.argument(1) + p.argument(2) * from),
           Builder::memory(from, address), p.argument(2), {"pull.cpp", 1});
    p.on_completion({done, 1U << from});
  }
  p.wait_bits({done, (1U << p.size()) - 1});
  if (!lingers) return;
  for (const int peer : p.peers()) p.set_bits({word(peer, me, 1), 2});
  for (const int peer : p.peers()) p.wait_bits({word(me, peer, 1), 2}, peer);
}

}  // namespace tutti::test
