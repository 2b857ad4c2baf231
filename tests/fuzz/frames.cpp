// What a peer sends once it is past the handshake. Buffers have exactly their size, so that
// AddressSanitizer sees any access beyond them.

#include "comm/membership/membership.hpp"
#include "fuzz/tape.hpp"
#include "transport/net/transfers.hpp"

namespace tutti::fuzz {
namespace {

using Bytes = std::vector<std::byte>;

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Sends each frame back. Odd kinds have a place of their own.
class Echo final : public Link::Receiver {
 public:
  Link back;

 private:
  std::optional<std::byte*> place_for(const Frame& frame) override {
    if (frame.kind % 2 == 0 || frame.bytes == 0) return std::nullopt;
    place_ = std::make_unique_for_overwrite<std::byte[]>(frame.bytes);
    return place_.get();
  }
  bool take(const Frame& frame, std::span<std::byte> payload) override {
    back.post_copy(frame, std::string(as_text(payload)));
    return true;
  }

  std::unique_ptr<std::byte[]> place_;
};

// Rank 0 of four, each on a host of its own. It has met nobody, and has no address to call.
class LoneRank {
 public:
  static constexpr int kSize = 4;

  const PeerTable& peer_table() const { return peer_table_; }
  /// One that has not failed, and has heard nothing.
  Host& host() {
    std::memset(segment_->data(), 0, page_size());
    for (int rank = 0; rank < kSize; ++rank) host_.window(0).gossip[rank].store({});
    return host_;
  }

 private:
  PeerTable peer_table_{0, JobKey::random(), "", Hosts(std::vector{0, 1, 2, 3})};
  WindowLayout layout_{kSize, WindowLayout::kLeastStaging};
  std::shared_ptr<Mapping> segment_ = [bytes = Host::segment_bytes(1, layout_)] {
    const Descriptor file = make_memory_file("tutti-fuzz");
    resize_memory_file(file, bytes);
    return std::make_shared<Mapping>(file, bytes);
  }();
  Host host_{{false, segment_, {Process::self()}}, peer_table_, layout_};
};

// The tape stands for the peer, so there is nobody to call.
struct NoNetwork final : NetChannel::Owner {
  void connect_channel(int /*peer*/) override {
    require(false, "an attached channel calls nobody");
  }
  void schedule() override {}
  void note_channel_closed(int /*peer*/) override {}
  bool has_left(int /*peer*/) const override { return false; }

  std::mutex mutex;
};

void count_ballots(const ControlPlane& control_plane) {
  Ballots ballots{std::vector<Ballot>(LoneRank::kSize)};
  control_plane.read_ballots(ballots);
  for (const Ballot& ballot : ballots.latest)
    require(ballot.stage <= Ballot::Stage::withdrawn, "a stage is a known one");
  Membership membership(0, per_process<LoneRank>().peer_table().hosts, {}, 60, {~RankSet()});
  try {
    for (int round = 0; round < 2; ++round) {
      membership.take_ballot(now());
      membership.count(ballots, now());
    }
  } catch (const Error& error) {
    return require(error.status() == TUTTI_ERROR_EXCLUDED, "ballots can only exclude a rank");
  }
  require(membership.members().at(0) == 0, "a rank that goes on is a member");
  require(membership.stage() == Ballot::Stage::proposed, "nothing is committed before it is built");
}

// Rank 1 plays `heard`, and rank 2 is told whatever is passed on.
bool hear_news(Tape& heard, Tape& told) {
  Host& host = per_process<LoneRank>().host();
  ControlPlane control_plane(host, per_process<LoneRank>().peer_table().hosts, [](int peer) {
    require(peer > 0 && peer < LoneRank::kSize, "only other ranks are called");
  });
  control_plane.attach(1, false, heard.wire());
  control_plane.make_neighbour(2);
  control_plane.attach(2, true, told.wire());
  const bool kept = heard.play([&] { return control_plane.advance(); });

  require(control_plane.peer_state(0).liveness == Liveness::present,
          "a rank never hears that it has gone");
  for (int peer = 0; peer < LoneRank::kSize; ++peer)
    require(control_plane.peer_state(peer).liveness <= Liveness::unreachable,
            "a presence is a known one");
  if (const std::optional<Error> failure = host.failure()) {
    require(failure->status() > TUTTI_OK, "a failure is no success");
    require(failure->culprit() >= -1 && failure->culprit() < LoneRank::kSize, "a culprit exists");
  }
  count_ballots(control_plane);
  return kept;
}

}  // namespace

bool connection_frames(std::string_view input) {
  constexpr uint32_t kFlows = 2;
  // Drivers alone read the one kind, and the network thread helps with the other.
  const auto kind =
      input.size() % 2 == 0 ? Connection::Kind::channels : Connection::Kind::transfers;
  Tape tape = Tape::of(input);
  std::string_view rest = tape.unread;
  const auto connection = std::make_shared<Connection>(tape.wire(), kind, ConnectionId{}, [] {});
  Tape notices;
  const auto control = std::make_shared<Connection>(notices.wire(), Connection::Kind::control,
                                                    ConnectionId{}, [] {});
  const std::array flows{connection->open(1, control), connection->open(2, control)};
  std::array<std::string, kFlows> received;
  for (bool moved = true; std::exchange(moved, false);) {
    const size_t unread = tape.unread.size();
    for (uint32_t index = 0; index < kFlows; ++index) {
      std::vector<char> piece(index == 0 ? 7 : 5000);
      const size_t bytes = flows[index]->receive(std::array{iovec{piece.data(), piece.size()}});
      received[index].append(piece.data(), bytes);
      moved |= bytes != 0;
      connection->advance();
    }
    moved |= tape.unread.size() != unread;
  }

  // The plain way to read them. Frames for flows that are closed are dropped.
  std::array<std::string, kFlows> sent;
  bool is_sound = true;
  while (const auto header = unpack<Connection::FrameHeader>(rest)) {
    is_sound = header->flow != 0 && header->bytes <= Connection::kMostFrameBytes;
    if (!is_sound) break;
    const std::string_view payload = rest.substr(0, header->bytes);
    if (header->flow <= kFlows) sent[header->flow - 1] += payload;
    rest.remove_prefix(payload.size());
  }
  require(received == sent, "each flow gets its own bytes, in order");
  require(connection->is_over() != is_sound, "only a bad header ends a connection");
  return is_sound;
}

bool link_frames(std::string_view input) {
  Tape tape = Tape::of(input);
  const std::string_view all = tape.unread;
  Tape echoed{.piece = tape.piece};
  Echo echo;
  echo.back.attach(echoed.wire());
  Link link;
  link.attach(tape.wire());
  const bool kept = tape.play([&] { return link.receive(echo); });
  require(link.closed(), "a link ends with its wire");
  while (echo.back.send()) {
  }

  std::string_view rest = all;
  take_frames(rest);
  require(echoed.sent == all.substr(0, all.size() - rest.size()), "whole frames come back whole");
  const std::optional<Frame> next = unpack<Frame>(rest);
  require(kept == (!next || next->bytes <= Link::kMostPayload), "only a long frame is refused");
  return kept;
}

bool channel_requests(std::string_view input) {
  Tape tape = Tape::of(input);
  std::string_view requests = tape.unread;
  Bytes window(256);
  Bytes buffer(100);
  OpenRegions regions{window, 0, 1, {{7, buffer}}};
  ChannelServer server(regions);
  server.link().attach(tape.wire());
  const bool kept = tape.play([&] { return server.advance(); });

  std::string_view answers = tape.sent;
  uint64_t done = 0;
  for (const WholeFrame& answer : take_frames(answers)) {
    const uint32_t kind = answer.head.kind;
    require((kind >= kData && kind <= kDone) || kind == kClosed, "a server only answers");
    if (answer.head.kind == kDone) done = answer.head.value;
  }
  require(!kept || (answers.empty() && done == take_frames(requests).size()),
          "every request is answered");
  return kept;
}

bool channel_answers(std::string_view input) {
  constexpr std::array<size_t, 3> kReads = {8, 100, 1};
  Tape tape = Tape::of(input);
  std::string_view answers = tape.unread;
  std::vector<Bytes> reads(kReads.begin(), kReads.end());
  NoNetwork network;
  NetChannel channel(network, network.mutex, {{}, 0, 1});
  channel.link().attach(tape.wire());
  for (Bytes& read : reads) channel.get(RemoteAddress::in_window(0), read);
  const bool kept = tape.play([&] { return channel.advance(); });
  if (!kept) return false;

  size_t filled = 0;
  for (const WholeFrame& answer : take_frames(answers)) {
    if (answer.head.kind != kData) continue;
    require(answer.payload == as_text(reads.at(filled++)), "reads are answered in order");
  }
  require(channel.flush(channel.issued()) != Channel::Status::done || filled == reads.size(),
          "a channel is busy until its reads are in");
  return true;
}

bool control_plane_news(std::string_view input) {
  constexpr uint32_t kNewsFrame = 3;
  Tape heard = Tape::of(input);
  Tape told;
  const bool kept = hear_news(heard, told);
  NewsRelay next(LoneRank::kSize);
  NewsRelay::Neighbour sender(0);
  std::string_view passed_on = told.sent;
  for (const WholeFrame& frame : take_frames(passed_on)) {
    require(frame.head.kind != kNewsFrame ||
                next.hear(sender, frame.payload, now(), [](const auto&) { return true; }),
            "what a rank passes on, the next one can read");
  }
  return kept;
}

bool stamped_transfers(std::string_view input) {
  constexpr std::array<size_t, 4> kLengths = {5, 0, 64, 300};
  constexpr CallHeader kCall{1, 2, 3, {4, 5}};
  Tape tape = Tape::of(input);
  const std::string_view all = tape.unread;
  std::vector<Bytes> buffers(kLengths.begin(), kLengths.end());
  Transfers transfers({[&](int) { return std::shared_ptr(tape.wire()); }, [](int) {}}, 2);
  transfers.begin(kCall);
  for (Bytes& buffer : buffers) transfers.receive(1, buffer.data(), buffer.size());
  transfers.end_batch();
  tape.play([&] { return transfers.advance(); });

  bool whole = true;
  bool stamps_differ = false;
  for (std::string_view rest = all; const size_t length : kLengths) {
    const auto stamp = unpack<Transfers::Stamp>(rest);
    stamps_differ = stamp && *stamp != Transfers::Stamp{kCall, length};
    whole = stamp && !stamps_differ && rest.size() >= length;
    if (!whole) break;
    rest.remove_prefix(length);
  }
  require(transfers.stamp_mismatch().has_value() == stamps_differ, "a wrong stamp is noticed");
  require(transfers.finished(0) == whole, "a batch finishes when all of it is in");
  if (!whole) return false;
  for (const Bytes& buffer : buffers) transfers.send(1, buffer.data(), buffer.size());
  while (transfers.advance()) {
  }
  require(transfers.idle() && tape.sent == all.substr(0, all.size() - tape.unread.size()),
          "transfers are sent as they were received");
  return true;
}

}  // namespace tutti::fuzz
