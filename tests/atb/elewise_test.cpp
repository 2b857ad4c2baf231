// Elewise: its arithmetic, types and broadcasting.

#include <bit>
#include <cmath>

#include "atb/fixtures.hpp"
#include "support/reference.hpp"

namespace tutti::test {
namespace {

using enum ElewiseParam::ElewiseType;

/// Of vectors of one type and length.
template <class Out, class In>
std::vector<Out> elewise(const ElewiseParam& param, aclDataType type, const std::vector<In>& x,
                         const std::vector<In>& y = {}) {
  const Shape shape{std::ssize(x)};
  const OnDevice left(x), right(y.empty() ? x : y);
  const OnDevice out{std::vector<Out>(x.size())};
  VariantPack pack{
      {tensor(left, shape, type)},
      {tensor(out, shape, param.elewiseType == ELEWISE_CAST ? param.outTensorType : type)}};
  if (!y.empty()) pack.inTensors.push_back(tensor(right, shape, type));
  EXPECT_OK(Runner().run(std::unique_ptr<Operation>(create(param)).get(), pack));
  return out.read();
}

ElewiseParam cast_to(aclDataType type) {
  return {.elewiseType = ELEWISE_CAST, .outTensorType = type};
}

constexpr std::array kHalfTypes = {std::pair{ACL_FLOAT16, TUTTI_FLOAT16},
                                   std::pair{ACL_BF16, TUTTI_BFLOAT16}};

TEST(Elewise, CalculatesInEachFloatingType) {
  alone([] {
    const Floats x{1.5, -6, 0.25, 3}, y{0.5, 4, -2, 0};
    for (const auto& [kind, wanted] : {std::pair{ELEWISE_ADD, Floats{2, -2, -1.75, 3}},
                                       {ELEWISE_SUB, {1, -10, 2.25, 3}},
                                       {ELEWISE_MUL, {0.75, -24, -0.5, 0}},
                                       {ELEWISE_REALDIV, {3, -1.5, -0.125, INFINITY}},
                                       {ELEWISE_MULS, {3.75, -15, 0.625, 7.5}}}) {
      const ElewiseParam param{.elewiseType = kind, .mulsParam = {2.5}};
      const Floats second = kind == ELEWISE_MULS ? Floats{} : y;
      EXPECT_EQ(elewise<float>(param, ACL_FLOAT, x, second), wanted) << kind;
      for (const auto& type : kHalfTypes) {
        const auto codes = [&](const Floats& values) {
          std::vector<uint16_t> all;
          for (const float value : values) all.push_back(reference::encode(type.second, value));
          return all;
        };
        EXPECT_EQ(elewise<uint16_t>(param, type.first, codes(x), codes(second)), codes(wanted))
            << kind << ' ' << type.first;
      }
    }
  });
}

TEST(Elewise, IntegersAreExactAndWrap) {
  alone([] {
    using Longs = std::vector<int64_t>;
    using Chars = std::vector<int8_t>;
    constexpr int64_t kBig = int64_t{1} << 60;
    EXPECT_EQ(elewise<int64_t>({ELEWISE_ADD}, ACL_INT64, Longs{kBig, INT64_MAX}, {1, 1}),
              (Longs{kBig + 1, INT64_MIN}));
    EXPECT_EQ(elewise<int32_t>({ELEWISE_MUL}, ACL_INT32, Ints{-4097, 1 << 16}, {4097, 1 << 16}),
              (Ints{-16785409, 0}));
    EXPECT_EQ(elewise<int8_t>({ELEWISE_SUB}, ACL_INT8, Chars{-3, -128}, {4, 1}), (Chars{-7, 127}));
  });
}

TEST(Elewise, CastsEveryHalfAndRoundsEveryTieToEven) {
  alone([] {
    std::vector<uint16_t> codes(1 << 16);
    std::iota(codes.begin(), codes.end(), 0);
    for (const auto& [type, dtype] : kHalfTypes) {
      const reference::SmallFloat format = reference::small_float(dtype);
      const Floats wide = elewise<float>(cast_to(ACL_FLOAT), type, codes);
      Floats hard{65519, 65520, 1e30, -INFINITY, 0x1.fffffep127};
      for (const uint16_t code : codes) {
        const float value = format.decode(code);
        ASSERT_TRUE(std::isnan(value) ? std::isnan(wide[code])
                                      : std::bit_cast<int>(value) == std::bit_cast<int>(wide[code]))
            << code;
        const float tie = std::midpoint(value, format.decode(static_cast<uint16_t>(code + 1)));
        hard.insert(hard.end(),
                    {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, tie * 2)});
      }
      const auto narrow = elewise<uint16_t>(cast_to(type), ACL_FLOAT, hard);
      for (size_t at = 0; at < hard.size(); ++at)
        ASSERT_EQ(narrow[at], format.encode(hard[at])) << hard[at];
    }
  });
}

TEST(Elewise, CastsToAndFromIntegers) {
  alone([] {
    EXPECT_EQ(elewise<int32_t>(cast_to(ACL_INT32), ACL_FLOAT, Floats{2.9, -2.9, 3e9, -3e9, NAN}),
              (Ints{2, -2, INT32_MAX, INT32_MIN, 0}));
    EXPECT_EQ(
        elewise<int32_t>(cast_to(ACL_INT32), ACL_INT64, std::vector<int64_t>{-5, 0x101000001}),
        (Ints{-5, 0x1000001}));
    EXPECT_EQ(elewise<float>(cast_to(ACL_FLOAT), ACL_UINT8, std::vector<uint8_t>{0, 200}),
              (Floats{0, 200}));
    EXPECT_EQ(elewise<float>(cast_to(ACL_FLOAT), ACL_INT16, std::vector<int16_t>{-300}),
              Floats{-300});
  });
}

TEST(Elewise, BroadcastsEveryPatternOfOnes) {
  alone([] {
    const Runner runner;
    const std::unique_ptr<Operation> subtract(create(ElewiseParam{ELEWISE_SUB}));
    const Shape whole{2, 3, 200};  // longer than the blocks in which it is calculated
    // Bit d of a pattern says that dimension d is whole, and not 1.
    const auto shape_of = [&](int pattern) {
      Shape shape;
      for (int d = 0; d < 3; ++d) shape.push_back((pattern >> d & 1) != 0 ? whole[d] : 1);
      return shape;
    };
    const auto index = [](const Shape& of, int64_t i, int64_t j, int64_t k) {
      return (i % of[0] * of[1] + j % of[1]) * of[2] + k % of[2];
    };
    Ints multiples = ramp(0, 1200);
    for (int32_t& value : multiples) value *= 2000;
    const OnDevice x(multiples), y(ramp(0, 1200));
    for (int pair = 0; pair < 64; ++pair) {
      const Shape left = shape_of(pair / 8), right = shape_of(pair % 8);
      const Shape both = shape_of(pair / 8 | pair % 8);
      Ints wanted;
      for (int i = 0; i < both[0]; ++i) {
        for (int j = 0; j < both[1]; ++j) {
          for (int k = 0; k < both[2]; ++k)
            wanted.push_back(2000 * index(left, i, j, k) - index(right, i, j, k));
        }
      }
      const OnDevice out(blank(wanted.size()));
      const Shape shorter(right.begin() + (right[0] == 1 ? 1 : 0), right.end());
      ASSERT_OK(
          runner.run(subtract.get(), {{tensor(x, left), tensor(y, shorter)}, {tensor(out, both)}}));
      EXPECT_EQ(out.read(), wanted) << pair;
    }
  });
}

TEST(Elewise, WorksInPlaceButRefusesOtherOverlaps) {
  alone([] {
    const Runner runner;
    const std::unique_ptr<Operation> add(create(ElewiseParam{ELEWISE_ADD}));
    const OnDevice x(ramp(0, 4)), y(Ints{10});
    EXPECT_OK(runner.run(add.get(), {{tensor(x, {4}), tensor(y, {1})}, {tensor(x, {4})}}));
    EXPECT_REFUSED(runner.run(add.get(), {{tensor(x, {4}), tensor(x, {1})}, {tensor(x, {4})}}),
                   ERROR_INVALID_TENSOR_ADDR, "overlaps");
    EXPECT_EQ(x.read(), (Ints{10, 11, 12, 13}));
  });
}

TEST(Elewise, RefusesWhatItCannotDo) {
  alone([] {
    EXPECT_REFUSED(refusal(ElewiseParam{}), ERROR_INVALID_PARAM, "elewiseType");
    EXPECT_REFUSED(refusal(ElewiseParam{ElewiseParam::ElewiseType{3}}), ERROR_INVALID_PARAM,
                   "is 3");
    EXPECT_REFUSED(refusal(ElewiseParam{ELEWISE_CAST}), ERROR_INVALID_PARAM, "outTensorType");
    const std::unique_ptr<Operation> divide(create(ElewiseParam{ELEWISE_REALDIV}));
    const auto infer = [&](aclDataType x, aclDataType y, const Dims& of_y) {
      SVector<TensorDesc> out;
      return divide->InferShape({{x, ACL_FORMAT_ND, {{2, 3}, 2}}, {y, ACL_FORMAT_ND, of_y}}, out);
    };
    EXPECT_OK(infer(ACL_FLOAT, ACL_FLOAT, {{3}, 1}));
    EXPECT_REFUSED(infer(ACL_FLOAT, ACL_FLOAT, {{2}, 1}), ERROR_INVALID_TENSOR_DIM,
                   "[2, 3] and [2]");
    EXPECT_REFUSED(infer(ACL_FLOAT, ACL_BF16, {{3}, 1}), ERROR_INVALID_TENSOR_DTYPE, "differ");
    EXPECT_REFUSED(infer(ACL_INT32, ACL_INT32, {{3}, 1}), ERROR_INVALID_TENSOR_DTYPE, "fp32");
  });
}

}  // namespace
}  // namespace tutti::test
