#include "comm/cuda/gpu_topology.hpp"

#include <algorithm>
#include <bit>

namespace tutti::cuda {
namespace {

// With a card to itself a rank is bound by its links, and should leave room for computing.
constexpr unsigned kBlocksOnOwnCard = 32;

struct Introduction {
  CardId card;
  MemoryHandle handle;
  std::byte* window;
  uint64_t notes_offset;
  uint64_t half_bytes;
  bool exported;
};

/// What one rank makes of the others.
struct Finding {
  unsigned blocks;
  unsigned neighbours;  ///< the ranks of its process that are on its card, with itself
  unsigned queues;
  bool reaches_all;
  bool has_atomics;
  bool is_time_sliced;
};

template <class T>
std::vector<T> gather_from_all(Communicator& communicator, const T& mine) {
  std::vector<T> all(communicator.size());
  Call call = communicator.check(
      EvenCall{TUTTI_ALL_GATHER, TUTTI_UINT8, {}, 0, &mine, all.data(), sizeof mine});
  communicator.run(call);
  return all;
}

// A kernel spins until its peers' have started, so all must fit on the card together. They get half
// of it: the rest is for their messages or a second communicator. A subgroup leaves room for the
// ranks that it has left out.
unsigned blocks_for(const Card& card, unsigned neighbours, unsigned ranks_in_process) {
  const unsigned sharers = neighbours == 1 ? 1 : std::max(neighbours, ranks_in_process);
  if (card.resident_blocks < sharers) return 0;
  return std::clamp(card.resident_blocks / 2 / sharers, 1U,
                    neighbours == 1 ? kBlocksOnOwnCard : kMostBlocks);
}

Finding map_windows(const Communicator& communicator, Resources& resources, const Card& card,
                    const std::vector<Introduction>& all, Team& team) {
  Finding finding{.queues = card.queues, .reaches_all = true, .has_atomics = true};
  for (int rank = 0; rank < team.size; ++rank) {
    const Introduction& peer = all[rank];
    const bool is_thread = communicator.fabric().host().process(rank).is_self();
    const bool is_here = peer.card == card.id;
    std::byte* window = nullptr;
    if (is_thread && (is_here || runtime().enable_access(peer.card))) window = peer.window;
    if (!is_thread && peer.exported) window = resources.import(peer.handle);
    team.windows[rank] = reinterpret_cast<Window*>(window);
    finding.reaches_all &= window != nullptr;
    finding.has_atomics &= is_here || runtime().has_atomics_with(peer.card);
    finding.is_time_sliced |= is_here && !is_thread;
    if (is_here && is_thread) ++finding.neighbours;
  }
  finding.blocks = blocks_for(card, finding.neighbours, communicator.ranks_in_process());
  return finding;
}

void check_room(const Finding& finding) {
  if (finding.blocks == 0) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "the GPU is too small to hold a block of each of its ranks at once. Put fewer on it.");
  }
  if (finding.neighbours > finding.queues) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "{} ranks are threads on one GPU, but CUDA keeps only {} streams from waiting behind each "
         "other. Set CUDA_DEVICE_MAX_CONNECTIONS=32 before the process starts.",
         finding.neighbours, finding.queues);
  }
}

}  // namespace

GpuTopology GpuTopology::survey(Communicator& communicator, Resources& resources) {
  const int rank = communicator.rank();
  const int size = communicator.size();
  const Card card = runtime().prepare_device();
  const bool may_share = communicator.hosts().count() == 1 && size <= kMostRanks;
  const size_t wanted = std::bit_floor(communicator.options().most_staging_bytes / 2);
  GpuTopology gpu_topology{.half_bytes = std::min(wanted, Areas::kUsualHalfBytes)};
  const Areas areas{gpu_topology.half_bytes, static_cast<uint64_t>(size)};

  Introduction mine{.card = card.id, .half_bytes = gpu_topology.half_bytes};
  if (may_share) {
    mine.window = resources.allocate(areas.end());
    mine.exported = runtime().export_memory(mine.window, mine.handle);
    if (rank == 0) mine.notes_offset = resources.allocate_notes(size);
  }
  const std::vector<Introduction> all = gather_from_all(communicator, mine);
  if (std::ranges::count(all, gpu_topology.half_bytes, &Introduction::half_bytes) != size) {
    fail(TUTTI_ERROR_MISMATCH, "the ranks differ in max_staging_bytes. Pass the same on all.");
  }
  if (!may_share) return gpu_topology;

  gpu_topology.notes = resources.map_notes(communicator.fabric().host().process(0).arena(),
                                           all[0].notes_offset, rank, size);
  gpu_topology.team = {.note = gpu_topology.notes.seen_by_device(&gpu_topology.note(rank)),
                       .areas = areas,
                       .rank = rank,
                       .size = size};
  const std::vector<Finding> findings = gather_from_all(
      communicator, map_windows(communicator, resources, card, all, gpu_topology.team));
  if (!std::ranges::all_of(findings, &Finding::reaches_all)) return gpu_topology;
  std::ranges::for_each(findings, check_room);
  gpu_topology.route =
      std::ranges::any_of(findings, &Finding::is_time_sliced) ? Route::cut : Route::resident;
  gpu_topology.team.most_blocks = std::ranges::min(findings, {}, &Finding::blocks).blocks;
  gpu_topology.shares_buffers = std::cmp_equal(findings[0].neighbours, size);
  gpu_topology.has_atomics = std::ranges::all_of(findings, &Finding::has_atomics);
  return gpu_topology;
}

void meet(Communicator& communicator) { gather_from_all(communicator, char{}); }

// The kernel that announces a refusal is what orders its text before the watchers' reads.
void GpuTopology::post_refusal(std::string_view reason) const {
  const std::span text(note(team.rank).refusal);
  reason = reason.substr(0, text.size() - 1);
  for (size_t at = 0; at <= reason.size(); ++at) {
    std::atomic_ref(text[at]).store(at < reason.size() ? reason[at] : '\0',
                                    std::memory_order_relaxed);
  }
}

std::string GpuTopology::refusal_of(int rank) const {
  std::string reason;
  for (char& place : note(rank).refusal) {
    const char letter = std::atomic_ref(place).load(std::memory_order_relaxed);
    if (letter == '\0') break;
    reason += letter;
  }
  return reason;
}

}  // namespace tutti::cuda
