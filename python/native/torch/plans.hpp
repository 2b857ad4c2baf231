// Which calls of the library serve each of PyTorch's operations.
//
// A list of tensors always takes an uneven call, because a rank cannot tell from its own list
// whether the others' are even.
#pragma once

#include "batch.hpp"

namespace tutti::python {

inline const at::Tensor& only(const std::vector<at::Tensor>& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "pass one tensor, not ", tensors.size(), ".");
  return tensors[0];
}

inline const std::vector<at::Tensor>& only(const std::vector<std::vector<at::Tensor>>& lists) {
  TORCH_CHECK_VALUE(lists.size() == 1, "pass one list of tensors, not ", lists.size(), ".");
  return lists[0];
}

/// Adds operations to a batch, as one rank of a group. It throws on unsuitable arguments.
struct Planner {
  Batch& batch;
  size_t rank;
  size_t size;

  void all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op) {
    tutti_call& call = batch.add(TUTTI_ALL_REDUCE, tensor);
    batch.reduce_with(op);
    in_place(call, batch.update(tensor));
  }

  /// Several tensors of one rank are reduced with each other too.
  void all_reduce(const std::vector<at::Tensor>& tensors, const c10d::ReduceOp& op) {
    if (tensors.size() <= 1) return all_reduce(only(tensors), op);
    tutti_call& call = batch.add(TUTTI_ALL_REDUCE, tensors[0]);
    batch.reduce_with(op);
    in_place(call, batch.update_as_one(tensors, 0, true));
  }

  void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int64_t root) {
    tutti_call& call = batch.add(TUTTI_REDUCE, tensor);
    batch.reduce_with(op);
    call.root = checked(root);
    in_place(call, is_me(root) ? batch.update(tensor) : read_as_result(tensor));
  }

  void broadcast(const at::Tensor& tensor, int64_t root) {
    tutti_call& call = batch.add(TUTTI_BROADCAST, tensor);
    call.root = checked(root);
    in_place(call, is_me(root) ? read_as_result(tensor) : batch.write(tensor));
  }

  /// All tensors of all ranks get the root's tensors[source].
  void broadcast(const std::vector<at::Tensor>& tensors, int64_t root, int64_t source) {
    if (tensors.size() <= 1) return broadcast(only(tensors), root);
    TORCH_CHECK_VALUE(source >= 0 && source < std::ssize(tensors), "there is no tensor ", source,
                      " in a list of ", tensors.size(), ".");
    tutti_call& call = batch.add(TUTTI_BROADCAST, tensors[0]);
    call.root = checked(root);
    in_place(call, batch.update_as_one(tensors, source, false));
  }

  void all_gather(const at::Tensor& whole, const at::Tensor& part) {
    collect(batch.add(TUTTI_ALL_GATHER, part), whole, part);
  }

  void all_gather(const std::vector<at::Tensor>& parts, const at::Tensor& part) {
    check_own_part(parts, part);
    tutti_call& call = batch.add(TUTTI_ALL_GATHER_V, part);
    const Blocks out = batch.write_all(parts);
    call.in = batch.read(part, out, out[rank]).data;
    batch.receive(out);
  }

  void reduce_scatter(const at::Tensor& part, const at::Tensor& whole, const c10d::ReduceOp& op) {
    check_parts(whole, part);
    tutti_call& call = batch.add(TUTTI_REDUCE_SCATTER, part);
    batch.reduce_with(op);
    const Block in = batch.read(whole);
    const Block out = write_part(part, in.part(rank, size), in);
    call.in = in.data;
    call.out = out.data;
    call.count = batch.count(out);
  }

  void reduce_scatter(const at::Tensor& part, const std::vector<at::Tensor>& parts,
                      const c10d::ReduceOp& op) {
    check_own_part(parts, part);
    tutti_call& call = batch.add(TUTTI_REDUCE_SCATTER_V, part);
    batch.reduce_with(op);
    const Block out = batch.write(part);
    call.out = out.data;
    batch.send(read_all(parts, at_rank(rank, out)));
  }

  void all_to_all(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& inputs) {
    check_length(outputs);
    check_length(inputs);
    batch.add(TUTTI_ALL_TO_ALL_V, inputs[0]);
    const Blocks out = batch.write_all(outputs);
    batch.send(read_all(inputs, out));
    batch.receive(out);
  }

  void all_to_all(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef output_rows,
                  at::IntArrayRef input_rows) {
    batch.add(TUTTI_ALL_TO_ALL_V, input);
    const Block out = batch.write(output);
    const Block in = batch.read(input, out, output_rows == input_rows ? out : Block{});
    batch.send(split(in, input, input_rows));
    batch.receive(split(out, output, output_rows));
  }

  void gather(const at::Tensor& whole, const at::Tensor& part, int64_t root) {
    tutti_call& call = batch.add(TUTTI_GATHER, part);
    call.root = checked(root);
    if (is_me(root)) return collect(call, whole, part);
    const Block in = batch.read(part);
    call.in = in.data;
    call.count = batch.count(in);
  }

  void gather(const std::vector<std::vector<at::Tensor>>& lists, const at::Tensor& part,
              int64_t root) {
    batch.add(TUTTI_ALL_TO_ALL_V, part);
    if (is_me(root)) check_own_part(only(lists), part);
    const Blocks out = is_me(root) ? batch.write_all(only(lists)) : Blocks(size);
    batch.send(at_rank(checked(root), batch.read(part, out, out[rank])));
    batch.receive(out);
  }

  void scatter(const at::Tensor& part, const std::vector<std::vector<at::Tensor>>& lists,
               int64_t root) {
    batch.add(TUTTI_ALL_TO_ALL_V, part);
    if (is_me(root)) check_own_part(only(lists), part);
    const Blocks out = at_rank(checked(root), batch.write(part));
    batch.send(is_me(root) ? read_all(only(lists), out) : Blocks(size));
    batch.receive(out);
  }

  /// No `peer` means any.
  void message(tutti_call_kind kind, const at::Tensor& tensor, std::optional<int> peer, int tag) {
    TORCH_CHECK_VALUE(tag >= 0, "the tag is ", tag, ", but must not be negative.");
    tutti_call& call = batch.add(kind, tensor);
    call.peer = peer ? checked(*peer) : TUTTI_ANY_SOURCE;
    call.tag = tag;
    in_place(call, kind == TUTTI_SEND ? read_as_result(tensor) : batch.update(tensor));
  }

 private:
  bool is_me(int64_t other) const { return std::cmp_equal(other, rank); }

  int checked(int64_t other) const {
    TORCH_CHECK_VALUE(other >= 0 && std::cmp_less(other, size), "there is no rank ", other,
                      " in a group of ", size, ".");
    return static_cast<int>(other);
  }

  void check_length(const std::vector<at::Tensor>& parts) const {
    TORCH_CHECK_VALUE(parts.size() == size, "a list has ", parts.size(),
                      " tensors, but needs one for each of the ", size, " ranks.");
  }

  void check_own_part(const std::vector<at::Tensor>& parts, const at::Tensor& part) const {
    check_length(parts);
    TORCH_CHECK_VALUE(parts[rank].numel() == part.numel(), "the tensor has ", part.numel(),
                      " elements, but this rank's entry of the list has ", parts[rank].numel(),
                      ".");
  }

  void check_parts(const at::Tensor& whole, const at::Tensor& part) const {
    TORCH_CHECK_VALUE(std::cmp_equal(whole.numel(), part.numel() * size), "one tensor has ",
                      part.numel(), " elements, so the other needs ", size,
                      " times as many, but it has ", whole.numel(), ".");
  }

  void in_place(tutti_call& call, const Block& block) const {
    call.in = call.out = block.data;
    call.count = batch.count(block);
  }

  void collect(tutti_call& call, const at::Tensor& whole, const at::Tensor& part) {
    check_parts(whole, part);
    const Block out = batch.write(whole);
    const Block in = batch.read(part, out, out.part(rank, size));
    call.in = in.data;
    call.out = out.data;
    call.count = batch.count(in);
  }

  Block read_as_result(const at::Tensor& tensor) {
    batch.add_result(tensor);
    return batch.read(tensor);
  }

  /// A part that lies in the whole, but not at its own place, gets a stand-in.
  Block write_part(const at::Tensor& part, const Block& own, const Block& whole) {
    const bool at_own_place = part.has_storage() && part.const_data_ptr() == own.data;
    return at_own_place ? batch.write(part) : batch.write(part, whole);
  }

  Blocks read_all(const std::vector<at::Tensor>& tensors, const Blocks& written) {
    Blocks blocks(size);
    for (size_t i = 0; i < size; ++i) blocks[i] = batch.read(tensors[i], written, written[i]);
    return blocks;
  }

  Blocks at_rank(size_t other, const Block& block) const {
    Blocks blocks(size);
    blocks[other] = block;
    return blocks;
  }

  /// Cuts along the first dimension: evenly if `rows` is empty.
  Blocks split(Block rest, const at::Tensor& tensor, at::IntArrayRef rows) const {
    const size_t height = tensor.dim() == 0 ? 1 : tensor.size(0);
    TORCH_CHECK_VALUE(!rows.empty() || height % size == 0, height,
                      " rows do not divide evenly between ", size, " ranks. Pass split sizes.");
    const auto fits = [&](int64_t n) { return n >= 0 && std::cmp_less_equal(n, height); };
    TORCH_CHECK_VALUE(rows.empty() || (rows.size() == size && std::ranges::all_of(rows, fits) &&
                                       std::cmp_equal(c10::sum_integers(rows), height)),
                      "the split sizes ", rows, " do not cut ", height, " rows into ", size,
                      " parts.");
    const size_t row_bytes = height == 0 ? 0 : rest.bytes / height;
    Blocks blocks(size);
    for (size_t i = 0; i < size; ++i) {
      blocks[i] = {rest.data, row_bytes * (rows.empty() ? height / size : rows[i])};
      rest.data += blocks[i].bytes;
    }
    return blocks;
  }
};

}  // namespace tutti::python
