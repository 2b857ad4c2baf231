// What fused calls work on, and what they should make of it.
#pragma once

#include <tutti/fused.h>

#include <random>
#include <thread>

#include "base/arena.hpp"
#include "support/reference.hpp"
#include "tasks/tasks.hpp"

namespace tutti::test {

inline constexpr std::array kTypes = {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16};
inline constexpr std::array kKinds = {TUTTI_ALL_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_ALL_GATHER};

// ThreadSanitizer cannot see how OpenMP's threads synchronise.
inline const int kOneThread = kSanitized ? setenv("OMP_NUM_THREADS", "1", 1) : 0;

// Whole numbers, whose products and sums are exact in float32 in any order.
inline Ints matrix(size_t count, unsigned seed, int most) {
  std::minstd_rand random(seed + 1);
  Ints values(count);
  for (int32_t& value : values) value = static_cast<int32_t>(random() % (2 * most + 1)) - most;
  return values;
}

inline Bytes encoded(tutti_dtype dtype, const Ints& values) {
  Bytes bytes(values.size() * kDtypes[dtype].size);
  for (size_t i = 0; i < values.size(); ++i) {
    reference::set_bits(dtype, bytes, i, reference::encode(dtype, values[i]));
  }
  return bytes;
}

tutti_status fuse(tutti_call_kind kind, const Comm& comm, const tutti_product& product,
                  tutti_stream* stream = nullptr) {
  if (kind == TUTTI_ALL_REDUCE) return tutti_matmul_all_reduce(comm.get(), &product, stream);
  if (kind == TUTTI_ALL_GATHER) return tutti_all_gather_matmul(comm.get(), &product, stream);
  return tutti_matmul_reduce_scatter(comm.get(), &product, stream);
}

struct Shape {
  size_t rows;  // of one rank's share
  size_t k;
  size_t n;
  size_t tiles = 0;
  tutti_dtype dtype = TUTTI_FLOAT32;
  bool transposed = false;
  bool biased = true;
  int most = 1;
};

// One rank's operands, and what the documented arithmetic makes of all ranks'.
class Problem {
 public:
  Problem(tutti_call_kind kind, int rank, int ranks, Shape shape)
      : kind_(kind), rank_(rank), ranks_(ranks), s_(shape) {
    const size_t rows = kind == TUTTI_ALL_GATHER ? s_.rows * ranks : s_.rows;
    out.resize(rows * s_.n * kDtypes[s_.dtype].size, std::byte{0xff});
    product = {.struct_size = sizeof product,
               .dtype = s_.dtype,
               .transposed = s_.transposed,
               .m = m(),
               .k = s_.k,
               .n = s_.n,
               .a = a.data(),
               .weight = weight_.data(),
               .bias = s_.biased ? bias_.data() : nullptr,
               .out = out.data(),
               .tiles = s_.tiles};
  }
  Problem(tutti_call_kind kind, const Comm& comm, Shape shape)
      : Problem(kind, comm.rank(), comm.size(), shape) {}

  Bytes all_a() const {
    Ints all;
    for (int rank = 0; rank < ranks_; ++rank) std::ranges::copy(a_of(rank), back_inserter(all));
    return encoded(s_.dtype, all);
  }

  Bytes expected() const {
    Ints result(out.size() / kDtypes[s_.dtype].size);
    const bool gathers = kind_ == TUTTI_ALL_GATHER;
    const size_t first_row = kind_ == TUTTI_REDUCE_SCATTER ? rank_ * s_.rows : 0;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Ints left = a_of(rank);
      const Ints right = weight_of(gathers ? rank_ : rank);
      const Ints bias = bias_of(gathers ? rank_ : rank);
      for (size_t i = 0; i < s_.rows * s_.n; ++i) {
        const size_t column = i % s_.n;
        int sum = s_.biased && (gathers || rank == 0) ? bias[column] : 0;
        const int32_t* x = left.data() + (first_row + i / s_.n) * s_.k;
        const int32_t* w = right.data() + (s_.transposed ? column * s_.k : column);
        for (size_t j = 0; j < s_.k; ++j) sum += x[j] * w[s_.transposed ? j : j * s_.n];
        result[gathers ? rank * s_.rows * s_.n + i : i] +=
            static_cast<int>(reference::decode(s_.dtype, reference::encode(s_.dtype, sum)));
      }
    }
    return encoded(s_.dtype, result);
  }

 private:
  size_t m() const { return kind_ == TUTTI_REDUCE_SCATTER ? s_.rows * ranks_ : s_.rows; }
  Ints a_of(int rank) const { return matrix(m() * s_.k, 3 * rank, s_.most); }
  Ints weight_of(int rank) const { return matrix(s_.k * s_.n, 3 * rank + 1, s_.most); }
  Ints bias_of(int rank) const { return matrix(s_.n, 3 * rank + 2, 9); }

  tutti_call_kind kind_;
  int rank_;
  int ranks_;
  Shape s_;
  Bytes weight_ = encoded(s_.dtype, weight_of(rank_));
  Bytes bias_ = encoded(s_.dtype, bias_of(rank_));

 public:
  Bytes a = encoded(s_.dtype, a_of(rank_));
  Bytes out;
  tutti_product product{};
};

inline void expect_right(tutti_call_kind kind, const Comm& comm, Shape shape,
                         bool keeps_input = false) {
  Problem problem(kind, comm, shape);
  SCOPED_TRACE(testing::Message() << name_of(kind) << ' ' << shape.rows << ' ' << shape.k << ' '
                                  << shape.n << ' ' << name_of(shape.dtype) << ' ' << shape.tiles);
  Bytes gathered(problem.a.size() * comm.size());
  if (keeps_input && kind == TUTTI_ALL_GATHER) problem.product.gathered = gathered.data();
  ASSERT_OK(fuse(kind, comm, problem.product));
  EXPECT_TRUE(problem.out == problem.expected());
  if (problem.product.gathered != nullptr) EXPECT_TRUE(gathered == problem.all_a());
}

// Ranks 0 and 1 share a host, and rank 2 has its own.
inline const Job kTwoHosts{.size = 3, .prepare = [](tutti_comm_options& options) {
                             options.host = options.rank < 2 ? "first" : "second";
                           }};

// Rank r's input is 1000 r, 1000 r + 1, and so on.
struct Callbacks {
  static constexpr size_t kRows = 11;
  static constexpr size_t kLength = 3;

  Callbacks(const Comm& comm, tutti_call_kind kind, size_t tile_rows)
      : in(ascending(kRows * kLength * (kind == TUTTI_REDUCE_SCATTER ? comm.size() : 1),
                     1000 * comm.rank())),
        seen(kRows * kLength * (kind == TUTTI_ALL_GATHER ? comm.size() : 1)),
        call{.struct_size = sizeof call,
             .kind = kind,
             .dtype = TUTTI_INT32,
             .op = TUTTI_MAX,
             .rows = kRows,
             .row_length = kLength,
             .tile_rows = tile_rows,
             .produce = produce,
             .consume = consume,
             .context = this} {}

  static tutti_status produce(void* context, size_t first, size_t rows, void* tile) {
    auto& self = *static_cast<Callbacks*>(context);
    self.shared &= Arena::mine().offset_of(tile, rows * kLength * 4).has_value();
    std::copy_n(&self.in[first * kLength], rows * kLength, static_cast<int32_t*>(tile));
    return self.visit(rows);
  }

  static tutti_status consume(void* context, size_t first, size_t rows, const void* tile) {
    auto& self = *static_cast<Callbacks*>(context);
    for (size_t i = 0; i < rows * kLength; ++i) {
      self.seen[first * kLength + i] += static_cast<const int32_t*>(tile)[i];
    }
    return self.visit(rows);
  }

  tutti_status visit(size_t rows) {
    if (thread) EXPECT_TRUE(std::this_thread::get_id() == *thread);
    if (call.tile_rows != 0) EXPECT_LE(rows, call.tile_rows);
    return ++visits == fails_at ? tutti_fail(TUTTI_ERROR_SYSTEM, "the disk is full") : TUTTI_OK;
  }

  Ints in;
  Ints seen;
  tutti_tiled_call call;
  std::optional<std::thread::id> thread = std::this_thread::get_id();
  bool shared = true;
  int visits = 0;
  int fails_at = 0;
};

}  // namespace tutti::test
