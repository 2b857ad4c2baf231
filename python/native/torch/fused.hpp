// Computation fused with collectives. PyTorch itself computes the tiles, so the process gets no
// second matrix library and no second pool of threads.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>
#include <tutti/fused.h>

#include "backend.hpp"

namespace tutti::python {

/// One call, from its tensors' checks to the exception of a callback that failed.
class FusedCall {
 public:
  using Optional = std::optional<at::Tensor>;

  FusedCall(Backend& backend, tutti_call_kind kind)
      : comm_(backend.group()->comm()), kind_(kind), ranks_(backend.getSize()) {
    backend.group()->await_collectives();  // their results may be this call's inputs
  }

  /// Returns the result, and the gathered input if that is asked for.
  std::pair<at::Tensor, Optional> matmul(const at::Tensor& input, const at::Tensor& given_weight,
                                         const Optional& given_bias, bool transposed, Optional out,
                                         int64_t tiles, bool keeps_gathered) {
    const PlainTensors plain;
    at::Tensor a, weight, bias;
    Optional gathered;
    tutti_product product{.struct_size = sizeof product, .multiply = multiply, .context = this};
    or_refuse([&] {
      for (const Optional& tensor : {Optional(input), Optional(given_weight), given_bias, out}) {
        if (tensor) check(*tensor, input.scalar_type());
      }
      TORCH_CHECK_TYPE(type_ == at::kFloat || type_ == at::kBFloat16 || type_ == at::kHalf,
                       "the tensors have type ", type_, ". Pass float32, bfloat16 or float16.");
      TORCH_CHECK_VALUE(input.dim() >= 2 && given_weight.dim() == 2,
                        "the input and the weight have ", input.dim(), " and ", given_weight.dim(),
                        " dimensions, but need at least 2 and exactly 2.");
      TORCH_CHECK_VALUE(tiles >= 0, "tiles is ", tiles, ", but must not be negative.");
      const int64_t k = given_weight.size(transposed ? 1 : 0);
      const int64_t n = given_weight.size(transposed ? 0 : 1);
      TORCH_CHECK_VALUE(input.size(-1) == k, "the input has rows of ", input.size(-1),
                        " elements, but the weight takes ", k, ". Check `transposed`.");
      TORCH_CHECK_VALUE(!given_bias || given_bias->sizes() == at::IntArrayRef{n},
                        "the bias has shape ", given_bias->sizes(), ", but must have [", n, "].");

      at::DimVector shape = output_shape(input);
      if (keeps_gathered) gathered = at::empty(shape, input.options());
      shape.back() = n;
      if (!out) out = at::empty(shape, input.options());
      check_output(*out, shape);

      // A weight whose rows, or whose columns, are runs of memory is used where it is.
      const auto lies_in_runs = [&](int outer) {
        return given_weight.stride(1 - outer) == 1 &&
               given_weight.stride(outer) >= given_weight.size(1 - outer);
      };
      const int outer = !lies_in_runs(0) && lies_in_runs(1) ? 1 : 0;
      const bool as_it_is = lies_in_runs(outer) && !given_weight.is_neg();
      a = packed(input);
      weight = as_it_is ? given_weight : packed(given_weight);
      if (given_bias) bias = packed(*given_bias);
      product.dtype = dtype_;
      product.transposed = transposed != (as_it_is && outer == 1);
      product.m = c10::multiply_integers(input.sizes().slice(0, input.dim() - 1));
      product.k = k;
      product.n = n;
      product.a = a.const_data_ptr();
      product.weight = weight.const_data_ptr();
      product.weight_stride = as_it_is ? weight.stride(outer) : 0;
      product.bias = given_bias ? bias.const_data_ptr() : nullptr;
      product.out = out->data_ptr();
      product.gathered = gathered ? gathered->data_ptr() : nullptr;
      product.tiles = tiles;
    });
    advance_version(*out);
    finish((kind_ == TUTTI_ALL_REDUCE ? tutti_matmul_all_reduce
            : kind_ == TUTTI_REDUCE_SCATTER
                ? tutti_matmul_reduce_scatter
                : tutti_all_gather_matmul)(comm_.get(), &product, nullptr));
    return {*out, gathered};
  }

  /// `block` is a reduction's output, or an all-gather's input.
  void tiled(const at::Tensor& block, const pybind11::handle& callback, const c10d::ReduceOp& op,
             int64_t tile_rows) {
    const bool gathers = kind_ == TUTTI_ALL_GATHER;
    tutti_tiled_call call{.struct_size = sizeof call, .kind = kind_, .context = this};
    at::Tensor dense;
    or_refuse([&] {
      check(block, block.scalar_type());
      TORCH_CHECK_VALUE(block.dim() >= 1, "the tensor has no dimension to cut.");
      TORCH_CHECK_VALUE(tile_rows >= 0, "tile_rows is ", tile_rows, ", but must not be negative.");
      TORCH_CHECK_VALUE(op != c10d::ReduceOp::PREMUL_SUM,
                        "PREMUL_SUM cannot be fused. Scale the tiles.");
      if (!gathers) check_output(block, block.sizes());
      dense = packed(block);
      call.op = op_of(op);
    });
    callback_ = callback;
    tile_shape_ = block.sizes();
    call.dtype = dtype_;
    call.rows = block.size(0);
    call.row_length = c10::multiply_integers(block.sizes().slice(1));
    call.tile_rows = tile_rows;
    if (gathers) {
      call.in = dense.const_data_ptr();
      call.consume = visit<const void>;
    } else {
      advance_version(block);
      call.out = dense.data_ptr();
      call.produce = visit<void>;
    }
    finish(tutti_submit_tiled(comm_.get(), &call, nullptr));
  }

 private:
  void check(const at::Tensor& tensor, at::ScalarType type) {
    TORCH_CHECK_VALUE(tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
                          !tensor.key_set().has_any(c10::python_ks),
                      "fused calls take plain, dense CPU tensors.");
    check_storage(tensor);
    TORCH_CHECK_VALUE(!tensor.requires_grad() || !at::GradMode::is_enabled(),
                      "fused calls record no gradients. Call them under torch.no_grad(), or inside "
                      "an autograd.Function.");
    TORCH_CHECK_TYPE(tensor.scalar_type() == type, "the tensors have types ", type, " and ",
                     tensor.scalar_type(), ", but must have one.");
    const std::optional<tutti_dtype> dtype = dtype_of(type);
    TORCH_CHECK_TYPE(dtype && !tensor.is_complex(), "fused calls do not take the type ", type, ".");
    type_ = type;
    dtype_ = *dtype;
  }

  static at::Tensor packed(const at::Tensor& tensor) { return tensor.resolve_neg().contiguous(); }

  static void check_output(const at::Tensor& out, at::IntArrayRef shape) {
    TORCH_CHECK_VALUE(!out.is_neg(), "`out` is lazily negated. Pass out.resolve_neg().");
    TORCH_CHECK_VALUE(out.sizes() == shape && out.is_contiguous(),
                      "`out` must be contiguous, with shape ", shape, ". It has shape ",
                      out.sizes(), " and strides ", out.strides(), ".");
  }

  at::DimVector output_shape(const at::Tensor& input) const {
    at::DimVector shape(input.sizes());
    if (kind_ == TUTTI_ALL_GATHER) shape[0] *= ranks_;
    if (kind_ == TUTTI_REDUCE_SCATTER) {
      TORCH_CHECK_VALUE(shape[0] % ranks_ == 0, "the first dimension is ", shape[0],
                        ", which does not make ", ranks_, " equal parts.");
      shape[0] /= ranks_;
    }
    return shape;
  }

  void or_refuse(c10::function_ref<void()> prepare) const {
    try {
      prepare();
    } catch (const std::exception&) {
      refuse(comm_.get(), kind_);
      rethrow_within(c10::str("rank ", tutti_comm_rank(comm_.get()), " of ", ranks_, ": "));
    }
  }

  tutti_status guarded(c10::function_ref<void()> body) {
    try {
      body();
      return TUTTI_OK;
    } catch (const std::exception& error) {
      failure_ = std::current_exception();
      return fail_with(error);
    }
  }

  void finish(tutti_status status) const {
    raise_if_interrupted();
    if (failure_) std::rethrow_exception(failure_);
    raise_on_failure(status);
  }

  at::Tensor view(const void* data, at::IntArrayRef shape,
                  at::OptionalIntArrayRef strides = {}) const {
    return at::for_blob(const_cast<void*>(data), shape)
        .strides(strides)
        .options(type_)
        .target_device(at::kCPU)
        .make_tensor();
  }

  static tutti_status multiply(void* context, const tutti_product* part) {
    auto& self = *static_cast<FusedCall*>(context);
    return self.guarded([&] {
      const auto [m, k, n, stride] = std::array<int64_t, 4>{
          int64_t(part->m), int64_t(part->k), int64_t(part->n), int64_t(part->weight_stride)};
      const std::array<int64_t, 2> strides{part->transposed != 0 ? 1 : stride,
                                           part->transposed != 0 ? stride : 1};
      const at::Tensor a = self.view(part->a, {m, k});
      const at::Tensor weight = self.view(part->weight, {k, n}, at::IntArrayRef(strides));
      at::Tensor out = self.view(part->out, {m, n});
      if (part->bias == nullptr) {
        at::mm_out(out, a, weight);
      } else {
        at::addmm_out(out, self.view(part->bias, {n}), a, weight);
      }
    });
  }

  template <class Void>
  static tutti_status visit(void* context, size_t first_row, size_t rows, Void* data) {
    auto& self = *static_cast<FusedCall*>(context);
    return self.guarded([&] {
      self.tile_shape_[0] = static_cast<int64_t>(rows);
      // The unwinding by which Python ends a daemon thread cannot pass through the library.
      const auto at_exit = c10::make_scope_exit(park_if_python_has_ended);
      at::Tensor tile = [&] {
        const c10::InferenceMode with_version_counter(false);
        return self.view(data, self.tile_shape_);
      }();
      const c10::Storage lent = tile.storage();
      const c10::VariableVersion writes = tile.unsafeGetTensorImpl()->version_counter();
      const pybind11::gil_scoped_acquire gil;
      const auto take_back = c10::make_scope_exit([&] {
        park_if_python_has_ended();
        if (lent.use_count() > 1) give_own_memory(lent);
      });
      self.callback_(pybind11::slice(first_row, first_row + rows, 1), at::Tensor(std::move(tile)));
      TORCH_CHECK_VALUE(
          !std::is_const_v<Void> || writes.current_version() == 0,
          "`consume` wrote to its tile, which other ranks may read. Write to a clone.");
    });
  }

  /// A tile's memory is only lent. Whoever keeps the tile or a view of it is left with a copy.
  static void give_own_memory(const c10::Storage& lent) {
    at::DataPtr own = c10::GetCPUAllocator()->allocate(lent.nbytes());
    std::copy_n(static_cast<const char*>(lent.data()), lent.nbytes(),
                static_cast<char*>(own.get()));
    lent.set_data_ptr_noswap(std::move(own));
  }

  SharedComm comm_;
  tutti_call_kind kind_;
  int64_t ranks_;
  at::ScalarType type_{};
  tutti_dtype dtype_{};
  pybind11::handle callback_;
  at::DimVector tile_shape_;
  std::exception_ptr failure_;
};

inline void bind_fused(pybind11::module_& module) {
  using Optional = FusedCall::Optional;
  const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
  module.def(
      "fused_matmul",
      [](Backend& backend, int kind, const at::Tensor& input, const at::Tensor& weight,
         const Optional& bias, bool transposed, const Optional& out, int64_t tiles, bool keeps) {
        return FusedCall(backend, static_cast<tutti_call_kind>(kind))
            .matmul(input, weight, bias, transposed, out, tiles, keeps);
      },
      without_gil);
  module.def(
      "fused_tiles",
      [](Backend& backend, int kind, const at::Tensor& block, const pybind11::handle& callback,
         const c10d::ReduceOp& op, int64_t tile_rows) {
        FusedCall(backend, static_cast<tutti_call_kind>(kind))
            .tiled(block, callback, op, tile_rows);
      },
      without_gil);
}

}  // namespace tutti::python
