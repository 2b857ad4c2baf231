#pragma once

#include "base/digest.hpp"
#include "comm/communicator.hpp"

namespace tutti::fused {

/// Makes the collectives of one fused call, all in one turn. Each carries a digest of the call's
/// shape, so ranks that differ find out in the first one.
class Sequence {
 public:
  /// Waits for the turn, since an earlier collective may still be using the call's operands. If
  /// `turn.ends`, run_last() ends it.
  Sequence(Communicator& communicator, Turn turn, const Digest& shape)
      : communicator_(communicator), turn_(turn), shape_(shape) {
    communicator_.await(open_turn());
  }

  Communicator& communicator() const { return communicator_; }
  bool ended() const { return ended_; }

  template <class Given = EvenCall>
  void run(const Given& given) {
    Call call = checked(given);
    const Turn turn = open_turn();
    communicator_.run(call, &turn);
  }

  /// Nothing that can fail may follow it.
  void run_last(const EvenCall& given) {
    Call call = checked(given);
    ended_ = turn_.ends;
    communicator_.run(call, &turn_);
  }

  template <class Given>
  std::shared_ptr<Request> start(const Given& given) {
    std::vector<Call> batch;
    batch.push_back(checked(given));
    return communicator_.start(std::move(batch), open_turn());
  }

 private:
  Turn open_turn() const { return {turn_.ticket, turn_.forced, false}; }

  template <class Given>
  Call checked(const Given& given) const {
    Call call = communicator_.checker().check(given);
    call.digest = Digest(shape_).add(call.digest).value();
    return call;
  }

  Communicator& communicator_;
  Turn turn_;
  Digest shape_;
  bool ended_ = false;
};

}  // namespace tutti::fused
