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
  Sequence(Communicator& communicator, SequenceSlot sequence_slot, const Digest& shape)
      : communicator_(communicator), sequence_slot_(sequence_slot), shape_(shape) {
    communicator_.await(open_sequence_slot());
  }

  Communicator& communicator() const { return communicator_; }
  bool ended() const { return ended_; }

  template <class Given = EvenCall>
  void run(const Given& given) {
    Call call = checked(given);
    const SequenceSlot sequence_slot = open_sequence_slot();
    communicator_.run(call, &sequence_slot);
  }

  /// Nothing that can fail may follow it.
  void run_last(const EvenCall& given) {
    Call call = checked(given);
    ended_ = sequence_slot_.ends;
    communicator_.run(call, &sequence_slot_);
  }

  template <class Given>
  std::shared_ptr<Request> start(const Given& given) {
    std::vector<Call> batch;
    batch.push_back(checked(given));
    return communicator_.start(std::move(batch), open_sequence_slot());
  }

 private:
  SequenceSlot open_sequence_slot() const {
    return {sequence_slot_.position, sequence_slot_.forced, false};
  }

  template <class Given>
  Call checked(const Given& given) const {
    Call call = communicator_.checker().check(given);
    call.digest = Digest(shape_).add(call.digest).value();
    return call;
  }

  Communicator& communicator_;
  SequenceSlot sequence_slot_;
  Digest shape_;
  bool ended_ = false;
};

}  // namespace tutti::fused
