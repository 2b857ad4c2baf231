#include "comm/calls/call.hpp"

#include <algorithm>
#include <vector>

#include "base/digest.hpp"
#include "comm/calls/first_launch.hpp"

namespace tutti {
namespace {

using program::Table;

const size_t* required(const size_t* counts, const char* what) {
  if (counts == nullptr) fail_argument("{} is null.", what);
  return counts;
}

}  // namespace

bool Call::can_be_mapped(const Arena& arena) const {
  const auto shared = [&](std::span<const std::byte> buffer) {
    return buffer.empty() || arena.is_shared(buffer.data(), buffer.size());
  };
  return !needs_staging && shared(launch.input) && shared(launch.output);
}

CallChecker::CallChecker(int rank, int size, ProgramCache& programs, FirstLaunch* first_launch)
    : rank_(rank), size_(size), programs_(programs), first_launch_(first_launch) {
  for (size_t dtype = 0; dtype < kDtypes.size(); ++dtype) {
    for (size_t op = 0; op < kOpNames.size(); ++op) {
      kernels_[dtype][op] =
          find_reduce_kernel(static_cast<tutti_dtype>(dtype), static_cast<tutti_op>(op));
    }
  }
}

std::span<uint64_t> CallChecker::row(Call& call, Table table) const {
  return {&call.tables[static_cast<size_t>(table) * size_], static_cast<size_t>(size_)};
}

void CallChecker::fail_overlap() {
  fail_argument("the input and output buffers overlap. Keep them apart, or exactly in place.");
}

void CallChecker::fail_routed(tutti_call_kind kind) {
  fail_argument("a {0} takes a routing. Call tutti_{0}, of tutti/moe.h.", name_of(kind));
}

void CallChecker::fail_one_sided(tutti_call_kind kind) {
  fail_argument("a {0} takes a window. Call tutti_window_{0}, of tutti/window.h.", name_of(kind));
}

void CallChecker::check_program(const tutti_call& given, Call& call) const {
  if (given.program == nullptr) fail_argument("the kernel's program is null.");
  const program::Spec& spec = given.program->program->spec();
  if (spec.kind != given.kind) {
    fail_argument("program \"{}\" is for {}, not {}.", spec.name, name_of(spec.kind),
                  name_of(given.kind));
  }
  call.program = &programs_.adopt(given.program->program);
  call.names_program = true;
  if (given.kind == TUTTI_KERNEL) {
    if (given.count != spec.arguments || (given.count != 0 && given.arguments == nullptr)) {
      fail_argument("kernel \"{}\" takes {} arguments, not {}.", spec.name, spec.arguments,
                    given.arguments != nullptr ? given.count : 0);
    }
    call.count = given.count;
    call.tables = std::make_unique<uint64_t[]>(given.count);
    std::copy_n(given.arguments, given.count, call.tables.get());
  } else if (call.launch.bytes < spec.least_bytes || call.launch.bytes > spec.most_bytes) {
    fail_argument("program \"{}\" is written for blocks of {} to {} bytes, not {}.", spec.name,
                  spec.least_bytes, spec.most_bytes, call.launch.bytes);
  } else if (!can_be_split(call.op)) {
    fail(TUTTI_ERROR_UNSUPPORTED, "users' programs cannot take the {}. Sum, and scale the result.",
         name_of(call.op));
  } else if (spec.maps_buffers && programs_.hosts().count() > 1) {
    fail(TUTTI_ERROR_UNSUPPORTED, "program \"{}\" maps buffers, so it needs all ranks on one host.",
         spec.name);
  } else if (spec.maps_buffers && !on_device_ && !call.can_be_mapped(Arena::mine())) {
    fail_argument(
        "program \"{}\" maps buffers, so they must come from tutti_alloc, and an all_to_all cannot "
        "be in place.",
        spec.name);
  }
}

// A kernel's check waits for the peers, so it is left until the kernel is about to run.
void CallChecker::check_first_launch(const Call& call) const {
  if (call.kind != TUTTI_KERNEL) first_launch_->check_collective(call);
}

void CallChecker::check_message(const tutti_call& given, Call& call) const {
  const bool receives = given.kind == TUTTI_RECV;
  if (!receives || given.peer != TUTTI_ANY_SOURCE) call.peer = checked_rank(given.peer, "peer");
  if (given.tag < 0 && !(receives && given.tag == TUTTI_ANY_TAG)) {
    fail_argument("the tag is {}, but must not be negative.", given.tag);
  }
  call.tag = given.tag;
  if (receives) call.envelope = given.envelope;
}

// Every uneven call becomes the same four rows: what goes to each rank and what comes from it.
void CallChecker::check_uneven(const tutti_call& given, Call& call) const {
  call.tables = std::make_unique<uint64_t[]>(program::kTableCount * size_);
  call.launch.tables = call.tables.get();

  bool ascend = true;  // the blocks of each buffer, which then cannot overlap each other
  // Returns the buffer's length. A buffer of one block has it at 0 for every rank.
  const auto lay_out = [&](Table lengths, Table starts, const BufferUse& use, const size_t* counts,
                           size_t stride, const size_t* offsets) {
    const bool single = use.extent == Extent::one_block;
    uint64_t end = 0;
    for (int rank = 0; rank < size_; ++rank) {
      const uint64_t bytes = checked_bytes(counts[(single ? rank_ : rank) * stride], given.dtype);
      uint64_t start = single ? 0 : end;
      if (!single && offsets != nullptr) start = checked_bytes(offsets[rank], given.dtype);
      row(call, lengths)[rank] = bytes;
      row(call, starts)[rank] = start;
      ascend &= single || bytes == 0 || start >= end;
      if (bytes != 0) end = std::max(end, start + bytes);
      call.launch.bytes = std::max(call.launch.bytes, bytes);
    }
    return end;
  };

  const size_t* sends = given.kind == TUTTI_ALL_GATHER_V ? given.recv_counts : given.send_counts;
  const size_t* receives = given.kind == TUTTI_ALL_TO_ALL_V ? given.recv_counts : sends;
  required(sends, "the array of counts");
  required(receives, "the array of receive counts");
  const bool matrix = given.kind == TUTTI_ALL_TO_ALL_MATRIX;
  if (matrix) {
    Digest digest("matrix");
    for (int entry = 0; entry < size_ * size_; ++entry) digest.add(sends[entry]);
    call.digest = digest.value();
    receives += rank_;
    sends += rank_ * size_;
  }
  const uint64_t in_bytes = lay_out(Table::send_bytes, Table::send_offset, call.collective().in,
                                    sends, 1, matrix ? nullptr : given.send_offsets);
  const uint64_t out_bytes =
      lay_out(Table::recv_bytes, Table::recv_offset, call.collective().out, receives,
              matrix ? size_ : 1, matrix ? nullptr : given.recv_offsets);
  set_buffers(given, in_bytes, out_bytes, call);
  if (buffers_overlap(call) || !ascend) check_blocks_apart(call);
}

// No byte may be written twice, nor both read and written, except by the two blocks that are
// exchanged with one rank when they are the same block.
void CallChecker::check_blocks_apart(Call& call) const {
  struct Block {
    uintptr_t start;
    uintptr_t end;
    bool written;
    bool operator==(const Block& other) const { return start == other.start && end == other.end; }
  };
  const auto block = [&](const std::byte* buffer, Table lengths, Table starts, int rank) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(buffer) + row(call, starts)[rank];
    return Block{start, start + row(call, lengths)[rank], lengths == Table::recv_bytes};
  };

  const Collective& collective = call.collective();
  std::vector<Block> blocks;
  blocks.reserve(2 * size_);
  for (int rank = 0; rank < size_; ++rank) {
    const Block in = block(call.launch.input.data(), Table::send_bytes, Table::send_offset, rank);
    const Block out = block(call.launch.output.data(), Table::recv_bytes, Table::recv_offset, rank);
    const bool own = rank == rank_;
    const bool reads = in.start != in.end && (own || collective.in.extent != Extent::one_block);
    const bool writes = out.start != out.end && (own || collective.out.extent != Extent::one_block);
    if (writes) blocks.push_back(out);
    if (reads && writes && in == out) {
      call.needs_staging |= !own;
    } else if (reads) {
      blocks.push_back(in);
    }
  }

  std::ranges::sort(blocks, {}, &Block::start);
  uintptr_t read_until = 0;
  uintptr_t written_until = 0;
  for (const Block& next : blocks) {
    if (next.written && next.start < written_until) {
      fail_argument("two blocks of the output overlap. Check the receive offsets.");
    }
    if (next.start < (next.written ? read_until : written_until)) fail_overlap();
    uintptr_t& until = next.written ? written_until : read_until;
    until = std::max(until, next.end);
  }
}

}  // namespace tutti
