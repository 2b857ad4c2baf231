#include "comm/recorder/history.hpp"

#include <fmt/format.h>

namespace tutti {

CallSlot* History::find(uint64_t sequence) const {
  for (size_t back = 1; back <= std::min<uint64_t>(calls_, recorder_state_.ring.size()); ++back) {
    CallSlot& slot = recorder_state_.ring[(calls_ - back) % recorder_state_.ring.size()];
    if (slot.sequence.load(std::memory_order_relaxed) == sequence) return &slot;
  }
  return nullptr;
}

void History::amend(uint64_t sequence, Choice staged) {
  CallSlot* slot = find(sequence);
  if (slot == nullptr) return;
  Signature signature = Signature::from(slot->signature.load(std::memory_order_relaxed));
  signature.offers_zero_copy = signature.user_program = false;
  signature.staged = staged;
  slot->signature.store(signature.word(), std::memory_order_relaxed);
}

std::vector<tutti_call_record> read_history(const RecorderState& recorder_state, size_t most,
                                            uint64_t& total) {
  for (;;) {
    const auto calls =
        last_calls(recorder_state, std::min<size_t>(most, TUTTI_HISTORY_LENGTH), total);
    std::atomic_thread_fence(std::memory_order_acquire);
    const uint64_t since_oldest = recorder_state.all_calls() - total + calls.size();
    if (since_oldest + 1 >= recorder_state.ring.size()) continue;  // it may have been overwritten
    std::vector<tutti_call_record> records;
    for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
      records.push_back(decode_call(*call));
      records.back().start_ns = call->start_ns;
    }
    return records;
  }
}

tutti_call_record decode_call(const CallWords& call) {
  const Signature signature = Signature::from(call.signature);
  const Algorithm algorithm = algorithm_of(signature);
  const char* builtin = algorithm == Algorithm::automatic ? "" : name_of(algorithm);
  return {call.sequence,
          call.count,
          signature.kind,
          signature.dtype,
          signature.op,
          signature.peer,
          signature.on_device      ? "cuda"
          : signature.user_program ? "user"
                                   : builtin};
}

std::string name_call(const CallWords& call) {
  const Signature signature = Signature::from(call.signature);
  const char* kind = name_of(signature.kind);
  if (signature.on_device) return fmt::format("device {}", kind);
  return call.sequence == 0 ? kind : fmt::format("{} #{}", kind, call.sequence);
}

// Peers appear as "to 3", not "to rank 3": in a message, "rank" marks those who matter to it.
std::string quote_call(const CallWords& words) {
  const tutti_call_record call = decode_call(words);
  std::string text = name_call(words);
  if (!is_known(call.kind) || call.kind == TUTTI_KERNEL) return text;
  if (is_one_sided(call.kind)) {
    const bool comes = call.kind == TUTTI_GET || call.kind == TUTTI_WAIT;
    return fmt::format("{} ({}{} {})", text,
                       call.count != 0 ? fmt::format("{} bytes, ", call.count) : "",
                       comes ? "from" : "to", call.peer);
  }
  if (is_unordered(call.kind)) {
    return fmt::format("{} ({} {}, {} {})", text, call.count, name_of(call.dtype),
                       call.kind == TUTTI_SEND ? "to" : "from",
                       call.peer < 0 ? "any" : std::to_string(call.peer));
  }
  if (Signature::from(words.signature).refused) return text + " (refused)";
  const Collective& collective = kCollectives[call.kind];
  if (collective.pattern == Pattern::barrier) return text;
  text +=
      fmt::format(" ({}{} {}", collective.uneven ? "up to " : "", call.count, name_of(call.dtype));
  if (collective.reduces()) text += fmt::format(", {}", name_of(call.op));
  if (collective.rooted()) text += fmt::format(", root {}", call.peer);
  return text + ")";
}

std::string quote_calls(std::span<const CallWords> calls) {
  std::vector<std::string> quotes;
  for (const CallWords& call : calls) quotes.push_back(quote_call(call));
  return quotes.empty() ? "none" : fmt::format("{}", fmt::join(quotes, ", "));
}

}  // namespace tutti
