#include "kernels/combine.hpp"

#include <algorithm>
#include <bit>

#include "kernels/float_environment.hpp"

namespace tutti {

using program::Precision;

// Takes a job through the first cache a tile at a time, so that memory is read and written once
// however deep the tree is. A tile's inputs are all read before its output is written.
class Combiner::Pass {
 public:
  Pass(const Combiner& combiner, const Job& job)
      : combiner_(combiner), job_(job), growth_(combiner.growth(Precision::node)) {}

  void run() {
    const HostRange inputs{1, static_cast<int>(job_.operands.size())};
    const size_t step = kTileBytes / growth_;
    for (at_ = 0; at_ < job_.bytes; at_ += step) {
      tile_bytes_ = std::min(step, job_.bytes - at_) * growth_;
      if (!is_narrow(0)) {
        reduce(operand(0), inputs, 0);
        continue;
      }
      reduce(tile(0), inputs, 0);
      if (job_.precisions[0] == Precision::element && combiner_.divisor_ != 1) {
        divide(tiles_[0].data(), floats(), combiner_.divisor_);
      }
      combiner_.converter_.store(operand(0), tiles_[0].data(), floats());
    }
  }

 private:
  static constexpr size_t kTileBytes = 4 * kKiB;
  static constexpr size_t kMostDepth = std::bit_width(unsigned{kMaxRanks}) + 1;

  bool is_narrow(int index) const { return combiner_.growth(job_.precisions[index]) != growth_; }
  std::byte* operand(int index) const {
    return job_.operands[index] + at_ * combiner_.growth(job_.precisions[index]);
  }
  std::byte* tile(size_t depth) { return reinterpret_cast<std::byte*>(tiles_[depth].data()); }
  size_t floats() const { return tile_bytes_ / sizeof(float); }

  // Says where the result of these inputs lies. It uses the tiles from `depth` on.
  const std::byte* value_of(HostRange inputs, size_t depth) {
    if (inputs.size() > 1) {
      reduce(tile(depth), inputs, depth);
    } else if (is_narrow(inputs.first)) {
      combiner_.converter_.load(tiles_[depth].data(), operand(inputs.first), floats(),
                                Into::replace);
    } else {
      return operand(inputs.first);
    }
    return tile(depth);
  }

  void reduce(std::byte* to, HostRange inputs, size_t depth) {
    if (inputs.size() == 1) {
      const std::byte* only = value_of(inputs, depth);
      return combiner_.kernel_({&to, 1, &only, 1, tile_bytes_, nullptr});
    }
    const HostRange left = job_.by_tree ? inputs.left() : HostRange{inputs.first, inputs.end - 1};
    const HostRange right{left.end, inputs.end};
    const std::byte* first = value_of(left, depth);
    // Adding while widening spares the tile one pass.
    if (combiner_.adds_ && right.size() == 1 && is_narrow(right.first) && first == tile(depth) &&
        to == first) {
      return combiner_.converter_.load(tiles_[depth].data(), operand(right.first), floats(),
                                       Into::add);
    }
    const std::array halves{first, value_of(right, depth + 1)};
    combiner_.kernel_({&to, 1, halves.data(), halves.size(), tile_bytes_, nullptr});
  }

  const Combiner& combiner_;
  const Job& job_;
  size_t growth_;
  size_t at_ = 0;
  size_t tile_bytes_ = 0;
  alignas(kCacheLine) std::array<std::array<float, kTileBytes / sizeof(float)>, kMostDepth> tiles_;
};

Combiner::Combiner(tutti_dtype dtype, tutti_op op, int ranks)
    : element_bytes_(kDtypes[dtype].size),
      adds_(op == TUTTI_SUM || op == TUTTI_AVERAGE),
      divisor_(op == TUTTI_AVERAGE ? static_cast<float>(ranks) : 1) {
  for (size_t index = 0; index < growths_.size(); ++index) {
    growths_[index] = growth_of(static_cast<Precision>(index), dtype, op);
  }
  const bool widens = growth(Precision::node) != 1;
  kernel_ = find_reduce_kernel(widens ? TUTTI_FLOAT32 : dtype, adds_ ? TUTTI_SUM : op);
  if (widens) converter_ = find_converter(dtype);
}

bool Combiner::is_ordinary(const Job& job) const {
  const auto is_narrow = [&](Precision precision) { return growth(precision) == 1; };
  return (!job.by_tree || job.operands.size() <= 3) &&
         (divisor_ == 1 || job.precisions[0] != Precision::element) &&
         std::ranges::all_of(job.precisions, is_narrow);
}

void Combiner::run(const Job& job) const {
  const DefaultFloatModes modes;
  Pass(*this, job).run();
}

}  // namespace tutti
