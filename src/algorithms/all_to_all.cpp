// All-to-all between hosts. A long block goes whole from its sender's buffer to its receiver's,
// which is all that `direct` does. `bruck` relays the short ones through the hosts' first ranks
// instead, by Bruck's algorithm: in step k, each host passes the parcels whose distance has bit k
// to the host 2^k further on. The two ends of a block both know its length, so they choose alike.
//
// An empty block of an uneven call is not sent, so its ends cannot compare their counts. Each
// parcel therefore carries its host's balance, and no long block starts unless those add up to 0.
//
// Cost: ceil(log2 H) network steps, each with a list of parcels and, unless all are empty, about
// half of the host's short blocks. Then one step for the long blocks.

#include <bit>

#include "algorithms/cost_model.hpp"
#include "algorithms/pipeline.hpp"
#include "algorithms/placement.hpp"

namespace tutti {
namespace {

// The exchange among neighbours has the first counter, and the first slots.
constexpr unsigned kRelayCounter = 1;
constexpr unsigned kMismatchCounter = 2;

// All but the last two hold a cell for each distance. Only a leader uses more than the first two.
enum RelaySlot {
  kLetters = pipeline_slots(2),  // the short blocks of this rank, each after its label
  kLetterLengths,                // at distance 0, this rank's balance
  kParcels,                      // the letters of one host to another, end to end
  kEntries,                      // of the parcels; then the lists of those that leave and arrive
  kInTransit,                    // the parcels that leave and those that arrive
};
static_assert(kInTransit < kDirectSlots);

constexpr uint64_t kWord = sizeof(uint64_t);
// A parcel's length, and the balance of the host that it comes from.
constexpr uint64_t kEntryBytes = 2 * kWord;
// A label is a word that holds the receiver, the sender and the length, from its low end.
constexpr uint64_t kRankBits = 16;
constexpr uint64_t kRankMask = (1 << kRankBits) - 1;
static_assert(kMaxRanks <= kRankMask);

uint64_t relay_steps(const Hosts& hosts) { return std::bit_width(hosts.count() - 1U); }

// The most blocks that go from one host to another.
uint64_t blocks_in_parcel(const Hosts& hosts) {
  std::vector<uint64_t> sizes;
  for (int host = 0; host < hosts.count(); ++host) sizes.push_back(hosts.ranks(host).size());
  std::ranges::sort(sizes, std::greater());
  return sizes[0] * sizes[1];
}

// Relaying spares each of a host's ranks a send, and has their blocks cross a link in every other
// step. It pays while that takes less time, and the slot must hold the parcels if all are full.
template <class Number>
Number longest_relayed(const Hosts& hosts, Number slot_bytes) {
  const double crossings = static_cast<double>(largest_host(hosts) * relay_steps(hosts)) / 2;
  const auto pays = static_cast<uint64_t>(kNetworkOverhead / link_time(crossings));
  const Number cell = slot_bytes / (hosts.count() * blocks_in_parcel(hosts));
  return lesser<Number>(greater<Number>(cell, kWord) - kWord, std::max(pays, kAlwaysRelayedBytes));
}

// For one pair of ranks, it differs between any two lengths. The mixing is SplitMix64's.
Value block_digest(Value pair, Value bytes) {
  Value digest = (pair + 1) * 0x9e3779b97f4a7c15 + bytes;
  digest = (digest ^ digest >> 30) * 0xbf58476d1ce4e5b9;
  digest = (digest ^ digest >> 27) * 0x94d049bb133111eb;
  return digest ^ digest >> 31;
}

// The other hosts' ranks, numbered by how many hosts further on they are. The first ranks of all
// hosts come first, so that a rank's sends go to many links, and for_each() finds long runs.
std::vector<Numbered> remote_ranks(const Placement& placement) {
  const Hosts& hosts = placement.hosts();
  const int largest = largest_host(hosts);
  std::vector<Numbered> remote;
  for (int step = 0; step < largest; ++step) {
    const size_t index = (placement.index() + step) % largest;
    for (int distance = 1; distance < hosts.count(); ++distance) {
      const std::vector<int>& ranks = hosts.ranks((placement.host() + distance) % hosts.count());
      if (index < ranks.size()) remote.push_back({distance, ranks[index]});
    }
  }
  return remote;
}

// The way of the blocks of 1 to `longest` bytes, and of the balances.
class Relay {
 public:
  Relay(Builder& p, const Placement& placement, const Collective& collective, Value longest)
      : p_(p),
        placement_(placement),
        blocks_(p, collective),
        uneven_(collective.uneven),
        hosts_(placement.hosts().count()),
        longest_(longest),
        cell_((longest + kWord) * blocks_in_parcel(placement.hosts())) {}

  /// Returns the sum of all ranks' balances. No rank passes it before all have reached it.
  Value carry() {
    write_letters();
    if (p_.rank() == placement_.leader()) {
      if (!placement_.alone()) p_.wait_all(kRelayCounter, 1);
      wrap_parcels();
      for (int stride = 1; stride < hosts_; stride *= 2) pass_on(stride);
      add_balances();
      if (!placement_.alone()) p_.signal(kRelayCounter);
    } else {
      p_.signal(kRelayCounter);
      p_.wait(placement_.leader(), kRelayCounter, 1);
    }
    return p_.load(entry(0) + kWord);
  }

  /// Copies this rank's blocks from the parcels to the output.
  void deliver() {
    const program::Variable at = p_.variable();
    for_distances([&](Value distance) {
      const Place first = parcel(distance);
      const Value end = p_.load(entry(distance));
      const auto next_block = [&] {
        const Value label = p_.load(first + at);
        const Value bytes = label >> 2 * kRankBits;
        p_.when((label & kRankMask) == p_.rank(), [&] {
          // The label has come over the network, and the engine does not check a look-up's rank.
          const Value sender = min(label >> kRankBits & kRankMask, p_.size() - 1);
          const Place to = blocks_.received_from(sender);
          p_.copy(to, first + (at + kWord), bytes);
        });
        p_.set(at, at + kWord + bytes);
      };
      p_.set(at, 0);
      p_.repeat_while([&] { return at < end; }, next_block);
    });
  }

 private:
  Place in_slot(Value rank, RelaySlot slot, Value offset) const {
    return Builder::stage(rank) + (p_.slot_bytes() * slot + offset);
  }
  Place letter(Value rank, Value distance) const {
    return in_slot(rank, kLetters, cell_ * distance);
  }
  Place letter_length(Value rank, Value distance) const {
    return in_slot(rank, kLetterLengths, kWord * distance);
  }
  Place parcel(Value distance) const {
    return in_slot(placement_.leader(), kParcels, cell_ * distance);
  }
  Place entry(Value index) const {
    return in_slot(placement_.leader(), kEntries, kEntryBytes * index);
  }

  void for_distances(const std::function<void(Value)>& body) const {
    p_.repeat(hosts_ - 1, [&](Value index) { body(index + 1); });
  }

  // A block's sender adds its digest to the balance, and its receiver subtracts it.
  void write_letters() {
    const int me = p_.rank();
    const program::Variable balance = p_.variable();
    p_.set(balance, 0);
    for_distances([&](Value distance) { p_.store(letter_length(me, distance), 0); });
    for_each(p_, remote_ranks(placement_), [&](Value distance, Value rank) {
      const Value bytes = blocks_.sent_bytes(rank);
      p_.when(bytes - 1 < longest_, [&] {
        const Place length = letter_length(me, distance);
        const Value filled = p_.load(length);
        const Place to = letter(me, distance) + filled;
        p_.store(to, bytes << 2 * kRankBits | me << kRankBits | rank);
        p_.copy(to + kWord, blocks_.sent_to(rank), bytes);
        p_.store(length, filled + kWord + bytes);
      });
      if (!uneven_) return;
      const Value sent = block_digest(rank + me * p_.size(), bytes);
      const Value expected = block_digest(rank * p_.size() + me, blocks_.received_bytes(rank));
      p_.set(balance, balance + sent - expected);
    });
    p_.store(letter_length(me, 0), balance);
  }

  void wrap_parcels() {
    std::vector<Numbered> writers;
    for (const int rank : placement_.neighbours()) writers.push_back({0, rank});
    const program::Variable sum = p_.variable();
    p_.set(sum, 0);
    for_each(p_, writers, [&](Value, Value rank) {
      const Value theirs = p_.load(letter_length(rank, 0));
      p_.set(sum, sum + theirs);
    });
    const Value balance = sum;
    p_.store(entry(0) + kWord, balance);

    const program::Variable filled = p_.variable();
    for_distances([&](Value distance) {
      p_.set(filled, 0);
      for_each(p_, writers, [&](Value, Value rank) {
        const Value bytes = p_.load(letter_length(rank, distance));
        p_.copy(parcel(distance) + filled, letter(rank, distance), bytes);
        p_.set(filled, filled + bytes);
      });
      p_.store(entry(distance), filled);
      p_.store(entry(distance) + kWord, balance);
    });
  }

  // Each parcel that leaves gives its cell to one that has as far to go.
  void pass_on(int stride) {
    const int next = placement_.counterpart((placement_.host() + stride) % hosts_, 0);
    const int last = placement_.counterpart((placement_.host() + hosts_ - stride) % hosts_, 0);
    uint64_t moving = 0;  // at most half of the hosts
    for (int distance = 1; distance < hosts_; ++distance) moving += (distance & stride) != 0;
    const Place leaving_list = entry(hosts_);
    const Place arriving_list = entry(hosts_ + moving);
    const Place leaving = in_slot(p_.rank(), kInTransit, 0);
    const Place arriving = leaving + cell_ * moving;

    // Visits the parcels of a list, and returns their bytes.
    using Move = std::function<void(Value distance, const Place& listed, Value at, Value bytes)>;
    const auto walk = [&](const Place& list, bool is_written, const Move& move) -> Value {
      const program::Variable at = p_.variable();
      p_.set(at, 0);
      p_.repeat(moving, [&](Value index) {
        const Value distance = index / stride * (2 * stride) + stride + index % stride;
        const Place listed = list + kEntryBytes * index;
        const Value bytes = p_.load(is_written ? listed : entry(distance));
        if (move) move(distance, listed, at, bytes);
        p_.set(at, at + bytes);
      });
      return at;
    };

    const Value leaving_bytes =
        walk(leaving_list, false, [&](Value distance, const Place& listed, Value at, Value bytes) {
          p_.copy(listed, entry(distance), kEntryBytes);
          p_.copy(leaving + at, parcel(distance), bytes);
        });
    p_.send(next, leaving_list, kEntryBytes * moving);
    p_.receive(arriving_list, last, kEntryBytes * moving);
    // The parcels follow their list at once, but in a batch of their own: the next host can receive
    // them only when it has read the list.
    p_.flush(1);
    p_.when(leaving_bytes != 0, [&] { p_.send(next, leaving, leaving_bytes); });
    p_.flush(1);
    const Value arriving_bytes = walk(arriving_list, true, {});
    p_.when(arriving_bytes != 0, [&] { p_.receive(arriving, last, arriving_bytes); });
    p_.flush();
    walk(arriving_list, true, [&](Value distance, const Place& listed, Value at, Value bytes) {
      p_.copy(entry(distance), listed, kEntryBytes);
      p_.copy(parcel(distance), arriving + at, bytes);
    });
  }

  // Now there is a parcel from each other host.
  void add_balances() {
    const Place total = entry(0) + kWord;
    for_distances([&](Value distance) {
      const Value theirs = p_.load(entry(distance) + kWord);
      p_.store(total, p_.load(total) + theirs);
    });
  }

  Builder& p_;
  const Placement& placement_;
  Blocks blocks_;
  bool uneven_;
  int hosts_;
  Value longest_;
  Value cell_;
};

// Starts the transfers of the blocks that have at least `least` bytes.
void start_blocks(Builder& p, const Placement& placement, const Blocks& blocks, Value least) {
  const std::vector<Numbered> remote = remote_ranks(placement);
  for_each(p, remote, [&](Value, Value rank) {
    const Value bytes = blocks.sent_bytes(rank);
    p.when(bytes >= least, [&] { p.send(rank, blocks.sent_to(rank), bytes); });
  });
  for_each(p, remote, [&](Value, Value rank) {
    const Value bytes = blocks.received_bytes(rank);
    p.when(bytes >= least, [&] { p.receive(blocks.received_from(rank), rank, bytes); });
  });
}

void relay_and_send(Builder& p, const Placement& placement, const Collective& collective,
                    Value longest_relayed) {
  const Blocks blocks(p, collective);
  Relay relay(p, placement, collective, longest_relayed);
  const Value balance = relay.carry();

  // A pair that disagrees is found by sending every block: its stamps then differ, and name it.
  const Value is_balanced = 1 - min(balance, 1);
  start_blocks(p, placement, blocks, (longest_relayed + 1) * is_balanced);
  p.when(is_balanced == 0, [&] {
    p.flush();
    placement.barrier(kMismatchCounter);
  });

  relay.deliver();
  exchange_with_neighbours(p, placement, collective);
}

}  // namespace

void record_bruck(Builder& p, const Collective& collective) {
  const Placement placement(p);
  relay_and_send(p, placement, collective, longest_relayed(placement.hosts(), p.slot_bytes()));
}

void record_direct_all_to_all(Builder& p, const Placement& placement,
                              const Collective& collective) {
  if (collective.uneven) return relay_and_send(p, placement, collective, 0);
  start_blocks(p, placement, Blocks(p, collective), 0);
  exchange_with_neighbours(p, placement, collective);
}

uint64_t most_relayed_bytes(const Hosts& hosts, uint64_t slot_bytes) {
  return longest_relayed(hosts, slot_bytes);
}

double bruck_time(const ModelledCall& call) {
  const uint64_t parcel = blocks_in_parcel(call.hosts) * (call.bytes + kWord) + kEntryBytes;
  const double all = static_cast<double>(parcel) * call.hosts.count();
  const double step = kStepTime + kNetworkOverhead + link_time(all / 2) + read_time(all / 2);
  return relay_steps(call.hosts) * step + read_time(all);
}

}  // namespace tutti
