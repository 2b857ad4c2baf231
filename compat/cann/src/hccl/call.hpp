// A collective or a message in HCCL's terms, which Lccl and ATB use too, and its way into Tutti.
#pragma once

#include <tutti/quantised.h>

#include <array>
#include <optional>

#include "acl/device.hpp"
#include "hccl/communicator.hpp"

namespace tutti::cann {

struct Call {
  tutti_call_kind kind;
  const void* in = nullptr;
  void* out = nullptr;
  uint64_t count = 0;
  HcclDataType type = HCCL_DATA_TYPE_UINT8;
  HcclReduceOp op = HCCL_REDUCE_SUM;
  int64_t peer = 0;  ///< the root or the other rank
  // Arrays of 64-bit integers. The matrix is send_counts.
  const void* send_counts = nullptr;
  const void* send_offsets = nullptr;
  const void* recv_counts = nullptr;
  const void* recv_offsets = nullptr;
  std::optional<tutti_quant_options> blocks;  ///< the data travels quantised
  std::optional<tutti_quant_scales> scales;   ///< the input is int8, and `type` is the output's
  bool scale_is_ours = false;                 ///< a constant of the library's, not device memory
};

/// A call in Tutti's terms, with its own copy of the arrays.
class NativeCall {
 public:
  /// Also declares the call's memory on the stream.
  NativeCall(const Communicator& comm, const Stream& stream, const Call& call);
  /// Stands for a call that we have refused. Tutti refuses it too, and tells the peers, which
  /// would otherwise wait until their timeout.
  static NativeCall refused(tutti_call_kind kind) { return NativeCall(kind); }

  /// The result points into this, unless the call is a message.
  void append_to(std::vector<tutti_call>& batch) const;
  tutti_status submit(tutti_comm* comm, tutti_stream* stream) const;

 private:
  explicit NativeCall(tutti_call_kind kind);
  tutti_call get() const;
  bool shakes_hands() const;
  void declare(const Communicator& comm, const Stream& stream, const Call& call) const;

  tutti_call call_;
  std::array<std::vector<size_t>, 4> arrays_;
  std::optional<tutti_quant_options> blocks_;
  std::optional<tutti_quant_scales> scales_;
};

/// Returns what `prepare` does. If that throws, `on_refusal` first gets the refused call.
auto or_refuse(tutti_call_kind kind, auto prepare, auto on_refusal) {
  try {
    return prepare();
  } catch (const Failure& failure) {
    on_refusal(NativeCall::refused(kind));
    fail_again(failure);
  }
}

inline tutti_status submit(const Communicator& comm, const NativeCall& call, const Stream& stream) {
  return call.submit(comm.native(), stream.for_call());
}

/// Queues the Call that `describe` returns. It may throw to refuse the caller's arguments.
void queue(const Communicator& comm, const Stream& stream, tutti_call_kind kind, auto describe) {
  const NativeCall call = or_refuse(
      kind, [&] { return NativeCall(comm, stream, describe()); },
      [&](const NativeCall& refused) { submit(comm, refused, stream); });
  check(submit(comm, call, stream));
}

/// The input of an all-to-all that sends rank r the r-th run of `burst` elements of every row.
struct Rows {
  uint64_t count;
  uint64_t stride;
  uint64_t burst;
};

/// Queues the packing of `rows` into `out`, and returns the all-to-all that must follow it.
Call pack_rows(const Communicator& comm, const Stream& stream, const void* in, void* out,
               HcclDataType type, Rows rows);

}  // namespace tutti::cann
