// Collectives, messages and requests.

#include "api/cuda_stream.hpp"
#include "api/groups.hpp"

using namespace tutti;

namespace {

constexpr size_t kFirstCallSize = offsetof(tutti_call, arguments) + sizeof(void*);

[[gnu::noinline]] void submit_batch(const tutti_comm& comm, std::span<const tutti_call> batch,
                                    tutti_stream* stream) {
  open(&comm);
  is_in_group() ? add_to_group(comm, batch, stream) : submit_batch_now(comm, batch, stream);
}

[[gnu::noinline]] tutti_status submit(tutti_comm* comm, const tutti_call& given,
                                      tutti_stream* stream) {
  return guarded([&] {
    Communicator& communicator = open(comm);
    if (stream != nullptr || given.kind == TUTTI_KERNEL || is_in_group()) {
      return submit_batch(*comm, {&given, 1}, stream);
    }
    Call call = communicator.check(given);
    call.is_unordered() ? communicator.run_message(call) : communicator.run(call);
  });
}

// The same, with the kind a constant, so that only its own checks remain.
template <tutti_call_kind Kind>
[[gnu::noinline]] tutti_status submit_now(tutti_comm* comm, const tutti_call& given) {
  if (is_in_group()) [[unlikely]] {
    return submit(comm, given, nullptr);
  }
  return guarded([&]() __attribute__((always_inline)) {
    Communicator& communicator = open(comm);
    if (given.kind != Kind) __builtin_unreachable();
    Call call = communicator.check(given);
    is_unordered(Kind) ? communicator.run_message(call) : communicator.run(call);
  });
}

// The same again, with the arguments in registers.
template <tutti_call_kind Kind>
[[gnu::always_inline]] inline tutti_status submit_even(tutti_comm* comm, const void* in, void* out,
                                                       size_t count, tutti_dtype dtype, tutti_op op,
                                                       int root, tutti_stream* stream) {
  if (stream != nullptr || is_in_group()) [[unlikely]] {
    return submit(comm, {0, Kind, dtype, op, root, in, out, count, EvenCall::scale}, stream);
  }
  return guarded([&]() __attribute__((always_inline)) {
    Communicator& communicator = open(comm);
    Call call = communicator.check(EvenCall{Kind, dtype, op, root, in, out, count});
    communicator.run(call);
  });
}

// Calls that cannot be read take a place in the order, or the peers would take this rank's next
// collective for theirs. Only a lone message is known to need none.
std::vector<tutti_call> read_or_refuse(Communicator& communicator, const tutti_call* calls,
                                       size_t count) {
  try {
    return read_calls(calls, count);
  } catch (const Error& error) {
    const tutti_call_kind kind = calls != nullptr && count == 1 ? calls->kind : TUTTI_BARRIER;
    communicator.decline({kind}, fmt::format("had its call refused: {}", error.what()), {});
    throw;
  }
}

}  // namespace

void tutti::submit_batch_now(const tutti_comm& comm, std::span<const tutti_call> batch,
                             tutti_stream* stream) {
  Communicator& communicator = open(&comm);
  if (CudaStream* cuda = as_cuda(stream))
    return cuda->calls_of(&comm).submit(batch, cuda->handle());
  if (stream != nullptr) return open(stream).submit(comm.communicator, batch);
  communicator.run(communicator.check_batch(batch));
}

std::vector<tutti_call> tutti::read_calls(const tutti_call* calls, size_t count) {
  std::vector<tutti_call> batch;
  for (const auto* at = reinterpret_cast<const char*>(calls); batch.size() < count;
       at += calls->struct_size) {
    batch.push_back(read_sized(reinterpret_cast<const tutti_call*>(at), kFirstCallSize, "a call"));
  }
  return batch;
}

// The named reductions take no scale, so their scaled sum is a plain one.

tutti_status tutti_all_reduce(tutti_comm* comm, const void* in, void* out, size_t count,
                              tutti_dtype dtype, tutti_op op, tutti_stream* stream) {
  return submit_even<TUTTI_ALL_REDUCE>(comm, in, out, count, dtype, op, 0, stream);
}

tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count,
                          tutti_dtype dtype, tutti_op op, int root, tutti_stream* stream) {
  return submit_even<TUTTI_REDUCE>(comm, in, out, count, dtype, op, root, stream);
}

tutti_status tutti_broadcast(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype,
                             int root, tutti_stream* stream) {
  return submit_even<TUTTI_BROADCAST>(comm, data, data, count, dtype, {}, root, stream);
}

tutti_status tutti_all_gather(tutti_comm* comm, const void* in, void* out, size_t count_per_rank,
                              tutti_dtype dtype, tutti_stream* stream) {
  return submit_even<TUTTI_ALL_GATHER>(comm, in, out, count_per_rank, dtype, {}, 0, stream);
}

tutti_status tutti_all_gather_v(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                const size_t* offsets, tutti_dtype dtype, tutti_stream* stream) {
  return submit(comm,
                {.kind = TUTTI_ALL_GATHER_V,
                 .dtype = dtype,
                 .in = in,
                 .out = out,
                 .recv_counts = counts,
                 .recv_offsets = offsets},
                stream);
}

tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out,
                                  size_t count_per_rank, tutti_dtype dtype, tutti_op op,
                                  tutti_stream* stream) {
  return submit_even<TUTTI_REDUCE_SCATTER>(comm, in, out, count_per_rank, dtype, op, 0, stream);
}

tutti_status tutti_reduce_scatter_v(tutti_comm* comm, const void* in, void* out,
                                    const size_t* counts, const size_t* offsets, tutti_dtype dtype,
                                    tutti_op op, tutti_stream* stream) {
  return submit(comm,
                {.kind = TUTTI_REDUCE_SCATTER_V,
                 .dtype = dtype,
                 .op = op,
                 .in = in,
                 .out = out,
                 .scale = 1,
                 .send_counts = counts,
                 .send_offsets = offsets},
                stream);
}

tutti_status tutti_all_to_all(tutti_comm* comm, const void* in, void* out, size_t count_per_rank,
                              tutti_dtype dtype, tutti_stream* stream) {
  return submit_even<TUTTI_ALL_TO_ALL>(comm, in, out, count_per_rank, dtype, {}, 0, stream);
}

tutti_status tutti_all_to_all_v(tutti_comm* comm, const void* in, const size_t* send_counts,
                                const size_t* send_offsets, void* out, const size_t* recv_counts,
                                const size_t* recv_offsets, tutti_dtype dtype,
                                tutti_stream* stream) {
  return submit(comm,
                {.kind = TUTTI_ALL_TO_ALL_V,
                 .dtype = dtype,
                 .in = in,
                 .out = out,
                 .send_counts = send_counts,
                 .send_offsets = send_offsets,
                 .recv_counts = recv_counts,
                 .recv_offsets = recv_offsets},
                stream);
}

tutti_status tutti_all_to_all_matrix(tutti_comm* comm, const void* in, void* out,
                                     const size_t* matrix, tutti_dtype dtype,
                                     tutti_stream* stream) {
  return submit(comm,
                {.kind = TUTTI_ALL_TO_ALL_MATRIX,
                 .dtype = dtype,
                 .in = in,
                 .out = out,
                 .send_counts = matrix},
                stream);
}

tutti_status tutti_gather(tutti_comm* comm, const void* in, void* out, size_t count_per_rank,
                          tutti_dtype dtype, int root, tutti_stream* stream) {
  return submit_even<TUTTI_GATHER>(comm, in, out, count_per_rank, dtype, {}, root, stream);
}

tutti_status tutti_scatter(tutti_comm* comm, const void* in, void* out, size_t count_per_rank,
                           tutti_dtype dtype, int root, tutti_stream* stream) {
  return submit_even<TUTTI_SCATTER>(comm, in, out, count_per_rank, dtype, {}, root, stream);
}

tutti_status tutti_barrier(tutti_comm* comm, tutti_stream* stream) {
  return submit_even<TUTTI_BARRIER>(comm, nullptr, nullptr, 0, {}, {}, 0, stream);
}

tutti_status tutti_send(tutti_comm* comm, const void* in, size_t count, tutti_dtype dtype, int peer,
                        int tag, tutti_stream* stream) {
  const tutti_call call{
      .kind = TUTTI_SEND, .dtype = dtype, .in = in, .count = count, .peer = peer, .tag = tag};
  return stream == nullptr ? submit_now<TUTTI_SEND>(comm, call) : submit(comm, call, stream);
}

tutti_status tutti_recv(tutti_comm* comm, void* out, size_t count, tutti_dtype dtype, int peer,
                        int tag, tutti_envelope* envelope, tutti_stream* stream) {
  const tutti_call call{.kind = TUTTI_RECV,
                        .dtype = dtype,
                        .out = out,
                        .count = count,
                        .peer = peer,
                        .tag = tag,
                        .envelope = envelope};
  return stream == nullptr ? submit_now<TUTTI_RECV>(comm, call) : submit(comm, call, stream);
}

tutti_status tutti_submit(tutti_comm* comm, const tutti_call* calls, size_t count,
                          tutti_stream* stream) {
  if (count == 1 && calls != nullptr && calls->struct_size == sizeof *calls) {
    if (stream == nullptr && calls->kind == TUTTI_ALL_REDUCE)
      return submit_now<TUTTI_ALL_REDUCE>(comm, *calls);
    return submit(comm, *calls, stream);
  }
  return guarded([&] {
    const tutti_comm& on = required(comm, "the communicator");
    const auto is_current = [](const tutti_call& call) { return call.struct_size == sizeof call; };
    if (calls != nullptr && std::all_of(calls, calls + count, is_current)) {
      return submit_batch(on, {calls, count}, stream);
    }
    submit_batch(on, read_or_refuse(open(comm), calls, count), stream);
  });
}

tutti_status tutti_start(tutti_comm* comm, const tutti_call* calls, size_t count,
                         tutti_request** request) {
  return guarded([&] {
    if (request != nullptr) *request = nullptr;
    Communicator& communicator = open(comm);
    const std::vector<tutti_call> batch = read_or_refuse(communicator, calls, count);
    if (request == nullptr) refuse_null(communicator, kinds_of(batch), "the place for the request");
    communicator.check_alive();
    auto handle = std::make_unique<tutti_request>(tutti_request{comm->communicator});
    handle->request = communicator.start(communicator.check_batch(batch));
    *request = handle.release();
  });
}

tutti_status tutti_request_wait(tutti_request* request) {
  return guarded(
      [&] { usable(required(request, "the request").communicator).wait(*request->request); });
}

tutti_status tutti_request_test(tutti_request* request, double seconds, int* done) {
  return guarded([&] {
    required(done, "done") = 0;
    Communicator& communicator = usable(required(request, "the request").communicator);
    if (!(seconds >= 0)) fail_argument("the time is {}, but must not be negative.", seconds);
    if (seconds == 0 && !request->request->done.load(std::memory_order_acquire)) return;
    request->request->longest_wait.note(seconds);
    *done = 1;  // it throws only the failure of a request that is done
    *done = communicator.wait(*request->request, seconds) ? 1 : 0;
  });
}

tutti_status tutti_request_free(tutti_request* request) {
  return guarded([&] {
    if (request != nullptr) dispose(request, request->communicator->inherited());
  });
}
