// The all_reduce of a caller's own int8. Nothing is rounded on the way, so of three ways it simply
// takes the one that sends the fewest bytes.
#include <bit>
#include <cstring>

#include "base/digest.hpp"
#include "base/tree.hpp"
#include "fused/quantised.hpp"
#include "fused/quantised_steps.hpp"
#include "kernels/quantise.hpp"

namespace tutti {
namespace {

using namespace quantised;

// Up to this many, a single collective on float32 beats any that must exchange scales first.
constexpr size_t kFewElements = 8 * kKiB;
// Few channels are repeated to make at least this many, so that vectors fit between the seams.
constexpr size_t kLeastPeriod = 256;

enum class Way {
  widened,    ///< all_reduce of float32
  gathered,   ///< all_gather of int8; every rank sums everything
  scattered,  ///< all_to_all of int8; owners sum; all_gather of the result
};

// The costs are the bytes that enter a host, or on a single host a rank, over (hosts - 1) / hosts.
Way choose_way(const Communicator& communicator, const DequantisedCall& call) {
  if (call.count <= kFewElements) return Way::widened;
  const auto ranks = static_cast<double>(communicator.size());
  const auto count = static_cast<double>(call.count);
  const int hosts = communicator.hosts().count();
  const double per_host = hosts == 1 ? 1 : ranks / hosts;
  const double scales = ranks * 2 * sizeof(float) * static_cast<double>(call.scales.channels);
  const double gathered = scales + ranks * count;
  const double scattered =
      scales + (per_host + static_cast<double>(kDtypes[call.dtype].size)) * count;
  if (2 * sizeof(float) * count < std::min(gathered, scattered)) return Way::widened;
  return gathered <= scattered ? Way::gathered : Way::scattered;
}

class Dequantiser {
 public:
  Dequantiser(QuantisedSteps& steps, const DequantisedCall& call)
      : steps_(steps),
        call_(call),
        hosts_(steps.communicator().hosts()),
        rank_(steps.communicator().rank()),
        size_(steps.communicator().size()),
        in_(static_cast<const std::byte*>(call.in)),
        out_(static_cast<std::byte*>(call.out)),
        element_(kDtypes[call.dtype].size),
        channels_(call.scales.channels),
        period_(round_up(std::min(kLeastPeriod, call.count), channels_)),
        tile_(floats(kTile)),
        sums_(floats(kTile * (std::bit_width(hosts_.count() - 1U) + 1))) {}

  void widen() {
    tables_ = floats(2 * period_);
    read_scales(tables_, tables_ + period_);
    repeat_channels(tables_);
    const Cut cut = Cut::of_whole(hosts_, call_.count, 1, 1);
    const Ring sums = steps_.ring(cut.width(0) * sizeof(float));
    const auto sum_of = [&](size_t chunk) { return reinterpret_cast<float*>(sums[chunk]); };
    const auto reduce = [&](size_t chunk) -> tutti_call {
      const Cut::Piece piece = cut.piece(chunk, 0);
      for_tiles(piece.length, kTile, [&](size_t at, size_t count) {
        add(sum_of(chunk) + at, 0, in_ + piece.start + at, piece.start + at, count, Into::replace);
      });
      return {0, TUTTI_ALL_REDUCE, TUTTI_FLOAT32, TUTTI_SUM,
              0, sums[chunk],      sums[chunk],   piece.length};
    };
    steps_.run(cut.chunks(), {reduce}, [&](size_t chunk) {
      const Cut::Piece piece = cut.piece(chunk, 0);
      output_.store(out_ + piece.start * element_, sum_of(chunk), piece.length);
    });
  }

  void gather() {
    exchange_scales();
    const Cut cut = Cut::of_runs(hosts_, call_.count, 1, size_);
    const Ring codes = steps_.ring(size_ * cut.width(0));
    const auto send = [&](size_t chunk) {
      const Cut::Piece piece = cut.piece(chunk, 0);
      return on_bytes(TUTTI_ALL_GATHER, in_ + piece.start, codes[chunk], piece.length);
    };
    steps_.run(cut.chunks(), {send}, [&](size_t chunk) {
      const Cut::Piece piece = cut.piece(chunk, 0);
      sum(out_ + piece.start * element_, codes[chunk], piece.length, piece);
    });
  }

  void scatter() {
    exchange_scales();
    const Cut cut = Cut::of_whole(hosts_, call_.count, 1, size_);
    const Ring codes = steps_.ring(size_ * cut.width(0));
    const Ring results = steps_.ring(size_ * cut.width(0) * element_);
    const auto length_of = [&](size_t chunk) {
      return std::min(size_ * cut.width(chunk), call_.count - cut.piece(chunk, 0).start);
    };
    const auto send = [&](size_t chunk) {
      const size_t width = cut.width(chunk);
      const size_t length = length_of(chunk);
      const std::byte* from = in_ + cut.piece(chunk, 0).start;
      if (length < size_ * width) {
        std::byte* padded = steps_.memory(size_ * width);
        std::memset(padded + length, 0, size_ * width - length);
        from = static_cast<std::byte*>(std::memcpy(padded, from, length));
      }
      return on_bytes(TUTTI_ALL_TO_ALL, from, codes[chunk], width);
    };
    const auto publish = [&](size_t chunk) {
      const size_t bytes = cut.width(chunk) * element_;
      const Cut::Piece piece = cut.piece(chunk, rank_);
      std::byte* own = results[chunk] + rank_ * bytes;
      sum(own, codes[chunk], cut.width(chunk), piece);
      std::memset(own + piece.length * element_, 0, bytes - piece.length * element_);
      return on_bytes(TUTTI_ALL_GATHER, own, results[chunk], bytes);
    };
    steps_.run(cut.chunks(), {send, publish}, [&](size_t chunk) {
      std::memcpy(out_ + cut.piece(chunk, 0).start * element_, results[chunk],
                  length_of(chunk) * element_);
    });
  }

 private:
  float* floats(size_t count) {
    return reinterpret_cast<float*>(steps_.memory(count * sizeof(float)));
  }

  void read_scales(float* scales, float* offsets) const {
    const tutti_quant_scales& given = call_.scales;
    const auto load = find_converter(given.dtype).load;
    load(scales, static_cast<const std::byte*>(given.scale), channels_, Into::replace);
    load(offsets, static_cast<const std::byte*>(given.offset), given.offset_count, Into::replace);
    std::fill(offsets + given.offset_count, offsets + channels_,
              given.offset_count == 0 ? 0.0F : offsets[0]);
  }

  void repeat_channels(float* table) const {
    for (float* row : {table, table + period_}) {
      for (size_t known = channels_; known < period_; known *= 2) {
        std::copy_n(row, std::min(known, period_ - known), row + known);
      }
    }
  }

  void exchange_scales() {
    float* all = floats(size_ * 2 * channels_);
    float* own = all + rank_ * 2 * channels_;
    read_scales(own, own + channels_);
    steps_.exchange(on_bytes(TUTTI_ALL_GATHER, own, all, 2 * channels_ * sizeof(float)));
    tables_ = period_ == channels_ ? all : floats(size_ * 2 * period_);
    for (size_t rank = 0; rank < size_ && tables_ != all; ++rank) {
      float* table = tables_ + rank * 2 * period_;
      std::copy_n(all + rank * 2 * channels_, channels_, table);
      std::copy_n(all + (rank * 2 + 1) * channels_, channels_, table + period_);
      repeat_channels(table);
    }
  }

  /// Puts a tile of codes into `to`, by the scales of table `index`.
  void add(float* to, size_t index, const std::byte* codes, size_t position, size_t count,
           Into into) const {
    int8_.load(tile_, codes, count, Into::replace);
    const float* scales = tables_ + index * 2 * period_;
    for (size_t at = 0, channel = position % period_; at < count; channel = 0) {
      const size_t run = std::min(count - at, period_ - channel);
      apply_scales(to + at, tile_ + at, scales + channel, scales + period_ + channel, run, into);
      at += run;
    }
  }

  /// The ranks' codes for `piece` lie `stride` apart.
  void sum(std::byte* to, const std::byte* codes, size_t stride, Cut::Piece piece) const {
    for_tiles(piece.length, kTile, [&](size_t at, size_t count) {
      sum_hosts(sums_, {0, hosts_.count()}, codes + at, stride, {piece.start + at, count});
      output_.store(to + at * element_, sums_, count);
    });
  }

  /// In the order of a plain all_reduce, so that the way taken does not change the bits.
  void sum_hosts(float* to, HostRange node, const std::byte* codes, size_t stride,
                 Cut::Piece tile) const {
    if (node.size() > 1) {
      sum_hosts(to, node.left(), codes, stride, tile);
      sum_hosts(to + kTile, node.right(), codes, stride, tile);
      return floats_.load(to, reinterpret_cast<std::byte*>(to + kTile), tile.length, Into::add);
    }
    for (Into into = Into::replace; const int rank : hosts_.ranks(node.first)) {
      add(to, rank, codes + rank * stride, tile.start, tile.length, std::exchange(into, Into::add));
    }
  }

  QuantisedSteps& steps_;
  const DequantisedCall& call_;
  const Hosts& hosts_;
  const size_t rank_;
  const size_t size_;
  const std::byte* const in_;
  std::byte* const out_;
  const size_t element_;
  const size_t channels_;
  const size_t period_;
  float* const tile_;
  float* const sums_;  // a tile for each level of the hosts' tree
  const Converter int8_ = find_converter(TUTTI_INT8);
  const Converter floats_ = find_converter(TUTTI_FLOAT32);
  const Converter output_ = find_converter(call_.dtype);
  float* tables_ = nullptr;  // for each rank, a period of scales and then one of offsets
};

void check(const DequantisedCall& call) {
  const tutti_quant_scales& scales = call.scales;
  for (const auto& [dtype, what] : {std::pair(call.dtype, "output"), {scales.dtype, "scales"}}) {
    if (is_quantisable(dtype)) continue;
    fail(is_known(dtype) ? TUTTI_ERROR_UNSUPPORTED : TUTTI_ERROR_INVALID_ARGUMENT,
         "the type of the {} is {}, but must be float32, bfloat16 or float16.", what,
         name_of(dtype));
  }
  if (std::max(call.count, scales.channels) > CallChecker::kMostElements) {
    fail_argument("{} elements are more than any memory holds. Was the number negative?",
                  std::max(call.count, scales.channels));
  }
  if (scales.channels == 0 || call.count % scales.channels != 0) {
    fail_argument("{} elements do not make whole rows of {} channels.", call.count,
                  scales.channels);
  }
  if (scales.offset_count > 1 && scales.offset_count != scales.channels) {
    fail_argument("there are {} offsets for {} channels. Pass none, one, or one for each.",
                  scales.offset_count, scales.channels);
  }
  if (call.count == 0) return;
  if (call.out == nullptr) fail_argument("the output buffer is null.");
  const auto check_source = [&](const void* buffer, size_t bytes, const char* what) {
    if (bytes == 0) return;
    if (buffer == nullptr) fail_argument("the {} buffer is null.", what);
    const auto start = reinterpret_cast<uintptr_t>(buffer);
    const auto out = reinterpret_cast<uintptr_t>(call.out);
    if (start < out + call.count * kDtypes[call.dtype].size && out < start + bytes) {
      fail_argument("the {} and output buffers overlap. Keep them apart.", what);
    }
  };
  check_source(call.in, call.count, "input");
  check_source(scales.scale, scales.channels * kDtypes[scales.dtype].size, "scale");
  check_source(scales.offset, scales.offset_count * kDtypes[scales.dtype].size, "offset");
}

void run(Communicator& communicator, const SequenceSlot& sequence_slot, fused::Scratch& scratch,
         const DequantisedCall& call) {
  Digest shape("dequantised call");
  shape.add(call.count, call.dtype, call.scales.channels);
  QuantisedSteps steps(communicator, sequence_slot, shape, scratch);
  // Few elements make a single all_reduce, which is left to compare the ranks' shapes.
  if (call.count == 0) return steps.exchange({0, TUTTI_ALL_REDUCE, TUTTI_FLOAT32});
  if (call.count > kFewElements) {
    steps.agree(fmt::format("dequantised all_reduce ({} int8 in {} channels, to {})", call.count,
                            call.scales.channels, name_of(call.dtype)));
  }
  Dequantiser dequantiser(steps, call);
  switch (choose_way(communicator, call)) {
    case Way::widened:
      return dequantiser.widen();
    case Way::gathered:
      return dequantiser.gather();
    case Way::scattered:
      return dequantiser.scatter();
  }
}

}  // namespace

Composite make_composite(std::shared_ptr<Communicator> communicator,
                         std::shared_ptr<fused::Workspace> workspace, DequantisedCall call) {
  check(call);
  Communicator& on = *communicator;
  return {std::move(communicator), "dequantised all_reduce",
          [&on, workspace = std::move(workspace), call](const SequenceSlot& sequence_slot,
                                                        const Composite::Locate& locate) {
            DequantisedCall bound = call;
            tutti_quant_scales& scales = bound.scales;
            bound.in = locate(call.in, call.count);
            bound.out = locate(call.out, call.count * kDtypes[call.dtype].size);
            scales.scale = locate(scales.scale, scales.channels * kDtypes[scales.dtype].size);
            scales.offset = locate(scales.offset, scales.offset_count * kDtypes[scales.dtype].size);
            check(bound);
            run(on, sequence_slot, workspace->scratch, bound);
          }};
}

}  // namespace tutti
