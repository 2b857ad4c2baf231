#include "fused/matmul.hpp"

#include "fused/tiled_collective.hpp"

namespace tutti::fused {
namespace {

// Each call of a matrix library packs both operands afresh. For one of them, that takes as long as
// multiplying it by about this many rows, or columns, of the other.
constexpr double kPacking = 12;
constexpr size_t kLeastTileLength = 16;

size_t out_rows(const Matmul& call, int ranks) {
  return call.product.operands.m * blocks_out(call.kind, ranks) / blocks_in(call.kind, ranks);
}

size_t gathered_rows(const Matmul& call, int ranks) {
  return call.kind == TUTTI_ALL_GATHER ? out_rows(call, ranks) : 0;
}

/// In multiply-adds, for each step along k.
double effort(size_t rows, size_t columns) {
  return static_cast<double>(rows * columns) + kPacking * static_cast<double>(rows + columns);
}

class Run {
 public:
  Run(const Matmul& call, Sequence& sequence, Workspace& workspace)
      : kind_(call.kind),
        product_(call.product),
        p_(product_.operands),
        sequence_(sequence),
        workspace_(workspace),
        rank_(sequence.communicator().rank()),
        ranks_(sequence.communicator().size()),
        blocks_(blocks_in(kind_, ranks_)),
        cores_(workspace.measured_costs.cores(sequence)) {}

  // A tile of rows packs the weight again, once for each rank's block, and a tile of columns packs
  // `a` again. The cheaper way is taken.
  void multiply_and_reduce() {
    const size_t rows = p_.m / blocks_;
    const bool by_columns = rows < p_.n;
    const size_t length = by_columns ? p_.n : rows;
    const size_t tiles = count_tiles(length, p_.m * p_.n, [&](Workload& work) {
      const double seconds = greatest(sequence_, pace() * static_cast<double>(p_.k));
      work.compute = seconds * effort(p_.m, p_.n);
      work.per_tile = seconds * kPacking * static_cast<double>(by_columns ? p_.m : blocks_ * p_.n);
    });
    TiledCollective tiled{kind_, p_.dtype, TUTTI_SUM, rows, p_.n, tile_length(length, tiles)};
    if (tiled.tile_rows >= length) {
      tiled.tile_rows = std::max<size_t>(rows, 1);
      tiled.out = p_.out;
      tiled.produce = [this](Tile, void* to) { multiply(p_.a, p_.m, 0, p_.n, to); };
    } else if (by_columns) {
      std::swap(tiled.rows, tiled.row_length);
      tiled.produce = [this](Tile t, void* to) { multiply(p_.a, p_.m, t.first, t.rows, to); };
      tiled.consume = [this, rows](Tile t, const void* from) {
        copy_rows(at(p_.out, t.first), bytes(p_.n), from, bytes(t.rows), rows, bytes(t.rows));
      };
    } else {
      tiled.out = p_.out;
      tiled.produce = [this, rows](Tile t, void* to) {
        for (size_t block = 0; block < blocks_; ++block) {
          multiply(at(p_.a, (block * rows + t.first) * p_.k), t.rows, 0, p_.n,
                   at(to, block * t.rows * p_.n));
        }
      };
    }
    tiled.run(sequence_, workspace_.scratch);
  }

  void gather_and_multiply() {
    const size_t tiles = count_tiles(p_.m, ranks_ * p_.m * p_.k, [&](Workload& work) {
      const double seconds = greatest(sequence_, pace() * static_cast<double>(p_.k * p_.n));
      work.independent = seconds * (static_cast<double>(p_.m) + kPacking);
      work.compute = work.independent * ranks_;
      work.per_tile = seconds * kPacking * (ranks_ - 1);
    });
    TiledCollective tiled{kind_, p_.dtype,   {}, p_.m, p_.k, tile_length(p_.m, tiles),
                          p_.a,  p_.gathered};
    if (tiled.tiles() == 1 || p_.k == 0) {
      tiled.consume = [this](Tile, const void* all) {
        multiply(all, ranks_ * p_.m, 0, p_.n, p_.out);
      };
    } else {
      tiled.meanwhile = [this] { multiply(p_.a, p_.m, 0, p_.n, at(p_.out, rank_ * p_.m * p_.n)); };
      tiled.consume = [this](Tile t, const void* from) {
        for (int peer = 0; peer < ranks_; ++peer) {
          if (peer == rank_) continue;
          multiply(at(from, peer * t.rows * p_.k), t.rows, 0, p_.n,
                   at(p_.out, (peer * p_.m + t.first) * p_.n));
        }
      };
    }
    if (p_.k == 0) tiled.consume({}, nullptr);  // nothing arrives, but there is still the bias
    tiled.run(sequence_, workspace_.scratch);
  }

 private:
  size_t bytes(size_t elements) const { return elements * kDtypes[p_.dtype].size; }
  template <class Void>
  Void* at(Void* address, size_t elements) const {
    return skip(address, elements, p_.dtype);
  }

  void multiply(const void* a, size_t rows, size_t first_column, size_t columns, void* to) const {
    tutti_product part = product_.part(a, rows, first_column, columns, to);
    if (kind_ != TUTTI_ALL_GATHER && rank_ != 0) part.bias = nullptr;
    product_.multiply(part, cores_);
  }

  // `estimate` gives the times of the computation. Since ranks may differ in k or in n, it takes
  // them from the slowest.
  template <class Estimate>
  size_t count_tiles(size_t length, size_t elements, Estimate estimate) {
    if (p_.tiles != 0) return p_.tiles;
    if (bytes(elements) < kLeastTiledBytes) return 1;
    if (sequence_.communicator().hosts().count() == 1) {
      return kind_ == TUTTI_ALL_GATHER ? 1 : tiles_on_one_host(length, bytes(elements));
    }
    const LinkCosts& link = workspace_.measured_costs.link(sequence_, workspace_.scratch);
    Workload work{.bytes =
                      static_cast<double>(bytes(elements)) / (kind_ == TUTTI_ALL_REDUCE ? 1 : 2)};
    estimate(work);
    return tiles_across_hosts(work, link, length / kLeastTileLength);
  }

  // From a corner of this very product, so that a user's function sees nothing but its own data.
  double pace() {
    constexpr size_t kFewRows = 32;
    return workspace_.measured_costs.pace(sequence_, p_.dtype, p_.m < kFewRows, [this] {
      const size_t rows = std::min<size_t>(p_.m, 128);
      const size_t columns = std::min<size_t>(p_.n, 256);
      const Scratch::Lease corner(workspace_.scratch, bytes(rows * columns));
      multiply(p_.a, rows, 0, columns, corner.data());
      return columns != 0 ? static_cast<double>(p_.k) * effort(rows, columns) : 0;
    });
  }

  const tutti_call_kind kind_;
  const Product& product_;
  const tutti_product& p_;
  Sequence& sequence_;
  Workspace& workspace_;
  const int rank_;
  const int ranks_;
  const size_t blocks_;
  const int cores_;
};

}  // namespace

const char* Matmul::name() const {
  if (kind == TUTTI_ALL_GATHER) return "all_gather_matmul";
  return kind == TUTTI_ALL_REDUCE ? "matmul_all_reduce" : "matmul_reduce_scatter";
}

std::string Matmul::describe() const {
  const tutti_product& p = product.operands;
  return fmt::format("{} (m {}, k {}, n {}, {}, tiles {})", name(), p.m, p.k, p.n, name_of(p.dtype),
                     p.tiles);
}

Digest Matmul::shape() const {
  const tutti_product& p = product.operands;
  return Digest("matmul").add(kind, p.dtype, p.m, kind == TUTTI_ALL_GATHER ? p.k : p.n, p.tiles);
}

void Matmul::check(const Communicator& communicator) const {
  const int ranks = communicator.size();
  if (product.operands.m % blocks_in(kind, ranks) != 0) {
    fail_argument("m is {}, which does not make {} equal shares of rows.", product.operands.m,
                  ranks);
  }
  product.check(out_rows(*this, ranks), gathered_rows(*this, ranks));
}

void Matmul::relocate(const Communicator& communicator, const Composite::Locate& locate) {
  const int ranks = communicator.size();
  product.relocate(out_rows(*this, ranks), gathered_rows(*this, ranks), locate);
}

void Matmul::run(Sequence& sequence, Workspace& workspace) const {
  Run run(*this, sequence, workspace);
  kind == TUTTI_ALL_GATHER ? run.gather_and_multiply() : run.multiply_and_reduce();
}

}  // namespace tutti::fused
