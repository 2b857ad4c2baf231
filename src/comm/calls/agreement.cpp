#include "comm/calls/agreement.hpp"

#include <algorithm>

#include "comm/calls/signature.hpp"

namespace tutti {
namespace {

// Ranks that made the same call.
struct Party {
  Signature signature;
  uint64_t count;
  CallDigests digests;
  std::vector<int> ranks;
};

std::vector<Party> parties_of(const std::vector<CallSignature>& posted) {
  std::vector<Party> parties;
  for (const CallSignature& theirs : posted) {
    Signature signature = Signature::from(theirs.signature);
    signature.offers_zero_copy = false;
    auto party = std::ranges::find_if(parties, [&](const Party& known) {
      return known.signature.word() == signature.word() && known.count == theirs.count &&
             known.digests == theirs.digests;
    });
    if (party == parties.end()) {
      party = parties.insert(party, {signature, theirs.count, theirs.digests});
    }
    party->ranks.push_back(theirs.rank);
  }
  // The first is taken to be right: the largest of those whose call was accepted, or else of
  // those who posted a consistency check.
  std::ranges::stable_sort(parties, std::greater(), [](const Party& party) {
    const bool refused = party.signature.refused;
    return std::pair(!refused, refused && party.digests.arguments == 0 ? 0 : party.ranks.size());
  });
  return parties;
}

std::string contrast(const Party& odd, const Party& usual) {
  const Signature a = odd.signature;
  const Signature b = usual.signature;
  const auto say = [&](const char* verb, const auto& theirs, const auto& ours, const char* remedy) {
    return fmt::format("{} {} {}, but {} {} {}. {}", name_ranks(odd.ranks), verb, theirs,
                       name_ranks(usual.ranks), verb, ours, remedy);
  };
  const auto plan = [](Signature s) {
    return fmt::format("{} with {} KiB slots", name_of(s.staged.algorithm),
                       s.staged.slot_bytes / kKiB);
  };
  const auto shape = [](const Party& party) {
    const tutti_call_kind kind = party.signature.kind;
    return is_known(kind) && !kCollectives[kind].uneven && !is_routed(kind)
               ? party.digests.arguments
               : 0;
  };
  if (shape(odd) != shape(usual)) {
    const auto call = [&](const Party& party, const char* fused) {
      return shape(party) != 0 ? fused : "a plain call";
    };
    return say("made", call(odd, "a fused call"),
               call(usual, shape(odd) != 0 ? "one of another shape" : "a fused one"),
               "Make the same call on every rank, with the same sizes, type and tiles.");
  }
  if (a.kind != b.kind) {
    return say("called", name_of(a.kind), name_of(b.kind),
               "Make the same calls in the same order on every rank.");
  }
  if (a.dtype != b.dtype) {
    return say("passed", name_of(a.dtype), name_of(b.dtype), "Pass the same type on every rank.");
  }
  if (a.op != b.op) {
    return say("asked for", name_of(a.op), name_of(b.op), "Pass the same operation on every rank.");
  }
  if (a.peer != b.peer) {
    return say("passed root", a.peer, b.peer, "Pass the same root on every rank.");
  }
  if (odd.digests.arguments != usual.digests.arguments && a.kind == TUTTI_ALL_TO_ALL_MATRIX) {
    return say("passed", "one matrix", "another", "Pass the same matrix on every rank.");
  }
  if (odd.digests.arguments != usual.digests.arguments && is_routed(a.kind)) {
    return say("passed", "one routing or format", "another",
               "Pass the same batch's routing, and the same flags, on every rank.");
  }
  if (odd.digests.arguments != usual.digests.arguments) {
    return say("passed", "one array of counts", "another", "Pass the same counts on every rank.");
  }
  if (odd.count != usual.count) {
    return say("passed", fmt::format("{} elements", odd.count), usual.count,
               "Pass the same count on every rank; if the counts look right, check whether a rank "
               "skipped an earlier collective.");
  }
  if (odd.digests.program != usual.digests.program) {
    const auto program = [](const Party& party) {
      return party.signature.user_program
                 ? fmt::format("the program {:016x}", party.digests.program)
                 : "a built-in program";
    };
    return say("ran", program(odd), program(usual),
               "Launch or register the same program on every rank.");
  }
  return say("chose", plan(a), plan(b), "Force the same algorithm on every rank, or none.");
}

}  // namespace

std::vector<CallSignature> posted_signatures(const Engine& engine, const std::vector<int>& ranks) {
  std::vector<CallSignature> posted;
  for (const int rank : ranks) {
    if (!engine.has_posted(rank)) continue;
    const Header& header = engine.header(rank);
    const Signature signature = Signature::from(header.signature);
    posted.push_back(
        {rank, header.signature, header.count & ~Header::kHasDigests,
         (header.count & Header::kHasDigests) != 0 ? engine.extended_header(rank).digests
                                                   : CallDigests{},
         signature.refused ? reinterpret_cast<const char*>(header.packet.data()) : ""});
  }
  return posted;
}

std::optional<Error> find_mismatch(const std::vector<CallSignature>& posted) {
  const std::vector<Party> parties = parties_of(posted);
  if (parties.size() < 2) return std::nullopt;
  const Party& odd = parties.back();
  const int culprit = odd.ranks.front();
  if (!odd.signature.refused)
    return Error(TUTTI_ERROR_MISMATCH, contrast(odd, parties.front()), culprit);
  const std::string& reason = std::ranges::find(posted, culprit, &CallSignature::rank)->refusal;
  return Error(TUTTI_ERROR_MISMATCH, fmt::format("{} {}", name_ranks({culprit}), reason), culprit);
}

void check_headers(const Engine& engine, const std::vector<int>& ranks) {
  if (const auto mismatch = find_mismatch(posted_signatures(engine, ranks))) throw Error(*mismatch);
}

void state_pairs(ExtendedHeader& extended_header, const Call& call, int rank, int size) {
  using program::Table;
  // Counts often repeat, and a line that is not written stays in the peers' caches.
  const auto update = [](uint64_t& word, uint64_t value) {
    if (word != value) word = value;
  };
  // A block's sender adds its digest and its receiver subtracts it. So every rank learns from one
  // word of each peer whether any pair disagrees, and no second round need tell it.
  static constexpr Digest kBlock("block");
  uint64_t balance = 0;
  for (int peer = 0; peer < size; ++peer) {
    const uint64_t sends = call.entry(Table::send_bytes, peer, size);
    const uint64_t receives = call.entry(Table::recv_bytes, peer, size);
    update(extended_header.with[peer].sends, sends);
    update(extended_header.with[peer].receives, receives);
    update(extended_header.with[peer].send_offset, call.entry(Table::send_offset, peer, size));
    balance += Digest(kBlock).add(rank, peer, sends).value() -
               Digest(kBlock).add(peer, rank, receives).value();
  }
  update(extended_header.longest_block, call.launch.bytes);
  update(extended_header.balance, balance);
}

void fail_pair(const Call& call, int sender, uint64_t sent, int receiver, uint64_t expected,
               int culprit) {
  const size_t element = kDtypes[call.dtype].size;
  throw Error(TUTTI_ERROR_MISMATCH,
              fmt::format("rank {} sends {} elements to rank {}, which expects {}. Make each "
                          "pair's counts agree.",
                          sender, sent / element, receiver, expected / element),
              culprit);
}

uint64_t settle_pairs(const Engine& engine, const Call& call, int rank,
                      const std::vector<int>& peers) {
  uint64_t longest = 0;
  for (const int peer : peers) {
    for (const auto& [sender, receiver] : {std::pair(peer, rank), std::pair(rank, peer)}) {
      const uint64_t sent = engine.extended_header(sender).with[receiver].sends;
      const uint64_t expected = engine.extended_header(receiver).with[sender].receives;
      if (sent != expected) fail_pair(call, sender, sent, receiver, expected, peer);
    }
    longest = std::max(longest, engine.extended_header(peer).longest_block);
  }
  return longest;
}

void check_all_pairs(const Engine& engine, const Call& call, const std::vector<int>& ranks) {
  uint64_t balance = 0;
  for (const int rank : ranks) balance += engine.extended_header(rank).balance;
  if (balance == 0) return;
  for (const int rank : ranks) settle_pairs(engine, call, rank, ranks);
}

}  // namespace tutti
