#include "fused/tiled_call.hpp"

#include "fused/product.hpp"
#include "fused/tiled_collective.hpp"

namespace tutti::fused {
namespace {

size_t block_bytes(const tutti_tiled_call& call) {
  return call.rows * call.row_length * kDtypes[call.dtype].size;
}

// What the callbacks cost is not known, so they are taken to last as long as the transfer.
size_t choose_tile_rows(const tutti_tiled_call& call, Sequence& sequence, Workspace& workspace) {
  constexpr size_t kMostTiles = 16;
  if (call.tile_rows != 0) return call.tile_rows;
  const Communicator& communicator = sequence.communicator();
  const size_t bytes =
      block_bytes(call) * (call.kind == TUTTI_ALL_REDUCE ? 1 : communicator.size());
  if (bytes < kLeastTiledBytes || communicator.hosts().count() == 1) {
    return tile_length(call.rows, tiles_on_one_host(call.rows, bytes));
  }
  const LinkCosts& link = workspace.measured_costs.link(sequence, workspace.scratch);
  Workload work{.bytes = static_cast<double>(bytes) / (call.kind == TUTTI_ALL_REDUCE ? 1 : 2)};
  work.compute = work.bytes * link.per_byte;
  return tile_length(call.rows, tiles_across_hosts(work, link, std::min(call.rows, kMostTiles)));
}

}  // namespace

const char* TiledCall::name() const {
  if (given.kind == TUTTI_ALL_GATHER) return "tiled all_gather";
  if (given.kind == TUTTI_REDUCE_SCATTER) return "tiled reduce_scatter";
  return given.kind == TUTTI_ALL_REDUCE ? "tiled all_reduce" : "tiled call";
}

std::string TiledCall::describe() const {
  return fmt::format("{} ({} rows of {} {}, tile_rows {})", name(), given.rows, given.row_length,
                     name_of(given.dtype), given.tile_rows);
}

Digest TiledCall::shape() const {
  const tutti_tiled_call& g = given;
  return Digest("tiled call").add(g.rows, g.row_length, g.tile_rows, g.dtype, g.kind);
}

void TiledCall::check(const Communicator& communicator) const {
  const tutti_tiled_call& g = given;
  if (g.kind != TUTTI_ALL_REDUCE && g.kind != TUTTI_REDUCE_SCATTER && g.kind != TUTTI_ALL_GATHER) {
    fail_argument("the kind is {}, but must be all_reduce, reduce_scatter or all_gather.",
                  name_of(g.kind));
  }
  size_t count = 0;
  if (__builtin_mul_overflow(g.rows, g.row_length, &count) || count > size_t{1} << 48) {
    fail_argument("{} rows of {} are more than any memory holds. Was a number negative?", g.rows,
                  g.row_length);
  }
  if (produce && g.in != nullptr) fail_argument("both `in` and `produce` are set. Choose one.");
  if (count != 0 && !produce && g.in == nullptr) fail_argument("`in` and `produce` are both null.");
  if (count != 0 && !consume && g.out == nullptr) {
    fail_argument("`out` and `consume` are both null.");
  }
  const bool may_overlap = g.in != nullptr && g.out != nullptr;
  communicator.checker().check(
      EvenCall{g.kind, g.dtype, g.op, 0, g.in, g.out, may_overlap ? count : 0});
}

void TiledCall::relocate(const Communicator& communicator, const Composite::Locate& locate) {
  const size_t bytes = block_bytes(given);
  const int ranks = communicator.size();
  if (given.in != nullptr) given.in = locate(given.in, bytes * blocks_in(given.kind, ranks));
  if (given.out != nullptr) given.out = locate(given.out, bytes * blocks_out(given.kind, ranks));
  check(communicator);
}

void TiledCall::run(Sequence& sequence, Workspace& workspace) const {
  const tutti_tiled_call& g = given;
  const int ranks = sequence.communicator().size();
  const size_t rank = sequence.communicator().rank();
  const size_t count = g.rows * g.row_length;
  const size_t rows = count != 0 ? g.rows : 0;
  const size_t tile_rows =
      std::min(choose_tile_rows(g, sequence, workspace), std::max<size_t>(rows, 1));
  TiledCollective tiled{g.kind, g.dtype, g.op, rows, g.row_length, tile_rows, g.in, g.out};

  // A rank's own block of an all-gather need not be waited for.
  const bool own_first = g.kind == TUTTI_ALL_GATHER && consume && !produce && tiled.tiles() > 1;
  if (own_first) {
    tiled.meanwhile = [&] {
      for (size_t first = 0; first < rows; first += tile_rows) {
        consume(rank * rows + first, std::min(tile_rows, rows - first),
                skip(g.in, first * g.row_length, g.dtype));
      }
    };
  }
  if (produce) {
    tiled.produce = [&](Tile t, void* to) {
      for (size_t block = 0; block < blocks_in(g.kind, ranks); ++block) {
        produce(block * rows + t.first, t.rows, skip(to, block * t.rows * g.row_length, g.dtype));
      }
    };
  }
  if (consume) {
    tiled.consume = [&](Tile t, const void* from) {
      for (size_t block = 0; block < blocks_out(g.kind, ranks); ++block) {
        if (own_first && block == rank) continue;
        consume(block * rows + t.first, t.rows, skip(from, block * t.rows * g.row_length, g.dtype));
      }
    };
  }
  tiled.run(sequence, workspace.scratch);
}

}  // namespace tutti::fused
