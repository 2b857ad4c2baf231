// From tensors to the library's calls.
#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "errors.hpp"
#include "memory.hpp"
#include "streams.hpp"

namespace tutti::python {

/// Hides our copies from autograd, inference mode and Python's dispatch modes.
class PlainTensors {
  at::AutoDispatchBelowADInplaceOrView below_autograd_;
  c10::impl::ExcludeDispatchKeyGuard below_python_{c10::python_ks};
};

inline std::optional<tutti_dtype> dtype_of(at::ScalarType type) {
  // clang-format off
  switch (c10::toRealValueType(type)) {
    case at::kChar: return TUTTI_INT8;
    case at::kByte: return TUTTI_UINT8;
    case at::kShort: return TUTTI_INT16;
    case at::kUInt16: return TUTTI_UINT16;
    case at::kInt: return TUTTI_INT32;
    case at::kUInt32: return TUTTI_UINT32;
    case at::kLong: return TUTTI_INT64;
    case at::kUInt64: return TUTTI_UINT64;
    case at::kBool: return TUTTI_BOOL;
    case at::kHalf: return TUTTI_FLOAT16;
    case at::kBFloat16: return TUTTI_BFLOAT16;
    case at::kFloat: return TUTTI_FLOAT32;
    case at::kDouble: return TUTTI_FLOAT64;
    case at::kFloat8_e4m3fn: return TUTTI_FLOAT8_E4M3;
    case at::kFloat8_e5m2: return TUTTI_FLOAT8_E5M2;
    default: return std::nullopt;
  }
  // clang-format on
}

inline tutti_op op_of(const c10d::ReduceOp& op) {
  // clang-format off
  switch (op.op_) {
    case c10d::ReduceOp::SUM: return TUTTI_SUM;
    case c10d::ReduceOp::AVG: return TUTTI_AVERAGE;
    case c10d::ReduceOp::PRODUCT: return TUTTI_PRODUCT;
    case c10d::ReduceOp::MIN: return TUTTI_MIN;
    case c10d::ReduceOp::MAX: return TUTTI_MAX;
    case c10d::ReduceOp::BAND: return TUTTI_AND;
    case c10d::ReduceOp::BOR: return TUTTI_OR;
    case c10d::ReduceOp::BXOR: return TUTTI_XOR;
    case c10d::ReduceOp::PREMUL_SUM: return TUTTI_SCALED_SUM;
    default: TORCH_CHECK_VALUE(false, int{op.op_}, " is not a ReduceOp.");
  }
  // clang-format on
}

/// Combines two of one rank's tensors, as a reduction would.
inline void fold(const at::Tensor& into, const at::Tensor& other, tutti_op op) {
  // clang-format off
  switch (op) {
    case TUTTI_PRODUCT: into.mul_(other); break;
    case TUTTI_MIN: into.copy_(at::minimum(into, other)); break;
    case TUTTI_MAX: into.copy_(at::maximum(into, other)); break;
    case TUTTI_AND: into.bitwise_and_(other); break;
    case TUTTI_OR: into.bitwise_or_(other); break;
    case TUTTI_XOR: into.bitwise_xor_(other); break;
    default: into.add_(other);
  }
  // clang-format on
}

/// The calls that serve one PyTorch operation, and the tensors that they use. A tensor that the
/// library cannot use as it lies is replaced by a dense copy. Every call reads the values from
/// before the operation, and where outputs overlap, the last one listed stays.
class Batch {
 public:
  /// Like Gloo, it moves bytes of no type, and takes a device's tensors through the
  /// host.
  explicit Batch(bool like_gloo = false) : like_gloo_(like_gloo) {}

  /// Begins a call on tensors of the type of `like`. The methods below fill in the latest call.
  tutti_call& add(tutti_call_kind kind, const at::Tensor& like) {
    for (const Block& output : outputs_) earlier_outputs_.insert(output);
    outputs_.clear();
    type_ = like.scalar_type();
    if (!device_) device_ = like.device();
    if (!device_->is_cpu() && !device_->is_meta() && (like_gloo_ || !kCanUseStreams)) {
      through_host_from_ = current_stream(*device_);
    }
    constexpr std::array kMoves{TUTTI_SEND, TUTTI_RECV, TUTTI_BROADCAST, TUTTI_ALL_GATHER_V,
                                TUTTI_ALL_TO_ALL_V};
    const bool is_untyped = like_gloo_ && std::ranges::count(kMoves, kind) != 0;
    const tutti_dtype dtype =
        is_untyped ? TUTTI_UINT8 : dtype_of(type_).value_or(opaque_dtype(like.element_size()));
    return calls_.emplace_back(
        tutti_call{.struct_size = sizeof(tutti_call), .kind = kind, .dtype = dtype});
  }

  void add_barrier() {
    calls_.push_back({.struct_size = sizeof(tutti_call), .kind = TUTTI_BARRIER});
  }

  void reduce_with(const c10d::ReduceOp& op) {
    tutti_call& call = calls_.back();
    call.op = op_of(op);
    TORCH_CHECK_TYPE(dtype_of(type_), type_, " cannot be reduced. Convert it to another type.");
    TORCH_CHECK_VALUE(!c10::isComplexType(type_) || call.op == TUTTI_SUM ||
                          call.op == TUTTI_AVERAGE || call.op == TUTTI_SCALED_SUM,
                      "complex tensors take only SUM, AVG and PREMUL_SUM.");
    if (call.op != TUTTI_SCALED_SUM) return;
    // Every version has this name of it.
    const auto* factor = static_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
    TORCH_CHECK_VALUE(factor != nullptr, "PREMUL_SUM needs a factor.");
    call.scale = factor->tensor_factor.defined() ? factor->tensor_factor.item<double>()
                                                 : factor->double_factor;
  }

  Block read(const at::Tensor& tensor) {
    const bool as_it_lies = usable(tensor) && !earlier_outputs_.overlaps(block_of(tensor));
    return block_of(as_it_lies ? held_.emplace_back(tensor) : copy_of(tensor));
  }

  /// As above, from a copy if the call would overwrite it, other than by using it as `in_place`.
  Block read(const at::Tensor& tensor, c10::ArrayRef<Block> written, Block in_place) {
    const Block block = read(tensor);
    return block != in_place && overlaps_any(block, written) ? block_of(copy_of(tensor)) : block;
  }

  /// For a tensor that is read and written, or perhaps written only in part.
  Block update(const at::Tensor& tensor) {
    return add_output(tensor, {}) ? outputs_.back() : stand_in(tensor, copy_of(tensor));
  }

  /// One block for several tensors, which all get the result. It starts as tensors[first], and if
  /// the call `reduces`, the others are combined with that.
  Block update_as_one(at::TensorList tensors, size_t first, bool reduces) {
    for (const at::Tensor& tensor : tensors) {
      add_output(tensor, {});
      TORCH_CHECK_VALUE(tensor.sizes() == tensors[first].sizes(), "the tensors have the shapes ",
                        tensors[first].sizes(), " and ", tensor.sizes(), ". Pass one shape.");
    }
    const at::Tensor dense = copy_of(tensors[first]);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (reduces && i != first) folds_.emplace_back(tensors[i], dense);
      stand_in(tensors[i], dense);
    }
    return block_of(dense);
  }

  /// It gets a stand-in if it overlaps any of `inputs`.
  Block write(const at::Tensor& tensor, c10::ArrayRef<Block> inputs = {}) {
    return add_output(tensor, inputs) ? outputs_.back() : stand_in(tensor, dense_like(tensor));
  }

  Blocks write_all(at::TensorList tensors) {
    Blocks blocks;
    blocks.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) blocks.push_back(write(tensor));
    return blocks;
  }

  /// In the library's elements, of which a complex number is two.
  size_t count(const Block& block) const {
    return block.bytes / tutti_dtype_size(calls_.back().dtype);
  }

  /// The blocks of an uneven call, one for each rank. They may lie anywhere, since each is given by
  /// its distance from the lowest: a list of tensors needs no flat copy.
  void send(const Blocks& blocks) {
    tutti_call& call = calls_.back();
    call.in = lay_out(blocks, call.send_counts, call.send_offsets);
  }
  void receive(const Blocks& blocks) {
    tutti_call& call = calls_.back();
    call.out = lay_out(blocks, call.recv_counts, call.recv_offsets);
  }

  void add_result(const at::Tensor& tensor) { results_.push_back(tensor); }
  c10::ArrayRef<at::Tensor> results() const { return results_; }
  c10::SmallVectorImpl<tutti_call>& calls() { return calls_; }
  /// Where all of its tensors are, if it has any.
  std::optional<c10::Device> device() const { return device_; }
  bool on_device() const { return device_ && !device_->is_cpu() && !through_host_from_; }

  /// All that the calls and the copies touch.
  std::vector<at::Tensor> tensors() const {
    std::vector<at::Tensor> all(results_.begin(), results_.end());
    all.insert(all.end(), held_.begin(), held_.end());
    for (const auto& [tensor, dense] : copies_) all.insert(all.end(), {tensor, dense});
    for (const auto& [tensor, dense] : stand_ins_) all.push_back(dense);
    return all;
  }

  /// If set, this makes the batch's only call, at once or on a stream.
  std::function<tutti_status(tutti_comm*, const tutti_call&, tutti_stream*)> launch;

  tutti_status submit(tutti_comm* comm, tutti_stream* stream) {
    return launch ? launch(comm, calls_[0], stream)
                  : tutti_submit(comm, calls_.data(), calls_.size(), stream);
  }

  /// If set, this takes the place of the calls. It makes blocking collectives, of which each may
  /// depend on the one before.
  std::function<void(tutti_comm*)> steps;

  /// Does it all on this thread, once earlier collectives have been unpacked.
  void run(tutti_comm* comm) {
    if (steps) return steps(comm);
    try {
      pack();
    } catch (const std::exception&) {
      refuse(comm, calls_[0].kind);
      throw;
    }
    raise_on_failure(submit(comm, nullptr));
    unpack();
  }

  bool has_copies() const { return !copies_.empty() || !stand_ins_.empty(); }

  /// Fills the copies that the calls read. Call it once earlier collectives have been unpacked, or
  /// behind them on a CUDA stream.
  void pack() const {
    if (copies_.empty()) return;
    const PlainTensors plain;
    const c10::OptionalStreamGuard behind_caller(through_host_from_);
    for (const auto& [tensor, dense] : copies_) dense.copy_(tensor);
    for (const auto& [tensor, dense] : folds_) fold(dense, tensor.to(dense.device()), calls_[0].op);
  }

  /// Fills the tensors that had stand-ins. Call it once the calls have succeeded, or behind
  /// them on their CUDA stream.
  void unpack() const {
    if (stand_ins_.empty()) return;
    const PlainTensors plain;
    const c10::OptionalStreamGuard behind_caller(through_host_from_);
    for (const auto& [tensor, dense] : stand_ins_) tensor.copy_(dense);
  }

 private:
  bool usable(const at::Tensor& tensor) const {
    // The third kind is the simulated device of the tests.
    TORCH_CHECK_TYPE(tensor.is_cpu() || tensor.is_cuda() || tensor.device().is_privateuseone(),
                     "a tensor is on ", tensor.device(), ", but Tutti serves CPUs and CUDA.");
    TORCH_CHECK_VALUE(tensor.device() == device_, "the tensors are on ", device_.value_or(at::kCPU),
                      " and ", tensor.device(), ". Move them to one device.");
    TORCH_CHECK_TYPE(
        tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
        "a tensor is sparse, nested or quantised. Pass a plain one.");
    TORCH_CHECK_TYPE(tensor.scalar_type() == type_, "the tensors mix ", type_, " and ",
                     tensor.scalar_type(), ". Pass one type.");
    check_storage(tensor);
    const auto address = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    return !through_host_from_ && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
           address % tutti_dtype_size(calls_.back().dtype) == 0;
  }

  /// Says whether the library can write to it where it lies.
  bool add_output(const at::Tensor& tensor, c10::ArrayRef<Block> inputs) {
    const bool is_usable = usable(tensor);
    const Block extent{static_cast<std::byte*>(tensor.data_ptr()), extent_of(tensor)};
    const bool is_apart = !earlier_outputs_.overlaps(extent) && !overlaps_any(extent, outputs_) &&
                          !overlaps_any(extent, inputs);
    results_.push_back(tensor);
    outputs_.push_back(extent);
    return is_usable && is_apart;
  }

  static Block block_of(const at::Tensor& dense) {
    return {static_cast<std::byte*>(dense.data_ptr()), dense.nbytes()};
  }

  static bool overlaps_any(const Block& block, c10::ArrayRef<Block> others) {
    return std::ranges::any_of(others, [&](const Block& other) { return block.overlaps(other); });
  }

  at::Tensor dense_like(const at::Tensor& tensor) const {
    const PlainTensors plain;
    return at::empty(tensor.sizes(),
                     through_host_from_ ? tensor.options().device(at::kCPU) : tensor.options());
  }

  const at::Tensor& copy_of(const at::Tensor& tensor) {
    return copies_.emplace_back(tensor, dense_like(tensor)).second;
  }

  Block stand_in(const at::Tensor& tensor, const at::Tensor& dense) {
    at::assert_no_internal_overlap(tensor);
    stand_ins_.emplace_back(tensor, dense);
    return block_of(dense);
  }

  std::byte* lay_out(const Blocks& blocks, const size_t*& counts, const size_t*& offsets) {
    std::byte* lowest = nullptr;
    for (const Block& block : blocks) {
      if (block.bytes != 0 && (lowest == nullptr || block.data < lowest)) lowest = block.data;
    }
    const size_t ranks = blocks.size();
    std::vector<size_t>& table = tables_.emplace_back(2 * ranks);
    for (size_t rank = 0; rank < ranks; ++rank) {
      if (blocks[rank].bytes == 0) continue;
      table[rank] = count(blocks[rank]);
      table[ranks + rank] = count({lowest, static_cast<size_t>(blocks[rank].data - lowest)});
    }
    counts = table.data();
    offsets = table.data() + ranks;
    return lowest;
  }

  bool like_gloo_;
  at::ScalarType type_ = at::kByte;
  std::optional<c10::Device> device_;
  std::optional<c10::Stream> through_host_from_;  // the caller's
  c10::SmallVector<tutti_call, 1> calls_;
  c10::SmallVector<at::Tensor, 1> results_;
  c10::SmallVector<at::Tensor, 1> held_;
  c10::SmallVector<Block, 1> outputs_;  // of the latest call
  BlockSet earlier_outputs_;
  // Each pairs a caller's tensor with a dense one.
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
  std::vector<std::pair<at::Tensor, at::Tensor>> folds_;
  std::vector<std::pair<at::Tensor, at::Tensor>> stand_ins_;
  std::vector<std::vector<size_t>> tables_;
};

}  // namespace tutti::python
