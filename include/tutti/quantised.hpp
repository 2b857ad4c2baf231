// Quantised collectives for C++20: a header-only layer over quantised.h, which states what each
// call does. Buffers that do not fit are refused as by Comm.
#ifndef TUTTI_QUANTISED_HPP
#define TUTTI_QUANTISED_HPP

#include <tutti/quantised.h>

#include <tutti/tutti.hpp>

namespace tutti {
inline namespace v1 {

/// Options, and the state that their flags need. With a flag, keep one for each tensor.
class Quantiser {
 public:
  /// Sets struct_size itself, and makes a state if a flag is set and none is given.
  explicit Quantiser(tutti_quant_options options = {}) : options_(options) {
    options_.struct_size = sizeof options_;
    if (options_.flags == 0 || options_.state != nullptr) return;
    state_.reset(detail::result_of<tutti_quant_state*>(tutti_quant_state_create));
    options_.state = state_.get();
  }

  void all_reduce(const Comm& comm, In in, Out out, tutti_op op = TUTTI_SUM, On on = {}) const {
    detail::expect_fit(comm.get(), detail::fits(in, out, in.count), on.stream);
    check(tutti_quantised_all_reduce(comm.get(), in.data, out.data, in.count, in.dtype, op,
                                     &options_, on.stream));
  }
  void reduce_scatter(const Comm& comm, In in, Out out, tutti_op op = TUTTI_SUM, On on = {}) const {
    const size_t whole = out.count * detail::ranks_of(comm.get());
    detail::expect_fit(comm.get(), detail::fits(out, in, whole), on.stream);
    check(tutti_quantised_reduce_scatter(comm.get(), in.data, out.data, out.count, in.dtype, op,
                                         &options_, on.stream));
  }
  void all_gather(const Comm& comm, In in, Out out, On on = {}) const {
    const size_t whole = in.count * detail::ranks_of(comm.get());
    detail::expect_fit(comm.get(), detail::fits(in, out, whole), on.stream);
    check(tutti_quantised_all_gather(comm.get(), in.data, out.data, in.count, in.dtype, &options_,
                                     on.stream));
  }

 private:
  tutti_quant_options options_;
  std::unique_ptr<tutti_quant_state, detail::Deleter<tutti_quant_state_destroy>> state_;
};

/// Sums (in + offset) * scale over the ranks. `in` is int8, and `scale` has one element for each
/// channel.
inline void dequantised_all_reduce(const Comm& comm, In in, Out out, In scale, In offset = {},
                                   On on = {}) {
  const bool fitting = in.dtype == TUTTI_INT8 && in.count == out.count &&
                       (offset.count == 0 || offset.dtype == scale.dtype);
  detail::expect_fit(comm.get(), fitting, on.stream);
  const tutti_quant_scales scales{sizeof scales,
                                  scale.dtype,
                                  scale.count,
                                  scale.data,
                                  offset.count != 0 ? offset.data : nullptr,
                                  offset.count};
  check(tutti_dequantised_all_reduce(comm.get(), static_cast<const int8_t*>(in.data), out.data,
                                     in.count, out.dtype, &scales, on.stream));
}

}  // namespace v1
}  // namespace tutti

#endif
