#include "inspect/segment.hpp"

#include <unistd.h>

#include <memory>

#include "base/error.hpp"
#include "comm/recorder/trace_format.hpp"
#include "transport/window.hpp"

namespace tutti::cli {
namespace {

[[noreturn]] void fail_segment() { fail_argument("its shared memory is damaged."); }

class SegmentReader {
 public:
  explicit SegmentReader(const Descriptor& file) : file_(file) {}

  template <class T>
  void read(uint64_t at, T& value) const {
    if (pread(file_.get(), static_cast<void*>(&value), sizeof value, static_cast<off_t>(at)) !=
        sizeof value) {
      fail_segment();
    }
  }
  template <class T>
  T read(uint64_t at) const {
    T value{};
    read(at, value);
    return value;
  }

  // A copy is whole if the version is still the same afterwards. A few tries are plenty, since
  // these change on slow paths only.
  template <class T>
  T read_published(uint64_t at) const {
    Published<T> copy{};
    for (int tries = 0; tries < 8; ++tries) {
      read(at, copy);
      if (read<uint64_t>(at) == copy.version()) break;
    }
    return copy.load();
  }

 private:
  const Descriptor& file_;
};

SegmentCopy::Member copy_member(const SegmentReader& reader, int rank, uint64_t at) {
  const auto recorder_state = std::make_unique<RecorderState>();
  reader.read(at, *recorder_state);
  RankStatus status = status_of(*recorder_state, now());
  status.waits =
      all_waits(reader.read_published<PendingCalls>(at + offsetof(RecorderState, waits)),
                reader.read_published<PendingCall>(at + offsetof(RecorderState, shrink)),
                reader.read_published<PendingCall>(at + offsetof(RecorderState, device.wait)));
  std::optional<CopyMethod> staging;
  if (const size_t method = recorder_state->staging - size_t{1}; method < kCopyMethodNames.size()) {
    staging = static_cast<CopyMethod>(method);
  }
  return {rank,
          reader.read_published<Identity>(at + offsetof(RecorderState, identity)),
          status,
          recorder_state->closed != 0,
          notable_calls(*recorder_state),
          staging,
          recorder_state->single_copies,
          text_in(reader.read_published<DeviceState::RouteText>(
              at + offsetof(RecorderState, device.route)))};
}

void merge_gossip(const SegmentReader& reader, uint64_t at, int host, SegmentCopy& copy) {
  for (size_t rank = 0; rank < copy.host_of.size(); ++rank) {
    if (copy.host_of[rank] == host) continue;
    const auto heard =
        reader.read_published<GossipEntry>(at + rank * sizeof(Published<GossipEntry>));
    GossipEntry& best = copy.gossip[rank];
    if (heard.liveness > Liveness::unreachable) fail_segment();
    if (heard.edition > best.edition) best = {heard.status, heard.edition, best.liveness};
    if (best.liveness == Liveness::present) best.liveness = heard.liveness;
  }
}

}  // namespace

std::optional<SegmentCopy> copy_segment(const Descriptor& segment) {
  const SegmentReader reader(segment);
  uint64_t magic = 0;
  if (pread(segment.get(), &magic, sizeof magic, 0) == 0 || magic == 0) return std::nullopt;
  const auto facts = reader.read<SegmentHeader::Facts>(offsetof(SegmentHeader, facts));
  if (magic != SegmentHeader::kMagic || facts.version != SegmentHeader::kVersion) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "it runs another version of Tutti. Use the `tutti` that came with its library.");
  }
  if (facts.size == 0 || facts.size > kMaxRanks) fail_segment();

  SegmentCopy copy{.communicator = facts.communicator,
                   .host_of = {facts.host_of.begin(), facts.host_of.begin() + facts.size},
                   .gossip = std::vector<GossipEntry>(facts.size)};
  const auto first_to_fail = reader.read<uint32_t>(facts.first_to_fail_at);
  for (uint32_t rank = 0; rank < facts.size; ++rank) {
    if (facts.host_of[rank] >= facts.size) fail_segment();
    if (facts.host_of[rank] != facts.host) continue;
    if (copy.members.size() == kMaxHostRanks) fail_segment();
    const uint64_t window = copy.members.size() * facts.window_bytes;
    copy.members.push_back(
        copy_member(reader, static_cast<int>(rank), facts.recorder_state_at + window));
    merge_gossip(reader, facts.gossip_at + window, static_cast<int>(facts.host), copy);
    if (first_to_fail == rank + 1) {
      copy.failure = text_in(reader.read<FailureNote>(facts.failure_at + window).text);
    }
  }
  if (copy.members.empty()) fail_segment();
  return copy;
}

}  // namespace tutti::cli
