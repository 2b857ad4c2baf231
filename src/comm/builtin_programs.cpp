#include "comm/builtin_programs.hpp"

namespace tutti {
namespace {

Executable record_executable(const program::Spec& spec, int rank,
                             const std::function<void(program::Builder&)>& write) {
  return {spec, rank, program::record_part(spec, rank, write)};
}

}  // namespace

void BuiltinPrograms::record(tutti_call_kind kind, Algorithm algorithm) {
  programs_[kind][static_cast<size_t>(algorithm)] =
      record_executable(builtin_spec(kind, algorithm, hosts_), rank_,
                        [&](program::Builder& p) { write_builtin(p, kind, algorithm); });
}

Executable& BuiltinPrograms::network_barrier(unsigned counter) {
  Executable& known = barriers_[counter];
  if (known.part.code.empty()) {
    known = record_executable(builtin_spec(TUTTI_BARRIER, Algorithm::doubling, hosts_), rank_,
                              [&](program::Builder& p) { write_network_barrier(p, counter); });
  }
  return known;
}

}  // namespace tutti
