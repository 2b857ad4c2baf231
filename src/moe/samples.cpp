#include "moe/samples.hpp"

#include <deque>
#include <map>
#include <random>

#include "kernels/convert.hpp"

namespace tutti::moe {
namespace {

// No two choices have the same weight, so that the checker sees one that is misplaced.
uint32_t weight_of(size_t choice) { return static_cast<uint32_t>(choice + 1); }

void fill_weights(std::vector<uint64_t>& moves, size_t choices) {
  for (size_t choice = 0; choice < choices; ++choice) {
    moves[kWeightsWord + choice / 2] |= uint64_t{weight_of(choice)} << choice % 2 * 32;
  }
}

// A combine takes the token's own host first, and then the others.
std::vector<int> in_order_of_sum(const Routing::Token& token, const Hosts& hosts) {
  std::vector<int> targets(token.targets.begin(), token.targets.end());
  std::ranges::stable_partition(targets,
                                [&](int rank) { return hosts.of(rank) == hosts.of(token.source); });
  return targets;
}

}  // namespace

Choices sample_choices(int ranks, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](size_t end) { return random() % end; };
  Choices choices{1 + below(4), seed % 2 == 0 ? TUTTI_EXPERT_MAJOR : TUTTI_FLAT};
  size_t experts = 0;
  size_t tokens = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const size_t own_experts = below(4) + (rank + 1 == ranks && experts == 0 ? 1 : 0);
    const size_t own_tokens = below(4) == 0 ? 0 : below(ranks <= 16 ? 24 : 4);
    const size_t alignment = choices.layout == TUTTI_FLAT ? 1 : 1 + below(3);
    choices.ranks.push_back({own_tokens, alignment, 0, static_cast<int>(own_experts)});
    experts += own_experts;
    tokens += own_tokens;
  }
  const auto favourite = static_cast<int32_t>(below(experts));
  choices.experts.resize(tokens * choices.top_k);
  for (int32_t& expert : choices.experts) {
    expert = seed % 3 == 2 ? favourite : static_cast<int32_t>(below(experts));
    if (seed % 3 == 1 && below(2) == 0) expert = kNoExpert;
  }
  return choices;
}

check::Scenario scenario_of(const Shape& shape, const Choices& choices, const Hosts& hosts,
                            size_t stage_bytes) {
  const int ranks = static_cast<int>(choices.ranks.size());
  const size_t bytes = row_bytes(shape.dtype, shape.hidden);
  check::Scenario scenario{.bytes = bytes, .dtype = shape.dtype, .stage_bytes = stage_bytes};
  scenario.buffers = check::lay_out(shape.kind, ranks, scenario);
  std::deque<Routing> routings;
  for (int rank = 0; rank < ranks; ++rank) {
    const Routing& routing = routings.emplace_back(choices, hosts, rank);
    const BufferBytes lengths = buffer_bytes(shape, routing);
    check::Buffers& buffers = scenario.buffers[rank];
    buffers.input_bytes = lengths.in;
    buffers.output_bytes = lengths.out;
    buffers.tables = schedule(shape, routing, stage_bytes);
    if (shape.weighted) fill_weights(buffers.tables, choices.experts.size());
    buffers.rows.resize(lengths.out / bytes);
  }
  for (const Routing::Token& token : routings.front().tokens()) {
    for (const int target : in_order_of_sum(token, hosts)) {
      routings[target].for_own_rows(token, [&](size_t row, size_t choice) {
        if (shape.kind == TUTTI_DISPATCH) {
          scenario.buffers[target].rows[row] = {{token.source, token.index * bytes}};
          return;
        }
        scenario.buffers[token.source].rows[token.index].push_back(
            {target, row * bytes, shape.weighted ? weight_of(choice) : program::kWeightOfOne});
      });
    }
  }
  return scenario;
}

check::Report check_samples(tutti_call_kind kind, const Hosts& hosts, uint64_t samples) {
  // The last block of a row is short, and a slot holds few tokens, so that slots are used again.
  constexpr size_t kHidden = program::kBlockValues + 8;
  constexpr size_t kStageBytes = 32 * kHidden * sizeof(float);
  constexpr std::array kTypes = {TUTTI_BFLOAT16, TUTTI_FLOAT16, TUTTI_FLOAT32, TUTTI_BFLOAT16,
                                 TUTTI_FLOAT32};
  std::map<RoutedForm, std::shared_ptr<const program::Program>> programs;
  std::vector<check::Call> calls;
  for (uint64_t seed = 0; seed < samples; ++seed) {
    const Choices choices = sample_choices(static_cast<int>(hosts.by_rank().size()), seed);
    Shape shape{kind, kTypes[seed % kTypes.size()], kHidden};
    if (seed % kTypes.size() >= 3) shape.format = TUTTI_FLOAT8_E4M3;
    shape.weighted = kind == TUTTI_COMBINE && seed % 4 == 0;
    const RoutedForm form = form_of(shape, Routing(choices, hosts, 0));
    std::shared_ptr<const program::Program>& program = programs[form];
    if (!program) program = record_routed(form, hosts);
    calls.push_back({program.get(), scenario_of(shape, choices, hosts, kStageBytes)});
  }
  return check::check_calls(calls);
}

}  // namespace tutti::moe
