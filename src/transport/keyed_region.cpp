#include "transport/keyed_region.hpp"

#include "base/arena.hpp"
#include "transport/shm/owner_copy.hpp"

namespace tutti {
namespace {

// Says whether peers can map it.
bool prepare_memory(std::span<std::byte> memory) {
  Arena& arena = Arena::mine();
  if (memory.empty()) return false;
  if (!arena.is_shared(memory.data(), 0)) {
    check_allocated(memory.data(), memory.size());
    start_owner_copies();
    return false;
  }
  if (!arena.pin(memory.data(), memory.size())) {
    fail_argument("the {} bytes at {} are not all allocated.", memory.size(),
                  static_cast<void*>(memory.data()));
  }
  return true;
}

size_t take_slot(Window& window) {
  for (size_t index = 0; index < RegionSlot::kCount; ++index) {
    uint64_t vacant = RegionSlot::kVacant;
    if (window.regions[index].key.compare_exchange_strong(vacant, RegionSlot::kTaken)) return index;
  }
  fail(TUTTI_ERROR_RESOURCES, "a rank can have {} windows on one communicator. Free some.",
       RegionSlot::kCount);
}

// No key serves twice, so a late access never reaches the slot's next region.
uint64_t new_key(size_t slot) {
  static std::atomic<uint64_t> made{0};
  return RemoteAddress::kKeyed | (++made * RegionSlot::kCount + slot);
}

}  // namespace

void KeyedRegion::Release::operator()(SignalCounter* counters) const {
  Arena::mine().release(counters);
}

KeyedRegion::KeyedRegion(Host& host, int ranks, std::span<std::byte> memory)
    : host_(host), is_in_arena_(prepare_memory(memory)) {
  const size_t signal_bytes = ranks * sizeof(SignalCounter);
  void* signals = Arena::mine().allocate(signal_bytes, Arena::Use::scratch);
  counters_.reset(static_cast<SignalCounter*>(signals));
  Arena::mine().pin(signals, signal_bytes);

  Window& window = host.window(host.rank());
  key_ = new_key(take_slot(window));
  RegionSlot& slot = window.regions[RegionSlot::index_of(key_)];
  try {
    host.grant().open(key_, memory, {static_cast<std::byte*>(signals), signal_bytes});
  } catch (...) {
    slot.key = RegionSlot::kVacant;
    throw;
  }
  slot.memory = reinterpret_cast<uintptr_t>(memory.data());
  slot.bytes = memory.size();
  slot.signals = reinterpret_cast<uintptr_t>(signals);
  slot.is_in_arena = is_in_arena_;
  slot.key = key_;
}

void KeyedRegion::close() {
  const std::lock_guard lock(closing_);
  if (is_closed_.exchange(true)) return;
  const size_t index = RegionSlot::index_of(key_);
  RegionSlot& slot = host_.window(host_.rank()).regions[index];
  slot.key = RegionSlot::kTaken;
  host_.grant().close(key_);
  // A stopped rank stays counted as a visitor, so its slot is given up.
  if (host_.await_visitors(index, ~RankSet())) slot.key = RegionSlot::kVacant;
  host_.wake(host_.rank());  // another thread may be waiting for a signal
}

MappedRegion::MappedRegion(Host& host, int owner, uint64_t key)
    : host_(host),
      owner_(owner),
      key_(key),
      slot_(host.window(owner).regions[RegionSlot::index_of(key)]),
      visitors_(host.visitors(owner, RegionSlot::index_of(key))) {
  const Visit visit(*this);
  if (!visit) return;
  Process& process = host.process(owner);
  const uint64_t mine = slot_.signals + host.rank() * sizeof(SignalCounter);
  counter_ = reinterpret_cast<SignalCounter*>(process.map_address(mine, sizeof(SignalCounter)));
  const size_t bytes = slot_.bytes;
  is_mapped_ = bytes == 0 || slot_.is_in_arena || process.is_self();
  if (is_mapped_ && bytes != 0) memory_ = {process.map_address(slot_.memory, bytes), bytes};
}

std::byte* MappedRegion::find(uint64_t offset, size_t bytes) const {
  const bool is_counter = offset == SignalCounter::offset_of(host_.rank());
  return is_counter && bytes == sizeof(uint64_t) ? reinterpret_cast<std::byte*>(counter_)
                                                 : within(memory_, offset, bytes);
}

bool MappedRegion::copy(Verb verb, uint64_t offset, std::span<std::byte> data) const {
  // Backwards if a rank copies within its own window, to bytes that it has yet to read.
  std::byte* const to = verb == Verb::put ? memory() + offset : data.data();
  const std::byte* const from = verb == Verb::put ? data.data() : memory() + offset;
  const bool backwards =
      reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from) < data.size();
  for (size_t done = 0; done < data.size(); done += kMostPerVisit) {
    const Visit visit(*this);
    if (!visit) return false;
    const size_t bytes = std::min(kMostPerVisit, data.size() - done);
    const size_t at = backwards ? data.size() - done - bytes : done;
    std::memmove(to + at, from + at, bytes);
  }
  return true;
}

}  // namespace tutti
