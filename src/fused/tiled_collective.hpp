#pragma once

#include "fused/scratch.hpp"
#include "fused/sequence.hpp"

namespace tutti::fused {

/// The same rows of every rank's block. In memory, the blocks' parts follow each other.
struct Tile {
  size_t first;
  size_t rows;
};

/// An all-reduce, a reduce-scatter or an all-gather, made tile by tile. Each tile is a collective
/// of its own, which the progress thread advances while this thread computes.
struct TiledCollective {
  tutti_call_kind kind;
  tutti_dtype dtype;
  tutti_op op;
  size_t rows;  ///< of one rank's block
  size_t row_length;
  size_t tile_rows;

  const void* in = nullptr;  ///< the whole input, unless it is produced
  void* out = nullptr;       ///< the whole output, if that is wanted
  std::function<void(Tile, void*)> produce;
  std::function<void(Tile, const void*)> consume;
  /// Work that needs no tile. It runs once, before the first wait.
  std::function<void()> meanwhile;

  size_t tiles() const { return rows == 0 ? 1 : (rows - 1) / tile_rows + 1; }

  /// Even if it throws, no transfer is still under way.
  void run(Sequence& sequence, Scratch& scratch) const;
};

/// How many ranks' blocks make up the input, and the output.
inline size_t blocks_in(tutti_call_kind kind, int ranks) {
  return kind == TUTTI_REDUCE_SCATTER ? ranks : 1;
}
inline size_t blocks_out(tutti_call_kind kind, int ranks) {
  return kind == TUTTI_ALL_GATHER ? ranks : 1;
}

/// `rows` rows of `row_bytes`, between matrices whose rows are so many bytes apart.
void copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t rows,
               size_t row_bytes);

}  // namespace tutti::fused
