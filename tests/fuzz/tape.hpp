// A wire that plays bytes from memory, and records what is sent.
#pragma once

#include <cstring>

#include "base/packing.hpp"
#include "fuzz/targets.hpp"
#include "transport/net/link.hpp"

namespace tutti::fuzz {

/// It outlives its wire.
struct Tape {
  /// The input's first byte is the most that moves at once; 0 is any amount.
  static Tape of(std::string_view input) {
    const uint8_t piece = take_byte(input);
    return {.unread = input, .piece = piece != 0 ? piece : SIZE_MAX};
  }

  std::unique_ptr<Wire> wire();

  /// Calls `step`, which says whether anything moved, until nothing does. Then the other end hangs
  /// up. Says whether the wire was still open by then.
  bool play(const auto& step) {
    while (step()) {
    }
    const bool kept = !closed;
    ends = true;
    step();
    return kept;
  }

  std::string_view unread;
  size_t piece = SIZE_MAX;
  std::string sent = {};
  bool ends = false;  ///< once all has been read
  bool closed = false;
};

class TapeWire final : public Wire {
 public:
  explicit TapeWire(Tape& tape) : tape_(tape) {}
  ~TapeWire() override { tape_.closed = true; }

  size_t send(std::span<const iovec> parts) override {
    // Long answers would take for ever in small pieces.
    const size_t most = tape_.sent.size() < 4 * kKiB ? tape_.piece : SIZE_MAX;
    return move(parts, most, [&](char* data, size_t bytes) { tape_.sent.append(data, bytes); });
  }
  size_t receive(std::span<const iovec> parts) override {
    return move(parts, std::min(tape_.piece, tape_.unread.size()), [&](char* data, size_t bytes) {
      tape_.unread.remove_prefix(tape_.unread.copy(data, bytes));
    });
  }
  bool ended() const override { return tape_.ends && tape_.unread.empty(); }
  bool broken() const override { return false; }
  bool watch(short /*events*/, std::vector<pollfd>& /*fds*/) override { return false; }

 private:
  static size_t move(std::span<const iovec> parts, size_t most, const auto& each) {
    size_t moved = 0;
    for (const iovec& part : parts) {
      require(part.iov_len != 0, "a wire is given no empty part");
      const size_t bytes = std::min(part.iov_len, most - moved);
      each(static_cast<char*>(part.iov_base), bytes);
      moved += bytes;
    }
    return moved;
  }

  Tape& tape_;
};

inline std::unique_ptr<Wire> Tape::wire() { return std::make_unique<TapeWire>(*this); }

struct WholeFrame {
  Frame head;
  std::string_view payload;
};

/// The plain way to read frames, which the product's must agree with. It takes those that are whole
/// off the front.
inline std::vector<WholeFrame> take_frames(std::string_view& bytes) {
  std::vector<WholeFrame> frames;
  for (std::string_view rest = bytes;; bytes = rest) {
    const std::optional<Frame> head = unpack<Frame>(rest);
    if (!head || head->bytes > std::min(rest.size(), Link::kMostPayload)) return frames;
    frames.push_back({*head, rest.substr(0, head->bytes)});
    rest.remove_prefix(head->bytes);
  }
}

}  // namespace tutti::fuzz
