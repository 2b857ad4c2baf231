#include "check/trace.hpp"

#include "check/machine.hpp"

namespace tutti::check {

std::span<const StepId> Trace::after(StepId id) const {
  return std::span(after_)
      .first(entries_[id].after_end)
      .subspan(id == 0 ? 0 : entries_[id - 1].after_end);
}

std::span<const Access> Trace::accesses(StepId id) const {
  return std::span(accesses_)
      .first(entries_[id].accesses_end)
      .subspan(id == 0 ? 0 : entries_[id - 1].accesses_end);
}

StepId Trace::add(const Step& step, std::span<const StepId> after) {
  after_.insert(after_.end(), after.begin(), after.end());
  entries_.push_back(
      {step, static_cast<uint32_t>(after_.size()), static_cast<uint32_t>(accesses_.size())});
  return size() - 1;
}

void Trace::add(const Access& access) {
  accesses_.push_back(access);
  ++entries_.back().accesses_end;
}

Trace trace(const program::Program& program, const Scenario& scenario,
            const Trace::Options& options) {
  Trace result;
  Machine(program.spec().ranks, &result, options).run(program, scenario);
  return result;
}

}  // namespace tutti::check
