#include "comm/cuda/kernel_route.hpp"

#include <bit>

#include "base/digest.hpp"
#include "comm/recorder/device_recorder.hpp"

namespace tutti::cuda {

// The values are constants, as a graph needs them to be. So a gate must be cleared before it is
// used again, which the next kernel does: no peer writes to that row before we have passed the
// other.
void KernelRoute::meet_at_gates(Stream stream, unsigned row) const {
  const auto word = [&](uint32_t& on_host) { return gpu_topology_.notes.seen_by_device(&on_host); };
  Note& own = gpu_topology_.note(team_.rank);
  std::vector<WordStep> steps{{WordStep::write, word(own.waits_at), 1 + row}};
  for (int rank = 0; rank < team_.size; ++rank) {
    if (rank == team_.rank) continue;
    steps.push_back({WordStep::write, word(gpu_topology_.note(rank).gates[row][team_.rank]), 1});
  }
  for (int rank = 0; rank < team_.size; ++rank) {
    if (rank != team_.rank)
      steps.push_back({WordStep::wait_at_least, word(own.gates[row][rank]), 1});
  }
  steps.push_back({WordStep::write, word(own.waits_at), 0});
  runtime().apply(stream, steps);
}

void KernelRoute::launch(Stream stream, DevicePlan plan) const {
  ProgramLaunch& launch = plan.launch;
  do {
    runtime().launch(stream, Kernel::program, plan.blocks, launch.image.shared_bytes(), &launch);
    // Between rounds, and after the last if the next call would otherwise start with the same row.
    if (launch.round + 1 < launch.rounds || launch.round % 2 == 1) {
      meet_at_gates(stream, launch.round % 2);
    }
  } while (++launch.round < launch.rounds);
}

std::span<std::byte> KernelRoute::scratch() const {
  return {reinterpret_cast<std::byte*>(team_.windows[team_.rank]) + team_.areas.scratch(),
          team_.areas.scratch_bytes()};
}

KernelRoute::MessageTable& KernelRoute::free_table(size_t messages) {
  const size_t bytes = messages * sizeof(Message);
  for (MessageTable& table : message_tables_) {
    const bool is_free = table.last_use != nullptr && runtime().is_reached(table.last_use);
    if (is_free && table.memory.bytes >= bytes) return table;
  }
  return message_tables_.emplace_back(
      MessageTable{take_pinned(std::bit_ceil(bytes)), resources_.create_event()});
}

// One kernel takes them all. With several, a message could wait for one that is queued behind it.
void KernelRoute::launch_messages(const Queue& queue, const std::vector<const Call*>& calls) {
  MessageLaunch launch{.team = team_, .tracks = std::min(team_.most_blocks, kMostTracks)};
  MessageTable* table =
      calls.size() > MessageLaunch::kMostListed ? &free_table(calls.size()) : nullptr;
  auto* const messages =
      table != nullptr ? reinterpret_cast<Message*>(table->memory.on_host) : launch.listed;
  if (table != nullptr) launch.table = table->memory.seen_by_device(messages);

  uint64_t longest = 1;
  uint32_t count = 0;
  for (unsigned flow = 0; flow < MessageLaunch::kFlows; ++flow) {
    for (const Call* call : calls) {
      const bool receives = call->kind == TUTTI_RECV;
      if (MessageLaunch::flow_of(call->peer, receives) != flow) continue;
      messages[count++] = {
          receives ? call->launch.output.data() : const_cast<std::byte*>(call->launch.input.data()),
          {call->launch.bytes, call->tag, call->dtype},
          device_signature(*call),
          call->count};
      longest = std::max(longest, call->launch.bytes);
    }
    launch.starts[flow + 1] = count;
  }
  const uint64_t frames = (longest - 1) / team_.areas.frame_bytes() + 1;
  runtime().launch(queue.stream, Kernel::messages, std::min<uint64_t>(frames, launch.tracks),
                   MessageLaunch::kSharedBytes, &launch);
  if (table == nullptr) return;
  queue.capture == 0 ? runtime().record(queue.stream, table->last_use)
                     : void(table->last_use = nullptr);
}

void KernelRoute::launch_conversion(Stream stream, const ConvertLaunch& conversion) const {
  constexpr uint64_t kValuesPerBlock = 4096;
  const uint64_t wanted = (conversion.count + kValuesPerBlock - 1) / kValuesPerBlock;
  const uint64_t blocks = std::min<uint64_t>(wanted, 2 * team_.most_blocks);
  if (blocks != 0) runtime().launch(stream, Kernel::convert, blocks, 0, &conversion);
}

// As on the host, it is a pipeline of ordinary collectives on bytes. The scratch holds the blocks.
void KernelRoute::launch_quantised(Stream stream, const Call& call,
                                   const DeviceQuantisation& quantisation) {
  const size_t room = this->scratch().size() / 2;
  std::byte* const scratch = this->scratch().data();
  QuantiseLaunch step{.outgoing = scratch,
                      .incoming = scratch + room,
                      .count = quantisation.width * team_.size,
                      .width = quantisation.width,
                      .block = static_cast<uint32_t>(quantisation.block),
                      .rank = static_cast<uint32_t>(team_.rank),
                      .size = static_cast<uint32_t>(team_.size),
                      .dtype = static_cast<uint8_t>(call.dtype),
                      .format = static_cast<uint8_t>(quantisation.format),
                      .averages = call.op == TUTTI_AVERAGE};
  const uint64_t at_a_time = room / team_.size / step.place_bytes() * step.count;
  Digest shape("quantised call");
  shape.add(call.count, call.dtype, call.op, quantisation.format, quantisation.block);

  const auto compute = [&](QuantiseLaunch::Step which) {
    step.step = which;
    const uint64_t blocks = std::min<uint64_t>(step.blocks_per_rank(), 2 * team_.most_blocks);
    runtime().launch(stream, Kernel::quantise, blocks, 0, &step);
  };
  const auto exchange = [&](tutti_call_kind kind, const std::byte* in, std::byte* out) {
    const Call bytes = communicator_.checker().check(
        EvenCall{kind, TUTTI_UINT8, {}, 0, in, out, step.place_bytes()});
    DevicePlan plan = plan_builtin(bytes);
    plan.launch.call_signature.digest = shape.value();
    launch(stream, plan);
  };
  for (uint64_t done = 0; done < call.count; done += at_a_time) {
    step.input = call.launch.input.data() + done * kDtypes[call.dtype].size;
    step.output = call.launch.output.data() + done * kDtypes[call.dtype].size;
    step.count = std::min(at_a_time, call.count - done);
    compute(QuantiseLaunch::encode);
    exchange(TUTTI_ALL_TO_ALL, scratch, scratch + room);
    compute(QuantiseLaunch::sum);
    exchange(TUTTI_ALL_GATHER, scratch + team_.rank * step.place_bytes(), scratch);
    compute(QuantiseLaunch::decode);
  }
}

}  // namespace tutti::cuda
