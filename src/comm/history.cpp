#include "comm/history.hpp"

#include <fmt/format.h>

namespace tutti {
namespace {

tutti_call_record decode(const CallSlot& slot) {
  const Signature signature = Signature::from(slot.signature.load(std::memory_order_relaxed));
  const Algorithm algorithm =
      signature.offers_zero_copy ? Algorithm::zero_copy : signature.staged.algorithm;
  const char* builtin = algorithm == Algorithm::automatic ? "" : name_of(algorithm);
  return {slot.sequence.load(std::memory_order_relaxed),
          slot.count.load(std::memory_order_relaxed) & kCountMask,
          signature.kind,
          signature.dtype,
          signature.op,
          signature.peer,
          signature.user_program ? "user" : builtin,
          slot.start_ns.load(std::memory_order_relaxed)};
}

// Peers appear as "to 3", not "to rank 3": in a message, "rank" marks those who matter to it.
std::string quote(const tutti_call_record& call) {
  const char* name = name_of(call.kind);
  if (call.kind == TUTTI_KERNEL) return name;
  if (call.sequence == 0) {
    return fmt::format("{} ({} {}, {} {})", name, call.count, name_of(call.dtype),
                       call.kind == TUTTI_SEND ? "to" : "from",
                       call.peer < 0 ? "any" : std::to_string(call.peer));
  }
  std::string text = fmt::format("{} #{}", name, call.sequence);
  if (*call.algorithm == '\0') return text + " (refused)";
  const Collective& collective = kCollectives[call.kind];
  if (collective.pattern == Pattern::barrier) return text;
  text +=
      fmt::format(" ({}{} {}", collective.uneven ? "up to " : "", call.count, name_of(call.dtype));
  if (collective.reduces()) text += fmt::format(", {}", name_of(call.op));
  if (collective.rooted()) text += fmt::format(", root {}", call.peer);
  return text + ")";
}

}  // namespace

void History::amend(uint64_t sequence, Choice staged) {
  for (size_t back = 1; back <= std::min<uint64_t>(calls_, journal_.ring.size()); ++back) {
    CallSlot& slot = journal_.ring[(calls_ - back) % journal_.ring.size()];
    if (slot.sequence.load(std::memory_order_relaxed) != sequence) continue;
    Signature signature = Signature::from(slot.signature.load(std::memory_order_relaxed));
    signature.offers_zero_copy = signature.user_program = false;
    signature.staged = staged;
    slot.signature.store(signature.word(), std::memory_order_relaxed);
    return;
  }
}

std::vector<tutti_call_record> read_history(const Journal& journal, size_t most, uint64_t& total) {
  std::vector<tutti_call_record> records;
  for (;;) {
    total = journal.calls.load(std::memory_order_acquire);
    const uint64_t first = total - std::min<uint64_t>({total, most, TUTTI_HISTORY_LENGTH});
    records.clear();
    for (uint64_t at = first; at < total; ++at) {
      records.push_back(decode(journal.ring[at % journal.ring.size()]));
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    const bool overtaken =
        journal.calls.load(std::memory_order_relaxed) - first + 1 >= journal.ring.size();
    if (!overtaken) return records;
  }
}

std::string quote_call(uint64_t sequence, uint64_t signature, uint64_t count) {
  const CallSlot slot{sequence, signature, count, 0};
  const tutti_call_record call = decode(slot);
  return is_known(call.kind) ? quote(call) : "unknown";
}

std::string quote_history(const Journal& journal, size_t most) {
  uint64_t total = 0;
  std::vector<std::string> quotes;
  for (const auto& call : read_history(journal, most, total)) quotes.push_back(quote(call));
  return quotes.empty() ? "none" : fmt::format("{}", fmt::join(quotes, ", "));
}

}  // namespace tutti
