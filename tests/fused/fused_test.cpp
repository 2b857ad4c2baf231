// Matrix products and callbacks fused with collectives.
#include <tutti/fused.h>

#include <random>

#include "base/arena.hpp"
#include "fused/tiling.hpp"
#include "support/reference.hpp"
#include "tasks/tasks.hpp"

namespace tutti::test {
namespace {

constexpr std::array kTypes = {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16};
constexpr std::array kKinds = {TUTTI_ALL_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_ALL_GATHER};

// ThreadSanitizer cannot see how OpenMP's threads synchronise.
[[maybe_unused]] const int kOneThread = kSanitized ? setenv("OMP_NUM_THREADS", "1", 1) : 0;

// Whole numbers, whose products and sums are exact in float32 in any order.
Ints matrix(size_t count, unsigned seed, int most) {
  std::minstd_rand random(seed + 1);
  Ints values(count);
  for (int32_t& value : values) value = static_cast<int32_t>(random() % (2 * most + 1)) - most;
  return values;
}

Bytes encoded(tutti_dtype dtype, const Ints& values) {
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

void expect_right(tutti_call_kind kind, const Comm& comm, Shape shape, bool keeps_input = false) {
  Problem problem(kind, comm, shape);
  SCOPED_TRACE(testing::Message() << name_of(kind) << ' ' << shape.rows << ' ' << shape.k << ' '
                                  << shape.n << ' ' << name_of(shape.dtype) << ' ' << shape.tiles);
  Bytes gathered(problem.a.size() * comm.size());
  if (keeps_input && kind == TUTTI_ALL_GATHER) problem.product.gathered = gathered.data();
  ASSERT_OK(fuse(kind, comm, problem.product));
  EXPECT_TRUE(problem.out == problem.expected());
  if (problem.product.gathered != nullptr) EXPECT_TRUE(gathered == problem.all_a());
}

void try_many_shapes(const Comm& comm, int most) {
  std::minstd_rand random;
  const auto coin = [&] { return random() % 4 < 2; };
  for (const tutti_call_kind kind : kKinds) {
    for (Shape shape : std::initializer_list<Shape>{
             {1, 1, 1}, {0, 3, 5}, {3, 0, 5}, {3, 5, 0}, {1, 19, 37}, {37, 18, 5}, {7, 9, 70}}) {
      for (const size_t tiles : {0, 3, 1000}) {
        for (const tutti_dtype dtype : kTypes) {
          shape = {shape.rows, shape.k, shape.n, tiles, dtype, coin(), coin(), most};
          expect_right(kind, comm, shape, coin());
        }
      }
    }
  }
}

std::vector<uint64_t> counts_of_last_calls(const Comm& comm, size_t calls) {
  const auto all = history(comm.get());
  std::vector<uint64_t> counts;
  for (size_t i = all.size() - calls; i < all.size(); ++i) counts.push_back(all[i].count);
  return counts;
}

TEST(FusedProducts, FollowTheStatedArithmetic) {
  for (const int size : {1, 2, 3}) {
    on_ranks({size, size == 2 ? Mode::threads : Mode::processes},
             [](const Comm& comm) { try_many_shapes(comm, 30); });
  }
}

// Ranks 0 and 1 share a host, and rank 2 has its own.
const Job kTwoHosts{.size = 3, .prepare = [](tutti_comm_options& options) {
                      options.host = options.rank < 2 ? "first" : "second";
                    }};

TEST(FusedProducts, SpanHosts) {
  on_ranks(kTwoHosts, [](const Comm& comm) {
    ASSERT_EQ(tutti_comm_host(comm.get(), 2), 1);
    try_many_shapes(comm, 1);
    // Large enough that the ranks measure, and must then agree.
    for (const tutti_call_kind kind : kKinds) {
      expect_right(kind, comm, kind == TUTTI_ALL_GATHER ? Shape{256, 256, 1} : Shape{256, 1, 256});
    }
  });
}

TEST(FusedProducts, CutTheLongerSide) {
  on_ranks({}, [](const Comm& comm) {
    expect_right(TUTTI_ALL_REDUCE, comm, {10, 4, 3, 3});
    EXPECT_EQ(counts_of_last_calls(comm, 3), (std::vector<uint64_t>{4 * 3, 4 * 3, 2 * 3}));
    expect_right(TUTTI_ALL_REDUCE, comm, {2, 4, 11, 3});
    EXPECT_EQ(counts_of_last_calls(comm, 3), (std::vector<uint64_t>{2 * 4, 2 * 4, 2 * 3}));
  });
}

TEST(FusedProducts, AreReducedInSharedMemoryFromOrdinaryBuffers) {
  on_ranks({}, [](const Comm& comm) {
    for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_REDUCE_SCATTER}) {
      expect_right(kind, comm, {128, 2, 64});
      EXPECT_STREQ(history(comm.get()).back().algorithm, "zero_copy");
    }
  });
}

TEST(FusedProducts, TakeAUsersFunctionAndUnevenShards) {
  on_ranks({}, [](const Comm& comm) {
    setenv("TUTTI_MATMUL_LIBRARY", "/absent", 1);
    // Rank r has a sum of r + 1 terms, and "multiplies" to their number plus the weight's corner.
    const size_t k = comm.rank() + 1;
    const std::vector<float> a(2 * k);
    const std::vector<float> weight{10, 20, 30, -1, 0, 0, 0};
    std::vector<float> out(2 * 3);
    tutti_product product{sizeof product, TUTTI_FLOAT32, 0, 2, k, 3, a.data(), weight.data(), 4};
    product.out = out.data();
    product.tiles = 3;
    product.multiply = [](void*, const tutti_product* part) {
      EXPECT_EQ(part->weight_stride, 4U);
      std::fill_n(static_cast<float*>(part->out), part->m * part->n,
                  static_cast<float>(part->k) + *static_cast<const float*>(part->weight));
      return TUTTI_OK;
    };
    EXPECT_OK(fuse(TUTTI_ALL_REDUCE, comm, product));
    EXPECT_EQ(out, (std::vector<float>{23, 43, 63, 23, 43, 63}));
  });
}

TEST(LocalProducts, SpanSeveralBlocksWithEitherLibrary) {
  for (const char* library : {"", "libblas.so.3"}) {
    alone([&] {
      setenv("TUTTI_MATMUL_LIBRARY", library, 1);
      const char* name = nullptr;
      ASSERT_OK(tutti_matmul_library(&name));
      if (*library != '\0') EXPECT_STREQ(name, library);
      for (Shape shape : std::initializer_list<Shape>{
               {1030, 3, 5}, {2, 1030, 70}, {2, 70, 1030}, {17, 1030, 3}, {17, 2, 1030}}) {
        for (const bool transposed : {false, true}) {
          shape.transposed = transposed;
          shape.dtype = kTypes[(shape.k + transposed) % 3];
          Problem problem(TUTTI_ALL_REDUCE, 0, 1, shape);
          EXPECT_OK(tutti_matmul(&problem.product, nullptr));
          EXPECT_TRUE(problem.out == problem.expected()) << shape.rows << ' ' << shape.k;
        }
      }
    });
  }
}

TEST(LocalProducts, SayHowToGetALibrary) {
  on_ranks({}, [](const Comm& comm) {
    const Problem problem(TUTTI_ALL_REDUCE, comm, {2, 2, 2});
    for (const char* file : {"/absent", "libm.so.6"}) {
      setenv("TUTTI_MATMUL_LIBRARY", file, 1);
      EXPECT_ERROR(fuse(TUTTI_ALL_REDUCE, comm, problem.product), TUTTI_ERROR_UNSUPPORTED,
                   {file, "Install oneDNN"});
    }
    unsetenv("TUTTI_MATMUL_LIBRARY");
    expect_right(TUTTI_ALL_REDUCE, comm, {2, 2, 2});
  });
}

// The general form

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

void try_every_source_and_sink(const Comm& comm) {
  const bool one_host = tutti_comm_host(comm.get(), comm.size() - 1) == 0;
  for (const tutti_call_kind kind : kKinds) {
    for (const size_t tile_rows : {0, 1, 4, 99}) {
      for (int form = 0; form < 6; ++form) {
        Callbacks user(comm, kind, tile_rows);
        Ints out(user.seen.size());
        Ints expected(out.size());
        tutti_call plain{sizeof plain, kind, TUTTI_INT32, TUTTI_MAX, 0, user.in.data()};
        plain.out = expected.data();
        plain.count = Callbacks::kRows * Callbacks::kLength;
        ASSERT_OK(submit(comm.get(), plain));
        // Ranks need not take the same form.
        const int mine = (form + comm.rank()) % 6;
        if (mine % 2 == 0) user.call.produce = nullptr, user.call.in = user.in.data();
        if (mine / 2 != 0) user.call.out = out.data();
        if (mine / 2 == 1) user.call.consume = nullptr;
        ASSERT_OK(tutti_submit_tiled(comm.get(), &user.call, nullptr));
        if (user.call.out != nullptr) EXPECT_EQ(out, expected);
        if (user.call.consume != nullptr) EXPECT_EQ(user.seen, expected);
        if (one_host) EXPECT_TRUE(user.shared);
      }
    }
  }
}

TEST(TiledCalls, GiveWhatThePlainCollectiveDoes) {
  on_ranks({3}, try_every_source_and_sink);
  on_ranks(kTwoHosts, try_every_source_and_sink);
}

TEST(TiledCalls, LetATileTravelWhileTheNextIsProduced) {
  const Latch arrived(1);
  on_ranks({}, [&](const Comm& comm) {
    // Rank 0 stays in its second tile until rank 1 has been shown the sum of the first.
    int32_t out[2] = {};
    const int32_t in[2] = {5, 5};
    tutti_tiled_call call{sizeof call, TUTTI_ALL_REDUCE, TUTTI_INT32, TUTTI_SUM, 2, 1, 1};
    call.out = out;
    call.context = const_cast<Latch*>(&arrived);
    if (comm.rank() == 0) {
      call.produce = [](void* latch, size_t first, size_t, void* tile) {
        if (first == 1) static_cast<Latch*>(latch)->wait();
        *static_cast<int32_t*>(tile) = 2;
        return TUTTI_OK;
      };
    } else {
      call.in = in;
      call.consume = [](void* latch, size_t, size_t, const void*) {
        static_cast<Latch*>(latch)->count_down();
        return TUTTI_OK;
      };
    }
    EXPECT_OK(tutti_submit_tiled(comm.get(), &call, nullptr));
    EXPECT_EQ(out[0] + out[1], 14);
  });
}

// Order

TEST(FusedCalls, HoldOnePlaceInTheOrder) {
  on_ranks({}, [](const Comm& comm) {
    // The ranks let their streams run in opposite orders, and the first call has yet to measure.
    const Stream streams[2];
    Gate gate(streams[comm.rank()]);
    Problem first(TUTTI_ALL_REDUCE, comm, {20, 3, 4, 7});
    Problem second(TUTTI_ALL_GATHER, comm, {20, 3, 4, 5});
    Ints data{1};
    EXPECT_OK(fuse(TUTTI_ALL_REDUCE, comm, first.product, streams[0].get()));
    tutti_request* between = start(comm.get(), sum_call(data));
    EXPECT_OK(fuse(TUTTI_ALL_GATHER, comm, second.product, streams[1].get()));
    if (comm.rank() == 1) EXPECT_OK(finish(std::exchange(between, nullptr)));
    gate.open();
    for (const Stream& stream : streams) EXPECT_OK(sync(stream));
    if (between != nullptr) EXPECT_OK(finish(between));
    EXPECT_EQ(data, Ints{2});
    EXPECT_TRUE(first.out == first.expected() && second.out == second.expected());
  });
}

TEST(FusedCalls, AreCapturedAndRebound) {
  on_ranks({}, [](const Comm& comm) {
    Problem fused(TUTTI_REDUCE_SCATTER, comm, {6, 3, 4, 2});
    Problem local(TUTTI_ALL_REDUCE, 0, 1, {6, 3, 4});
    int released = 0;
    fused.product.context = &released;
    fused.product.release = [](void* count) { ++*static_cast<int*>(count); };
    {
      const Stream stream;
      Graph graph;
      graph.capture({stream}, [&] {
        if (comm.rank() == 0) {
          EXPECT_ERROR(tutti_matmul_all_reduce(comm.get(), nullptr, stream.get()), kBad);
        }
        EXPECT_OK(fuse(TUTTI_REDUCE_SCATTER, comm, fused.product, stream.get()));
        EXPECT_OK(tutti_matmul(&local.product, stream.get()));
      });
      Bytes moved[2] = {fused.out, local.out};
      graph.launch({}, {{fused.out.data(), fused.out.size(), moved[0].data()},
                        {local.out.data(), local.out.size(), moved[1].data()}});
      EXPECT_TRUE(moved[0] == fused.expected() && fused.out != moved[0]);
      EXPECT_TRUE(moved[1] == local.expected() && local.out != moved[1]);
      graph.launch();
      EXPECT_TRUE(fused.out == moved[0]);
      EXPECT_EQ(released, 0);
    }
    EXPECT_EQ(released, 1);
    expect_usable(comm.get());
  });
}

// Mistakes

TEST(FusedMistakes, OnAllRanksLeaveTheCommunicatorUsable) {
  on_ranks({}, [](const Comm& comm) {
    Problem problem(TUTTI_REDUCE_SCATTER, comm, {2, 3, 4});
    const Bytes untouched = problem.out;
    const auto refuses = [&](const char* phrase, auto spoil) {
      tutti_product product = problem.product;
      spoil(product);
      EXPECT_ERROR(fuse(TUTTI_REDUCE_SCATTER, comm, product), kBad, {phrase});
    };
    refuses("struct_size", [](auto& p) { p.struct_size = 0; });
    refuses("equal shares", [](auto& p) { p.m = 3; });
    refuses("negative", [](auto& p) { p.k = -1; });
    refuses("`weight` is null", [](auto& p) { p.weight = nullptr; });
    refuses("weight_stride", [](auto& p) { p.weight_stride = 3; });
    refuses("overlaps `a`", [&](auto& p) { p.out = &problem.a[4]; });
    refuses("aligned", [&](auto& p) { p.a = &problem.a[1]; });
    refuses("gathers", [](auto& p) { p.gathered = p.out; });
    EXPECT_EQ(problem.out, untouched);

    Callbacks user(comm, TUTTI_ALL_REDUCE, 2);
    const auto refuses_tiled = [&](const char* phrase, auto spoil) {
      tutti_tiled_call call = user.call;
      spoil(call);
      EXPECT_ERROR(tutti_submit_tiled(comm.get(), &call, nullptr), kBad, {phrase});
    };
    refuses_tiled("broadcast", [](auto& c) { c.kind = TUTTI_BROADCAST; });
    refuses_tiled("Choose one", [&](auto& c) { c.in = user.in.data(); });
    refuses_tiled("`produce` are both null", [](auto& c) { c.produce = nullptr; });
    refuses_tiled("`consume` are both null", [](auto& c) { c.consume = nullptr; });
    refuses_tiled("memory", [](auto& c) { c.rows = -1; });
    refuses_tiled("tutti_op", [](auto& c) { c.op = static_cast<tutti_op>(99); });
    EXPECT_EQ(user.visits, 0);

    for (const int visit : {1, 3, 5, 12}) {
      user.visits = 0;
      user.fails_at = visit;
      EXPECT_ERROR(tutti_submit_tiled(comm.get(), &user.call, nullptr), TUTTI_ERROR_SYSTEM,
                   {"the disk is full"});
    }
    expect_usable(comm.get());
  });
}

TEST(FusedMistakes, OnOneRankReachItsPeer) {
  on_ranks({}, [](const Comm& comm) {
    Problem problem(TUTTI_ALL_REDUCE, comm, {2, 3, 4});
    if (comm.rank() == 1) problem.product.a = nullptr;
    EXPECT_ERROR(fuse(TUTTI_ALL_REDUCE, comm, problem.product),
                 comm.rank() == 1 ? kBad : TUTTI_ERROR_MISMATCH, {"`a` is null"});
    tutti_barrier(comm.get(), nullptr);
  });
  for (const bool on_stream : {false, true}) {
    on_ranks({}, [&](const Comm& comm) {
      const Stream stream;
      Callbacks user(comm, TUTTI_REDUCE_SCATTER, 1);
      if (comm.rank() == 1) user.fails_at = 12;
      if (on_stream) user.thread.reset();
      tutti_status status =
          tutti_submit_tiled(comm.get(), &user.call, on_stream ? stream.get() : nullptr);
      if (on_stream) status = sync(stream);
      EXPECT_ERROR(status, comm.rank() == 1 ? TUTTI_ERROR_SYSTEM : TUTTI_ERROR_MISMATCH,
                   {"the disk is full"});
      tutti_barrier(comm.get(), nullptr);
    });
  }
}

TEST(FusedMistakes, IncludeShapesThatMakeTheSameCount) {
  for (const Shape other : {Shape{8, 3, 4}, Shape{4, 3, 8, 2}}) {
    on_ranks({}, [&](const Comm& comm) {
      expect_right(TUTTI_ALL_REDUCE, comm, {1, 1, 1});
      const Problem problem(TUTTI_ALL_REDUCE, comm, comm.rank() == 0 ? Shape{4, 3, 8} : other);
      EXPECT_ERROR(fuse(TUTTI_ALL_REDUCE, comm, problem.product), TUTTI_ERROR_MISMATCH,
                   {"another shape", "matmul_all_reduce (m "});
    });
  }
}

TEST(Tiling, SplitsOnlyWhereThereIsTimeToGain) {
  const fused::Link gigabit{30e-6, 8e-9, 0.8e-9};
  const fused::Workload balanced{.compute = 0.5, .per_tile = 0.4e-3, .bytes = 64e6};
  EXPECT_GE(tiles_across_hosts(balanced, gigabit, 1000), 16U);
  EXPECT_EQ(tiles_across_hosts(balanced, gigabit, 3), 3U);
  // The cores themselves are the link; the product dwarfs the transfer; a burst takes it all;
  // latency dwarfs both.
  EXPECT_EQ(tiles_across_hosts(balanced, {10e-6, 0.7e-9, 0.7e-9}, 1000), 1U);
  EXPECT_EQ(tiles_across_hosts({.compute = 50, .per_tile = 0.04, .bytes = 64e6}, gigabit, 1000),
            1U);
  EXPECT_EQ(tiles_across_hosts(balanced, {30e-6, 8e-9, 0.8e-9, /*burst=*/0.5}, 1000), 1U);
  EXPECT_EQ(tiles_across_hosts(balanced, {1, 8e-9, 0.8e-9}, 1000), 1U);
}

}  // namespace
}  // namespace tutti::test
