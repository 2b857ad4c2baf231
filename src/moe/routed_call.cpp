#include "moe/routed_call.hpp"

#include "kernels/convert.hpp"

namespace tutti::moe {
namespace {

size_t stage_bytes_of(const Communicator& communicator) {
  return communicator.fabric().host().layout().half_bytes();
}

Shape checked_shape(tutti_call_kind kind, const tutti_moe_call& given, const Routing& routing) {
  if (!is_row_element(given.dtype)) {
    fail(TUTTI_ERROR_UNSUPPORTED, "rows are of float32, bfloat16 or float16, not {}.",
         name_of(given.dtype));
  }
  if (given.hidden == 0) fail_argument("hidden is 0, but a row has at least one element.");
  if ((given.flags & ~(TUTTI_MOE_QUANTISED | TUTTI_MOE_WEIGHTED)) != 0) {
    fail_argument("the flags {:#x} are unknown.", given.flags);
  }
  Shape shape{kind, given.dtype, given.hidden, {}, (given.flags & TUTTI_MOE_WEIGHTED) != 0};
  if ((given.flags & TUTTI_MOE_QUANTISED) != 0) {
    if (!is_block_format(given.format)) {
      fail(TUTTI_ERROR_UNSUPPORTED, "rows can travel as int8, float8_e4m3 or float8_e5m2, not {}.",
           name_of(given.format));
    }
    shape.format = given.format;
  } else if (given.format != tutti_dtype{}) {
    fail_argument("a format is given, but not TUTTI_MOE_QUANTISED.");
  }
  if (!shape.weighted && given.weights != nullptr) {
    fail_argument("weights are given, but not TUTTI_MOE_WEIGHTED.");
  }
  if (shape.weighted && kind == TUTTI_DISPATCH) fail_argument("only a combine takes weights.");
  if (shape.weighted && routing.is_flat()) {
    fail_argument(
        "a flat row stands for several experts, so it has no one weight. Dispatch the weights as "
        "rows of top_k, and apply them where the experts are.");
  }
  return shape;
}

}  // namespace

UserProgram& Programs::get(Communicator& communicator, const RoutedForm& form) {
  const std::lock_guard lock(mutex_);
  UserProgram*& known = known_[form];
  if (known == nullptr)
    known = &communicator.programs().adopt(record_routed(form, communicator.hosts()));
  return *known;
}

RoutedCall::RoutedCall(const Communicator& communicator, const Routing& routing,
                       tutti_call_kind kind, const tutti_moe_call& given)
    : shape(checked_shape(kind, given, routing)) {
  check_rows_fit(shape, routing, stage_bytes_of(communicator));
  const BufferBytes bytes = buffer_bytes(shape, routing);
  const size_t weight_count = shape.weighted ? routing.own_tokens() * routing.choices().top_k : 0;
  if (given.in == nullptr && bytes.in != 0) fail_argument("the input buffer is null.");
  if (given.out == nullptr && bytes.out != 0) fail_argument("the output buffer is null.");
  if (given.weights == nullptr && weight_count != 0) fail_argument("the array of weights is null.");
  in = {static_cast<const std::byte*>(given.in), bytes.in};
  out = {static_cast<std::byte*>(given.out), bytes.out};
  weights = {given.weights, weight_count};
  check_buffers();
}

void RoutedCall::check_buffers() const {
  const auto from = reinterpret_cast<uintptr_t>(in.data());
  const auto to = reinterpret_cast<uintptr_t>(out.data());
  if (std::max(from, to) < std::min(from + in.size(), to + out.size())) {
    fail_argument("the input and output buffers overlap. Keep them apart.");
  }
}

std::vector<Call> RoutedCall::calls(Communicator& communicator, Programs& programs,
                                    const Routing& routing) const {
  const std::vector<uint64_t> moves = schedule(shape, routing, stage_bytes_of(communicator));
  static constexpr Digest kRouted("routed");
  Call call(shape.kind);
  call.dtype = shape.dtype;
  call.count = shape.hidden;
  call.digest = Digest(kRouted)
                    .add(routing.digest(), shape.format.value_or(shape.dtype), shape.weighted)
                    .value();
  call.program = &programs.get(communicator, form_of(shape, routing));
  call.names_program = true;
  call.tables = std::make_unique_for_overwrite<uint64_t[]>(moves.size());
  std::ranges::copy(moves, call.tables.get());
  call.launch = {.input = in,
                 .output = out,
                 .bytes = std::max(in.size(), out.size()),
                 .tables = call.tables.get()};

  std::vector<Call> batch;
  batch.reserve(2);
  if (shape.weighted) {
    // A weight is applied where its expert is, so that a rank sends one sum for each token.
    std::vector<size_t> counts;
    counts.reserve(communicator.size());
    for (const Choices::Rank& rank : routing.choices().ranks)
      counts.push_back(rank.tokens * routing.choices().top_k);
    batch.push_back(communicator.checker().check(tutti_call{.kind = TUTTI_ALL_GATHER_V,
                                                            .dtype = TUTTI_FLOAT32,
                                                            .in = weights.data(),
                                                            .out = &call.tables[kWeightsWord],
                                                            .recv_counts = counts.data()}));
  }
  batch.push_back(std::move(call));
  return batch;
}

}  // namespace tutti::moe
