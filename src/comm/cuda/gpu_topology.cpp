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
  unsigned queues;
  ForcedRoute forced;
  bool exported;
};

/// What one rank makes of the others.
struct Finding {
  unsigned blocks;
  unsigned neighbours;  ///< the ranks of its process that are on its card, with itself
  unsigned queues;
  int peer;  ///< the one with the worst link
  CardLink link;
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
unsigned blocks_for(unsigned resident_blocks, unsigned neighbours, unsigned ranks_in_process) {
  const unsigned sharers = neighbours == 1 ? 1 : std::max(neighbours, ranks_in_process);
  if (resident_blocks < sharers) return 0;
  return std::clamp(resident_blocks / 2 / sharers, 1U,
                    neighbours == 1 ? kBlocksOnOwnCard : kMostBlocks);
}

Finding map_windows(const Communicator& communicator, Resources& resources,
                    unsigned resident_blocks, const std::vector<Introduction>& all,
                    GpuTopology& gpu_topology) {
  const Introduction& mine = all[communicator.rank()];
  Finding finding{.queues = mine.queues, .has_atomics = true};
  for (int member = 0; const int rank : gpu_topology.members) {
    const Introduction& peer = all[rank];
    const bool is_thread = communicator.fabric().host().process(rank).is_self();
    const bool is_here = peer.card == mine.card;
    std::byte* window = nullptr;
    if (is_thread && (is_here || runtime().enable_access(peer.card))) window = peer.window;
    if (!is_thread && peer.exported) window = resources.import(peer.handle);
    gpu_topology.team.windows[member++] = reinterpret_cast<Window*>(window);

    // Whether there is a link at all is shown by the mapping, whatever NVML says.
    CardLink link = runtime().link_between(mine.card, peer.card);
    if (link == CardLink::none) link = CardLink::unknown;
    if (window == nullptr) link = CardLink::none;
    if (link > finding.link) std::tie(finding.link, finding.peer) = std::pair(link, rank);
    finding.has_atomics &= is_here || runtime().has_atomics_with(peer.card);
    finding.is_time_sliced |= is_here && !is_thread;
    if (is_here && is_thread) ++finding.neighbours;
  }
  finding.blocks = blocks_for(resident_blocks, finding.neighbours, communicator.ranks_in_process());
  return finding;
}

void check_settings(const std::vector<Introduction>& all) {
  const auto differ = [&](auto field) {
    return std::cmp_not_equal(std::ranges::count(all, all[0].*field, field), all.size());
  };
  if (differ(&Introduction::half_bytes)) {
    fail(TUTTI_ERROR_MISMATCH, "the ranks differ in max_staging_bytes. Pass the same on all.");
  }
  if (differ(&Introduction::forced)) {
    fail(TUTTI_ERROR_MISMATCH, "the ranks differ in TUTTI_CUDA_ROUTE. Set the same on all.");
  }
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
  const Hosts& hosts = communicator.hosts();
  const unsigned resident_blocks = runtime().prepare_device();
  const Card card = runtime().describe(resources.device());
  const size_t wanted = std::bit_floor(communicator.options().most_staging_bytes / 2);
  GpuTopology gpu_topology{.half_bytes = std::min(wanted, Areas::kUsualHalfBytes),
                           .members = hosts.ranks(hosts.of(communicator.rank()))};
  Team& team = gpu_topology.team;
  team = {.areas = {gpu_topology.half_bytes, gpu_topology.members.size()},
          .rank = hosts.local_index(communicator.rank()),
          .size = static_cast<int>(gpu_topology.members.size())};
  GpuLayout layout{communicator.options().settings.cuda_route, hosts.count(), hosts.largest()};

  Introduction mine{.card = card.id,
                    .half_bytes = gpu_topology.half_bytes,
                    .queues = card.queues,
                    .forced = layout.forced};
  if (layout.may_use_kernels()) {
    mine.window = resources.allocate(team.areas.end());
    mine.exported = runtime().export_memory(mine.window, mine.handle);
    if (team.rank == 0) mine.notes_offset = resources.allocate_notes(team.size);
  }
  const std::vector<Introduction> all = gather_from_all(communicator, mine);
  check_settings(all);
  layout.queues = gpu_topology.queues = std::ranges::min(all, {}, &Introduction::queues).queues;

  std::vector<Finding> findings;
  if (layout.may_use_kernels()) {
    const int first = gpu_topology.members[0];
    gpu_topology.notes = resources.map_notes(communicator.fabric().host().process(first).arena(),
                                             all[first].notes_offset, team.rank, team.size);
    team.note = gpu_topology.notes.seen_by_device(&gpu_topology.note(team.rank));
    findings = gather_from_all(
        communicator, map_windows(communicator, resources, resident_blocks, all, gpu_topology));
  }
  for (int rank = 0; const Finding& finding : findings) {
    layout.add_link(finding.link, rank++, finding.peer);
    layout.is_time_sliced |= finding.is_time_sliced;
  }
  const RouteChoice choice = choose_route(layout);
  gpu_topology.route = choice.route;
  if (gpu_topology.has_kernels()) {
    std::ranges::for_each(findings, check_room);
    team.most_blocks = std::ranges::min(findings, {}, &Finding::blocks).blocks;
    gpu_topology.has_atomics = std::ranges::all_of(findings, &Finding::has_atomics);
  }
  DeviceState::RouteText text{};
  choice.text().copy(text.data(), text.size());
  communicator.recorder_state().device.route.store(text);
  return gpu_topology;
}

std::vector<int> GpuTopology::ranks_in(uint64_t mask) const {
  std::vector<int> ranks;
  for (int member = 0; member < team.size; ++member) {
    if ((mask >> member & 1) != 0) ranks.push_back(members[member]);
  }
  return ranks;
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

std::string GpuTopology::refusal_of(int member) const {
  std::string reason;
  for (char& place : note(member).refusal) {
    const char letter = std::atomic_ref(place).load(std::memory_order_relaxed);
    if (letter == '\0') break;
    reason += letter;
  }
  return reason;
}

}  // namespace tutti::cuda
