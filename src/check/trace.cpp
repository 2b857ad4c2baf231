#include "check/trace.hpp"

#include "check/machine.hpp"

namespace tutti::check {

Trace trace(const program::Program& program, const Scenario& scenario) {
  Trace result{};
  Machine(program.spec().ranks, &result).run(program, scenario);
  return result;
}

}  // namespace tutti::check
