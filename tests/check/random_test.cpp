// Grows random programs, keeping each change that the checker passes, so that they end up with as
// little order as it will accept. The engine must then give the bytes that the checker predicts.

#include <cstring>
#include <random>

#include "check/check.hpp"
#include "check/machine.hpp"
#include "check/programs.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using program::Space;
using Write = std::function<void(Builder&)>;
using Sketch = std::vector<std::vector<Write>>;  // each rank's statements

constexpr int kRandomRanks = 3;
constexpr int kPrograms = kSanitized ? 6 : 60;
constexpr int kChanges = 300;
constexpr uint32_t kCalls = 6;
constexpr uint64_t kBytes = 64;  // of each memory that is used for data
constexpr uint8_t kUntouched = 0xa5;
const check::Scenario kScenario{.bytes = kBytes, .dtype = TUTTI_UINT32};

class Grower {
 public:
  explicit Grower(unsigned seed)
      : random_(seed),
        spec_{.ranks = kRandomRanks, .maps_buffers = seed % 2 == 0, .own_result = true} {}

  std::shared_ptr<const program::Program> grow() {
    // With something to read, more changes pass.
    Sketch sketch(kRandomRanks);
    for (int rank = 0; rank < kRandomRanks; ++rank) {
      for (const Space space : {Space::output, Space::scratch, Space::stage}) {
        sketch[rank].emplace_back([=](Builder& p) { p.copy({space, rank}, p.input(), kBytes); });
      }
    }
    for (int change = 0; change < kChanges; ++change) {
      Sketch next = sketch;
      for (uint64_t count = 1 + pick(2); count > 0; --count) add_to(next);
      if (passes(next)) sketch = std::move(next);
    }
    // Whatever the checker does not insist on may go.
    for (int change = 0; change < kChanges / 10; ++change) {
      Sketch next = sketch;
      auto& statements = next[pick(kRandomRanks)];
      if (!statements.empty()) statements.erase(statements.begin() + pick(statements.size()));
      if (passes(next)) sketch = std::move(next);
    }
    return record(sketch);
  }

 private:
  uint64_t pick(uint64_t below) { return random_() % below; }

  std::shared_ptr<const program::Program> record(const Sketch& sketch) const {
    return program::record_program(spec_, [&](Builder& p) {
      p.scratch(kBytes);
      p.flags(64);
      for (const Write& statement : sketch[p.rank()]) statement(p);
    });
  }

  bool passes(const Sketch& sketch) const {
    const auto program = record(sketch);
    return !check::check_calls(std::vector(kCalls, check::Call{program.get(), kScenario})).finding;
  }

  Place place(int rank, uint64_t bytes, bool written) {
    const std::array spaces = {Space::output,  Space::output,
                               Space::stage,   Space::board,
                               Space::scratch, spec_.maps_buffers ? Space::stage : Space::packet,
                               Space::input,   Space::input};
    const Space space = spaces[pick(spaces.size() - (written ? 2 : 0))];
    const bool own = space == Space::scratch || (space <= Space::output && !spec_.maps_buffers);
    return {space, own ? rank : pick(kRandomRanks), 4 * pick((kBytes - bytes) / 4 + 1)};
  }

  Write transfer(int rank) {
    const uint64_t bytes = 4 * (1 + pick(6));
    const Place to = place(rank, bytes, true);
    const Place from = place(rank, bytes, false);
    const Place other = place(rank, bytes, false);
    switch (pick(3)) {
      case 0:
        return [=](Builder& p) { p.copy(to, from, bytes); };
      case 1:
        return [=](Builder& p) { p.reduce({to}, {from, other}, bytes); };
      default:
        return [=](Builder& p) { p.accumulate(to, from, bytes); };
    }
  }

  void add_to(Sketch& sketch) {
    const auto insert = [&](int rank, Write statement) {
      sketch[rank].insert(sketch[rank].begin() + pick(sketch[rank].size() + 1),
                          std::move(statement));
    };
    const int rank = static_cast<int>(pick(kRandomRanks));
    const int peer = static_cast<int>(pick(kRandomRanks));
    const auto counter = static_cast<unsigned>(pick(program::kCounters));
    const uint64_t number = random_();
    const Bits bits{Builder::board(peer) + (kBytes + 8 * pick(4)), 1 + pick(7)};
    const Bits done{{Space::flags, rank, 8 * pick(4)}, 1 + pick(7)};
    const Write move = transfer(rank);
    switch (pick(10)) {
      case 0:
        insert(rank, [=](Builder& p) { p.signal(counter); });
        return insert(peer, [=](Builder& p) { p.wait(rank, counter, 1 + number % 3); });
      case 1:
        insert(rank, [=](Builder& p) { p.set_bits(bits); });
        return insert(peer, [=](Builder& p) { p.wait_bits(bits, rank); });
      case 2:
        insert(rank, [=](Builder& p) {
          move(p);
          p.on_completion(done);
        });
        return insert(rank, [=](Builder& p) { p.wait_bits(done); });
      case 3:
        insert(peer, [=](Builder& p) { p.wait(rank, counter, 1 + number % 3); });
        return insert(rank, [=, second = transfer(rank)](Builder& p) {
          p.lanes(2, [&](int lane) {
            (lane == 0 ? move : second)(p);
            p.signal(counter);
          });
        });
      case 4:
        return insert(rank,
                      [=, to = place(rank, 8, true)](Builder& p) { p.store(to, number * number); });
      case 5:
        return insert(rank, [=, word = place(rank, 8, false)](Builder& p) {
          p.when(p.load(word) % 3 == 0, [&] { move(p); });
        });
      default:
        return insert(rank, move);
    }
  }

  std::mt19937 random_;
  Spec spec_;
};

uint8_t input_byte(int rank, uint32_t call, uint64_t at) {
  return static_cast<uint8_t>((((rank * kCalls + call) * kBytes + at + 1) * 0x9e3779b97f4a7c15) >>
                              56);
}

class Prediction {
 public:
  explicit Prediction(const program::Program& program) {
    for (uint32_t call = 0; call < kCalls; ++call) {
      EXPECT_FALSE(machine_.run(program, kScenario));
      for (int rank = 0; rank < kRandomRanks; ++rank) {
        std::vector<std::optional<uint8_t>>& bytes = outputs[call][rank];
        for (const check::Piece& piece : machine_.output(rank)) {
          while (bytes.size() < piece.end)
            bytes.push_back(byte(piece.content.shifted(bytes.size())));
        }
      }
    }
  }

  std::array<std::array<std::vector<std::optional<uint8_t>>, kRandomRanks>, kCalls> outputs;

 private:
  std::optional<uint8_t> byte(check::Content content) {
    const check::Term& term = machine_.terms()[content.term];
    if (content.term == check::kUndefined) return kUntouched;
    if (content.term == check::kZeros) return 0;
    if (term.kind == check::Term::word) return term.value >> 8 * content.shift;
    if (term.kind == check::Term::source) {
      return input_byte(term.rank, term.call, content.shift - machine_.buffers(term.rank).input);
    }
    if (term.kind != check::Term::reduction) return {};
    const uint64_t within = (content.shift - term.phase) % 4;
    const std::optional<uint32_t> total = sum(content.term, content.shift - within);
    return total ? std::optional<uint8_t>(*total >> 8 * within) : std::nullopt;
  }

  std::optional<uint32_t> sum(check::TermId id, uint64_t at) {
    if (const auto known = sums_.find({id, at}); known != sums_.end()) return known->second;
    uint32_t total = 0;
    for (const check::Content& operand : machine_.terms()[id].operands) {
      for (unsigned n = 0; n < 4; ++n) {
        const std::optional<uint8_t> part = byte(operand.shifted(at + n));
        if (!part) return {};
        total += uint32_t{*part} << 8 * n;
      }
    }
    return sums_[{id, at}] = total;
  }

  check::Machine machine_{kRandomRanks};
  std::map<std::pair<check::TermId, uint64_t>, uint32_t> sums_;
};

TEST(RandomPrograms, GiveThePredictedResultOnTheEngine) {
  std::vector<tutti_program> programs;
  std::deque<Prediction> predictions;
  size_t computed = 0;
  for (unsigned seed = 0; seed < kPrograms; ++seed) {
    programs.push_back({Grower(seed).grow()});
    const auto& outputs = predictions.emplace_back(*programs.back().program).outputs.back();
    for (int rank = 0; rank < kRandomRanks; ++rank) {
      for (uint64_t at = 0; at < kBytes; ++at) {
        const std::optional<uint8_t> byte = outputs[rank][at];
        computed += byte != kUntouched && byte != input_byte(rank, kCalls - 1, at) ? 1 : 0;
      }
    }
  }
  EXPECT_GT(computed, kPrograms * kRandomRanks * kBytes / 4) << "the programs do too little";

  // As threads, so that ThreadSanitizer gives a second opinion on races.
  expect_ranks_pass({.size = kRandomRanks, .mode = Mode::threads}, [&](tutti_comm* world) {
    const int rank = tutti_comm_rank(world);
    void* memory = nullptr;
    ASSERT_EQ(tutti_alloc(2 * kBytes, &memory), TUTTI_OK);
    auto* input = static_cast<uint8_t*>(memory);
    uint8_t* output = input + kBytes;
    std::mt19937 pauses(rank);
    for (unsigned seed = 0; seed < kPrograms; ++seed) {
      tutti_comm* comm = nullptr;  // for a board of zeros
      ASSERT_EQ(tutti_comm_split(world, 0, 0, &comm), TUTTI_OK);
      const tutti_call launch{.struct_size = sizeof launch,
                              .dtype = TUTTI_UINT32,
                              .in = input,
                              .out = output,
                              .count = kBytes / 4,
                              .program = &programs[seed]};
      for (uint32_t call = 0; call < kCalls; ++call) {
        for (uint64_t at = 0; at < kBytes; ++at) input[at] = input_byte(rank, call, at);
        std::memset(output, kUntouched, kBytes);
        if (pauses() % 2 == 0) sched_yield();
        ASSERT_EQ(tutti_submit(comm, &launch, 1, nullptr), TUTTI_OK) << tutti_last_error();
        for (uint64_t at = 0; at < kBytes; ++at) {
          EXPECT_EQ(predictions[seed].outputs[call][rank][at], output[at])
              << "seed " << seed << ", call " << call << ", rank " << rank << ", byte " << at;
        }
      }
      tutti_comm_destroy(comm);
    }
  });
}

}  // namespace
}  // namespace tutti::test
