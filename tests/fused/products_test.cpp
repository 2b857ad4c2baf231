// Matrix products fused with collectives.
#include "fused/operands.hpp"
#include "fused/tiling.hpp"

namespace tutti::test {
namespace {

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

TEST(FusedProducts, ThatAreSmallCostOneCollective) {
  on_ranks({}, [](const Comm& comm) {
    for (const tutti_call_kind kind : kKinds) {
      expect_right(kind, comm, {1, 8, 16});  // the first call may set things up
      const uint64_t before = history(comm.get()).back().sequence;
      expect_right(kind, comm, {1, 8, 16});
      EXPECT_EQ(history(comm.get()).back().sequence, before + 1);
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

TEST(Tiling, SplitsOnlyWhereThereIsTimeToGain) {
  const fused::LinkCosts gigabit{30e-6, 8e-9, 0.8e-9};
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
