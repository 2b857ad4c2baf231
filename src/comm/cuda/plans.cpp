// How a planned call is spread over a kernel's blocks. No choice changes a result's bits.

#include <cstring>

#include "comm/calls/planner.hpp"
#include "comm/cuda/kernel_route.hpp"
#include "cuda/image.hpp"
#include "cuda/rounds.hpp"

namespace tutti::cuda {
namespace {

constexpr size_t kLeastBytesPerBlock = 16 * kKiB;
// A small call is as fast as its slowest block, so it takes more.
constexpr size_t kLeastPacketBytesPerBlock = kKiB;
constexpr size_t kMostSlotBytes = 256 * kKiB;
// Where one block's slot is the whole grid's, or only says how often to look for an abort.
constexpr size_t kLongSlotBytes = kMiB;
constexpr size_t kSparePinnedBytes = 512 * kKiB;
constexpr size_t kMostKnownRounds = 1024;

size_t cells_of(const Call& call, int ranks) {
  return call.collective().in.extent == Extent::block_per_rank ? ranks : 1;
}

unsigned blocks_to_cover(size_t bytes, size_t each, unsigned most) {
  return std::clamp<size_t>((bytes + each - 1) / each, 1, most);
}

size_t slot_within(size_t stage_bytes, size_t slots, size_t most) {
  return std::min(most, round_down(stage_bytes / slots, kKiB));
}

uint64_t extent_of(const Call& call) { return call.collective().uneven ? call.digest : call.count; }

}  // namespace

KernelRoute::KernelRoute(Communicator& communicator, const GpuTopology& gpu_topology,
                         Resources& resources, Watcher& watcher)
    : communicator_(communicator),
      gpu_topology_(gpu_topology),
      team_(gpu_topology.team),
      resources_(resources),
      watcher_(watcher),
      spare_(resources.allocate_pinned(kSparePinnedBytes)) {
  std::vector<Piece> pieces;
  std::vector<std::pair<Image*, size_t>> starts;
  for (const tutti_call_kind kind : kCollectiveKinds) {
    for (size_t index = 0; index < kAlgorithmNames.size(); ++index) {
      const auto algorithm = static_cast<Algorithm>(index);
      if (!has_algorithm(kind, algorithm) || !runs_on_gpus(algorithm)) continue;
      const program::Spec spec = builtin_spec(kind, algorithm, team_.size);
      const program::Part part = gpu_part(kind, algorithm, team_.size, team_.rank);
      Image& image = builtins_[kind][static_cast<size_t>(algorithm)].image;
      starts.emplace_back(&image, pieces.size());
      image = append_image(pieces, spec.name, part);
    }
  }
  std::byte* on_device = resources.allocate(pieces.size() * kPieceBytes);
  runtime().upload(on_device, pieces.data(), pieces.size() * kPieceBytes);
  for (const auto& [image, start] : starts)
    image->data = reinterpret_cast<Piece*>(on_device) + start;
}

Pinned KernelRoute::take_pinned(size_t bytes) {
  if (spare_.bytes < bytes) spare_ = resources_.allocate_pinned(std::max(bytes, kSparePinnedBytes));
  const Pinned taken{spare_.on_host, spare_.on_device, bytes};
  spare_ = {spare_.on_host + bytes, spare_.on_device + bytes, spare_.bytes - bytes};
  return taken;
}

bool KernelRoute::fits_packets(const Call& call) const {
  return gpu_topology_.route != Route::time_sliced && !call.collective().uneven &&
         call.launch.bytes <= Inbox::kPacketBytes * team_.most_blocks;
}

KernelRoute::DevicePlan KernelRoute::outline(const Call& call) const {
  const Collective& collective = call.collective();
  const auto& [input, output] = std::tie(call.launch.input, call.launch.output);
  DevicePlan plan{
      {.team = team_,
       .call_signature = {.count = extent_of(call)},
       .buffers = {const_cast<std::byte*>(input.data()), input.size(), output.data(),
                   output.size()},
       .bytes = call.launch.bytes,
       .scale = call.scale,
       .root = static_cast<uint32_t>(call.launch.root),
       .dtype = static_cast<uint8_t>(call.dtype),
       .op = static_cast<uint8_t>(call.op),
       .uneven = collective.uneven,
       .input_per_rank = !collective.uneven && collective.in.extent == Extent::block_per_rank,
       .output_per_rank = !collective.uneven && collective.out.extent == Extent::block_per_rank},
      blocks_to_cover(call.launch.bytes * cells_of(call, team_.size), kLeastBytesPerBlock,
                      team_.most_blocks)};
  if (!collective.uneven) return plan;
  plan.blocks = team_.most_blocks;  // ranks differ in their longest block
  for (size_t table = 0; table < std::size(plan.launch.tables); ++table) {
    std::copy_n(&call.tables[table * team_.size], team_.size, plan.launch.tables[table]);
  }
  return plan;
}

KernelRoute::DevicePlan KernelRoute::plan_builtin(const Call& call, Algorithm algorithm) {
  DevicePlan plan = outline(call);
  ProgramLaunch& launch = plan.launch;
  Builtin& builtin = builtins_[call.kind][static_cast<size_t>(algorithm)];
  launch.image = builtin.image;
  launch.direct = algorithm == Algorithm::zero_copy;
  launch.flagged = algorithm == Algorithm::packets && fits_packets(call);
  if (launch.flagged) {
    plan.blocks = blocks_to_cover(launch.bytes, kLeastPacketBytesPerBlock, team_.most_blocks);
  }
  launch.slice_bytes =
      slice_bytes(launch.bytes, plan.blocks, launch.flagged ? kPieceBytes : kSliceStep);
  launch.stage_bytes = round_down(gpu_topology_.half_bytes / plan.blocks, kSliceStep);
  launch.slot_bytes = launch.direct    ? kLongSlotBytes
                      : launch.flagged ? team_.size * Inbox::kPacketBytes
                                       : slot_within(launch.stage_bytes,
                                                     gpu_staging_slots(algorithm), kMostSlotBytes);
  const Choice choice{algorithm, static_cast<uint32_t>(launch.slot_bytes)};
  launch.call_signature.signature =
      Signature{call.kind, call.dtype, call.op, call.peer, choice}.word();
  if (gpu_topology_.route == Route::time_sliced) {
    if (!builtin.all_parts) builtin.all_parts = gpu_program(call.kind, algorithm, team_.size);
    cut_at_waits(plan, *builtin.all_parts);
  }
  return plan;
}

Image KernelRoute::image_of(const UserProgram& user) {
  if (const auto known = user_images_.find(&user); known != user_images_.end())
    return known->second;
  const std::string& name = user.executable.name;
  const program::Part& part = user.executable.part;
  const size_t room = team_.areas.scratch_bytes();
  if (part.scratch_bytes + kPieceBytes + part.flag_words * sizeof(uint64_t) > room) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "program \"{}\" needs more than the {} bytes that a device has for scratch and flags.",
         name, room);
  }
  if (!gpu_topology_.has_atomics && std::ranges::any_of(user.program->parts(), needs_atomics)) {
    fail(
        TUTTI_ERROR_UNSUPPORTED,
        "program \"{}\" accumulates or sets bits on boards, but the link between these GPUs has no "
        "atomic operations.",
        name);
  }
  std::vector<Piece> pieces;
  Image image = append_image(pieces, name, part);
  // It stays in pinned memory, so that its first launch can be captured too.
  const Pinned memory = take_pinned(image.bytes);
  std::memcpy(memory.on_host, pieces.data(), image.bytes);
  image.data = reinterpret_cast<Piece*>(memory.on_device);
  watcher_.remember(user.program);
  return user_images_[&user] = image;
}

KernelRoute::DevicePlan KernelRoute::plan_user_program(const Call& call) {
  const UserProgram& user = *call.program;
  DevicePlan plan = outline(call);
  ProgramLaunch& launch = plan.launch;
  launch.image = image_of(user);
  launch.shares_jobs = true;
  launch.direct = user.maps_buffers;
  launch.slice_bytes = launch.bytes;
  launch.stage_bytes = gpu_topology_.half_bytes;
  launch.slot_bytes =
      slot_within(launch.stage_bytes, staging_slots(Algorithm::two_shot), kLongSlotBytes);
  launch.scratch_bytes = round_up(user.executable.part.scratch_bytes, kPieceBytes);
  launch.flag_words = user.executable.part.flag_words;
  launch.call_signature.signature =
      Signature{call.kind, call.dtype, call.op, call.peer, {}, false, true}.word();
  launch.call_signature.digest = user.digest;
  if (gpu_topology_.route == Route::time_sliced) cut_at_waits(plan, *user.program);
  return plan;
}

KernelRoute::DevicePlan KernelRoute::plan_builtin(const Call& call) {
  const DeviceAbilities can{gpu_topology_.route == Route::one_card, fits_packets(call)};
  return plan_builtin(call, Planner::on_device(call, communicator_.forced(), team_.size, can));
}

KernelRoute::DevicePlan KernelRoute::plan(const Call& call) {
  // Ranks may differ in whether an all-to-all is in place, so only a named program maps that.
  const bool can_map = gpu_topology_.route == Route::one_card &&
                       (call.names_program ? !call.needs_staging : call.kind != TUTTI_ALL_TO_ALL);
  const Algorithm forced = communicator_.forced();
  if (Planner::program_for(call, forced, can_map) != nullptr) return plan_user_program(call);
  if (call.names_program) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "program \"{}\" maps buffers, so the ranks must be threads on one GPU, and an all_to_all "
         "cannot be in place.",
         call.program->executable.name);
  }
  return plan_builtin(call);
}

KernelRoute::DevicePlan KernelRoute::plan_agreement(const Call& call) {
  DevicePlan plan = plan_builtin(Call(TUTTI_BARRIER), Algorithm::packets);
  plan.launch.call_signature = {Signature{call.kind, call.dtype, call.op, call.peer}.word(),
                                extent_of(call)};
  return plan;
}

KernelRoute::DevicePlan KernelRoute::plan_refusal(std::string_view reason) {
  gpu_topology_.post_refusal(reason);
  DevicePlan plan = plan_builtin(Call(TUTTI_BARRIER), Algorithm::packets);
  plan.launch.call_signature = {Signature{.refused = true}.word()};
  return plan;
}

void KernelRoute::cut_at_waits(DevicePlan& plan, const program::Program& program) {
  ProgramLaunch& launch = plan.launch;
  if (rounds_.size() > kMostKnownRounds) rounds_.clear();
  for (unsigned block = 0; block < (launch.shares_jobs ? 1 : plan.blocks); ++block) {
    const uint64_t start = std::min(launch.bytes, block * launch.slice_bytes);
    const uint64_t bytes = std::min(launch.slice_bytes, launch.bytes - start);
    uint32_t& rounds = rounds_[{&program, bytes, launch.root, launch.slot_bytes}];
    if (rounds == 0) rounds = count_rounds(program, bytes, launch.root, launch.slot_bytes);
    launch.rounds = std::max(launch.rounds, rounds);
  }
}

}  // namespace tutti::cuda
