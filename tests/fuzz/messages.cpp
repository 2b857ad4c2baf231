// The frames of sends and receives, which a peer writes into a ring in this rank's window.

#include <cstring>
#include <future>

#include "base/fork.hpp"
#include "comm/messages/matcher.hpp"
#include "fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

// Both are in this process. Rank 1 does nothing: the input speaks for it.
struct TwoRanks {
  TwoRanks() {
    const JobKey key = JobKey::random();
    const Settings settings{};
    const auto join = [&](int rank) {
      return std::make_unique<Fabric>(
          BootstrapConfig{key, rank, 2},
          Fabric::Options{settings, 60, WindowLayout::kLeastStaging, true, [] {}});
    };
    auto joining = std::async(std::launch::async, join, 1);
    own = join(0);
    peer = joining.get();
  }

  std::unique_ptr<Fabric> own;
  std::unique_ptr<Fabric> peer;
};

// Its buffer has exactly its size, so that AddressSanitizer sees any access beyond it.
struct PostedMessage {
  PostedMessage(tutti_call_kind kind, int tag, size_t bytes)
      : buffer(bytes), operation{.call = Call(kind)} {
    Call& call = operation.call;
    call.dtype = TUTTI_UINT8;
    call.peer = 1;
    call.tag = tag;
    call.count = bytes;
    call.launch = {.input = buffer, .output = buffer, .bytes = bytes};
    call.envelope = &envelope;
  }

  std::vector<std::byte> buffer;
  Operation operation;
  tutti_envelope envelope{};
  bool finished = false;
};

}  // namespace

bool message_ring(std::string_view input) {
  Fabric& fabric = *per_process<TwoRanks>().own;
  Host& host = fabric.host();
  std::byte* ring = host.window_bytes(0) + host.layout().ring_offset(1);
  input = input.substr(0, host.layout().ring_bytes() / 4);
  std::memset(ring, 0, host.layout().ring_bytes());
  host.window(0).senders[0] = 2;
  // Rank 1 acknowledges all in advance, so that the send never lacks a cell.
  host.window(0).mailboxes[1].acknowledged = kMiB;
  // The stamps depend on the communicator, so the input leaves them to us.
  const auto write_frames = [&] {
    input.copy(reinterpret_cast<char*>(ring), input.size());
    const MessageRing stamps(fabric, 1, {});
    for (size_t at = 0; at < input.size();) {
      const uint64_t stamp = stamps.stamp_of(at);
      MessageFrame frame{};
      std::memcpy(ring + at, &stamp, sizeof stamp);
      std::memcpy(&frame, ring + at + sizeof stamp, sizeof frame);
      at += MessageRing::length_of(frame.payload_bytes);
    }
  };

  std::list<PostedMessage> messages;
  // A single copy would read from an address of the input's choosing.
  const Settings settings{.single_copy = false, .message_buffer_bytes = kKiB};
  Matcher matcher(fabric, settings, [&](const Operation& operation) {
    for (PostedMessage& message : messages) {
      if (&message.operation != &operation) continue;
      require(!std::exchange(message.finished, true), "a call finishes once");
      require(message.envelope.count <= message.buffer.size(), "a message fits its receive");
      require(operation.call.kind == TUTTI_SEND || operation.call.tag == TUTTI_ANY_TAG ||
                  message.envelope.tag == operation.call.tag,
              "a message has the tag that was asked for");
    }
  });
  const auto post = [&](tutti_call_kind kind, int tag, size_t bytes) {
    matcher.post(messages.emplace_back(kind, tag, bytes).operation);
  };
  try {
    // A send that is long enough to be offered, and receives before and after their messages.
    post(TUTTI_SEND, 0, 40 * kKiB);
    post(TUTTI_RECV, 0, 100);
    post(TUTTI_RECV, 1, 1000);
    matcher.advance();
    write_frames();
    while (matcher.advance()) {
    }
    post(TUTTI_RECV, TUTTI_ANY_TAG, 50);
    while (matcher.advance()) {
    }
  } catch (const Error& error) {
    require(error.culprit() == 1 &&
                (error.status() == TUTTI_ERROR_INTERNAL || error.status() == TUTTI_ERROR_MISMATCH),
            "a bad frame is blamed on its sender");
    return false;
  }
  return std::ranges::all_of(messages, &PostedMessage::finished);
}

}  // namespace tutti::fuzz
