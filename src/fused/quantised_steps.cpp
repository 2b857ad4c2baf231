#include "fused/quantised_steps.hpp"

#include "fused/pipeline.hpp"

namespace tutti::quantised {
namespace {

// The values of a chunk. On one host it stays in the second cache. Between hosts it must keep the
// link busy for much longer than the round trip that each collective begins with.
constexpr size_t kChunkOnOneHost = 64 * kKiB;
constexpr size_t kChunkBetweenHosts = 512 * kKiB;
constexpr size_t kLeastPiece = kTile;

constexpr size_t divide_up(size_t value, size_t by) { return (value + by - 1) / by; }

}  // namespace

Cut Cut::of_whole(const Hosts& hosts, size_t count, size_t unit, size_t pieces) {
  return {hosts, count, unit, pieces, pieces};
}

Cut Cut::of_runs(const Hosts& hosts, size_t count, size_t unit, size_t pieces) {
  return {hosts, count, unit, pieces, 1};
}

Cut::Cut(const Hosts& hosts, size_t count, size_t unit, size_t pieces, size_t pieces_in_count)
    : count_(count), unit_(unit), pieces_in_count_(pieces_in_count) {
  const size_t chunk = hosts.count() == 1 ? kChunkOnOneHost : kChunkBetweenHosts;
  width_ = round_down(std::max({chunk / pieces, kLeastPiece, unit}), unit);
  chunks_ = divide_up(count, width_ * pieces_in_count);
}

size_t Cut::width(size_t chunk) const {
  const size_t left = count_ - chunk * width_ * pieces_in_count_;
  return std::min({width_, round_up(divide_up(left, pieces_in_count_), unit_), left});
}

Cut::Piece Cut::piece(size_t chunk, size_t index) const {
  const size_t first = chunk * width_ * pieces_in_count_;
  const size_t length = width(chunk);
  if (pieces_in_count_ == 1) return {index * count_ + first, length};
  const size_t start = std::min(first + index * length, count_);
  return {start, std::min(length, count_ - start)};
}

QuantisedSteps::QuantisedSteps(Communicator& communicator, const SequenceSlot& sequence_slot,
                               const Digest& shape, fused::Scratch& scratch)
    : communicator_(communicator),
      sequence_slot_(sequence_slot),
      shape_(shape),
      sequence_(communicator, sequence_slot, shape),
      scratch_(scratch) {}

void QuantisedSteps::agree(const std::string& call) {
  const std::string reason =
      "called " + call + ", unlike its peers. Make the same call on every rank.";
  try {
    communicator_.wait(*communicator_.check_consistency(shape_, reason, sequence_slot_));
  } catch (const Error& error) {
    throw Error(error.status(), fmt::format("{} This call: {}.", error.what(), call),
                error.culprit());
  }
}

std::byte* QuantisedSteps::memory(size_t bytes) {
  return leases_.emplace_front(scratch_, bytes).data();
}

Ring QuantisedSteps::ring(size_t bytes, size_t phases_later) {
  const size_t slots = communicator_.hosts().count() == 1 ? 1 : 1 + phases_later;
  bytes = round_up(bytes, kCacheLine);
  return {memory(slots * bytes), bytes, slots};
}

void QuantisedSteps::run(size_t chunks, const std::vector<Phase>& phases, const LastPhase& last) {
  if (chunks > 1 && communicator_.hosts().count() > 1) {
    const auto start = [&](size_t phase, size_t chunk) {
      return sequence_.start(phases[phase](chunk));
    };
    return fused::Pipeline{chunks, 1, phases.size(), start, last}.run(communicator_);
  }
  // On one host the ranks' own cores do the moving, so there is nothing to overlap.
  for (size_t chunk = 0; chunk < chunks; ++chunk) {
    for (const Phase& phase : phases) exchange(phase(chunk));
    last(chunk);
  }
}

}  // namespace tutti::quantised
