#include "api/groups.hpp"

#include <deque>

#include "api/task_handles.hpp"
#include "base/thread.hpp"

using namespace tutti;

namespace {

/// The calls for one communicator and one stream. It holds all that they point to but the buffers.
class GroupedBatch {
 public:
  GroupedBatch(const tutti_comm& comm, const tutti_stream* stream)
      : comm_(comm), stream_(stream != nullptr ? std::optional(*stream) : std::nullopt) {}

  bool is_on(const tutti_comm& comm) const { return comm_.communicator == comm.communicator; }
  bool is_on(const tutti_stream* stream) const {
    if (stream == nullptr || !stream_) return stream == nullptr && !stream_;
    return stream_->stream == stream->stream && stream_->cuda == stream->cuda;
  }
  bool has_collective() const { return has_collective_; }

  void add(tutti_call call) {
    const size_t ranks = comm_.communicator->size();
    const bool is_matrix = call.kind == TUTTI_ALL_TO_ALL_MATRIX;
    // A call's other fields may hold anything.
    const bool uneven = is_known(call.kind) && kCollectives[call.kind].uneven;
    if (uneven && kCollectives[call.kind].in.extent == Extent::block_per_rank) {
      keep(call.send_counts, is_matrix ? ranks * ranks : ranks);
      if (!is_matrix) keep(call.send_offsets, ranks);
    }
    if (uneven && !is_matrix && kCollectives[call.kind].out.extent == Extent::block_per_rank) {
      keep(call.recv_counts, ranks);
      keep(call.recv_offsets, ranks);
    }
    if (call.program != nullptr) {
      call.program = &programs_.emplace_back(*call.program);
      const bool is_launch = call.kind == TUTTI_KERNEL &&
                             std::cmp_equal(call.count, call.program->program->spec().arguments);
      if (is_launch) keep(call.arguments, call.count);
    }
    calls_.push_back(call);
    has_collective_ |= !is_unordered(call.kind);
  }

  /// A batch with no stream is only started, so that it waits for no other to end.
  void submit() {
    if (stream_) return submit_batch_now(comm_, calls_, &*stream_);
    Communicator& communicator = open(&comm_);
    request_ = communicator.start(communicator.check_batch(calls_));
  }
  void wait() {
    if (request_) comm_.communicator->wait(*request_);
  }

 private:
  void keep(const uint64_t*& array, size_t count) {
    if (array != nullptr) array = arrays_.emplace_back(array, array + count).data();
  }

  tutti_comm comm_;
  std::optional<tutti_stream> stream_;
  std::vector<tutti_call> calls_;
  std::deque<std::vector<uint64_t>> arrays_;
  std::deque<tutti_program> programs_;
  bool has_collective_ = false;
  std::shared_ptr<Request> request_;
};

struct CallGroup {
  int depth = 0;
  std::deque<GroupedBatch> batches;

  /// A stream's messages all go into its first batch, so that none can block another. Batches take
  /// their places in the communicator's order one after another, so a collective joins none that
  /// lies before another stream's collective, which it would overtake.
  GroupedBatch& batch_for(const tutti_comm& comm, const tutti_stream* stream, bool is_collective) {
    GroupedBatch* found = nullptr;
    for (GroupedBatch& batch : batches) {
      if (!batch.is_on(comm)) continue;
      if (batch.is_on(stream)) found = &batch;
      if (found != nullptr && !is_collective) break;
      if (!batch.is_on(stream) && batch.has_collective()) found = nullptr;
    }
    return found != nullptr ? *found : batches.emplace_back(comm, stream);
  }
};

}  // namespace

bool tutti::this_thread_is_in_group() { return per_thread<CallGroup>().depth != 0; }

void tutti::add_to_group(const tutti_comm& comm, std::span<const tutti_call> calls,
                         const tutti_stream* stream) {
  for (const tutti_call& call : calls) {
    per_thread<CallGroup>().batch_for(comm, stream, !is_unordered(call.kind)).add(call);
  }
}

tutti_status tutti_group_start() {
  return guarded([] {
    if (per_thread<CallGroup>().depth++ == 0) ++threads_in_groups;
  });
}

tutti_status tutti_group_end() {
  return guarded([] {
    auto& group = per_thread<CallGroup>();
    if (group.depth == 0) fail_argument("this thread has no group to end. Start one first.");
    if (--group.depth != 0) return;
    --threads_in_groups;
    std::deque<GroupedBatch> batches = std::exchange(group.batches, {});
    // A batch that fails does not hold back the others, since their peers are waiting for them.
    std::optional<Error> first_failure;
    for (const auto step : {&GroupedBatch::submit, &GroupedBatch::wait}) {
      for (GroupedBatch& batch : batches) {
        try {
          (batch.*step)();
        } catch (const std::exception&) {
          if (!first_failure) first_failure = current_error();
        }
      }
    }
    if (first_failure) throw Error(*first_failure);
  });
}
