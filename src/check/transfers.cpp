// The machine's sends and receives. A rank's batches are the moments of a strand of their own, and
// only a flush brings those into its clock. Until then, a transfer races with all that comes later.

#include "base/error.hpp"
#include "check/machine.hpp"

namespace tutti::check {

using program::Opcode;
using End = Network::End;

std::string Machine::name(const Network::Transfer& transfer, Network::Side side) const {
  const End& end = transfer.ends[side];
  const bool sends = side == Network::sender;
  return fmt::format("rank {} at {} {} {} bytes {} rank {}", end.rank,
                     ranks_[end.rank].part->source_of(end.instruction),
                     sends ? "sends" : "receives", end.bytes, sends ? "to" : "from",
                     transfer.ends[Network::opposite(side)].rank);
}

void Machine::transfer(const Instruction& i, const Operand& operand, const uint64_t* r) {
  Rank& rank = *rank_;
  const int peer = checked_rank(r[i.b]).number;
  const uint64_t bytes = r[i.c];
  const auto side = i.opcode == Opcode::send ? Network::sender : Network::receiver;
  if (is_neighbour(peer)) {
    park(Finding::misuse,
         fmt::format("{} has a transfer with rank {}, which is on its own host. Copy instead.",
                     here(), peer));
  }
  const Span span = bytes != 0 ? locate_data(operand, bytes) : Span{};
  if (rank.batch.time == 0) rank.batch = {strand_count_++, 1};

  std::unique_ptr<Network::Cargo> cargo;
  if (follows_data_) {
    const EventId event = new_event(Event::network);
    history_.events[event].moment = rank.batch;
    pieces_.clear();
    cursors_.clear();
    if (bytes != 0) side == Network::sender ? read(span, event) : write(span, event, {});
    if (side == Network::sender) {
      cargo = std::make_unique<Network::Cargo>(Network::Cargo{clock_to_pass_on(), pieces_});
      thread_->tick();
    }
  }

  const End end{static_cast<uint16_t>(rank.number), End::started, pc_, bytes};
  const Network::Id id = network_.start(side, end, peer);
  rank.transfers.push_back({id, side, rank.batch.time, span.shadow, span.address});
  note_step(i.opcode, bytes, peer);
  Network::Transfer& transfer = network_[id];
  if (side == Network::sender) {
    transfer.cargo = std::move(cargo);
    transfer.step = thread_->last_step;
  }
  const End& other = transfer.ends[Network::opposite(side)];
  if (other.state != End::absent && other.bytes != bytes) {
    const std::string text =
        fmt::format("{}, but {}, and the two meet. Their lengths must be equal.",
                    name(transfer, Network::sender), name(transfer, Network::receiver));
    end_with(Finding::unmatched_transfer, text);
    // In a trace the other end goes on, and must not take what does not fit.
    transfer.cargo.reset();
    park(Finding::unmatched_transfer, text);
  }
}

// A send waits for its receive, since a transport need not buffer it. But one may, so the sender
// learns nothing from that.
bool Machine::finish_batches(uint64_t lag) {
  Rank& rank = *rank_;
  const uint32_t open = rank.batch.time;
  const Moment last{rank.batch.strand, open - static_cast<uint32_t>(std::min<uint64_t>(lag, open))};
  auto& transfers = rank.transfers;
  for (; !transfers.empty() && transfers.front().batch <= last.time; transfers.pop_front()) {
    const Pending& pending = transfers.front();
    const Network::Transfer& transfer = network_[pending.id];
    if (transfer.ends[Network::opposite(pending.side)].state == End::absent) return false;
    if (pending.side == Network::receiver && transfer.cargo) {
      thread_->clock.join(transfer.cargo->clock);
      if (pending.shadow != nullptr) pending.shadow->fill(pending.address, transfer.cargo->pieces);
    }
    if (trace_ != nullptr) thread_->after.push_back(transfer.step);
    network_.finish(pending.side, pending.id);
  }
  if (!thread_->clock.follows(last)) thread_->clock.set(last);
  if (open != 0) ++rank.batch.time;
  return true;
}

bool Machine::flush(uint64_t lag) {
  if (!finish_batches(lag)) return false;
  note_step(Opcode::flush);
  return true;
}

// The engine compares calls wherever ranks meet, so a chain of such meetings is what agreement is.
void Machine::check_all_were_heard() {
  for (const Rank& rank : ranks_) {
    std::vector<int> unheard;
    for (const Rank& peer : ranks_) {
      if (!rank.main.clock.follows(peer.start)) unheard.push_back(peer.number);
    }
    if (unheard.empty()) continue;
    return keep(Finding::no_agreement,
                fmt::format("rank {} ends without having heard from {}, which may have made "
                            "another call, or none. Receive from there, if only 0 bytes, or wait "
                            "for a rank that has.",
                            rank.number, name_ranks(unheard)));
  }
}

}  // namespace tutti::check
