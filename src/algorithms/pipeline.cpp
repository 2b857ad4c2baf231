#include "algorithms/pipeline.hpp"

#include "transport/window.hpp"

namespace tutti {
namespace {

using program::Space;

void run_phases(Builder& p, const std::vector<Phase>& phases, const Phase& meanwhile,
                const Chunk& chunk, Value round) {
  for (unsigned phase = 0; phase < phases.size(); ++phase) {
    if (phase > 0) {
      p.signal(phase - 1);
      if (phase == 1 && meanwhile) meanwhile(chunk);
      p.wait_all(phase - 1, round);
    }
    phases[phase](chunk);
  }
}

// There is one packet, so each chunk must leave it before the next goes in.
void run_in_turn(Builder& p, const std::vector<Phase>& phases, const Phase& meanwhile,
                 Value chunk_bytes) {
  const auto drained = static_cast<unsigned>(phases.size() - 1);
  p.for_chunks(p.bytes(), chunk_bytes, [&](Value at, Value bytes) {
    const Value round = at / chunk_bytes + 1;
    run_phases(p, phases, meanwhile, {{at, bytes}, Space::packet, 0, chunk_bytes}, round);
    p.signal(drained);
    p.wait_all(drained, round);
  });
}

// Each phase runs one chunk behind the phase before it, so the signals that it needs were sent a
// step ago, and ranks that keep pace never wait.
void run_overlapped(Builder& p, const std::vector<Phase>& phases, const Phase& meanwhile,
                    Value chunk_bytes) {
  const Value chunks = (p.bytes() - 1) / chunk_bytes + 1;
  p.repeat(chunks + (phases.size() - 1), [&](Value step) {
    for (unsigned phase = 0; phase < phases.size(); ++phase) {
      const Value index = step - phase;  // wraps, and so fails the test, while the pipeline fills
      p.when(index < chunks, [&] {
        const Value at = index * chunk_bytes;
        const Value slot = index % pipeline_slots(phases.size()) * p.slot_bytes();
        const Chunk chunk{{at, min(chunk_bytes, p.bytes() - at)}, Space::stage, slot, chunk_bytes};
        if (phase > 0) p.wait_all(phase - 1, index + 1);
        phases[phase](chunk);
        if (phase + 1 < phases.size()) p.signal(phase);
        if (phase == 0 && meanwhile) meanwhile(chunk);
      });
    }
  });
}

}  // namespace

void pipeline(Builder& p, Space staging, int cells, const std::vector<Phase>& phases,
              const Phase& meanwhile) {
  const bool packets = staging == Space::packet;
  const Value slot_bytes = packets ? Value(kPacketBytes) : p.slot_bytes();
  const size_t step = packets ? kWidestElement : kCacheLine;
  const Value chunk_bytes = cells == 1 ? slot_bytes : slot_bytes / cells & ~(step - 1);
  p.when(
      p.bytes() <= chunk_bytes,
      [&] {
        run_phases(p, phases, meanwhile, {{0, p.bytes()}, staging, 0, p.bytes()}, 1);
      },
      [&] { (packets ? run_in_turn : run_overlapped)(p, phases, meanwhile, chunk_bytes); });
}

void pipeline_from_root(Builder& p, int cells, const Phase& offer, const Phase& take) {
  constexpr unsigned kFilled = 0;
  constexpr unsigned kEmptied = 1;
  constexpr size_t kSlots = pipeline_slots(2);
  const Value chunk_bytes =
      cells == 1 ? p.slot_bytes() : p.slot_bytes() / cells & ~(kCacheLine - 1);
  p.for_chunks(p.bytes(), chunk_bytes, [&](Value at, Value bytes) {
    const Value index = at / chunk_bytes;
    const Chunk chunk{{at, bytes}, Space::stage, index % kSlots * p.slot_bytes(), chunk_bytes};
    p.when(
        p.root() == p.rank(),
        [&] {
          p.when(index >= kSlots, [&] { p.wait_all(kEmptied, index - (kSlots - 1)); });
          offer(chunk);
          p.signal(kFilled);
          take(chunk);
        },
        [&] {
          p.wait(p.root(), kFilled, index + 1);
          take(chunk);
          p.when(at + chunk_bytes * kSlots < p.bytes(), [&] { p.signal(kEmptied); });
        });
  });
}

void pipeline_from_agreement(Builder& p, int cells, const Phase& offer, const Phase& take) {
  const Value chunk_bytes = round_down(kPacketBytes / cells, kWidestElement);
  const Chunk all{{0, chunk_bytes}, Space::packet, 0, chunk_bytes};
  p.when(p.bytes() <= chunk_bytes, [&] { offer(all); });
  p.agree();
  p.when(
      p.bytes() <= chunk_bytes, [&] { take(all); },
      [&] {
        run_in_turn(p, {offer, take}, {}, chunk_bytes);
      });
}

}  // namespace tutti
