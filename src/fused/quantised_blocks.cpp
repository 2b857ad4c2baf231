// Collectives that send blocks. Rank r owns piece r of every chunk.
//
//   reduce_scatter   senders encode each piece for its owner, who sums them in float32
//   all_gather       owners encode their pieces, and all ranks decode the same bytes
//   all_reduce       the one, and then the other
//
// Each rank is a sender, unless there are several hosts and some hold several ranks. Then each host
// is one: it sums every piece exactly, on one of its ranks, the delegate, before it encodes it.
#include "fused/quantised_blocks.hpp"

#include <cstring>
#include <numeric>

#include "kernels/quantise.hpp"

namespace tutti::quantised {
namespace {

/// Encodes a rank's values, with what it remembers of the same values in the last call.
class Encoder {
 public:
  explicit Encoder(const QuantisedCall& call)
      : call_(call),
        codec_(find_block_codec(call.format)),
        floats_(find_converter(TUTTI_FLOAT32)) {}

  void encode(std::byte* to, const float* values, size_t count) {
    const size_t block = call_.block;
    float* peaks = nullptr;
    if ((call_.flags & TUTTI_QUANT_DELAYED) != 0) {
      peaks = next(call_.state->peaks, peaks_used_, (count + block - 1) / block);
    }
    if ((call_.flags & TUTTI_QUANT_ERROR_FEEDBACK) == 0) {
      return codec_.encode(to, values, count, block, peaks);
    }
    float* owed = next(call_.state->errors, errors_used_, count);
    floats_.load(owed, reinterpret_cast<const std::byte*>(values), count, Into::add);
    codec_.encode(to, owed, count, block, peaks);
    codec_.subtract(owed, to, count, block);
  }

 private:
  static float* next(std::vector<float>& entries, size_t& used, size_t count) {
    used += count;
    if (entries.size() < used) entries.resize(used);
    return &entries[used - count];
  }

  const QuantisedCall& call_;
  BlockCodec codec_;
  Converter floats_;
  size_t peaks_used_ = 0;
  size_t errors_used_ = 0;
};

/// For each rank, the rank of `host` that deals with its pieces: itself, if it is there.
std::vector<int> delegates_of(const Hosts& hosts, int host) {
  const std::vector<int>& members = hosts.ranks(host);
  std::vector<int> delegates;
  size_t foreign = 0;
  for (const int home : hosts.by_rank()) {
    const auto rank = static_cast<int>(delegates.size());
    delegates.push_back(home == host ? rank : members[foreign++ % members.size()]);
  }
  return delegates;
}

class Blocks {
 public:
  Blocks(QuantisedSteps& steps, const QuantisedCall& call);

  void run();

 private:
  /// The counts and offsets of one side of an all_to_all_v.
  struct Side {
    std::vector<size_t> counts;
    std::vector<size_t> offsets;
  };

  void find_partners();

  // The phases.
  tutti_call hand_to_delegates(size_t chunk);
  tutti_call send_to_owners(size_t chunk);
  void keep_sum(size_t chunk);
  tutti_call publish(size_t chunk);
  void take_published(size_t chunk);

  /// A tile of this sender's values for the `index`-th piece that this rank serves.
  void load_contribution(size_t chunk, size_t index, size_t at, size_t count);
  void load_sum(size_t chunk, size_t at, size_t count);
  /// A tile of the input, as float32.
  const float* input(size_t start, size_t count);
  /// Fills a piece's place with the encoded tiles that `values` gives, and then with zeros.
  void encode(std::byte* to, size_t chunk, size_t length, auto values);

  size_t encoded(size_t count) const { return encoded_bytes(count, call_.block); }
  size_t place(size_t chunk) const { return encoded(cut_.width(chunk)); }
  /// `bytes` for each of `ranks`, in their order; none for this rank unless `with_own`.
  void lay_out(Side& side, const std::vector<int>& ranks, size_t bytes, bool with_own) const;
  tutti_call uneven(const std::byte* in, std::byte* out) const;

  QuantisedSteps& steps_;
  const QuantisedCall& call_;
  const Hosts& hosts_;
  const int rank_;
  const size_t size_;
  const bool by_hosts_;
  const std::byte* const in_;
  std::byte* const out_;
  const size_t element_;
  const size_t tile_length_;
  const Cut cut_;
  const Converter converter_;
  const BlockCodec codec_;
  Encoder encoder_;
  float* const tile_;

  std::vector<int> delegates_;  // this host's, by owner
  std::vector<int> served_;     // the owners for whom this rank encodes, and itself
  std::vector<int> senders_;    // the ranks that encode for this one, and itself
  size_t own_index_ = 0;        // in served_
  Side sends_;
  Side receives_;
  Ring to_delegates_, from_neighbours_, to_owners_, from_senders_, published_;
};

Blocks::Blocks(QuantisedSteps& steps, const QuantisedCall& call)
    : steps_(steps),
      call_(call),
      hosts_(steps.communicator().hosts()),
      rank_(steps.communicator().rank()),
      size_(steps.communicator().size()),
      by_hosts_(hosts_.count() > 1 && std::cmp_less(hosts_.count(), size_)),
      in_(static_cast<const std::byte*>(call.plain.in)),
      out_(static_cast<std::byte*>(call.plain.out)),
      element_(kDtypes[call.plain.dtype].size),
      tile_length_(round_down(kTile, call.block)),
      cut_((call.plain.kind == TUTTI_ALL_REDUCE ? Cut::of_whole : Cut::of_runs)(
          hosts_, call.plain.count, call.block, size_)),
      converter_(find_converter(call.plain.dtype)),
      codec_(find_block_codec(call.format)),
      encoder_(call),
      tile_(reinterpret_cast<float*>(steps.memory(kTile * sizeof(float)))) {
  static_assert(TUTTI_QUANT_MAX_BLOCK <= kTile);
}

void Blocks::find_partners() {
  if (!by_hosts_) {
    served_.resize(size_);
    std::iota(served_.begin(), served_.end(), 0);
    senders_ = served_;
  } else {
    delegates_ = delegates_of(hosts_, hosts_.of(rank_));
    for (int owner = 0; std::cmp_less(owner, size_); ++owner) {
      if (delegates_[owner] == rank_) served_.push_back(owner);
    }
    for (int host = 0; host < hosts_.count(); ++host) {
      senders_.push_back(delegates_of(hosts_, host)[rank_]);
    }
  }
  own_index_ = std::ranges::find(served_, rank_) - served_.begin();
}

void Blocks::run() {
  const auto phase = [this](auto method) {
    return [=, this](size_t c) { return (this->*method)(c); };
  };
  std::vector<QuantisedSteps::Phase> phases;
  if (call_.plain.kind != TUTTI_ALL_GATHER) {
    find_partners();
    if (by_hosts_) {
      const size_t raw = cut_.width(0) * element_;
      to_delegates_ = steps_.ring(size_ * raw);
      const size_t neighbours = hosts_.ranks(hosts_.of(rank_)).size();
      from_neighbours_ = steps_.ring(neighbours * served_.size() * raw, 2);
      phases.emplace_back(phase(&Blocks::hand_to_delegates));
    }
    to_owners_ = steps_.ring(served_.size() * place(0));
    from_senders_ = steps_.ring(senders_.size() * place(0));
    phases.emplace_back(phase(&Blocks::send_to_owners));
  }
  if (call_.plain.kind == TUTTI_REDUCE_SCATTER) {
    return steps_.run(cut_.chunks(), phases, phase(&Blocks::keep_sum));
  }
  published_ = steps_.ring(size_ * place(0));
  phases.emplace_back(phase(&Blocks::publish));
  steps_.run(cut_.chunks(), phases, phase(&Blocks::take_published));
}

tutti_call Blocks::hand_to_delegates(size_t chunk) {
  const size_t raw = cut_.width(chunk) * element_;
  const std::vector<int>& neighbours = hosts_.ranks(hosts_.of(rank_));
  sends_.counts.assign(size_, 0);
  sends_.offsets.assign(size_, 0);
  for (const int delegate : delegates_) sends_.counts[delegate] += raw;
  std::exclusive_scan(sends_.counts.begin(), sends_.counts.end(), sends_.offsets.begin(),
                      size_t{0});
  std::vector<size_t> ends = sends_.offsets;
  for (size_t owner = 0; owner < size_; ++owner) {
    const auto [start, length] = cut_.piece(chunk, owner);
    size_t& end = ends[delegates_[owner]];
    std::memcpy(to_delegates_[chunk] + end, in_ + start * element_, length * element_);
    std::memset(to_delegates_[chunk] + end + length * element_, 0, raw - length * element_);
    end += raw;
  }
  lay_out(receives_, neighbours, served_.size() * raw, true);
  return uneven(to_delegates_[chunk], from_neighbours_[chunk]);
}

tutti_call Blocks::send_to_owners(size_t chunk) {
  for (size_t index = 0; index < served_.size(); ++index) {
    if (index == own_index_) continue;
    const Cut::Piece piece = cut_.piece(chunk, served_[index]);
    encode(to_owners_[chunk] + index * place(chunk), chunk, piece.length,
           [&](size_t at, size_t count) -> const float* {
             if (!by_hosts_) return input(piece.start + at, count);
             load_contribution(chunk, index, at, count);
             return tile_;
           });
  }
  if (!by_hosts_) {
    return on_bytes(TUTTI_ALL_TO_ALL, to_owners_[chunk], from_senders_[chunk], place(chunk));
  }
  lay_out(sends_, served_, place(chunk), false);
  lay_out(receives_, senders_, place(chunk), false);
  return uneven(to_owners_[chunk], from_senders_[chunk]);
}

void Blocks::keep_sum(size_t chunk) {
  const Cut::Piece piece = cut_.piece(chunk, 0);  // the output is a single run
  for_tiles(piece.length, tile_length_, [&](size_t at, size_t count) {
    load_sum(chunk, at, count);
    converter_.store(out_ + (piece.start + at) * element_, tile_, count);
  });
}

tutti_call Blocks::publish(size_t chunk) {
  const bool gathers = call_.plain.kind == TUTTI_ALL_GATHER;  // and its input is a single run
  const Cut::Piece piece = cut_.piece(chunk, gathers ? 0 : rank_);
  std::byte* own = published_[chunk] + rank_ * place(chunk);
  encode(own, chunk, piece.length, [&](size_t at, size_t count) -> const float* {
    if (gathers) return input(piece.start + at, count);
    load_sum(chunk, at, count);
    return tile_;
  });
  return on_bytes(TUTTI_ALL_GATHER, own, published_[chunk], place(chunk));
}

void Blocks::take_published(size_t chunk) {
  const bool direct =
      call_.plain.dtype == TUTTI_FLOAT32 && reinterpret_cast<uintptr_t>(out_) % alignof(float) == 0;
  for (size_t owner = 0; owner < size_; ++owner) {
    const Cut::Piece piece = cut_.piece(chunk, owner);
    const std::byte* from = published_[chunk] + owner * place(chunk);
    for_tiles(piece.length, tile_length_, [&](size_t at, size_t count) {
      std::byte* to = out_ + (piece.start + at) * element_;
      float* values = direct ? reinterpret_cast<float*>(to) : tile_;
      codec_.decode(values, from + encoded(at), count, call_.block, Into::replace);
      if (!direct) converter_.store(to, values, count);
    });
  }
}

void Blocks::load_contribution(size_t chunk, size_t index, size_t at, size_t count) {
  if (!by_hosts_) {
    const size_t start = cut_.piece(chunk, served_[index]).start;
    return converter_.load(tile_, in_ + (start + at) * element_, count, Into::replace);
  }
  const size_t neighbours = hosts_.ranks(hosts_.of(rank_)).size();
  for (size_t neighbour = 0; neighbour < neighbours; ++neighbour) {
    const size_t start = (neighbour * served_.size() + index) * cut_.width(chunk);
    converter_.load(tile_, from_neighbours_[chunk] + (start + at) * element_, count,
                    neighbour == 0 ? Into::replace : Into::add);
  }
}

// The owner's own contribution is never encoded.
void Blocks::load_sum(size_t chunk, size_t at, size_t count) {
  load_contribution(chunk, own_index_, at, count);
  const std::byte* from = from_senders_[chunk] + encoded(at);
  for (const int sender : senders_) {
    if (sender != rank_) codec_.decode(tile_, from, count, call_.block, Into::add);
    from += place(chunk);
  }
  if (call_.plain.op == TUTTI_AVERAGE) divide(tile_, count, static_cast<float>(size_));
}

const float* Blocks::input(size_t start, size_t count) {
  const std::byte* from = in_ + start * element_;
  if (call_.plain.dtype == TUTTI_FLOAT32 &&
      reinterpret_cast<uintptr_t>(from) % alignof(float) == 0) {
    return reinterpret_cast<const float*>(from);
  }
  converter_.load(tile_, from, count, Into::replace);
  return tile_;
}

void Blocks::encode(std::byte* to, size_t chunk, size_t length, auto values) {
  for_tiles(length, tile_length_, [&](size_t at, size_t count) {
    encoder_.encode(to + encoded(at), values(at, count), count);
  });
  std::memset(to + encoded(length), 0, place(chunk) - encoded(length));
}

void Blocks::lay_out(Side& side, const std::vector<int>& ranks, size_t bytes, bool with_own) const {
  side.counts.assign(size_, 0);
  side.offsets.assign(size_, 0);
  for (size_t index = 0; index < ranks.size(); ++index) {
    side.counts[ranks[index]] = with_own || ranks[index] != rank_ ? bytes : 0;
    side.offsets[ranks[index]] = index * bytes;
  }
}

tutti_call Blocks::uneven(const std::byte* in, std::byte* out) const {
  return {.kind = TUTTI_ALL_TO_ALL_V,
          .dtype = TUTTI_UINT8,
          .in = in,
          .out = out,
          .send_counts = sends_.counts.data(),
          .send_offsets = sends_.offsets.data(),
          .recv_counts = receives_.counts.data(),
          .recv_offsets = receives_.offsets.data()};
}

}  // namespace

void send_blocks(QuantisedSteps& steps, const QuantisedCall& call) { Blocks(steps, call).run(); }

}  // namespace tutti::quantised
