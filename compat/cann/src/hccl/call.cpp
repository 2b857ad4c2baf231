#include "hccl/call.hpp"

#include <algorithm>
#include <climits>
#include <cstring>

namespace tutti::cann {
namespace {

/// An HCCL type is `words` elements of a Tutti type.
struct Element {
  tutti_dtype dtype;
  size_t words = 1;
  const char* opaque = nullptr;  ///< its name, if Tutti can only move it
};

Element element_of(HcclDataType type) {
  switch (type) {
    // clang-format off
    case HCCL_DATA_TYPE_INT8:    return {TUTTI_INT8};
    case HCCL_DATA_TYPE_INT16:   return {TUTTI_INT16};
    case HCCL_DATA_TYPE_INT32:   return {TUTTI_INT32};
    case HCCL_DATA_TYPE_INT64:   return {TUTTI_INT64};
    case HCCL_DATA_TYPE_UINT8:   return {TUTTI_UINT8};
    case HCCL_DATA_TYPE_UINT16:  return {TUTTI_UINT16};
    case HCCL_DATA_TYPE_UINT32:  return {TUTTI_UINT32};
    case HCCL_DATA_TYPE_UINT64:  return {TUTTI_UINT64};
    case HCCL_DATA_TYPE_FP16:    return {TUTTI_FLOAT16};
    case HCCL_DATA_TYPE_BFP16:   return {TUTTI_BFLOAT16};
    case HCCL_DATA_TYPE_FP32:    return {TUTTI_FLOAT32};
    case HCCL_DATA_TYPE_FP64:    return {TUTTI_FLOAT64};
    case HCCL_DATA_TYPE_FP8E4M3: return {TUTTI_FLOAT8_E4M3};
    case HCCL_DATA_TYPE_FP8E5M2: return {TUTTI_FLOAT8_E5M2};
    case HCCL_DATA_TYPE_INT128:  return {TUTTI_UINT64, 2, "reducing INT128"};
    case HCCL_DATA_TYPE_HIF8:    return {TUTTI_UINT8, 1, "reducing HIF8"};
    case HCCL_DATA_TYPE_FP8E8M0: return {TUTTI_UINT8, 1, "reducing FP8E8M0"};
    default: fail_argument("{} is not an HcclDataType.", static_cast<int>(type));
      // clang-format on
  }
}

tutti_op op_of(HcclReduceOp op) {
  constexpr std::array kOps = {TUTTI_SUM, TUTTI_PRODUCT, TUTTI_MAX, TUTTI_MIN};
  if (static_cast<size_t>(op) < kOps.size()) return kOps[op];
  fail_argument("{} is not an HcclReduceOp.", static_cast<int>(op));
}

size_t times(uint64_t count, size_t factor) {
  int64_t product = 0;
  if (__builtin_mul_overflow(count, factor, &product)) {
    fail_argument("the count or offset {} is negative or too large.", static_cast<int64_t>(count));
  }
  return product;
}

std::vector<size_t> scaled(const void* array, size_t length, size_t words, const char* what) {
  if (array == nullptr) fail_null(what);
  std::vector<size_t> numbers(length);
  static_assert(sizeof(size_t) == sizeof(uint64_t));
  std::memcpy(numbers.data(), array, length * sizeof(size_t));
  for (size_t& number : numbers) number = times(number, words);
  return numbers;
}

bool is_one_of(tutti_call_kind kind, auto... kinds) { return ((kind == kinds) || ...); }

bool reads_input(tutti_call_kind kind, bool is_root) {
  return kind != TUTTI_RECV && (is_root || !is_one_of(kind, TUTTI_BROADCAST, TUTTI_SCATTER));
}

bool writes_output(tutti_call_kind kind, bool is_root) {
  return kind != TUTTI_SEND && (is_root || kind != TUTTI_REDUCE);
}

const char* operation_of(tutti_call_kind kind) {
  constexpr std::array kNames = {
      "AllReduce",     "Reduce",         "Broadcast", "AllGather", "AllGatherV",
      "ReduceScatter", "ReduceScatterV", "AlltoAll",  "AlltoAllV", "AlltoAllVC",
      "Gather",        "Scatter",        "Barrier",   "Send",      "Recv"};
  return kNames.at(kind);
}

size_t sum_of(size_t one, size_t other) { return times(one + other, 1); }

// Tutti would refuse these too, but HCCL has a code of its own for a null pointer.
void check_buffers(const Call& call, bool is_root) {
  if (call.count == 0) return;
  if (reads_input(call.kind, is_root) && call.in == nullptr) fail_null("the send buffer");
  if (writes_output(call.kind, is_root) && call.out == nullptr) fail_null("the receive buffer");
}

void check_own_count(const Communicator& comm, size_t own, const std::vector<size_t>& counts) {
  if (own == counts[comm.rank()]) return;
  fail_argument("rank {} passes a count that differs from its entry in the array of counts.",
                comm.rank());
}

}  // namespace

NativeCall::NativeCall(tutti_call_kind kind)
    : call_{.struct_size = sizeof call_, .kind = kind, .dtype = static_cast<tutti_dtype>(-1)} {}

NativeCall::NativeCall(const Communicator& comm, const Stream& stream, const Call& call)
    : NativeCall(call.kind) {
  const Element element = element_of(call.type);
  const size_t ranks = comm.size();
  if (element.opaque != nullptr && is_one_of(call.kind, TUTTI_ALL_REDUCE, TUTTI_REDUCE,
                                             TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTER_V)) {
    fail_unsupported(element.opaque, "Convert the values to another type.");
  }
  if (call.peer < 0 || call.peer >= comm.size()) {
    fail_argument("the root or peer is {}, but ranks lie between 0 and {}.", call.peer, ranks - 1);
  }
  check_buffers(call, call.peer == comm.rank());
  call_.dtype = element.dtype;
  call_.op = op_of(call.op);
  call_.root = call_.peer = static_cast<int>(call.peer);
  call_.in = call.in;
  call_.out = call.out;
  call_.count = times(call.count, element.words);
  blocks_ = call.blocks;
  scales_ = call.scales;

  auto& [send_counts, send_offsets, recv_counts, recv_offsets] = arrays_;
  if (call.kind == TUTTI_ALL_TO_ALL_MATRIX) {
    send_counts = scaled(call.send_counts, ranks * ranks, element.words, "the matrix of counts");
  }
  if (is_one_of(call.kind, TUTTI_ALL_TO_ALL_V, TUTTI_REDUCE_SCATTER_V)) {
    send_counts = scaled(call.send_counts, ranks, element.words, "the array of send counts");
    send_offsets = scaled(call.send_offsets, ranks, element.words, "the array of send offsets");
  }
  if (is_one_of(call.kind, TUTTI_ALL_TO_ALL_V, TUTTI_ALL_GATHER_V)) {
    recv_counts = scaled(call.recv_counts, ranks, element.words, "the array of receive counts");
    recv_offsets = scaled(call.recv_offsets, ranks, element.words, "the array of receive offsets");
  }
  if (call.kind == TUTTI_ALL_GATHER_V) check_own_count(comm, call_.count, recv_counts);
  if (call.kind == TUTTI_REDUCE_SCATTER_V) check_own_count(comm, call_.count, send_counts);
  declare(comm, stream, call);
}

void NativeCall::declare(const Communicator& comm, const Stream& stream, const Call& call) const {
  const tutti_call_kind kind = call.kind;
  const char* const operation = operation_of(kind);
  const size_t ranks = comm.size();
  const size_t rank = comm.rank();
  const bool is_root = call.peer == comm.rank();
  const size_t width = tutti_dtype_size(call_.dtype);
  const auto& [send_counts, send_offsets, recv_counts, recv_offsets] = arrays_;

  size_t in_count =
      times(call_.count,
            is_one_of(kind, TUTTI_REDUCE_SCATTER, TUTTI_ALL_TO_ALL, TUTTI_SCATTER) ? ranks : 1);
  size_t out_count =
      times(call_.count, is_one_of(kind, TUTTI_ALL_GATHER, TUTTI_ALL_TO_ALL) ? ranks : 1);
  if (kind == TUTTI_ALL_TO_ALL_MATRIX) {
    in_count = out_count = 0;
    for (size_t peer = 0; peer < ranks; ++peer) {
      in_count = sum_of(in_count, send_counts[rank * ranks + peer]);
      out_count = sum_of(out_count, send_counts[peer * ranks + rank]);
    }
  }

  std::vector<Access> accesses;
  accesses.reserve(2);
  const auto add = [&](Access whole, const std::vector<size_t>& counts,
                       const std::vector<size_t>& offsets) {
    if (offsets.empty()) return accesses.push_back(whole);
    // An offset must not carry a block over into the next allocation, but the gaps are not touched.
    whole.bytes = 0;
    for (size_t peer = 0; peer < ranks; ++peer) {
      if (counts[peer] != 0)
        whole.bytes = std::max(whole.bytes, times(sum_of(offsets[peer], counts[peer]), width));
    }
    check_access(operation, whole);
    for (size_t peer = 0; peer < ranks; ++peer) {
      if (counts[peer] == 0) continue;
      accesses.push_back({whole.name, static_cast<const char*>(whole.data) + offsets[peer] * width,
                          counts[peer] * width, whole.writes});
    }
  };
  if (reads_input(kind, is_root)) {
    add({"the send buffer", call.in, times(in_count, scales_ ? 1 : width), false}, send_counts,
        send_offsets);
  }
  if (writes_output(kind, is_root) &&
      !(kind == TUTTI_BROADCAST && is_root && call.in == call.out)) {
    add({"the receive buffer", call.out, times(out_count, width), true}, recv_counts, recv_offsets);
  }
  if (scales_) {
    const size_t each = tutti_dtype_size(scales_->dtype);
    if (!call.scale_is_ours)
      accesses.push_back({"the scale", scales_->scale, times(scales_->channels, each), false});
    accesses.push_back({"the offset", scales_->offset, scales_->offset_count * each, false});
  }
  stream.use_in_call(operation, accesses);
  if (kind == TUTTI_SEND && shakes_hands()) {
    stream.explain_timeout(
        "With TUTTI_STRICT=1 a send waits for its receive, which shows as a recv of 0 uint8. Let "
        "one rank receive first, or put both calls in a group, and set the variable on all ranks.");
  }
}

bool NativeCall::shakes_hands() const {
  return is_one_of(call_.kind, TUTTI_SEND, TUTTI_RECV) && strict();
}

// Tutti's send may end before its receive has begun, which hides deadlocks that HCCL has. So in
// strict mode a receive announces itself with an empty message, and the send's batch waits for
// that.
void NativeCall::append_to(std::vector<tutti_call>& batch) const {
  batch.push_back(get());
  if (!shakes_hands()) return;
  batch.push_back({.struct_size = sizeof(tutti_call),
                   .kind = call_.kind == TUTTI_SEND ? TUTTI_RECV : TUTTI_SEND,
                   .dtype = TUTTI_UINT8,
                   .peer = call_.peer,
                   .tag = INT_MAX});
}

tutti_call NativeCall::get() const {
  tutti_call call = call_;
  call.send_counts = arrays_[0].data();
  call.send_offsets = arrays_[1].data();
  call.recv_counts = arrays_[2].data();
  call.recv_offsets = arrays_[3].data();
  return call;
}

tutti_status NativeCall::submit(tutti_comm* comm, tutti_stream* stream) const {
  if (shakes_hands()) {
    std::vector<tutti_call> batch;
    append_to(batch);
    return tutti_submit(comm, batch.data(), batch.size(), stream);
  }
  const tutti_call c = get();
  if (scales_) {
    return tutti_dequantised_all_reduce(comm, static_cast<const int8_t*>(c.in), c.out, c.count,
                                        c.dtype, &*scales_, stream);
  }
  if (!blocks_) return tutti_submit(comm, &c, 1, stream);
  if (c.kind == TUTTI_ALL_GATHER) {
    return tutti_quantised_all_gather(comm, c.in, c.out, c.count, c.dtype, &*blocks_, stream);
  }
  const auto reduce =
      c.kind == TUTTI_ALL_REDUCE ? tutti_quantised_all_reduce : tutti_quantised_reduce_scatter;
  return reduce(comm, c.in, c.out, c.count, c.dtype, c.op, &*blocks_, stream);
}

Call pack_rows(const Communicator& comm, const Stream& stream, const void* in, void* out,
               HcclDataType type, Rows rows) {
  const Element element = element_of(type);
  const size_t width = element.words * tutti_dtype_size(element.dtype);
  const size_t ranks = comm.size();
  if (rows.burst > rows.stride / ranks) {
    fail_argument("{} runs of {} elements do not fit into a row of {}.", ranks, rows.burst,
                  rows.stride);
  }
  const size_t in_bytes = times(times(rows.count, rows.stride), width);
  Call exchange{TUTTI_ALL_TO_ALL, in, out, rows.count * rows.burst, type};
  check_buffers(exchange, true);
  check(tutti_comm_status(comm.native()));
  stream.use(operation_of(exchange.kind),
             std::array{Access{"the send buffer", in, in_bytes, false},
                        Access{"the receive buffer", out, ranks * exchange.count * width, true}});

  run_on(stream.for_declared(), [=, run = rows.burst * width, stride = rows.stride * width] {
    const auto* from = static_cast<const char*>(in);
    auto* to = static_cast<char*>(out);
    std::vector<char> copy;
    const std::less<const char*> before;
    if (before(to, from + in_bytes) && before(from, to + ranks * rows.count * run)) {
      copy.assign(from, from + in_bytes);
      from = copy.data();
    }
    for (size_t rank = 0; rank < ranks; ++rank) {
      for (size_t row = 0; row < rows.count; ++row, to += run) {
        std::memcpy(to, from + row * stride + rank * run, run);
      }
    }
  });
  exchange.in = out;
  return exchange;
}

}  // namespace tutti::cann
