// The kernel that moves a batch of messages. A message is cut into frames, which are dealt to the
// channels in turn. Each block serves one channel of every message, and moves whichever frame can
// go: so no message of a batch holds up another, and the grid does not grow with the batch.
#pragma once

#include "cuda/device/loops.hpp"

namespace tutti::cuda {

struct SchedulerState {
  std::byte* to;
  const std::byte* from;
  uint64_t bytes;
  int current;  ///< the message of that frame, or -1 to stop
  uint64_t next_frame[MessageLaunch::kMostMessages];
};
static_assert(sizeof(SchedulerState) <= MessageLaunch::kSharedBytes);

/// A block's first thread.
class MessageScheduler {
 public:
  TUTTI_DEVICE MessageScheduler(const MessageLaunch& launch, SchedulerState& bag)
      : launch_(launch), team_(launch.team), bag_(bag) {}

  TUTTI_DEVICE void begin() {
    bag_.current = -1;
    TUTTI_ROLLED
    for (unsigned i = 0; i < launch_.count; ++i) bag_.next_frame[i] = block_index();
  }

  TUTTI_DEVICE void find_frame() {
    if (bag_.current >= 0) end_frame(launch_.messages[bag_.current]);
    bag_.current = -1;
    if (load_acquire(own_window(team_).failed) != 0) return;
    Patience patience{};
    for (;;) {
      static_assert(2 * kMostRanks <= 32);
      uint32_t blocked = 0;  // a bit for each peer and direction, since those keep their order
      TUTTI_ROLLED
      for (unsigned i = 0; i < launch_.count; ++i) {
        const Message& message = launch_.messages[i];
        const uint32_t bit = 1U << (message.peer + (message.receives ? kMostRanks : 0));
        // Even an empty message has a frame, for its label.
        const uint64_t at = bag_.next_frame[i] * team_.areas.frame_bytes();
        if ((at != 0 && at >= message.label.bytes) || (blocked & bit) != 0) continue;
        if (can_go(message)) return begin_frame(i, at);
        blocked |= bit;
      }
      if (blocked == 0) return;
      const uint32_t awaited = (blocked | blocked >> kMostRanks) % (1U << kMostRanks);
      if (const ErrorCode error_code = patience.after_poll(team_, awaited);
          error_code != ErrorCode::none) {
        return give_up(team_, error_code, [&](Report& report) { report.ranks = awaited; });
      }
    }
  }

 private:
  TUTTI_DEVICE MessageChannel& ours(int peer) const {
    return own_window(team_).tracks[peer][block_index()];
  }
  TUTTI_DEVICE MessageChannel& theirs(int peer) const {
    return team_.windows[peer]->tracks[team_.rank][block_index()];
  }

  /// Acquire, paired with the releases in end_frame(): the frame is whole, or has been read.
  TUTTI_DEVICE bool can_go(const Message& message) const {
    const MessageChannel& channel = ours(message.peer);
    return message.receives
               ? load_acquire(channel.arrived) != channel.received
               : channel.sent - load_acquire(channel.consumed) < MessageChannel::kFrames;
  }

  TUTTI_DEVICE void begin_frame(unsigned index, uint64_t at) {
    const Message& message = launch_.messages[index];
    const Label& label = message.label;
    const Areas& areas = team_.areas;
    const MessageChannel& channel = ours(message.peer);
    if (message.receives) {
      const Label sent = channel.labels[channel.received % MessageChannel::kFrames];
      if (sent.bytes != label.bytes || sent.dtype != label.dtype ||
          (sent.tag != label.tag && label.tag != TUTTI_ANY_TAG)) {
        return give_up(team_, ErrorCode::message_mismatch, [&](Report& report) {
          report.ranks = 1U << message.peer;
          report.details[0] = sent.bytes;
          report.details[1] = sent.tag;
          report.details[2] = sent.dtype;
          report.details[3] = label.bytes;
          report.details[4] = label.tag;
          report.details[5] = label.dtype;
        });
      }
      bag_.to = message.data + at;
      bag_.from =
          area_of(team_, team_.rank, areas.frame(message.peer, block_index(), channel.received));
    } else {
      theirs(message.peer).labels[channel.sent % MessageChannel::kFrames] = label;
      bag_.to = area_of(team_, message.peer, areas.frame(team_.rank, block_index(), channel.sent));
      bag_.from = message.data + at;
    }
    bag_.bytes = program::calculate(program::Opcode::min, areas.frame_bytes(), label.bytes - at);
    bag_.next_frame[index] += launch_.tracks;
    bag_.current = static_cast<int>(index);
  }

  TUTTI_DEVICE void end_frame(const Message& message) {
    MessageChannel& channel = ours(message.peer);
    if (message.receives) {
      store_release(theirs(message.peer).consumed, ++channel.received);
    } else {
      store_release(theirs(message.peer).arrived, ++channel.sent);
    }
  }

  const MessageLaunch& launch_;
  const Team& team_;
  SchedulerState& bag_;
};

TUTTI_DEVICE void move_messages(const MessageLaunch& launch, std::byte* shared) {
  SchedulerState& bag = *reinterpret_cast<SchedulerState*>(shared);
  MessageScheduler postman(launch, bag);
  if (thread_index() == 0) postman.begin();
  for (;;) {
    if (thread_index() == 0) postman.find_frame();
    sync_block();
    if (bag.current < 0) return;
    const uint64_t done =
        copy_aligned(bag.to, bag.from, bag.bytes, thread_index(), block_threads());
    TUTTI_ROLLED
    for (uint64_t at = done + thread_index() * kPieceBytes; at < bag.bytes;
         at += block_threads() * kPieceBytes) {
      const unsigned bytes = bag.bytes - at < kPieceBytes ? bag.bytes - at : kPieceBytes;
      store_any(bag.to + at, load_any(bag.from + at, bytes), bytes);
    }
    sync_block();
  }
}

}  // namespace tutti::cuda
