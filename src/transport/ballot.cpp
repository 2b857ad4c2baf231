#include "transport/ballot.hpp"

#include "base/packing.hpp"

namespace tutti {
namespace {

constexpr uint16_t kIsGone = 1U << 15;
static_assert(kMaxRanks <= kIsGone);

}  // namespace

std::string Ballot::encode(int size) const {
  std::string bytes = pack(stage) + pack(attempt) + pack(number);
  for (int rank = 0; rank < size; ++rank) {
    if (out[rank]) bytes += pack(static_cast<uint16_t>(rank | (gone[rank] ? kIsGone : 0)));
  }
  return bytes;
}

std::optional<Ballot> Ballot::decode(std::string_view bytes, int size) {
  const auto stage = unpack<Stage>(bytes);
  const auto attempt = unpack<uint32_t>(bytes);
  const auto number = unpack<uint64_t>(bytes);
  if (!stage || !attempt || !number || *stage > Stage::withdrawn) return std::nullopt;
  Ballot ballot{*stage, *attempt, *number};
  while (const auto listed = unpack<uint16_t>(bytes)) {
    const int rank = *listed & ~kIsGone;
    if (rank >= size) return std::nullopt;
    ballot.out[rank] = true;
    ballot.gone[rank] = (*listed & kIsGone) != 0;
  }
  return bytes.empty() ? std::optional(ballot) : std::nullopt;
}

}  // namespace tutti
