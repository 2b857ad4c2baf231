// Puts a kernel's report into words.

#include "comm/calls/agreement.hpp"
#include "comm/calls/signature.hpp"
#include "comm/cuda/watcher.hpp"
#include "comm/health/health.hpp"

namespace tutti::cuda {
namespace {

Error explain_mismatch(const GpuTopology& gpu_topology, int reporter, const Report& report) {
  std::vector<tutti::CallSignature> call_signatures;
  for (int member = 0; member < gpu_topology.team.size; ++member) {
    if ((report.ranks >> member & 1) == 0) continue;
    const int rank = gpu_topology.members[member];
    const auto [signature, count, digest] = report.call_signatures[member];
    const Signature fields = Signature::from(signature);
    if (digest != 0 && !fields.user_program) {
      const int other =
          member != reporter ? rank : gpu_topology.ranks_in(report.ranks & ~(1U << member)).front();
      return {TUTTI_ERROR_MISMATCH,
              "the ranks made different calls, one of them a quantised all_reduce. Make the same "
              "call on every rank, with the same count, type, operation and options.",
              other};
    }
    // An uneven call has no count, so that word holds the digest of its counts.
    const bool uneven = is_known(fields.kind) && kCollectives[fields.kind].uneven;
    call_signatures.push_back({rank,
                               signature,
                               uneven ? 0 : count,
                               {digest, uneven ? count : 0},
                               fields.refused ? gpu_topology.refusal_of(member) : ""});
  }
  return find_mismatch(call_signatures)
      .value_or(Error(TUTTI_ERROR_MISMATCH, "the ranks made different calls."));
}

Error explain_message(int sender, int receiver, const Report& report) {
  const auto describe = [&](size_t first) {
    const auto dtype = static_cast<tutti_dtype>(report.details[first + 2]);
    const auto tag = static_cast<int32_t>(report.details[first + 1]);
    return fmt::format("{} {} with {}", report.details[first] / kDtypes[dtype].size, name_of(dtype),
                       tag == TUTTI_ANY_TAG ? "any tag" : fmt::format("tag {}", tag));
  };
  return {TUTTI_ERROR_MISMATCH,
          fmt::format("rank {} sent {}, but rank {} expects {}. On devices, receive each rank's "
                      "messages in the order sent, with their own counts.",
                      sender, describe(0), receiver, describe(3)),
          sender};
}

Error explain_fault(int rank, const Report& report, const program::Program* program) {
  constexpr std::array kSpaces = {"input", "output",  "packet", "stage",
                                  "board", "scratch", "flags",  "memory"};
  const auto error_code = static_cast<ErrorCode>(report.error_code);
  const auto& [at, bytes, offset, owner, space, unused] = report.details;
  std::string what = "it has a rank, an alignment or a length that its instruction does not take.";
  if (error_code == ErrorCode::out_of_bounds) {
    what = fmt::format("it reaches for {} bytes at {} of rank {}'s {}, which are out of reach.",
                       bytes, offset, owner, kSpaces[space]);
  }
  if (error_code == ErrorCode::unfinished) what = "it waits more often than it did without data.";
  if (error_code == ErrorCode::fault) what = "one of its own requirements does not hold.";
  if (program == nullptr) {
    return {TUTTI_ERROR_PROGRAM, fmt::format("rank {}'s program failed: {}", rank, what), rank};
  }
  const program::Part& part = program->parts()[rank];
  if (error_code == ErrorCode::fault) what = part.texts[part.code[at].a];
  return {TUTTI_ERROR_PROGRAM,
          fmt::format("program \"{}\" failed on rank {} at {}: {}", program->spec().name, rank,
                      part.source_of(at), what),
          rank};
}

Error explain_wait(const Communicator& communicator, const GpuTopology& gpu_topology, int member,
                   const Report& report) {
  const int rank = gpu_topology.members[member];
  const std::vector<int> awaited = gpu_topology.ranks_in(report.ranks);
  try {
    HealthCheck(communicator.fabric(), communicator.timeout()).check_present(awaited);
  } catch (const Error& lost) {
    return lost;
  }
  return {TUTTI_ERROR_TIMEOUT,
          fmt::format("rank {} timed out after {} s, waiting for {}. Check that all ranks make the "
                      "call, and that nothing holds up their streams; or raise TUTTI_TIMEOUT.",
                      rank, std::atomic_ref(gpu_topology.note(member).timeout_ns).load() / 1e9,
                      awaited.empty() ? "its program to get further" : name_ranks(awaited)),
          awaited.empty() ? rank : awaited.front()};
}

Error explain_error_code(const Communicator& communicator, const GpuTopology& gpu_topology,
                         int member, const Report& report, const program::Program* program) {
  const int rank = gpu_topology.members[member];
  switch (static_cast<ErrorCode>(report.error_code)) {
    case ErrorCode::timeout:
    case ErrorCode::lost:
      return explain_wait(communicator, gpu_topology, member, report);
    case ErrorCode::mismatch:
      return explain_mismatch(gpu_topology, member, report);
    case ErrorCode::message_mismatch:
      return explain_message(gpu_topology.ranks_in(report.ranks).front(), rank, report);
    case ErrorCode::pair_mismatch:
      break;
    default:
      return explain_fault(rank, report, program);
  }
  Call call(TUTTI_ALL_TO_ALL_V);
  call.dtype = Signature::from(report.call_signatures[member].signature).dtype;
  const int sender = gpu_topology.members[report.details[0]];
  const int receiver = gpu_topology.members[report.details[2]];
  try {
    fail_pair(call, sender, report.details[1], receiver, report.details[3],
              sender == rank ? receiver : sender);
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace

Error explain_report(const Communicator& communicator, const GpuTopology& gpu_topology, int member,
                     const Report& report, const program::Program* program) {
  return explain_error_code(communicator, gpu_topology, member, report, program)
      .within(report.sequence != 0 ? fmt::format("device collective #{}", report.sequence)
                                   : "a device message");
}

}  // namespace tutti::cuda
