#include "tasks/work.hpp"

#include <algorithm>

namespace tutti {

StoredCalls::StoredCalls(std::shared_ptr<Communicator> communicator,
                         std::span<const tutti_call> calls)
    : communicator_(std::move(communicator)) {
  const auto ranks = static_cast<size_t>(communicator_->size());
  for (tutti_call call : calls) {
    Call checked = communicator_->checker().check(call);
    const Collective& collective = checked.collective();
    if (call.program != nullptr) {
      call.program = programs_.emplace_back(std::make_shared<tutti_program>(*call.program)).get();
    }
    if (call.kind == TUTTI_KERNEL) {
      call.arguments = keep(call.arguments, call.count);
    } else if (call.kind == TUTTI_ALL_TO_ALL_MATRIX) {
      call.send_counts = keep(call.send_counts, ranks * ranks);
    } else if (collective.uneven) {
      if (collective.in.extent == Extent::block_per_rank) {
        call.send_counts = keep(call.send_counts, ranks);
        call.send_offsets = keep(call.send_offsets, ranks);
      }
      if (collective.out.extent == Extent::block_per_rank) {
        call.recv_counts = keep(call.recv_counts, ranks);
        call.recv_offsets = keep(call.recv_offsets, ranks);
      }
    }
    entries_.push_back({call, checked.launch.input.size(), checked.launch.output.size()});
    if (calls.size() == 1 && !collective.uneven && !checked.is_unordered() &&
        !checked.names_program) {
      single_ = std::make_shared<Call>(std::move(checked));
    }
  }
}

const size_t* StoredCalls::keep(const size_t* array, size_t length) {
  if (array == nullptr) return nullptr;
  return arrays_.emplace_back(std::make_shared<std::vector<size_t>>(array, array + length))->data();
}

std::vector<tutti_call_kind> StoredCalls::kinds() const {
  std::vector<tutti_call_kind> kinds;
  kinds.reserve(entries_.size());
  for (const Entry& entry : entries_) kinds.push_back(entry.call.kind);
  return kinds;
}

void skip_calls(Communicator& communicator, const std::vector<tutti_call_kind>& kinds,
                const Error& cause, std::optional<SequenceSlot> sequence_slot) {
  const std::string reason = fmt::format("skipped a call after a failure: {}", cause.what());
  // A message has no place in an order where the peer would miss it: the next one would be taken
  // for it. So nothing short of ending the communicator is safe.
  if (std::ranges::any_of(kinds, is_unordered)) communicator.abort(TUTTI_ERROR_ABORTED, reason);
  communicator.decline(kinds, reason, sequence_slot);
}

}  // namespace tutti
