// Lccl's QUANT flags and scales, and ATB's quantType.

#include <atb/atb_infer.h>
#include <lccl.h>

#include "fixtures.hpp"
#include "support/reference.hpp"

namespace tutti::test {
namespace {

using atb::infer::AllReduceParam;
using Lcal::ExtraFlag;
using Floats = std::vector<float>;
using Halves = std::vector<uint16_t>;

constexpr int kBadQuantArgument = Lcal::LCAL_ERROR_PARA_CHECK_FAIL;
constexpr auto kInt8 = HCCL_DATA_TYPE_INT8;
constexpr auto kFp16 = HCCL_DATA_TYPE_FP16;
constexpr auto kFp32 = HCCL_DATA_TYPE_FP32;
constexpr auto kQuantSum = HCCL_REDUCE_SUM;

Halves halves(const Floats& values) {
  Halves bits;
  for (const float value : values) bits.push_back(reference::encode(TUTTI_FLOAT16, value));
  return bits;
}

void on_two_ranks(const std::function<void(int, const Lcal::Lccl&, uint32_t& flags)>& body) {
  on_ranks(2, Mode::processes, [&](int rank) {
    Lcal::LcalComm comm(rank, 2);
    ASSERT_OK(comm.Init());
    body(rank, Lcal::Lccl(comm), comm.GetCommArgs()->extraFlag);
  });
}

TEST(LcclQuantisation, Int8IsSummedByEachRanksScalesAndOffset) {
  on_two_ranks([](int rank, const Lcal::Lccl& lccl, uint32_t& flags) {
    const OnDevice x(std::vector<int8_t>{-128, 127, 0, 10});
    const OnDevice scale(halves(rank == 0 ? Floats{0.5, 2} : Floats{1, -1}));
    const OnDevice offset(halves({rank == 0 ? 2.0F : 0.0F}));
    const OnDevice half{Halves(4)};
    const OnDevice single{Floats(4)};
    ASSERT_OK(lccl.AllReduce(x, half, 4, kInt8, kQuantSum, nullptr, kFp16, scale, 2, offset));
    EXPECT_EQ(half.read(), halves({-191, 131, 1, 14}));
    ASSERT_OK(lccl.AllReduce(x, single, 4, kInt8, kQuantSum, nullptr, kFp32, scale, 1));
    EXPECT_EQ(single.read(), (Floats{-192, 190.5, 0, 15}));

    flags |= ExtraFlag::QUANT_FP32;
    ASSERT_OK(lccl.AllReduce(x, single, 4, kInt8));
    EXPECT_EQ(single.read(), (Floats{-256, 254, 0, 20}));
    EXPECT_REFUSED(lccl.AllReduce(x, half, 4, kInt8, kQuantSum, nullptr, kFp16), kBadQuantArgument,
                   "contradicts");
    EXPECT_REFUSED(lccl.ReduceScatter(x, single, 2, kInt8), kBadQuantArgument, "not supported");
    EXPECT_REFUSED(lccl.AllReduce(x, single, 4, kInt8, HCCL_REDUCE_MAX), kBadQuantArgument,
                   "a sum");
    EXPECT_REFUSED(lccl.AllReduce(x, single, 4, kInt8, kQuantSum, nullptr, kFp32, scale, 0),
                   kBadQuantArgument, "scaleCount");
    EXPECT_REFUSED(lccl.AllReduce(x, single, 3, kInt8, kQuantSum, nullptr, kFp32, scale, 2),
                   kBadQuantArgument, "whole rows");
    flags ^= ExtraFlag::QUANT_FP32 | ExtraFlag::QUANT_FP16;
    ASSERT_OK(lccl.AllReduce(x, half, 4, kInt8));
    EXPECT_EQ(half.read(), halves({-256, 254, 0, 20}));
  });
}

TEST(LcclQuantisation, FlagsMakeSumsOfFloatsTravelAsInt8) {
  on_two_ranks([](int, const Lcal::Lccl& lccl, uint32_t& flags) {
    constexpr int64_t kCount = 1 << 18;  // the fewest that are quantised
    const auto pattern = [](float peak, float rest) {
      Floats values(kCount, rest);
      for (size_t i = 0; i < values.size(); i += 128) values[i] = peak;
      return values;
    };
    const OnDevice x(pattern(127, 1.25)), smaller(pattern(31.75, 1.25));
    const OnDevice y{Floats(kCount)};
    flags |= ExtraFlag::QUANT_CURRENT;
    ASSERT_OK(lccl.AllReduce(x, y, kCount, kFp32));
    EXPECT_TRUE(y.read() == pattern(254, 2));
    ASSERT_OK(lccl.AllGather(smaller, y, kCount / 2, kFp32, nullptr));
    EXPECT_TRUE(y.read() == pattern(31.75, 1.25));
    ASSERT_OK(lccl.ReduceScatter(x, y, kCount / 2, kFp32));
    EXPECT_EQ(y.read()[1], 2.25);  // a rank's own values are not rounded
    ASSERT_OK(lccl.AllReduce(x, y, kCount, kFp32, HCCL_REDUCE_MAX));
    EXPECT_TRUE(y.read() == x.read());

    flags |= ExtraFlag::QUANT_DELAY;
    EXPECT_REFUSED(lccl.AllReduce(x, y, kCount, kFp32), kBadQuantArgument, "both");
    flags &= ~ExtraFlag::QUANT_CURRENT;
    ASSERT_OK(lccl.AllGather(x, y, kCount / 2, kFp32, nullptr));
    ASSERT_OK(lccl.AllGather(smaller, y, kCount / 2, kFp32, nullptr));
    EXPECT_TRUE(y.read() == pattern(32, 1));
  });
}

template <class T>
atb::Tensor tensor(const OnDevice<T>& memory, aclDataType type, const std::vector<int64_t>& shape) {
  atb::Tensor result{{type, ACL_FORMAT_ND}, memory, nullptr, memory.bytes()};
  std::ranges::copy(shape, result.desc.shape.dims);
  result.desc.shape.dimNum = shape.size();
  return result;
}

TEST(AtbQuantisation, AllReduceTakesAScaleForTheTensorOrForEachChannel) {
  on_ranks(2, Mode::processes, [](int rank) {
    std::vector<int8_t> codes(32);
    Floats scales(16);
    std::iota(codes.begin(), codes.end(), 10 * rank - 20);
    std::iota(scales.begin(), scales.end(), 0.5F);
    const OnDevice x(codes);
    const OnDevice scale(halves(scales)), offset(halves({3})), y{Halves(32)};
    atb::Context* context = nullptr;
    ASSERT_OK(atb::CreateContext(&context));

    for (const int64_t channels : {1, 16}) {
      const AllReduceParam param{.rank = rank,
                                 .rankSize = 2,
                                 .quantType = channels == 1
                                                  ? AllReduceParam::QUANT_TYPE_PER_TENSOR
                                                  : AllReduceParam::QUANT_TYPE_PER_CHANNEL,
                                 .outDataType = ACL_FLOAT16};
      atb::Operation* sum = nullptr;
      ASSERT_OK(atb::CreateOperation(param, &sum));
      EXPECT_EQ(sum->GetInputNum(), 3U);
      const atb::VariantPack pack{
          {tensor(x, ACL_INT8, {2, 16}), tensor(scale, ACL_FLOAT16, {channels}),
           tensor(offset, ACL_FLOAT16, {1})},
          {tensor(y, ACL_FLOAT16, {2, 16})}};
      uint64_t bytes = 0;
      ASSERT_OK(sum->Setup(pack, bytes, context));
      ASSERT_OK(sum->Execute(pack, nullptr, 0, context));
      Floats expected(32);
      for (int i = 0; i < 32; ++i) expected[i] = (2.0F * i - 30 + 6) * scales[i % channels];
      EXPECT_EQ(y.read(), halves(expected));

      const auto with = [&](size_t index, const atb::Tensor& other) {
        atb::VariantPack spoilt = pack;
        spoilt.inTensors[index] = other;
        return sum->Setup(spoilt, bytes, context);
      };
      EXPECT_REFUSED(with(0, tensor(x, ACL_INT8, {4, 8})), atb::ERROR_INVALID_TENSOR_DIM, "of 16");
      EXPECT_REFUSED(with(1, tensor(scale, ACL_FLOAT16, {2})), atb::ERROR_INVALID_TENSOR_DIM,
                     "the scale must");
      EXPECT_EQ(with(2, tensor(offset, ACL_INT16, {1})), atb::ERROR_INVALID_TENSOR_DTYPE);
      EXPECT_OK(atb::DestroyOperation(sum));
    }
    EXPECT_OK(atb::DestroyContext(context));
  });
}

}  // namespace
}  // namespace tutti::test
