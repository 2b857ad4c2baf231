#include "fused/tiled_collective.hpp"

#include <cstring>

#include "fused/pipeline.hpp"

namespace tutti::fused {
namespace {

// How many tiles may be under way. A producer needs to be only a little ahead of the link, but a
// given input should keep the link busy for as long as `meanwhile` takes.
constexpr size_t kProducedAhead = 4;
constexpr size_t kGivenAhead = 64;

class TiledRun {
 public:
  TiledRun(const TiledCollective& tiled, Sequence& sequence, Scratch& scratch)
      : p_(tiled),
        sequence_(sequence),
        communicator_(sequence.communicator()),
        tiles_(p_.tiles()),
        row_bytes_(p_.row_length * kDtypes[p_.dtype].size),
        blocks_in_(blocks_in(p_.kind, communicator_.size())),
        blocks_out_(blocks_out(p_.kind, communicator_.size())),
        slots_(std::min(tiles_, p_.produce ? kProducedAhead : kGivenAhead)),
        slot_bytes_(round_up(blocks_in_ * blocks_out_ * tile(0).rows * row_bytes_, kCacheLine)),
        in_output_(works_in_output()),
        memory_(scratch, in_output_ ? 0 : slots_ * slot_bytes_) {}

  // With nothing to overlap, no other thread need be woken.
  void in_one_piece() {
    const EvenCall call = fill(0);
    p_.consume ? sequence_.run(call) : sequence_.run_last(call);
    empty(0);
  }

  void in_tiles() {
    Pipeline{.chunks = tiles_,
             .lag = slots_ - 1,
             .phases = 1,
             .start = [&](size_t /*phase*/, size_t index) { return sequence_.start(fill(index)); },
             .finish = [&](size_t index) { empty(index); },
             .meanwhile = p_.meanwhile}
        .run(communicator_);
  }

 private:
  // On one host a tile is produced where the peers can reduce it without a copy.
  bool works_in_output() const {
    if (p_.out == nullptr || blocks_in_ != 1 || (blocks_out_ != 1 && tiles_ != 1)) return false;
    return !p_.produce || communicator_.size() == 1 || communicator_.hosts().count() > 1 ||
           Arena::mine().is_shared(p_.out, blocks_out_ * p_.rows * row_bytes_);
  }

  Tile tile(size_t index) const {
    const size_t first = index * p_.tile_rows;
    return {first, std::min(p_.tile_rows, p_.rows - first)};
  }

  std::byte* slot(size_t index) const {
    if (in_output_) return static_cast<std::byte*>(p_.out) + tile(index).first * row_bytes_;
    return memory_.data() + index % slots_ * slot_bytes_;
  }

  // The collective is in place, so its shorter buffer is this rank's block of the slot.
  std::byte* own_block(size_t index) const {
    return slot(index) + communicator_.rank() * tile(index).rows * row_bytes_;
  }
  std::byte* input(size_t index) const { return blocks_out_ != 1 ? own_block(index) : slot(index); }
  std::byte* output(size_t index) const { return blocks_in_ != 1 ? own_block(index) : slot(index); }

  EvenCall fill(size_t index) const {
    const auto [first, rows] = tile(index);
    const size_t bytes = rows * row_bytes_;
    const void* in = input(index);
    if (bytes != 0 && p_.produce) {
      p_.produce({first, rows}, input(index));
    } else if (bytes != 0) {
      const auto* given = static_cast<const std::byte*>(p_.in) + first * row_bytes_;
      if (blocks_in_ == 1 || tiles_ == 1) {
        in = given;
      } else {
        copy_rows(input(index), bytes, given, p_.rows * row_bytes_, blocks_in_, bytes);
      }
    }
    return {p_.kind, p_.dtype, p_.op, 0, in, output(index), rows * p_.row_length};
  }

  void empty(size_t index) const {
    const auto [first, rows] = tile(index);
    const size_t bytes = rows * row_bytes_;
    if (bytes == 0) return;
    if (p_.out != nullptr && !in_output_) {
      copy_rows(static_cast<std::byte*>(p_.out) + first * row_bytes_, p_.rows * row_bytes_,
                output(index), bytes, blocks_out_, bytes);
    }
    if (p_.consume) p_.consume({first, rows}, output(index));
  }

  const TiledCollective& p_;
  Sequence& sequence_;
  Communicator& communicator_;
  const size_t tiles_;
  const size_t row_bytes_;
  const size_t blocks_in_;
  const size_t blocks_out_;
  const size_t slots_;
  const size_t slot_bytes_;
  const bool in_output_;
  const Scratch::Lease memory_;
};

}  // namespace

void TiledCollective::run(Sequence& sequence, Scratch& scratch) const {
  TiledRun run(*this, sequence, scratch);
  tiles() == 1 && !meanwhile ? run.in_one_piece() : run.in_tiles();
}

void copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t rows,
               size_t row_bytes) {
  for (size_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<std::byte*>(to) + row * to_stride,
                static_cast<const std::byte*>(from) + row * from_stride, row_bytes);
  }
}

}  // namespace tutti::fused
