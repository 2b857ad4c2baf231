#include "comm/cuda/host_route.hpp"

#include <bit>
#include <utility>

#include "base/digest.hpp"

namespace tutti::cuda {

using program::Table;

/// The same range of every block of a call. On the host the parts lie packed, inputs first.
struct HostRoute::Chunk {
  struct Side {
    struct Run {
      std::byte* on_device;
      size_t at;
      size_t bytes;
    };

    std::vector<Run> runs;
    std::vector<size_t> counts;  ///< by rank, of an uneven call
    size_t start = 0;
    size_t end = 0;
  };

  Side in;
  Side out;
  size_t count;
};

HostRoute::HostRoute(Communicator& communicator, std::shared_ptr<Communicator> side,
                     Resources& resources, size_t chunk_bytes)
    : communicator_(communicator),
      side_(std::move(side)),
      resources_(resources),
      chunk_bytes_(chunk_bytes),
      words_(resources.allocate_pinned((1 + 2 * communicator.size()) * sizeof(uint32_t))),
      proxy_(communicator, *side_) {}

// Two slots, each of an input and an output, with their padding.
void HostRoute::reserve_for_collectives() {
  memories_[kCollectiveFlow] = resources_.allocate_pinned(4 * (chunk_bytes_ + kCacheLine));
}

// Earlier calls and graphs keep the shorter one, so all together take at most twice the last.
std::byte* HostRoute::memory_of(size_t flow, size_t bytes) {
  Pinned& memory = memories_[flow];
  if (memory.bytes <= bytes) memory = resources_.allocate_pinned(std::bit_ceil(bytes + 1));
  return memory.on_host;
}

void HostRoute::apply(const Queue& queue, WordStep::Kind kind, size_t flow, uint32_t value) const {
  const WordStep step{kind, words_.seen_by_device(word_of(flow)), value};
  runtime().apply(queue.stream, {&step, 1});
}

void HostRoute::check(const Call& call) const {
  if (call.names_program && call.program->maps_buffers) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "program \"{}\" maps buffers, so the ranks must be threads on one GPU.",
         call.program->executable.name);
  }
}

const UserProgram* HostRoute::program_of(const Call& call) const {
  return Planner::program_for(call, communicator_.forced(), false);
}

// Of a block. Only the ranks of an uneven all-to-all cannot tell how many chunks the others have.
size_t HostRoute::step_bytes(const Call& call, const DeviceQuantisation* quantisation) const {
  const Collective& collective = call.collective();
  if (quantisation != nullptr) {
    const size_t whole = quantisation->width * communicator_.size() * kDtypes[call.dtype].size;
    return std::max(whole, round_down(chunk_bytes_, whole));
  }
  if (program_of(call) != nullptr ||
      (collective.uneven && collective.pattern == Pattern::all_to_all)) {
    return std::max<size_t>(call.launch.bytes, 1);
  }
  const bool per_rank =
      std::max(collective.in.extent, collective.out.extent) == Extent::block_per_rank;
  return round_down(chunk_bytes_ / (per_rank ? communicator_.size() : 1), kCacheLine);
}

HostRoute::Chunk HostRoute::cut(const Call& call, uint64_t at, uint64_t bytes) const {
  const int size = communicator_.size();
  const Collective& collective = call.collective();
  const size_t element = kDtypes[call.dtype].size;
  const auto part_of = [&](uint64_t whole) { return std::min(bytes, whole - std::min(whole, at)); };
  const auto lay_out = [&](std::span<const std::byte> buffer, Extent extent, Table lengths,
                           Table starts, size_t start) {
    Chunk::Side side{.start = start, .end = start};
    for (int rank = 0; rank < (extent == Extent::block_per_rank ? size : 1); ++rank) {
      const auto entry = [&](Table table) { return call.entry(table, rank, size); };
      const size_t length = part_of(collective.uneven ? entry(lengths) : call.launch.bytes);
      if (collective.uneven) side.counts.push_back(length / element);
      if (buffer.empty() || length == 0) continue;
      std::byte* from = const_cast<std::byte*>(buffer.data()) + at +
                        (collective.uneven ? entry(starts) : rank * call.launch.bytes);
      if (side.runs.empty() || side.runs.back().on_device + side.runs.back().bytes != from) {
        side.runs.push_back({from, side.end, 0});
      }
      side.runs.back().bytes += length;
      side.end += length;
    }
    return side;
  };
  Chunk chunk{.count = part_of(call.launch.bytes) / element};
  chunk.in =
      lay_out(call.launch.input, collective.in.extent, Table::send_bytes, Table::send_offset, 0);
  chunk.out = lay_out(call.launch.output, collective.out.extent, Table::recv_bytes,
                      Table::recv_offset, round_up(chunk.in.end, kCacheLine));
  return chunk;
}

std::function<void()> HostRoute::host_call(const Call& call, const Chunk& chunk, std::byte* memory,
                                           const DeviceQuantisation* quantisation) const {
  const tutti_call given{
      .kind = call.kind == TUTTI_ALL_TO_ALL_MATRIX ? TUTTI_ALL_TO_ALL_V : call.kind,
      .dtype = call.dtype,
      .op = call.op,
      .root = call.peer,
      .in = memory + chunk.in.start,
      .out = memory + chunk.out.start,
      .count = chunk.count,
      .scale = call.scale};
  if (quantisation != nullptr) {
    return [this, given, run = quantisation->run_on_host] {
      run(side_, {given.kind, given.dtype, given.op, 0, given.in, given.out, given.count});
    };
  }
  const UserProgram* user = program_of(call);
  return [this, given, sends = chunk.in.counts, receives = chunk.out.counts,
          program = tutti_program{user != nullptr ? user->program : nullptr},
          forced = communicator_.forced(), digest = call.digest] {
    tutti_call whole = given;
    whole.send_counts = sends.data();
    whole.recv_counts = receives.data();
    if (program.program) whole.program = &program;
    side_->force(forced);
    Call checked = side_->check(whole);
    checked.digest = digest;
    side_->run(checked);
  };
}

std::function<void()> HostRoute::agreement(const Call& call,
                                           const DeviceQuantisation* quantisation) const {
  Digest shape("chunked call");
  shape.add(call.kind, call.dtype, call.op, call.peer, call.launch.bytes, call.digest);
  for (int rank = 0; call.kind == TUTTI_REDUCE_SCATTER_V && rank < communicator_.size(); ++rank) {
    shape.add(call.entry(Table::send_bytes, rank, communicator_.size()));
  }
  if (quantisation != nullptr) shape.add(quantisation->format, quantisation->block);
  std::string reason = fmt::format(
      "called {} of {} {}, unlike its peers. Make the same call on every rank.", name_of(call.kind),
      call.launch.bytes / kDtypes[call.dtype].size, name_of(call.dtype));
  return [this, shape, reason = std::move(reason)] {
    side_->wait(*side_->check_consistency(shape, reason, side_->take_sequence_slot()));
  };
}

void HostRoute::enqueue_chunks(const Queue& queue, const Chunks& chunks) {
  std::byte* memory =
      memory_of(kCollectiveFlow, std::min<size_t>(chunks.count, 2) * chunks.slot_bytes);
  const auto slot = [&](size_t index) { return memory + index % 2 * chunks.slot_bytes; };
  uint32_t* word = word_of(kCollectiveFlow);
  constexpr uint32_t kAgreed = 1;
  const auto done = [](size_t index) { return static_cast<uint32_t>(kAgreed + 1 + index); };

  apply(queue, WordStep::write, kCollectiveFlow, 0);
  if (chunks.agreement) {
    proxy_.enqueue(queue, {{word, kAgreed, chunks.agreement}});
    apply(queue, WordStep::wait_at_least, kCollectiveFlow, kAgreed);
  }
  for (size_t index = 0; index <= chunks.count; ++index) {
    if (index < chunks.count) {
      proxy_.enqueue(queue, {{word, done(index), chunks.begin(index, slot(index))}});
    }
    if (index == 0) continue;
    apply(queue, WordStep::wait_at_least, kCollectiveFlow, done(index - 1));
    chunks.end(index - 1, slot(index - 1));
  }
}

void HostRoute::enqueue(const Queue& queue, const Call& call,
                        const DeviceQuantisation* quantisation) {
  const size_t step = step_bytes(call, quantisation);
  const size_t count = std::max<size_t>((call.launch.bytes + step - 1) / step, 1);
  const auto begin = [&](size_t index, std::byte* slot) {
    const auto fetch = [&](const Chunk::Side& side) {
      for (const auto& run : side.runs) {
        runtime().copy(queue.stream, slot + run.at, run.on_device, run.bytes);
      }
    };
    const Chunk chunk = cut(call, index * step, step);
    fetch(chunk.in);
    if (program_of(call) != nullptr) fetch(chunk.out);  // it may leave some of it alone
    return host_call(call, chunk, slot, quantisation);
  };
  const auto end = [&](size_t index, std::byte* slot) {
    const Chunk chunk = cut(call, index * step, step);
    for (const auto& run : chunk.out.runs) {
      runtime().copy(queue.stream, run.on_device, slot + run.at, run.bytes);
    }
  };
  // No later chunk is longer than the first, and calls of several may be alike in that one.
  enqueue_chunks(queue, {count, round_up(cut(call, 0, step).out.end, kCacheLine),
                         count > 1 ? agreement(call, quantisation) : nullptr, begin, end});
}

void HostRoute::enqueue_refusal(const Queue& queue, const std::string& reason) {
  const auto decline = [this, reason] {
    side_->wait(*side_->decline({TUTTI_BARRIER}, reason, {}));
  };
  enqueue_chunks(queue, {.agreement = decline});
}

// The stream waits for nothing until all of the batch has started, so no message holds up another.
// That takes pinned memory for all of them.
void HostRoute::enqueue_messages(const Queue& queue, const std::vector<const Call*>& calls) {
  struct Flow {
    size_t bytes = 0;
    std::byte* next = nullptr;
    uint32_t steps = 0;
  };
  struct Part {
    size_t flow;
    std::byte* on_device;
    size_t bytes;
    Proxy::Step step;
  };
  std::map<size_t, Flow> flows;
  for (const Call* call : calls) flows[flow_of(*call)].bytes += call->launch.bytes;
  for (auto& [index, flow] : flows) {
    flow.next = memory_of(index, flow.bytes);
    apply(queue, WordStep::write, index, 0);
  }

  std::vector<Part> sends;
  std::vector<Part> receives;
  std::vector<Proxy::Step> receiving;
  for (const Call* call : calls) {
    const size_t index = flow_of(*call);
    Flow& flow = flows[index];
    const bool is_send = call->kind == TUTTI_SEND;
    std::byte* data =
        is_send ? const_cast<std::byte*>(call->launch.input.data()) : call->launch.output.data();
    // The last chunk is short, if need be empty. So messages that differ in length differ in a
    // chunk.
    for (size_t at = 0; at <= call->launch.bytes; at += chunk_bytes_) {
      const size_t bytes = std::min(chunk_bytes_, call->launch.bytes - at);
      const tutti_call message{.kind = call->kind,
                               .dtype = call->dtype,
                               .in = flow.next,
                               .out = flow.next,
                               .count = bytes / kDtypes[call->dtype].size,
                               .peer = call->peer,
                               .tag = call->tag};
      const Proxy::Step step{.word = word_of(index), .value = ++flow.steps, .message = message};
      (is_send ? sends : receives).push_back({index, data + at, bytes, step});
      if (!is_send) receiving.push_back(step);
      flow.next += bytes;
    }
  }

  if (!receiving.empty()) proxy_.enqueue(queue, std::move(receiving));
  for (const Part& part : sends) {
    if (part.bytes != 0)
      runtime().copy(queue.stream, part.step.message.out, part.on_device, part.bytes);
    proxy_.enqueue(queue, {part.step});
  }
  for (const Part& part : receives) {
    if (part.bytes == 0) continue;
    apply(queue, WordStep::wait_at_least, part.flow, part.step.value);
    runtime().copy(queue.stream, part.on_device, part.step.message.in, part.bytes);
  }
  for (const auto& [index, flow] : flows) apply(queue, WordStep::wait_at_least, index, flow.steps);
}

}  // namespace tutti::cuda
