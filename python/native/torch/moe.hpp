// Routings, dispatch and combine, for tutti.moe.
#pragma once

#include <torch/csrc/utils/pybind.h>
#include <tutti/moe.h>

#include <bit>

#include "backend.hpp"

namespace tutti::python {

class Routing {
 public:
  static void bind(pybind11::module_& module) {
    namespace py = pybind11;
    const py::call_guard<py::gil_scoped_release> without_gil;
    // Each second overload takes what the first cannot, so that peers learn of that mistake too.
    module.def("route", &route, without_gil);
    module.def("route", [](Backend& backend, const py::args& given) {
      refuse_types(*backend.issuer(), kRoute, given,
                   "a tensor of choices, integers for the counts and the name of a layout");
    });
    py::class_<Routing>(module, "Routing")
        .def("move", &Routing::move, without_gil)
        .def("move",
             [](const Routing& self, bool combines, bool /*blocking*/, const py::args& given) {
               refuse_types(*self.issuer_, combines ? kCombine : kDispatch, given,
                            "tensors for the rows, the weights and `out`, and a dtype as format");
             })
        .def("agree", &Routing::agree, without_gil)
        .def(
            "refuse",
            [](const Routing& self) { self.issuer_->group()->refuse(kDispatch.kind, false); },
            without_gil)
        .def("table", &Routing::table)
        .def_readonly("top_k", &Routing::top_k_)
        .def_property_readonly("rows", [](const Routing& self) { return self.info().rows; })
        .def_property_readonly("local_experts", [](const Routing& self) {
          const int first = self.info().first_expert;
          return std::pair(first, first + self.info().local_experts);
        });
  }

 private:
  using Tensor = at::Tensor;
  using Optional = std::optional<Tensor>;
  /// A tensor, and the handle to wait for if the call did not block.
  using Outcome = std::pair<Tensor, Backend::Handle>;

  static constexpr c10d::OpType kType = c10d::OpType::ALLTOALL;
  static constexpr Operation kRoute{"tutti:routing", kType, TUTTI_ALL_TO_ALL};
  static constexpr Operation kDispatch{"tutti:dispatch", kType, TUTTI_ALL_TO_ALL, true};
  static constexpr Operation kCombine{"tutti:combine", kType, TUTTI_ALL_TO_ALL, true};
  /// From here on, malloc takes fresh pages from the system for a tensor.
  static constexpr int64_t kLeastPooledBytes = 128 << 10;

  static Manner manner(bool blocking) {
    Manner result;
    result.blocking = blocking;
    return result;
  }

  static void refuse_types(Issuer& issuer, const Operation& operation, const pybind11::args& given,
                           const char* wanted) {
    std::vector<const char*> names;
    for (const pybind11::handle argument : given) names.push_back(Py_TYPE(argument.ptr())->tp_name);
    const pybind11::gil_scoped_release without_gil;
    issuer.issue(operation, {}, manner(true), [&](Planner) {
      TORCH_CHECK_TYPE(false, "the arguments are of the types ", c10::Join(", ", names), ". Pass ",
                       wanted, ".");
    });
  }

  static void check_matrix(const Tensor& tensor, const char* what) {
    TORCH_CHECK_VALUE(tensor.is_cpu(), "`", what, "` is on ", tensor.device(),
                      ", but dispatch and combine serve CPUs. Move it there.");
    TORCH_CHECK_TYPE(tensor.layout() == at::kStrided && !tensor.is_nested() &&
                         !tensor.is_quantized() && !tensor.key_set().has_any(c10::python_ks),
                     "`", what,
                     "` is sparse, nested, quantised or a wrapper. Pass a plain tensor.");
    TORCH_CHECK_VALUE(tensor.dim() == 2, "`", what, "` has the shape ", tensor.sizes(),
                      ", but must have two dimensions.");
    check_storage(tensor);
  }

  static void check_shape(const Tensor& tensor, const char* what, int64_t rows, int64_t columns) {
    TORCH_CHECK_VALUE(tensor.size(0) == rows && tensor.size(1) == columns, "`", what,
                      "` has the shape ", tensor.sizes(), ", but this routing needs [", rows, ", ",
                      columns, "].");
  }

  static Routing route(Backend& backend, const Tensor& choices, int experts,
                       const std::optional<std::vector<int>>& experts_per_rank,
                       const std::string& layout, int64_t alignment,
                       std::optional<int64_t> capacity) {
    Routing made;
    made.issuer_ = backend.issuer();
    made.issuer_->group()->await_collectives();  // their results may be the choices
    tutti_routing_options options{.struct_size = sizeof options, .experts = experts};
    Tensor dense;
    const auto create = [&](tutti_comm* comm) {
      tutti_routing* routing = nullptr;
      const tutti_status status = tutti_routing_create(
          comm, &options, dense.const_data_ptr<int64_t>(), made.tokens_, &routing);
      made.routing_.reset(routing, tutti_routing_destroy);
      raise_if_interrupted();
      if (status == TUTTI_OK) return;
      const std::string why = last_error();
      TORCH_CHECK_VALUE(tutti_comm_status(comm) != TUTTI_OK, why);  // the group is still usable
      C10_THROW_ERROR(DistBackendError, why);
    };
    made.issuer_->issue(kRoute, {}, manner(true), [&](Planner plan) {
      check_matrix(choices, "choices");
      TORCH_CHECK_TYPE(choices.scalar_type() == at::kLong || choices.scalar_type() == at::kInt,
                       "`choices` is ", choices.scalar_type(), ", but must be int64 or int32.");
      TORCH_CHECK_VALUE(layout == "expert_major" || layout == "flat", "the layout is '", layout,
                        "', but must be 'expert_major' or 'flat'.");
      TORCH_CHECK_VALUE(alignment >= 1, "the alignment is ", alignment, ", but must be 1 or more.");
      TORCH_CHECK_VALUE(capacity.value_or(1) >= 1, "the capacity is ", capacity.value_or(1),
                        ", but must be 1 or more, or None for any number of rows.");
      if (experts_per_rank) {
        TORCH_CHECK_VALUE(experts_per_rank->size() == plan.size, "experts_per_rank has ",
                          experts_per_rank->size(), " entries, but needs one for each rank.");
        options.experts_per_rank = experts_per_rank->data();
      }
      made.tokens_ = choices.size(0);
      made.top_k_ = choices.size(1);
      made.ranks_ = backend.getSize();
      made.is_flat_ = layout == "flat";
      options.top_k = static_cast<int>(std::min<int64_t>(made.top_k_, INT_MAX));
      options.layout = made.is_flat_ ? TUTTI_FLAT : TUTTI_EXPERT_MAJOR;
      options.alignment = alignment;
      options.capacity = capacity.value_or(0);
      const PlainTensors plain;
      dense = choices.resolve_neg().to(at::kLong).contiguous();
      plan.batch.steps = create;
    });
    return made;
  }

  const tutti_routing_info& info() const { return *tutti_routing_describe(routing_.get()); }
  int64_t rows() const { return static_cast<int64_t>(info().rows); }

  /// A copy of the array of that name, if the layout has it.
  Optional table(const std::string& name) const {
    const auto copy = [](const int64_t* values, at::IntArrayRef shape) {
      const PlainTensors plain;
      Tensor tensor = at::empty(shape, at::kLong);
      std::copy_n(values, tensor.numel(), tensor.data_ptr<int64_t>());
      return tensor;
    };
    const tutti_routing_info& all = info();
    if (name == "expert_counts") return copy(all.expert_counts, all.local_experts);
    if (name == "rank_counts") return copy(all.rank_counts, ranks_);
    if (name == "expert_offsets" && !is_flat_) return copy(all.expert_offsets, all.local_experts);
    if (name == "row_choices" && !is_flat_) return copy(all.row_choices, rows());
    if (name == "row_experts" && is_flat_) return copy(all.row_experts, {rows(), top_k_});
    return std::nullopt;
  }

  /// Fresh pages would cost more than moving the rows. The number of rows changes from batch to
  /// batch, so the pool is asked for one of four sizes in each octave.
  static Tensor new_rows(int64_t rows, int64_t hidden, at::ScalarType type) {
    const PlainTensors plain;
    const size_t bytes =
        at::detail::computeStorageNbytesContiguous({rows, hidden}, elementSize(type));
    if (bytes < kLeastPooledBytes) return at::empty({rows, hidden}, type);
    const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(rows * hidden) / 4);
    Tensor tensor =
        BufferPool::of_this_process()->tensor((rows * hidden + step - 1) / step * step, type);
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous({rows, hidden});
    tensor.storage().set_nbytes(bytes);  // or torch.save would store what lies beyond
    return tensor;
  }

  /// The part of `out` that gets the result. That of a dispatch may have rows to spare.
  static Tensor part_of(const Tensor& out, int64_t rows, int64_t hidden, bool may_be_longer) {
    check_matrix(out, "out");
    TORCH_CHECK_VALUE(!out.requires_grad(), "`out` requires a gradient. Pass out.detach().");
    TORCH_CHECK_VALUE(!out.is_inference() || c10::InferenceMode::is_enabled(),
                      "`out` was made in inference mode, and can be written only in that mode.");
    Tensor part = may_be_longer && out.size(0) > rows ? out.narrow(0, 0, rows) : out;
    check_shape(part, "out", rows, hidden);
    return part;
  }

  /// Returns where the library finds them.
  Block add_weights(Batch& batch, const Tensor& weights) const {
    check_matrix(weights, "weights");
    check_shape(weights, "weights", tokens_, top_k_);
    TORCH_CHECK_TYPE(!weights.is_complex(), "`weights` is complex, but must be real.");
    // The conversion reads them now, and they may be the result of an earlier collective.
    if (weights.scalar_type() != at::kFloat) issuer_->group()->await_collectives();
    const PlainTensors plain;
    const Tensor floats = weights.to(at::kFloat);
    batch.add(kCombine.kind, floats);  // a type needs a call of its own, which is not kept
    const Block block = batch.read(floats);
    batch.calls().clear();
    return block;
  }

  Outcome move(bool combines, bool blocking, const Tensor& input, const Optional& weights,
               std::optional<at::ScalarType> format, const Optional& out) const {
    const Operation& operation = combines ? kCombine : kDispatch;
    // Peers wait on the host, so a device's tensor must be refused there too.
    const at::TensorList inputs = input.is_cpu() ? at::TensorList(input) : at::TensorList();
    Tensor result;
    Backend::Handle work = issuer_->issue(operation, inputs, manner(blocking), [&](Planner plan) {
      const char* const what = combines ? "rows" : "tokens";
      check_matrix(input, what);
      const at::ScalarType type = input.scalar_type();
      TORCH_CHECK_TYPE(type == at::kFloat || type == at::kBFloat16 || type == at::kHalf, "`", what,
                       "` is ", type, ", but must be float32, bfloat16 or float16.");
      const int64_t hidden = input.size(1);
      check_shape(input, what, combines ? rows() : tokens_, hidden);
      tutti_moe_call call{.struct_size = sizeof call, .hidden = static_cast<size_t>(hidden)};
      if (format) {
        TORCH_CHECK_VALUE(
            format == at::kChar || format == at::kFloat8_e4m3fn || format == at::kFloat8_e5m2,
            "the format is ", *format, ", but must be int8, float8_e4m3fn or float8_e5m2.");
        call.flags |= TUTTI_MOE_QUANTISED;
        call.format = dtype_of(*format).value_or(TUTTI_INT8);
      }
      Batch& batch = plan.batch;
      const Block weight_block = weights ? add_weights(batch, *weights) : Block{};
      call.weights = reinterpret_cast<const float*>(weight_block.data);
      if (weights) call.flags |= TUTTI_MOE_WEIGHTED;
      const int64_t out_rows = combines ? tokens_ : rows();
      result = out ? part_of(*out, out_rows, hidden, !combines) : new_rows(out_rows, hidden, type);
      call.dtype = batch.add(operation.kind, input).dtype;
      const Block in = batch.read(input);
      call.in = in.data;
      call.out = batch.write(result, {in, weight_block}).data;
      batch.launch = [routing = routing_, call, combines](tutti_comm*, const tutti_call&,
                                                          tutti_stream* stream) {
        return (combines ? tutti_combine : tutti_dispatch)(routing.get(), &call, stream);
      };
    });
    return {std::move(result), std::move(work)};
  }

  /// The tensor gets the bits that any rank has set.
  Outcome agree(uint8_t bits, bool blocking) const {
    Tensor all;
    Backend::Handle work =
        issuer_->issue(Backend::kAllReduce, {}, manner(blocking), [&](Planner plan) {
          const PlainTensors plain;
          all = at::empty({}, at::kByte);
          *all.data_ptr<uint8_t>() = bits;
          plan.all_reduce(all, c10d::ReduceOp::BOR);
        });
    return {std::move(all), std::move(work)};
  }

  // Not the backend, which may go on to another communicator.
  std::shared_ptr<Issuer> issuer_;
  std::shared_ptr<tutti_routing> routing_;
  int64_t tokens_ = 0;
  int64_t top_k_ = 0;
  int64_t ranks_ = 0;
  bool is_flat_ = false;
};

}  // namespace tutti::python
