// Lcoc, Linear and LinearParallel.

#include <lcoc.h>

#include <bit>

#include "atb/fixtures.hpp"

namespace tutti::test {
namespace {

using namespace Lcal;
using Linear = atb::infer::LinearParallelParam;
using Halves = std::vector<uint16_t>;

constexpr int kRanks = 2;
constexpr int64_t kM = 4;
constexpr int64_t kK = 3;
constexpr int64_t kN = 5;

// Small whole numbers, which both types hold exactly.
Halves halves(const Ints& values, bool bfloat) {
  Halves codes;
  for (const int32_t value : values) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    codes.push_back(bfloat || value == 0 ? bits >> 16 : (bits - (112U << 23)) >> 13);
  }
  return codes;
}

Ints matrix(int64_t count, int seed) {
  Ints values(count);
  for (int i = 0; i < count; ++i) values[i] = (i * i + 3 * i * seed + seed) % 5;
  return values;
}

Ints transposed(const Ints& values, int64_t rows) {
  const int64_t columns = std::ssize(values) / rows;
  Ints result(values.size());
  for (int i = 0; i < std::ssize(values); ++i) result[i % columns * rows + i / columns] = values[i];
  return result;
}

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Ints a_of(int rank, int item = 0) { return matrix(kM * kK, rank + 2 * item); }
Ints b_of(int rank, int item = 0) { return matrix(kK * kN, 1 + rank + 2 * item); }
Ints all_a(int item = 0) { return joined(a_of(0, item), a_of(1, item)); }
Ints bias() { return matrix(kN, 4); }

Ints expected(LcalType type, int rank, int item = 0) {
  const bool gathers = type >= LcalType::ALL_GATHER_MATMUL;
  const bool scatters =
      type == LcalType::MATMUL_REDUCE_SCATTER || type == LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER;
  const bool sums = scatters || type == LcalType::MATMUL_ALL_REDUCE;
  const int64_t rows = kM * (gathers ? kRanks : 1) / (scatters ? kRanks : 1);
  Ints out(rows * kN);
  for (int i = 0; i < rows * kN; ++i) {
    out[i] = bias()[i % kN];
    for (int other = 0; other < kRanks; ++other) {
      if (!sums && other != rank) continue;
      const Ints a = gathers ? all_a(item) : a_of(other, item);
      const int64_t row = i / kN + (scatters ? rank * rows : 0);
      for (int j = 0; j < kK; ++j) out[i] += a[row * kK + j] * b_of(other, item)[j * kN + i % kN];
    }
  }
  return out;
}

TEST(Lcoc, ComputesEveryProductOfABatch) {
  on_ranks(kRanks, Mode::processes, [](int rank) {
    LcalComm comm(rank, kRanks);
    ASSERT_OK(comm.Init());
    for (const auto& [type, product] : {
             std::pair{LcalType::PURE_MATMUL, &Lcoc::PureMatmul},
             {LcalType::MATMUL_ALL_REDUCE, &Lcoc::MatmulAllReduce},
             {LcalType::MATMUL_REDUCE_SCATTER, &Lcoc::MatmulReduceScatter},
             {LcalType::ALL_GATHER_MATMUL, &Lcoc::AllGatherMatmul},
             {LcalType::ALL_GATHER_MATMUL_V2, &Lcoc::AllGatherMatmulV2},
             {LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER, &Lcoc::AllGatherMatmulReduceScatter},
         }) {
      for (const bool flip : {false, true}) {
        const auto batch = [&](auto of, int64_t rows, bool trans) {
          const auto item = [&](int i) {
            return trans ? transposed(of(rank, i), rows) : of(rank, i);
          };
          return halves(joined(item(0), item(1)), flip);
        };
        Lcoc lcoc(comm);
        ASSERT_OK(lcoc.SetParam(
            type, {},
            {flip ? BF16BF16_FP32_BF16 : FP16FP16_FP32_FP16, {2, kM, kK, kN, flip, !flip, true}}));
        const Halves wanted = halves(joined(expected(type, rank), expected(type, rank, 1)), flip);
        const Halves gathered = halves(joined(all_a(), all_a(1)), flip);
        const OnDevice a(batch(a_of, kM, flip)), b(batch(b_of, kK, !flip)), c(halves(bias(), flip));
        const OnDevice out{Halves(wanted.size())}, mid{Halves(gathered.size())};
        const OnDevice workspace{std::vector<char>(lcoc.GetWorkspaceSize())};
        EXPECT_OK((lcoc.*product)({a, b, c}, {out, mid}, workspace, nullptr));
        EXPECT_EQ(out.read(), wanted) << static_cast<int>(type) << ' ' << flip;
        if (type == LcalType::ALL_GATHER_MATMUL_V2) EXPECT_EQ(mid.read(), gathered);
      }
    }
  });
}

TEST(Lcoc, RefusesMistakesAndTellsThePeers) {
  on_ranks(kRanks, Mode::processes, [](int rank) {
    constexpr int kBad = LCAL_ERROR_PARA_CHECK_FAIL;
    constexpr auto kType = LcalType::MATMUL_REDUCE_SCATTER;
    LcalComm comm(rank, kRanks);
    Lcoc lcoc(&comm);
    const CoCParamDesc good{FP16FP16_FP32_FP16, {1, kM, kK, kN}};
    EXPECT_EQ(lcoc.SetParam(kType, {}, good), LCAL_ERROR_NOT_INITIALIZED);
    ASSERT_OK(comm.Init());
    EXPECT_REFUSED(lcoc.MatmulAllReduce({}, {}, nullptr), kBad, "SetParam");
    EXPECT_REFUSED(lcoc.SetParam(LcalType::ALL_REDUCE, {}, good), kBad, "not a matrix product");
    EXPECT_REFUSED(lcoc.SetParam(kType, {}, {}), kBad, "positive");
    EXPECT_REFUSED(lcoc.SetParam(kType, {}, {{}, {1, 3, 1, 1}}), kBad, "equal parts");
    EXPECT_REFUSED(lcoc.SetParam(kType, {}, {{}, good.mmInfo, HCCL_REDUCE_MAX}), kBad, "SUM");

    ASSERT_OK(lcoc.SetParam(kType, {}, good));
    const OnDevice a{Halves(kM * kK)}, b{Halves(kK * kN)}, out{Halves(kM * kN)};
    if (rank == 0) {
      EXPECT_REFUSED(lcoc.MatmulReduceScatter({a}, {out}, nullptr), kBad, "matrixB");
    } else {
      EXPECT_OK(lcoc.MatmulReduceScatter({a, b}, {out}, nullptr));
      EXPECT_NE(aclrtSynchronizeStream(nullptr), ACL_SUCCESS);
    }
  });
}

Tensor fp16(const OnDevice<uint16_t>& memory, const Shape& shape) {
  return tensor(memory, shape, ACL_FLOAT16);
}

TEST(Linear, ComputesEachTypeAndTransposition) {
  alone([] {
    const Runner runner;
    const auto compute = [&](aclDataType type, bool trans_a, bool trans_b, auto encode) {
      // A batch of two matrices, which share the weight.
      const auto item = [&](int rank) { return trans_a ? transposed(a_of(rank), kM) : a_of(rank); };
      const auto wanted = encode(expected(LcalType::ALL_GATHER_MATMUL, 0));
      const OnDevice x(encode(joined(item(0), item(1)))), c(encode(bias()));
      const OnDevice weight(encode(trans_b ? transposed(b_of(0), kK) : b_of(0)));
      const OnDevice out(encode(Ints(wanted.size())));
      const std::unique_ptr<Operation> linear(create(LinearParam{trans_a, trans_b}));
      EXPECT_OK(
          runner.run(linear.get(), {{tensor(x, trans_a ? Shape{2, kK, kM} : Shape{2, kM, kK}, type),
                                     tensor(weight, trans_b ? Shape{kN, kK} : Shape{kK, kN}, type),
                                     tensor(c, {1, kN}, type)},
                                    {tensor(out, {2, kM, kN}, type)}}));
      EXPECT_EQ(out.read(), wanted) << type << ' ' << trans_a << ' ' << trans_b;
    };
    for (const bool a : {false, true}) {
      for (const bool b : {false, true}) {
        compute(ACL_FLOAT16, a, b, [](const Ints& values) { return halves(values, false); });
        compute(ACL_BF16, a, b, [](const Ints& values) { return halves(values, true); });
        compute(ACL_FLOAT, a, b, [](const Ints& all) { return Floats(all.begin(), all.end()); });
      }
    }
  });
}

TEST(Linear, RefusesWhatItCannotDo) {
  alone([] {
    constexpr auto kBad = ERROR_INVALID_PARAM;
    EXPECT_REFUSED(refusal(LinearParam{.outDataType = ACL_FLOAT16}), kBad, "outDataType");
    EXPECT_REFUSED(refusal(LinearParam{.enAccum = true}), kBad, "enAccum");
    EXPECT_REFUSED(refusal(LinearParam{.matmulType = LinearParam::MATMUL_EIN_SUM}), kBad,
                   "matmulType");
    EXPECT_REFUSED(refusal(LinearParam{.quantMode = LinearParam::QuantMode{1}}), kBad, "quantMode");

    const Runner runner;
    const OnDevice x{Floats(6)}, weight{Floats(6)}, out{Floats(9, -1)};
    const std::unique_ptr<Operation> linear(create(LinearParam{true, false, false}));
    const auto with = [&](const Shape& weights, aclDataType type = ACL_FLOAT) {
      return VariantPack{{tensor(x, {2, 3}, type), tensor(weight, weights, type)},
                         {tensor(out, {3, 3}, type)}};
    };
    EXPECT_REFUSED(runner.run(linear.get(), with({3, 2})), ERROR_INVALID_TENSOR_DIM, "transposeA");
    EXPECT_EQ(runner.run(linear.get(), with({2, 3}, ACL_INT32)), ERROR_INVALID_TENSOR_DTYPE);
    EXPECT_EQ(linear->Execute(with({2, 3}), nullptr, 0, runner.context),
              ERROR_INVALID_WORKSPACE_SIZE);
    EXPECT_EQ(out.read(runner.streams[0]), Floats(9, -1));
  });
}

TEST(LinearParallel, ComputesEveryType) {
  on_ranks(kRanks, Mode::processes, [](int rank) {
    atb::Context* context = nullptr;
    ASSERT_OK(atb::CreateContext(&context));
    for (const auto& [type, same, backend] : {
             std::tuple{Linear::LINEAR_ALL_REDUCE, LcalType::MATMUL_ALL_REDUCE, "hccl"},
             {Linear::LINEAR_REDUCE_SCATTER, LcalType::MATMUL_REDUCE_SCATTER, "lcoc"},
             {Linear::ALL_GATHER_LINEAR, LcalType::ALL_GATHER_MATMUL, "mc2"},
             {Linear::PURE_LINEAR, LcalType::PURE_MATMUL, "lccl"},
             {Linear::ALL_GATHER_LINEAR_REDUCE_SCATTER, LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER,
              "lcoc"},
         }) {
      const Linear param{.rank = rank,
                         .rankSize = kRanks,
                         .backend = backend,
                         .type = type,
                         .transWeight = rank == 0,
                         .hasResidual = true,
                         .keepIntermediate = type == Linear::ALL_GATHER_LINEAR};
      atb::Operation* operation = nullptr;
      ASSERT_OK(atb::CreateOperation(param, &operation));
      const Halves wanted = halves(expected(same, rank), false);
      const OnDevice x(halves(a_of(rank), false)), residual(halves(bias(), false));
      const OnDevice weight(halves(rank == 0 ? transposed(b_of(rank), kK) : b_of(rank), false));
      const OnDevice out{Halves(wanted.size())}, mid{Halves(kRanks * kM * kK)};
      atb::VariantPack pack{
          {fp16(x, {2, kM / 2, kK}), rank == 0 ? fp16(weight, {kN, kK}) : fp16(weight, {kK, kN}),
           fp16(residual, {kN})},
          {fp16(out, {std::ssize(wanted) / kN / 2, kM / 2, kN})}};
      if (param.keepIntermediate) pack.outTensors.push_back(fp16(mid, {2 * kRanks, kM / 2, kK}));
      uint64_t bytes = 0;
      ASSERT_OK(operation->Setup(pack, bytes, context));
      const OnDevice workspace{std::vector<uint8_t>(bytes)};
      EXPECT_OK(operation->Execute(pack, workspace.data(), bytes, context));
      EXPECT_EQ(out.read(), wanted) << type;
      if (param.keepIntermediate) EXPECT_EQ(mid.read(), halves(all_a(), false));
      EXPECT_OK(atb::DestroyOperation(operation));
    }
    EXPECT_OK(atb::DestroyContext(context));
  });
}

TEST(LinearParallel, RefusesWhatItCannotDo) {
  alone([] {
    atb::Operation* operation = nullptr;
    const auto create = [&](const Linear& param) {
      return atb::CreateOperation(param, &operation);
    };
    constexpr auto kBad = atb::ERROR_INVALID_PARAM;
    EXPECT_REFUSED(create({.rankSize = 1, .type = Linear::ALLTOALLVC_ALL_GATHER_GMM}), kBad,
                   "not supported");
    EXPECT_REFUSED(create({.rankSize = 1, .quantType = Linear::QUANT_TYPE_PER_TENSOR}), kBad,
                   "not supported");
    EXPECT_REFUSED(create({.rankSize = 1, .type = Linear::UNDEFINED}), kBad, "ParallelType");
    EXPECT_REFUSED(create({.rankSize = 1, .keepIntermediate = true}), kBad, "keepIntermediate");
    EXPECT_REFUSED(create({.rankSize = 1, .backend = "nccl"}), kBad, "lcoc");

    ASSERT_OK(create({.rankSize = 2, .type = Linear::LINEAR_REDUCE_SCATTER}));
    const auto infer = [&](atb::Dims x, atb::Dims weight, aclDataType type = ACL_FLOAT) {
      atb::SVector<atb::TensorDesc> out;
      return operation->InferShape({{ACL_FLOAT, ACL_FORMAT_ND, x}, {type, ACL_FORMAT_ND, weight}},
                                   out);
    };
    EXPECT_OK(infer({{4, 3}, 2}, {{5, 3}, 2}));
    EXPECT_REFUSED(infer({{4, 3}, 2}, {{3, 5}, 2}), atb::ERROR_INVALID_TENSOR_DIM, "transWeight");
    EXPECT_REFUSED(infer({{3, 3}, 2}, {{5, 3}, 2}), atb::ERROR_INVALID_TENSOR_DIM, "equal parts");
    EXPECT_EQ(infer({{3}, 1}, {{5, 3}, 2}), atb::ERROR_INVALID_TENSOR_DIM_NUM);
    EXPECT_EQ(infer({{4, 3}, 2}, {{5, 3}, 2}, ACL_BF16), atb::ERROR_INVALID_TENSOR_DTYPE);
    EXPECT_OK(atb::DestroyOperation(operation));
  });
}

}  // namespace
}  // namespace tutti::test
