#include "algorithms/lockstep.hpp"

namespace tutti {

void lockstep(Builder& p, const Placement& placement, Value piece_bytes,
              const std::vector<TimedPhase>& phases) {
  constexpr unsigned kStepCounter = 0;
  p.require(piece_bytes != 0, "the slot is too small for so many ranks");
  const Value pieces = (max(p.bytes(), 1) - 1) / piece_bytes + 1;
  p.repeat(pieces + phases.back().step, [&](Value step) {
    if (!placement.alone()) p.wait_all(kStepCounter, step);
    for (auto phase = phases.rbegin(); phase != phases.rend(); ++phase) {
      const Value index = step - phase->step;  // wraps, and so fails the test, while it fills
      p.when(index < pieces, [&] {
        const Value at = index * piece_bytes;
        phase->body({{at, min(piece_bytes, p.bytes() - at)}, index});
      });
    }
    p.flush(kNetworkSteps - 1);
    if (!placement.alone()) p.signal(kStepCounter);
  });
}

}  // namespace tutti
