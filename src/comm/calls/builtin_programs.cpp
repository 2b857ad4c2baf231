#include "comm/calls/builtin_programs.hpp"

namespace tutti {

void BuiltinPrograms::record(tutti_call_kind kind, Algorithm algorithm) {
  programs_[kind][static_cast<size_t>(algorithm)] = {
      builtin_spec(kind, algorithm, topology_.hosts()), rank_,
      builtin_part(kind, algorithm, topology_, rank_)};
}

Executable& BuiltinPrograms::network_barrier(unsigned counter) {
  Executable& known = barriers_[counter];
  if (known.part.code.empty()) {
    const program::Spec spec = builtin_spec(TUTTI_BARRIER, Algorithm::doubling, topology_.hosts());
    const auto write = [&](program::Builder& p) { write_network_barrier(p, counter); };
    known = {spec, rank_, program::record_part(spec, rank_, write)};
  }
  return known;
}

}  // namespace tutti
