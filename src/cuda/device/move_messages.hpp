// The kernel that moves a batch of messages. A message is cut into frames, which are dealt to the
// channels in turn. Each block serves one channel of every flow, and moves whichever frame can
// go: so no flow of a batch holds up another, and the grid does not grow with the batch.
#pragma once

#include "cuda/device/loops.hpp"

namespace tutti::cuda {

struct SchedulerState {
  /// This block's next frame of a flow.
  struct Head {
    Message message;
    uint64_t frame;
    uint32_t index;  ///< of the message
  };

  std::byte* ends[2];  ///< the output and the input of the frame that is being moved
  uint64_t bytes;
  int current;      ///< that frame's flow, or -1 to stop
  uint32_t active;  ///< a bit for each flow that has frames left
  Head heads[MessageLaunch::kFlows];
};
static_assert(sizeof(SchedulerState) <= MessageLaunch::kSharedBytes && MessageLaunch::kFlows <= 32);

/// A block's first thread.
class MessageScheduler {
 public:
  TUTTI_DEVICE MessageScheduler(const MessageLaunch& launch, SchedulerState& state)
      : launch_(launch), team_(launch.team), s_(state) {}

  TUTTI_DEVICE void begin() {
    s_.current = -1;
    s_.active = 0;
    TUTTI_ROLLED
    for (unsigned flow = 0; flow < MessageLaunch::kFlows; ++flow) go_on(flow, launch_.starts[flow]);
  }

  TUTTI_DEVICE void find_frame() {
    // The flows take turns, so that all links are busy.
    const unsigned first = s_.current + 1;
    if (s_.current >= 0) end_frame(s_.current);
    s_.current = -1;
    if (load_acquire(own_window(team_).failed) != 0) return;
    ShownWait& shown = team_.note->message_wait;
    Patience patience{};
    while (s_.active != 0) {
      unsigned blocked = 0;
      TUTTI_ROLLED
      for (unsigned turn = 0; turn < MessageLaunch::kFlows; ++turn) {
        const unsigned flow = (first + turn) % MessageLaunch::kFlows;
        if ((s_.active >> flow & 1) == 0) continue;
        if (can_go(flow)) {
          patience.end(shown);
          return begin_frame(flow);
        }
        blocked = flow;
      }
      const uint32_t awaited = (s_.active | s_.active >> kMostRanks) % (1U << kMostRanks);
      if (const ErrorCode error_code = patience.after_poll(team_, awaited);
          error_code != ErrorCode::none) {
        patience.end(shown);
        return give_up(team_, error_code, [&](Report& report) { report.ranks = awaited; });
      }
      const Message& message = s_.heads[blocked].message;
      patience.show(shown, message.signature, message.count, 1U << peer_of(blocked),
                    message.label.tag);
    }
  }

 private:
  static TUTTI_DEVICE int peer_of(unsigned flow) { return static_cast<int>(flow % kMostRanks); }
  static TUTTI_DEVICE bool receives(unsigned flow) { return flow >= kMostRanks; }

  TUTTI_DEVICE MessageChannel& ours(int peer) const {
    return own_window(team_).tracks[peer][block_index()];
  }
  TUTTI_DEVICE MessageChannel& theirs(int peer) const {
    return team_.windows[peer]->tracks[team_.rank][block_index()];
  }

  /// Even an empty message has a frame, for its label.
  TUTTI_DEVICE bool exists(const SchedulerState::Head& head) const {
    return head.frame == 0 || head.frame * team_.areas.frame_bytes() < head.message.label.bytes;
  }

  /// Finds the flow's first message, from `index` on, that has a frame for this block.
  TUTTI_DEVICE void go_on(unsigned flow, uint32_t index) {
    SchedulerState::Head& head = s_.heads[flow];
    s_.active &= ~(1U << flow);
    TUTTI_ROLLED
    for (; index < launch_.starts[flow + 1]; ++index) {
      head = {launch_.table != nullptr ? launch_.table[index] : launch_.listed[index],
              block_index(), index};
      if (!exists(head)) continue;
      s_.active |= 1U << flow;
      return;
    }
  }

  /// Acquire, paired with the releases in end_frame(): the frame is whole, or has been read.
  TUTTI_DEVICE bool can_go(unsigned flow) const {
    const MessageChannel& channel = ours(peer_of(flow));
    return receives(flow) ? load_acquire(channel.arrived) != channel.received
                          : channel.sent - load_acquire(channel.consumed) < MessageChannel::kFrames;
  }

  TUTTI_DEVICE void begin_frame(unsigned flow) {
    const int peer = peer_of(flow);
    const Message& message = s_.heads[flow].message;
    const Label& label = message.label;
    const Areas& areas = team_.areas;
    const MessageChannel& channel = ours(peer);
    const uint64_t at = s_.heads[flow].frame * areas.frame_bytes();
    if (receives(flow)) {
      const Label sent = channel.labels[channel.received % MessageChannel::kFrames];
      if (sent.bytes != label.bytes || sent.dtype != label.dtype ||
          (sent.tag != label.tag && label.tag != TUTTI_ANY_TAG)) {
        return give_up(team_, ErrorCode::message_mismatch, [&](Report& report) {
          report.ranks = 1U << peer;
          report.details[0] = sent.bytes;
          report.details[1] = sent.tag;
          report.details[2] = sent.dtype;
          report.details[3] = label.bytes;
          report.details[4] = label.tag;
          report.details[5] = label.dtype;
        });
      }
      s_.ends[0] = message.data + at;
      s_.ends[1] = area_of(team_, team_.rank, areas.frame(peer, block_index(), channel.received));
    } else {
      theirs(peer).labels[channel.sent % MessageChannel::kFrames] = label;
      s_.ends[0] = area_of(team_, peer, areas.frame(team_.rank, block_index(), channel.sent));
      s_.ends[1] = message.data + at;
    }
    s_.bytes = program::calculate(program::Opcode::min, areas.frame_bytes(), label.bytes - at);
    s_.current = static_cast<int>(flow);
  }

  TUTTI_DEVICE void end_frame(unsigned flow) {
    const int peer = peer_of(flow);
    if (receives(flow)) {
      store_release(theirs(peer).consumed, ++ours(peer).received);
    } else {
      store_release(theirs(peer).arrived, ++ours(peer).sent);
    }
    SchedulerState::Head& head = s_.heads[flow];
    head.frame += launch_.tracks;
    if (!exists(head)) go_on(flow, head.index + 1);
  }

  const MessageLaunch& launch_;
  const Team& team_;
  SchedulerState& s_;
};

TUTTI_DEVICE void move_messages(const MessageLaunch& launch, std::byte* shared) {
  SchedulerState& state = *reinterpret_cast<SchedulerState*>(shared);
  MessageScheduler scheduler(launch, state);
  if (thread_index() == 0) scheduler.begin();
  for (;;) {
    if (thread_index() == 0) scheduler.find_frame();
    sync_block();
    if (state.current < 0) return;
    copy_range(state.ends, state.bytes, {thread_index(), block_threads()});
    sync_block();
  }
}

}  // namespace tutti::cuda
