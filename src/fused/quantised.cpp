// The arguments of the collectives that send blocks, and the ranks' agreement on them.
#include "fused/quantised.hpp"

#include "base/digest.hpp"
#include "fused/quantised_blocks.hpp"

namespace tutti {
namespace {

constexpr size_t kDefaultBlock = 128;
// Below these, the extra round trips cost more than most links save. Shared memory is faster
// unquantised even above, but there a model's numerics can be tried without a network.
constexpr size_t kLeastBytesBetweenHosts = 64 * kKiB;
constexpr size_t kLeastBytesOnOneHost = 1 * kMiB;
constexpr unsigned kKnownFlags = TUTTI_QUANT_DELAYED | TUTTI_QUANT_ERROR_FEEDBACK;

std::string describe(const QuantisedCall& call) {
  const EvenCall& plain = call.plain;
  const bool reduces = plain.kind != TUTTI_ALL_GATHER;
  return fmt::format("{} ({} {}{}{}, {} in blocks of {}, {} scales{})", quantised_name(plain.kind),
                     plain.count, name_of(plain.dtype), reduces ? ", " : "",
                     reduces ? name_of(plain.op) : "", name_of(call.format), call.block,
                     (call.flags & TUTTI_QUANT_DELAYED) != 0 ? "delayed" : "current",
                     (call.flags & TUTTI_QUANT_ERROR_FEEDBACK) != 0 ? ", error feedback" : "");
}

// Only now that its turn has come, so that calls of one communicator can never meet in here.
std::unique_lock<std::mutex> take_state(QuantState& state, Digest shape,
                                        const Communicator& communicator) {
  std::unique_lock lock(state.in_use, std::try_to_lock);
  if (!lock) {
    fail_argument("the quantisation state is serving another call. Give each tensor its own.");
  }
  shape.add(communicator.rank());
  for (const int host : communicator.hosts().by_rank()) shape.add(host);
  if (std::exchange(state.shape, shape.value()) != shape.value()) {
    state.peaks.clear();
    state.errors.clear();
  }
  return lock;
}

void run(Communicator& communicator, const SequenceSlot& sequence_slot, fused::Scratch& scratch,
         const QuantisedCall& call) {
  Digest shape("quantised call");
  shape.add(call.plain.kind, call.plain.dtype, call.plain.op, call.plain.count, call.format,
            call.block, call.flags);
  quantised::QuantisedSteps steps(communicator, sequence_slot, shape, scratch);
  steps.agree(describe(call));
  std::unique_lock<std::mutex> lock;
  if (call.flags != 0) lock = take_state(*call.state, shape, communicator);
  if (call.plain.count != 0) quantised::send_blocks(steps, call);
}

}  // namespace

const char* quantised_name(tutti_call_kind kind) {
  if (kind == TUTTI_ALL_REDUCE) return "quantised all_reduce";
  return kind == TUTTI_ALL_GATHER ? "quantised all_gather" : "quantised reduce_scatter";
}

void QuantisedCall::check_options() {
  if (!is_known(plain.dtype)) fail_argument("{} is not a tutti_dtype.", int{plain.dtype});
  if (!is_known(plain.op)) fail_argument("{} is not a tutti_op.", int{plain.op});
  if (!is_quantisable(plain.dtype)) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} cannot be quantised. Pass float32, bfloat16 or float16.",
         name_of(plain.dtype));
  }
  if (plain.op != TUTTI_SUM && plain.op != TUTTI_AVERAGE) {
    fail(TUTTI_ERROR_UNSUPPORTED, "only the sum and the average can be quantised, not \"{}\".",
         name_of(plain.op));
  }
  if (format != TUTTI_INT8 && format != TUTTI_FLOAT8_E4M3 && format != TUTTI_FLOAT8_E5M2) {
    fail_argument("the format is {}, but must be int8, float8_e4m3 or float8_e5m2.",
                  name_of(format));
  }
  if (block > TUTTI_QUANT_MAX_BLOCK) {
    fail_argument("the block is {}, but can hold at most {} values.", block, TUTTI_QUANT_MAX_BLOCK);
  }
  if ((flags & ~kKnownFlags) != 0) fail_argument("{:#x} holds unknown quantisation flags.", flags);
  if (flags != 0 && !state) {
    fail_argument(
        "delayed scales and error feedback need a state. Make one with tutti_quant_state_create.");
  }
  if (block == 0) block = kDefaultBlock;
}

bool QuantisedCall::is_plain(const Communicator& communicator) const {
  const size_t ranks = communicator.size();
  const size_t usual =
      communicator.hosts().count() == 1 ? kLeastBytesOnOneHost : kLeastBytesBetweenHosts;
  const size_t runs = plain.kind == TUTTI_ALL_REDUCE ? 1 : ranks;
  // A count so large that this wraps is refused on either path.
  return ranks == 1 ||
         plain.count * runs * kDtypes[plain.dtype].size < (least_bytes != 0 ? least_bytes : usual);
}

Composite make_composite(std::shared_ptr<Communicator> communicator,
                         std::shared_ptr<fused::Workspace> workspace, QuantisedCall call) {
  const Engine::Launch buffers = communicator->checker().check(call.plain).launch;
  const char* name = quantised_name(call.plain.kind);
  Communicator& on = *communicator;
  return {std::move(communicator), name,
          [&on, workspace = std::move(workspace), call = std::move(call),
           in_bytes = buffers.input.size(), out_bytes = buffers.output.size()](
              const SequenceSlot& sequence_slot, const Composite::Locate& locate) {
            QuantisedCall bound = call;
            bound.plain.in = locate(call.plain.in, in_bytes);
            bound.plain.out = locate(call.plain.out, out_bytes);
            on.checker().check(bound.plain);  // bindings may have made the buffers overlap
            run(on, sequence_slot, workspace->scratch, bound);
          }};
}

}  // namespace tutti
