#include "algorithms/lockstep.hpp"

namespace tutti {

// They begin on cache lines, unless `most_bytes` is only a multiple of a lesser power of two.
Pieces::Pieces(Builder& p, Value most_bytes)
    : count_(count_pieces(p.bytes(), most_bytes)),
      cut_({0, p.bytes()}, count_, min(most_bytes & (0 - most_bytes), kCacheLine)) {
  p.require(most_bytes != 0, "the slot is too small for so many ranks");
}

void lockstep(Builder& p, const Placement& placement, const Pieces& pieces,
              const std::vector<TimedPhase>& phases) {
  constexpr unsigned kStepCounter = 0;
  p.repeat(pieces.count() + phases.back().step, [&](Value step) {
    if (!placement.alone()) p.wait_all(kStepCounter, step);
    for (auto phase = phases.rbegin(); phase != phases.rend(); ++phase) {
      const Value index = step - phase->step;  // wraps, and so fails the test, while it fills
      p.when(index < pieces.count(), [&] { phase->body(pieces[index]); });
    }
    p.flush(kNetworkSteps - 1);
    if (!placement.alone()) p.signal(kStepCounter);
  });
}

}  // namespace tutti
