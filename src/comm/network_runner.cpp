#include "comm/network_runner.hpp"

#include "base/digest.hpp"
#include "comm/agreement.hpp"
#include "transport/net/transfers.hpp"

namespace tutti {
namespace {

using program::Table;

// Hosts cannot compare their counts pair by pair, but in these calls all ranks have them all.
uint64_t digest_of_arguments(const Call& call, int size) {
  if (call.kind != TUTTI_ALL_GATHER_V && call.kind != TUTTI_REDUCE_SCATTER_V) return call.digest;
  const Table row = call.kind == TUTTI_ALL_GATHER_V ? Table::recv_bytes : Table::send_bytes;
  Digest digest("counts");
  digest.add(call.digest);
  for (int rank = 0; rank < size; ++rank) digest.add(call.entry(row, rank, size));
  return digest.value();
}

bool counts_by_pair(const Call& call) {
  return call.collective().uneven && call.collective().pattern == Pattern::all_to_all;
}

}  // namespace

void NetworkRunner::load_user_program(const Call& call) {
  engine_.load(call.program->executable, plain_ ? plain_->launch() : call.launch,
               selection_.user_slot_bytes(choice_));
  engine_.provide_private_memory();
}

void NetworkRunner::announce(const Posting& call, std::string_view refusal) {
  fabric_.transfers()->begin(call);
  fabric_.network()->publish(call, refusal);
}

void NetworkRunner::start(const Call& call, Algorithm forced) {
  const UserProgram* user = call.program;
  if (user != nullptr &&
      (user->maps_buffers || (!call.names_program && forced != Algorithm::automatic))) {
    user = nullptr;
  }
  const bool uneven = call.collective().uneven;
  const Engine::Launch& launch = plain_.emplace(call, fabric_.size()).launch();
  const size_t bytes = uneven ? SIZE_MAX : launch.bytes;
  choice_ = user != nullptr ? selection_.untuned(call.kind, bytes, forced)
                            : selection_.staged(call.kind, bytes, forced);
  const CallDigests digests{user != nullptr ? user->digest : 0,
                            digest_of_arguments(call, fabric_.size())};
  const uint64_t signature =
      Signature{call.kind, call.dtype, call.op, call.peer, choice_, false, user != nullptr}.word();

  engine_.begin(signature, call.count, counts_by_pair(call));
  if (digests != CallDigests{}) engine_.state_digests(digests);
  history_.record(engine_.sequence(), signature,
                  uneven ? call.launch.bytes / kDtypes[call.dtype].size : call.count);
  announce({engine_.sequence(), signature, call.count, digests}, {});
  if (call.collective().reduces()) engine_.set_combiner(plain_->combiner());
  if (counts_by_pair(call))
    state_pairs(engine_.terms(fabric_.rank()), call, fabric_.rank(), fabric_.size());

  phase_ = Phase::only;
  if (user == nullptr)
    return engine_.load(programs_.get(call.kind, choice_.algorithm), launch, choice_.slot_bytes);
  if (!user->program->spec().hosts.empty()) return load_user_program(call);
  phase_ = Phase::opening;
  load_barrier(0);
}

void NetworkRunner::start_refusal(uint64_t signature, uint64_t digest, std::string_view reason) {
  plain_.reset();
  announce({engine_.sequence(), signature, 0, {.arguments = digest}}, reason);
  phase_ = Phase::only;
  load_barrier(0);
}

bool NetworkRunner::next_phase(const Call& call) {
  if (phase_ != Phase::opening && phase_ != Phase::body) return false;
  phase_ = phase_ == Phase::opening ? Phase::body : Phase::closing;
  engine_.reach_everywhere(phase_ == Phase::body);
  phase_ == Phase::body ? load_user_program(call) : load_barrier(1);
  return true;
}

bool NetworkRunner::advance(const Call& call, bool patient) {
  for (;;) {
    const Engine::State state = engine_.run(patient);
    // Headers that differ are left to the health check, which hears the other hosts before it
    // blames.
    if (state == Engine::State::headers_arrived && engine_.headers_alike()) {
      // Pairs on different hosts are compared by their transfers.
      engine_.set_bytes(settle_pairs(engine_, call, fabric_.rank(), fabric_.host().ranks()));
      engine_.accept_headers();
    } else if (state != Engine::State::finished) {
      return false;
    } else if (!next_phase(call)) {
      if (plain_) plain_->finish(call);
      plain_.reset();
      return true;
    }
  }
}

}  // namespace tutti
