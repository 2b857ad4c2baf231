// From Python's arguments to one call of the library.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>

#include "buffer.hpp"

namespace tutti::python {

/// A call and its arrays. The constructor checks what the library cannot: that the arrays are as
/// long as the call will take them to be.
class Operation {
 public:
  /// The arguments are those of Communicator.run in _core.pyi. They stay Python objects until here,
  /// so that the caller can refuse a collective for one of the wrong type.
  Operation(tutti_comm* comm, tutti_call_kind kind, nb::handle source, nb::handle target,
            nb::handle op, nb::handle peer, nb::handle tag, nb::handle send_rows,
            nb::handle recv_rows)
      : rank_(tutti_comm_rank(comm)),
        size_(tutti_comm_size(comm)),
        call_{.struct_size = sizeof call_, .kind = kind, .envelope = &envelope_} {
    if (kind == TUTTI_BARRIER) return;
    call_.root = call_.peer = whole_number(peer, "rank");
    call_.tag = whole_number(tag, "tag");
    const bool elsewhere = std::cmp_not_equal(call_.root, rank_);
    const bool reads = kind != TUTTI_RECV && !(kind == TUTTI_SCATTER && elsewhere);
    const bool root_writes = kind == TUTTI_REDUCE || kind == TUTTI_GATHER;
    const bool writes = kind != TUTTI_SEND && !(root_writes && elsewhere) &&
                        !(kind == TUTTI_BROADCAST && !elsewhere);

    Buffer* out = writes ? &out_.emplace(target, true) : nullptr;
    Buffer* in = !reads ? nullptr : out && source.is(target) ? out : &in_.emplace(source, false);
    if (in && out && !in->same_type(*out)) throw nb::type_error("the arrays differ in type.");
    // Where this rank has one array only, the other is ignored or the same.
    if (in == nullptr) in = out;
    if (out == nullptr) out = in;
    call_.in = in->data();
    call_.out = out->data();
    call_.dtype = in->dtype();
    per_item_ = in->per_item();
    if (kind == TUTTI_ALL_REDUCE || kind == TUTTI_REDUCE || kind == TUTTI_REDUCE_SCATTER ||
        kind == TUTTI_REDUCE_SCATTER_V) {
      call_.op = parse_op(op);
    }
    measure(*in, *out, reads && writes, send_rows, recv_rows);
  }

  Operation(const Operation&) = delete;

  const tutti_call* call() const { return &call_; }

  bool is_message() const { return call_.kind == TUTTI_SEND || call_.kind == TUTTI_RECV; }

  // The first comes before the call, and the second after it has succeeded. They need no GIL.
  void pack() {
    if (in_) in_->pack();
    if (out_) out_->pack();  // a message may fill only a part of it
  }
  void unpack() {
    if (out_) out_->unpack();
  }
  bool has_copies() const { return (in_ && in_->is_packed()) || (out_ && out_->is_packed()); }

  /// For a receive, the source, the tag and the count.
  nb::object result() const {
    if (call_.kind != TUTTI_RECV) return nb::none();
    return nb::make_tuple(envelope_.source, envelope_.tag, envelope_.count / per_item_);
  }

 private:
  static int whole_number(nb::handle given, const char* what) {
    int value = 0;
    if (nb::try_cast(given, value)) return value;
    throw std::invalid_argument(nb::repr(given).c_str() + std::string(" is not a ") + what + ".");
  }

  tutti_op parse_op(nb::handle given) const {
    // In the order of tutti_op.
    static constexpr std::array<std::string_view, 8> kNames = {"sum",     "product", "min", "max",
                                                               "average", "and",     "or",  "xor"};
    std::string_view name;
    const auto* found = nb::try_cast(given, name) ? std::ranges::find(kNames, name) : kNames.end();
    if (found == kNames.end()) {
      throw std::invalid_argument(
          nb::repr(given).c_str() +
          std::string(" is not an operation. Use sum, product, min, max, average, and, or, xor."));
    }
    const auto op = static_cast<tutti_op>(found - kNames.begin());
    if (per_item_ != 1 && op != TUTTI_SUM && op != TUTTI_AVERAGE) {
      throw std::invalid_argument("complex numbers take only sum and average.");
    }
    return op;
  }

  void expect(const char* which, const Buffer& buffer, size_t count) const {
    if (buffer.count() == count) return;
    throw std::invalid_argument(std::string("the ") + which + " has " +
                                std::to_string(buffer.count() / per_item_) +
                                " elements, but needs " + std::to_string(count / per_item_) + ".");
  }

  /// Turns each rank's number of rows into a count, and checks that they fill the array.
  const size_t* tabulate(std::vector<size_t>& counts, nb::handle rows, const char* which,
                         const Buffer& buffer) const {
    if (!nb::try_cast(rows, counts) || counts.size() != size_) {
      throw std::invalid_argument("the counts must be whole numbers, one for each rank.");
    }
    size_t total = 0;
    for (size_t& count : counts) {
      if (__builtin_mul_overflow(count, buffer.per_row(), &count) ||
          __builtin_add_overflow(total, count, &total)) {
        throw std::invalid_argument("the counts are more than any memory holds.");
      }
    }
    expect(which, buffer, total);
    return counts.data();
  }

  void measure(const Buffer& in, const Buffer& out, bool both, nb::handle send_rows,
               nb::handle recv_rows) {
    call_.count = in.count();
    if (!both) return;
    switch (call_.kind) {
      case TUTTI_ALL_GATHER:
      case TUTTI_GATHER:
        return expect("output", out, in.count() * size_);
      case TUTTI_REDUCE_SCATTER:
      case TUTTI_SCATTER:
        call_.count = out.count();
        return expect("input", in, out.count() * size_);
      case TUTTI_ALL_GATHER_V:
        call_.recv_counts = tabulate(recv_counts_, recv_rows, "output", out);
        return expect("input", in, recv_counts_[rank_]);
      case TUTTI_REDUCE_SCATTER_V:
        call_.send_counts = tabulate(send_counts_, send_rows, "input", in);
        return expect("output", out, send_counts_[rank_]);
      case TUTTI_ALL_TO_ALL_V:
        call_.send_counts = tabulate(send_counts_, send_rows, "input", in);
        call_.recv_counts = tabulate(recv_counts_, recv_rows, "output", out);
        return;
      case TUTTI_ALL_TO_ALL:
        if (in.count() % (size_ * per_item_) != 0) {
          throw std::invalid_argument("the input does not divide evenly between the ranks.");
        }
        call_.count = in.count() / size_;
        return expect("output", out, in.count());
      case TUTTI_ALL_REDUCE:
      case TUTTI_REDUCE:
      case TUTTI_BROADCAST:
        return expect("output", out, in.count());
      default:
        throw std::invalid_argument("this kind of call has no Python form.");
    }
  }

  size_t rank_;
  size_t size_;
  size_t per_item_ = 1;
  std::optional<Buffer> in_;
  std::optional<Buffer> out_;
  std::vector<size_t> send_counts_;
  std::vector<size_t> recv_counts_;
  tutti_envelope envelope_{};
  tutti_call call_;
};

}  // namespace tutti::python
