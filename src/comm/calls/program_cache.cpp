#include "comm/calls/program_cache.hpp"

#include "base/error.hpp"

namespace tutti {

UserProgram& ProgramCache::find_or_add(const std::shared_ptr<const program::Program>& program) {
  const program::Spec& spec = program->spec();
  if (spec.ranks != std::ssize(hosts_.by_rank())) {
    fail_argument("program \"{}\" was recorded for {} ranks, not {}.", spec.name, spec.ranks,
                  hosts_.by_rank().size());
  }
  if (!suits(spec)) {
    fail_argument(
        "program \"{}\" is placed on other hosts than the communicator has. Record it with what "
        "tutti_comm_host says.",
        spec.name);
  }
  if (program->parts()[rank_].code.empty()) {
    fail_argument("program \"{}\" was not recorded for rank {}.", spec.name, rank_);
  }
  if (kCollectives[spec.kind].uneven) {
    fail(TUTTI_ERROR_UNSUPPORTED, "program \"{}\" is for {}, but users' programs must be even.",
         spec.name, name_of(spec.kind));
  }
  const std::lock_guard lock(mutex_);
  auto entry = programs_.find(program.get());
  if (entry == programs_.end()) {
    UserProgram adopted{
        program, {spec, rank_, program->parts()[rank_]}, program->digest(), spec.maps_buffers};
    entry = programs_.emplace(program.get(), std::move(adopted)).first;
  }
  last_.store(&entry->second, std::memory_order_release);
  return entry->second;
}

void ProgramCache::register_for(const std::shared_ptr<const program::Program>& program,
                                size_t least_bytes, size_t most_bytes) {
  const program::Spec& spec = program->spec();
  if (is_routed(spec.kind)) {
    fail(TUTTI_ERROR_UNSUPPORTED, "program \"{}\" is for {}, which users' programs cannot serve.",
         spec.name, name_of(spec.kind));
  }
  if (spec.kind == TUTTI_KERNEL || spec.own_result) {
    fail_argument("program \"{}\" computes no named collective, so it can only be launched.",
                  spec.name);
  }
  Rule rule{std::max(least_bytes, spec.least_bytes), std::min(most_bytes, spec.most_bytes)};
  if (rule.least_bytes > rule.most_bytes) {
    fail_argument("program \"{}\" is written for none of the sizes from {} to {} bytes.", spec.name,
                  least_bytes, most_bytes);
  }
  rule.program = &adopt(program);
  const std::lock_guard lock(mutex_);
  rule.earlier = latest_[spec.kind].load();
  latest_[spec.kind].store(&rules_.emplace_front(rule));
}

}  // namespace tutti
