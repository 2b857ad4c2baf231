// The quantised collectives, for tutti.quantised.
#pragma once

#include <torch/csrc/utils/pybind.h>
#include <tutti/quantised.h>

#include "backend.hpp"

namespace tutti::python {

/// Options, with the state that they may need.
struct Quantiser {
  Quantiser(int format, size_t block, bool delayed, bool error_feedback, size_t least_bytes) {
    tutti_quant_state* made = nullptr;
    raise_on_failure(tutti_quant_state_create(&made));
    state.reset(made, tutti_quant_state_destroy);
    const unsigned flags =
        (delayed ? TUTTI_QUANT_DELAYED : 0) | (error_feedback ? TUTTI_QUANT_ERROR_FEEDBACK : 0);
    options = {sizeof options, static_cast<tutti_dtype>(format), flags, block, least_bytes, made};
  }

  tutti_status operator()(tutti_comm* comm, const tutti_call& c, tutti_stream* stream) const {
    if (c.kind == TUTTI_ALL_GATHER) {
      return tutti_quantised_all_gather(comm, c.in, c.out, c.count, c.dtype, &options, stream);
    }
    const auto reduce =
        c.kind == TUTTI_ALL_REDUCE ? tutti_quantised_all_reduce : tutti_quantised_reduce_scatter;
    return reduce(comm, c.in, c.out, c.count, c.dtype, c.op, &options, stream);
  }

  tutti_quant_options options{};
  std::shared_ptr<tutti_quant_state> state;
};

class Quantised {
 public:
  static void bind(pybind11::module_& module) {
    const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
    pybind11::class_<Quantiser>(module, "Quantiser")
        .def(pybind11::init<int, size_t, bool, bool, size_t>());
    module.def("quantised_all_reduce", &all_reduce, without_gil);
    module.def("quantised_reduce_scatter", &reduce_scatter, without_gil);
    module.def("quantised_all_gather", &all_gather, without_gil);
    module.def("dequantised_all_reduce", &from_int8, without_gil);
  }

 private:
  using Handle = Backend::Handle;
  using Tensor = at::Tensor;

  static Manner manner(bool async) {
    Manner result;
    result.blocking = !async;
    return result;
  }

  static void check_float(const Tensor& tensor, const char* what) {
    const at::ScalarType type = tensor.scalar_type();
    TORCH_CHECK_TYPE(type == at::kFloat || type == at::kBFloat16 || type == at::kHalf, what, " is ",
                     type, ", but must be float32, bfloat16 or float16.");
  }

  static Handle issue(Backend& backend, const Operation& operation, const Tensor& input,
                      const Quantiser& quantiser, bool async,
                      c10::function_ref<void(Planner)> plan) {
    return backend.issue(operation, input, manner(async), [&](Planner planner) {
      check_float(input, "the tensor");
      plan(planner);
      planner.batch.launch = quantiser;
    });
  }

  static Handle all_reduce(Backend& backend, const Tensor& tensor, const c10d::ReduceOp& op,
                           const Quantiser& quantiser, bool async) {
    return issue(backend, Backend::kAllReduce.advancing(Backend::averages(op)), tensor, quantiser,
                 async, [&](Planner plan) { plan.all_reduce(tensor, op); });
  }

  static Handle reduce_scatter(Backend& backend, const Tensor& output, const Tensor& input,
                               const c10d::ReduceOp& op, const Quantiser& quantiser, bool async) {
    return issue(backend, Backend::kReduceScatter, input, quantiser, async,
                 [&](Planner plan) { plan.reduce_scatter(output, input, op); });
  }

  static Handle all_gather(Backend& backend, const Tensor& output, const Tensor& input,
                           const Quantiser& quantiser, bool async) {
    return issue(backend, Backend::kAllGather, input, quantiser, async,
                 [&](Planner plan) { plan.all_gather(output, input); });
  }

  static Handle from_int8(Backend& backend, const Tensor& output, const Tensor& input,
                          const Tensor& scale, const std::optional<Tensor>& offset, bool async) {
    return backend.issue(Backend::kAllReduce.advancing(), input, manner(async), [&](Planner plan) {
      check_float(output, "the output");
      check_float(scale, "the scale");
      TORCH_CHECK_TYPE(input.scalar_type() == at::kChar, "the input is ", input.scalar_type(),
                       ", but must be int8.");
      TORCH_CHECK_VALUE(output.sizes() == input.sizes(), "the input has the shape ", input.sizes(),
                        ", but the output ", output.sizes(), ".");
      const auto check_channels = [&](const Tensor& row, const char* what) {
        const int64_t width = input.dim() == 0 ? 1 : input.size(-1);
        TORCH_CHECK_VALUE(row.numel() == 1 || (row.numel() == width && row.size(-1) == width), what,
                          " has the shape ", row.sizes(), ", but must be one value or a row of ",
                          width, ".");
      };
      check_channels(scale, "the scale");
      check_storage(scale);  // before it is viewed
      if (offset) check_channels(*offset, "the offset");

      // Each type needs a call of its own in the batch. Only the last is kept.
      Batch& batch = plan.batch;
      const auto dtype = batch.add(TUTTI_ALL_REDUCE, scale).dtype;
      const int64_t channels = std::max(scale.numel(), offset ? offset->numel() : 0);
      const PlainTensors plain;
      const Block scales = batch.read(scale.reshape(-1).expand(channels));
      const Block offsets = offset ? batch.read(*offset) : Block{};
      const tutti_quant_scales given{
          sizeof given, dtype,        std::max<size_t>(batch.count(scales), 1),
          scales.data,  offsets.data, batch.count(offsets)};
      batch.add(TUTTI_ALL_REDUCE, input);
      const Block in = batch.read(input);
      batch.calls().clear();
      tutti_call& call = batch.add(TUTTI_ALL_REDUCE, output);
      call.in = in.data;
      call.out = batch.write(output, {in, scales, offsets}).data;
      call.count = in.bytes;
      batch.launch = [given](tutti_comm* comm, const tutti_call& c, tutti_stream* stream) {
        return tutti_dequantised_all_reduce(comm, static_cast<const int8_t*>(c.in), c.out, c.count,
                                            c.dtype, &given, stream);
      };
    });
  }
};

}  // namespace tutti::python
