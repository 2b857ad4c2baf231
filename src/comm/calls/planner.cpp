#include "comm/calls/planner.hpp"

namespace tutti {
namespace {

// These sizes come from latencies and bandwidths on paper, and have not been tuned on a GPU. In a
// packet there, stamps double the bytes, and every rank is sent all of them.
constexpr size_t kMostDevicePacketBytes = 64 * kKiB;
constexpr size_t kMostDeviceOneShotBytes = 256 * kKiB;

// Ranks differ in their longest block, so all name the algorithm for a large call.
size_t agreed_bytes(const Call& call) {
  return call.collective().uneven ? SIZE_MAX : call.launch.bytes;
}

}  // namespace

bool Planner::would_use(Sharing sharing, const Call& call, Algorithm forced) const {
  if (const UserProgram* user = program_for(call, forced, !spans_hosts())) {
    return sharing == Sharing::mapped && user->maps_buffers;
  }
  if (sharing == Sharing::readable) {
    return !spans_hosts() && call.launch.bytes >= kLeastSingleCopyBytes &&
           forced == Algorithm::automatic && !selection_.is_tuned(call.kind);
  }
  if (!spans_hosts()) return selection_.offers_zero_copy(call.kind, agreed_bytes(call), forced);
  // These two operations may work on a converted copy of the input.
  return has_algorithm(call.kind, Algorithm::direct_mapped) && call.op != TUTTI_AVERAGE &&
         call.op != TUTTI_SCALED_SUM && forced != Algorithm::direct &&
         selection_.staged(call.kind, call.launch.bytes, forced).algorithm == Algorithm::direct;
}

Choice Planner::offer(const Call& call, Algorithm forced, Sharing sharing, Choice staged) const {
  // Its transfers are those of `direct`, so each host decides for itself.
  if (spans_hosts()) return {Algorithm::direct_mapped, staged.slot_bytes};
  // Each chunk is a system call.
  if (sharing == Sharing::readable) return {Algorithm::zero_copy, kMostZeroCopySlotBytes};
  return selection_.zero_copy(call.kind, agreed_bytes(call), forced);
}

// Hosts cannot compare their counts pair by pair, but in these calls all ranks have them all.
uint64_t Planner::digest_of_arguments(const Call& call) const {
  using program::Table;
  if (!spans_hosts() || (call.kind != TUTTI_ALL_GATHER_V && call.kind != TUTTI_REDUCE_SCATTER_V)) {
    return call.digest;
  }
  const Table row = call.kind == TUTTI_ALL_GATHER_V ? Table::recv_bytes : Table::send_bytes;
  Digest digest("counts");
  digest.add(call.digest);
  for (int rank = 0; rank < size_; ++rank) digest.add(call.entry(row, rank, size_));
  return digest.value();
}

Plan Planner::plan(const Call& call, Algorithm forced, Sharing sharing) const {
  UserProgram* user = program_for(call, forced, !spans_hosts());
  // Its table of moves has settled the chunks, and says where they are staged.
  if (is_routed(call.kind)) return {{call.kind, call.dtype}, {user->digest, call.digest}, user};
  const bool offers = sharing != Sharing::none;
  const Choice staged = user != nullptr ? selection_.untuned(call.kind, agreed_bytes(call), forced)
                                        : selection_.staged(call.kind, agreed_bytes(call), forced);
  Plan plan{{call.kind, call.dtype, call.op, call.peer, staged, offers, user != nullptr},
            {user != nullptr ? user->digest : 0, digest_of_arguments(call)},
            nullptr,
            staged};
  if (user != nullptr) {
    // One that maps buffers is an offer of zero-copy, with the built-in program to fall back on.
    if (user->maps_buffers && !offers) return plan;
    const bool has_zero_copy = offers && selection_.zero_copy(call.kind).slot_bytes != 0;
    plan.user = user;
    plan.first.slot_bytes =
        selection_.user_slot_bytes(has_zero_copy ? selection_.zero_copy(call.kind) : staged);
    return plan;
  }
  if (call.collective().uneven && !spans_hosts()) {
    // A rank whose own blocks are small puts them in its packet at once, in the hope that all are.
    plan.first = selection_.staged(call.kind, call.launch.bytes, forced);
    if (plan.first.algorithm == Algorithm::packets) return plan;
  }
  if (offers) plan.first = offer(call, forced, sharing, staged);
  return plan;
}

// Ranks may differ in whether an all-to-all is in place, and that one must be staged.
Algorithm Planner::on_device(const Call& call, Algorithm forced, int ranks, DeviceAbilities can) {
  const Collective& collective = call.collective();
  const bool maps = can.shares_buffers && collective.pattern != Pattern::all_to_all;
  if (has_algorithm(call.kind, forced) && runs_on_gpus(forced) && (maps || !maps_buffers(forced)) &&
      // In one round, ranks outside a pair that disagrees would not hear of it.
      !(collective.uneven && forced == Algorithm::packets)) {
    return forced;
  }
  const size_t bytes = call.launch.bytes;
  const size_t cells = collective.in.extent == Extent::block_per_rank ? ranks : 1;
  if (collective.pattern == Pattern::barrier) return Algorithm::packets;
  if (can.fits_packets && bytes * cells <= kMostDevicePacketBytes) return Algorithm::packets;
  if (maps) return Algorithm::zero_copy;
  return has_algorithm(call.kind, Algorithm::two_shot) && ranks > 2 &&
                 bytes > kMostDeviceOneShotBytes
             ? Algorithm::two_shot
             : Algorithm::one_shot;
}

}  // namespace tutti
