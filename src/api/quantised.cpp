// Quantised collectives.

#include "fused/quantised.hpp"

#include "api/cuda_stream.hpp"
#include "fused/quantised_steps.hpp"

using namespace tutti;

struct tutti_quant_state {
  std::shared_ptr<QuantState> state;
};

namespace {

constexpr size_t kFirstQuantOptionsSize = offsetof(tutti_quant_options, state) + sizeof(void*);
constexpr size_t kFirstScalesSize = offsetof(tutti_quant_scales, offset_count) + sizeof(size_t);

QuantisedCall read_quantised(const EvenCall& plain, const tutti_quant_options* given) {
  tutti_quant_options options{};
  if (given != nullptr) options = read_sized(given, kFirstQuantOptionsSize, "the options struct");
  QuantisedCall call{plain, options.format, options.flags, options.block, options.least_bytes};
  if (options.state != nullptr) call.state = options.state->state;
  call.check_options();
  return call;
}

// Says whether the plain call serves instead.
bool submit_to_device(tutti_comm* comm, const EvenCall& plain, const tutti_quant_options* given,
                      CudaStream& stream) {
  DeviceCalls& device = stream.calls_of(comm);
  const Communicator& communicator = open(comm);
  QuantisedCall call{};
  try {
    call = read_quantised(plain, given);
    if (plain.kind != TUTTI_ALL_REDUCE || call.flags != 0) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "on a CUDA stream only the all_reduce can be quantised, and without delayed scales or "
           "error feedback.");
    }
  } catch (const Error& error) {
    device.refuse(quantised_name(plain.kind), error, stream.handle());
  }
  if (call.is_plain(communicator)) return true;
  const auto run_on_host = [call, workspace = make_workspace()](
                               const std::shared_ptr<Communicator>& on, const EvenCall& part) {
    QuantisedCall chunk = call;
    chunk.plain = part;
    submit_work(nullptr, make_composite(on, workspace, std::move(chunk)));
  };
  const auto cut = quantised::Cut::of_whole(communicator.hosts(), CallChecker::kMostElements,
                                            call.block, communicator.size());
  device.submit_quantised(plain, {call.format, call.block, cut.width(0), run_on_host},
                          stream.handle());
  return false;
}

bool submit_to_host(tutti_comm* comm, const EvenCall& plain, const tutti_quant_options* given,
                    tutti_stream* stream) {
  std::optional<Composite> work = or_refuse(comm, stream, quantised_name(plain.kind), [&] {
    QuantisedCall call = read_quantised(plain, given);
    return call.is_plain(open(comm)) ? std::nullopt
                                     : std::optional(make_composite(
                                           comm->communicator, comm->workspace, std::move(call)));
  });
  if (work) submit_work(stream, std::move(*work));
  return !work;
}

tutti_status submit_quantised(tutti_comm* comm, const EvenCall& plain,
                              const tutti_quant_options* given, tutti_stream* stream) {
  bool is_plain = false;
  const tutti_status status = guarded([&] {
    CudaStream* cuda = as_cuda(stream);
    is_plain = cuda != nullptr ? submit_to_device(comm, plain, given, *cuda)
                               : submit_to_host(comm, plain, given, stream);
  });
  if (!is_plain) return status;
  const auto [kind, dtype, op, root, in, out, count] = plain;
  if (kind == TUTTI_ALL_GATHER) return tutti_all_gather(comm, in, out, count, dtype, stream);
  return (kind == TUTTI_ALL_REDUCE ? tutti_all_reduce : tutti_reduce_scatter)(comm, in, out, count,
                                                                              dtype, op, stream);
}

}  // namespace

tutti_status tutti_quant_state_create(tutti_quant_state** state) {
  return guarded([&] {
    required(state, "the place for the new state") = nullptr;
    *state = new tutti_quant_state{std::make_shared<QuantState>()};
  });
}

tutti_status tutti_quant_state_destroy(tutti_quant_state* state) {
  delete state;
  return TUTTI_OK;
}

tutti_status tutti_quantised_all_reduce(tutti_comm* comm, const void* in, void* out, size_t count,
                                        tutti_dtype dtype, tutti_op op,
                                        const tutti_quant_options* options, tutti_stream* stream) {
  return submit_quantised(comm, {TUTTI_ALL_REDUCE, dtype, op, 0, in, out, count}, options, stream);
}

tutti_status tutti_quantised_reduce_scatter(tutti_comm* comm, const void* in, void* out,
                                            size_t count_per_rank, tutti_dtype dtype, tutti_op op,
                                            const tutti_quant_options* options,
                                            tutti_stream* stream) {
  return submit_quantised(comm, {TUTTI_REDUCE_SCATTER, dtype, op, 0, in, out, count_per_rank},
                          options, stream);
}

tutti_status tutti_quantised_all_gather(tutti_comm* comm, const void* in, void* out,
                                        size_t count_per_rank, tutti_dtype dtype,
                                        const tutti_quant_options* options, tutti_stream* stream) {
  return submit_quantised(comm, {TUTTI_ALL_GATHER, dtype, {}, 0, in, out, count_per_rank}, options,
                          stream);
}

tutti_status tutti_dequantised_all_reduce(tutti_comm* comm, const int8_t* in, void* out,
                                          size_t count, tutti_dtype out_dtype,
                                          const tutti_quant_scales* scales, tutti_stream* stream) {
  return guarded([&] {
    submit_work(stream, or_refuse(comm, stream, "dequantised all_reduce", [&] {
                  const DequantisedCall call{
                      in, out, count, out_dtype,
                      read_sized(scales, kFirstScalesSize, "the scales struct")};
                  return make_composite(comm->communicator, comm->workspace, call);
                }));
  });
}
