#include "comm/messages/receiver.hpp"

namespace tutti {
namespace {

// Collectives and other peers get their turn after so many bytes of a single copy.
constexpr size_t kReadInOneTurn = kMiB;

}  // namespace

// Null if it cannot be mapped, as under a limit on addresses.
const std::byte* MessageReceiver::map(const Arrival& arrival, uint64_t address) {
  Process& sender = host_.process(ring_.peer());
  try {
    if (sender.arena_head().directory.covers(address, arrival.bytes)) {
      return sender.map_address(address, arrival.bytes);
    }
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_RESOURCES) throw;
    can_map_ = false;
  }
  return nullptr;
}

CopyRoute MessageReceiver::choose_route(Transfer& transfer) {
  const Arrival& arrival = *transfer.arrival;
  if (!arrival.readable_at || arrival.bytes == 0 || single_copy_ == false) return kByStaging;
  const bool maps = arrival.readable_at->is_shared != 0 && can_map_;
  const bool is_long = arrival.bytes >= kLeastSingleCopyBytes;
  if (!maps && (!(is_long || single_copy_) || !host_.reader(ring_.peer()).is_allowed())) {
    return kByStaging;
  }

  Contest& contest = contests_[maps ? 1 : 0].of(arrival.bytes);
  const CopyRoute route = single_copy_ ? kInOneCopy : static_cast<CopyRoute>(contest.next());
  if (route == kInOneCopy && maps) {
    transfer.mapped = map(arrival, arrival.readable_at->address);
    if (transfer.mapped == nullptr) return kByStaging;
  }
  if (contest.is_on()) {
    transfer.contest = &contest;
    transfer.began = now();
  } else {
    contest.count();
  }
  return route;
}

void MessageReceiver::accept(Arrival& arrival, bool at_once) {
  const auto [entry, is_new] = transfers_.emplace(arrival.id, Transfer{&arrival});
  if (!is_new) fail_garbled(ring_.peer());
  Transfer& transfer = entry->second;
  transfer.route = choose_route(transfer);
  if (transfer.route == kInOneCopy) return reading_.push_back(&transfer);
  ring_.channel().open(region_of_message(arrival.id), {arrival.destination, arrival.bytes});
  transfer.takes_early_parts = at_once;
  const MessageFrame reply{.kind = at_once ? MessageFrame::Kind::go_on : MessageFrame::Kind::accept,
                           .id = arrival.id};
  if (!ring_.write(reply)) replies_.push_back(reply);
}

void MessageReceiver::copy_in(const Arrival& arrival, const std::byte* from, size_t bytes) {
  std::byte* to = arrival.destination + arrival.received;
  if (arrival.bytes >= least_uncached_bytes()) {
    copy_bytes(CopyMethod::streaming, to, from, bytes);
  } else if (bytes != 0) {
    ring_.fetch(to, from, bytes);
  }
}

void MessageReceiver::note_progress(Arrival& arrival, size_t bytes) {
  arrival.received += bytes;
  if (arrival.receive != nullptr) ++arrival.receive->progress;
}

bool MessageReceiver::take_part(const MessageFrame& frame) {
  const auto found = transfers_.find(frame.id);
  if (frame.kind == MessageFrame::Kind::early &&
      (found == transfers_.end() || !found->second.takes_early_parts)) {
    return true;
  }
  if (found == transfers_.end() || found->second.route != kByStaging) return false;
  Arrival& arrival = *found->second.arrival;
  if (frame.bytes > arrival.bytes - arrival.received) return false;

  const WindowLayout& layout = host_.layout();
  if (frame.kind == MessageFrame::Kind::data) {
    if (frame.bytes != frame.payload_bytes) return false;
    ring_.read_payload(frame, arrival.destination + arrival.received);
  } else if (frame.kind != MessageFrame::Kind::delivered) {
    if (!ring_.is_local() || static_cast<size_t>(frame.tag) >= layout.cells() ||
        frame.bytes > WindowLayout::kCellBytes) {
      return false;
    }
    copy_in(arrival, host_.window_bytes(ring_.peer()) + layout.cell_offset(frame.tag), frame.bytes);
  } else if (ring_.is_local()) {
    return false;
  }
  note_progress(arrival, frame.bytes);
  if (arrival.received == arrival.bytes) end(frame.id);
  return true;
}

// Returns false once there is no more to read.
bool MessageReceiver::read_part(Transfer& transfer) {
  Arrival& arrival = *transfer.arrival;
  const size_t bytes = std::min(arrival.bytes - arrival.received, kReadInOneTurn);
  const uint64_t address = arrival.readable_at.value_or(MessageSource{}).address + arrival.received;
  if (transfer.mapped != nullptr) {
    copy_in(arrival, transfer.mapped + arrival.received, bytes);
  } else if (!host_.reader(ring_.peer())
                  .read(address, arrival.destination + arrival.received, bytes)) {
    transfer.route = kByStaging;
    transfer.contest = nullptr;
    replies_.push_back(
        {.kind = MessageFrame::Kind::accept, .id = arrival.id, .bytes = arrival.received});
    return false;
  }
  // As in a sequence lock, our read comes before this look, which pairs with Matcher::clear(). A
  // sender that has given up may have changed its buffer. Its receive waits, and is failed.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (host_.window(ring_.peer()).sends_withdrawn.load(std::memory_order_relaxed)) return false;
  note_progress(arrival, bytes);
  replies_.push_back(
      {.kind = MessageFrame::Kind::taken, .id = arrival.id, .bytes = arrival.received});
  return arrival.received != arrival.bytes;
}

bool MessageReceiver::advance() {
  const bool reads = !reading_.empty();
  if (reads) {
    const bool goes_on = read_part(*reading_.front());
    goes_on ? reading_.splice(reading_.end(), reading_, reading_.begin()) : reading_.pop_front();
  }
  const uint64_t before = ring_.written();
  for (; !replies_.empty() && ring_.write(replies_.front()); replies_.pop_front()) {
    // The receive ends only now, since nobody might drive afterwards to tell the sender.
    const MessageFrame& reply = replies_.front();
    if (reply.kind == MessageFrame::Kind::taken &&
        reply.bytes == transfers_.at(reply.id).arrival->bytes) {
      end(reply.id);
    }
  }
  return reads || ring_.written() != before;
}

void MessageReceiver::end(uint64_t id) {
  const Transfer transfer = transfers_.extract(id).mapped();
  ring_.channel().close(region_of_message(id));
  if (transfer.contest != nullptr) {
    const double seconds = seconds_between(transfer.began, now());
    transfer.contest->report(transfer.route, seconds,
                             seconds / static_cast<double>(transfer.arrival->bytes));
  }
  if (transfer.route == kInOneCopy) host_.window(host_.rank()).recorder_state.count_single_copy();
  std::exchange(transfer.arrival->on_whole, nullptr)();
}

void MessageReceiver::clear() {
  transfers_.clear();
  reading_.clear();
  replies_.clear();
}

}  // namespace tutti
